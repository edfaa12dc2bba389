"""An asker gets its result, or hears that its task has gone, whatever becomes of the room."""

import shutil

import pytest

from agent_rooms.rooms import admin
from tests.support import settled
from tests.support.turns import begin_turn, end_turn, rows, tick


async def remove(world, how, holder):
    """Remove lead from #general, or remove the room's messages."""
    if how == "clear":
        await holder.call("clear_room", room="general")
    elif how == "prune":
        done = await world.command("prune", "--older-than", "0s", "--yes")
        assert done.returncode == 0, done.stderr
    else:
        async with world.hub_client() as hub:
            kick = how == "kick"
            await (admin.kick(hub, "lead", "general") if kick else admin.archive(hub, "general"))
    await settled()


@pytest.mark.parametrize("how", ["kick", "leave"])
async def test_an_asker_that_is_out_of_the_room_gets_all_results_at_once(world, idle_team, how):
    lead, api, web = idle_team
    await lead.say("@api @web build it", task="new")
    await api.say("api is up", task="done", reply_to=1)
    await (remove(world, how, api) if how == "kick" else lead.call("leave_room", room="general"))
    await web.say("web is up", task="done", reply_to=1)
    assert "api is up" in await begin_turn(lead, "web is up")
    assert (len(lead.pushes), rows(world)) == (1, [])


@pytest.mark.parametrize("how", ["clear", "archive"])
async def test_an_asker_hears_that_its_task_has_gone_and_gets_the_results_so_far(
    world, idle_team, how
):
    lead, api, web = idle_team
    await lead.say("@api @web build it", task="new")
    await begin_turn(web, "build it")
    await api.say("api is up", task="done", reply_to=1)
    await remove(world, how, api)
    assert "api is up" in await begin_turn(lead, "which ends your task")
    assert (await end_turn(web), rows(world)) == ("", [])


@pytest.mark.parametrize("how", ["kick", "clear", "archive", "prune"])
async def test_a_result_waits_for_an_offline_asker(world, idle_team, how):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await lead.stop()
    await api.say("api is up", task="done", reply_to=1)
    assert rows(world) == [("abandoned", "lead", "offline")]
    await remove(world, how, api)
    lead = await world.session(environ={"AGENT_ROOMS_NAME": "lead"})
    await lead.push_with("api is up")


async def test_a_reset_forgets_an_open_task(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    shutil.rmtree(world.base.rooms)
    await web.say("a fresh start")
    assert await end_turn(api) == ""
    await api.stop()
    await tick(lead)
    assert (world.stored(), lead.pushes, rows(world)) == (["a fresh start"], [], [])


async def test_a_rename_says_which_tasks_stay_with_the_old_name(idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    for agent, old in ((api, "api"), (lead, "lead")):
        result = await agent.call("register_name", name=f"{old}2", rename=True)
        assert f"stay with the name {old}." in result and "build it" in result


@pytest.mark.parametrize("how", ["clear", "archive", "prune"])
async def test_the_users_unread_results_and_open_questions_stay(world, idle_team, how):
    _, api, web = idle_team
    await world.user("@api build it", task="new")
    await api.say("it is built", task="done", reply_to=1)
    await web.say("@human which colour?")
    if how == "clear":
        said = await api.call("clear_room", room="general")
    else:
        words = ["archive", "general"] if how == "archive" else ["prune", "--older-than", "0s"]
        said = (await world.command(*words)).stdout
    assert "Kept the unread result #general 2 from api" in said
    assert rows(world) == [("result", "api", None), ("question", "web", None)]
    assert "it is built" in said and "which colour?" in said


async def test_an_absent_asker_gets_the_result_of_a_task_that_it_added_late(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    await lead.say("@web review it", task="new", after=1)
    await api.say("it is built", task="done", reply_to=1)
    await lead.say("@api describe it", task="new", after=1)
    await remove(world, "kick", api)
    assert "gets its results directly" in await api.say("it is described", task="done", reply_to=4)
    await web.say("it is sound", task="done", reply_to=2)
    assert "it is described" in await begin_turn(lead, "it is sound")


async def test_an_absent_asker_gets_the_results_so_far_when_the_room_goes(world, idle_team):
    lead, api, _ = idle_team
    await lead.say("@api @web build it", task="new")
    await remove(world, "kick", api)
    await api.say("api is up", task="done", reply_to=1)
    await remove(world, "archive", api)
    assert "api is up" in await begin_turn(lead, "which ends your task")


async def test_an_absent_asker_hears_that_its_queued_task_was_dropped(world, idle_team):
    lead, api, web = idle_team
    await web.say("@api build it", task="new")
    await lead.say("@api ship it", task="new", after=1)
    await remove(world, "kick", api)
    await web.say("never mind", task="dropped", reply_to=1)
    await lead.push_with("with it your queued task 2 in #general")


@pytest.mark.parametrize("has_got_it", [True, False])
async def test_a_forwarded_result_is_stranded_only_until_it_is_pushed(world, idle_team, has_got_it):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await lead.call("leave_room", room="general")
    if not has_got_it:
        await lead.stop()
    await api.say("it is built", task="done", reply_to=1)
    if has_got_it:
        await begin_turn(lead, "it is built")
        await lead.stop()
    await tick(seconds=0)
    assert rows(world) == ([] if has_got_it else [("abandoned", "lead", "offline")])


async def test_a_later_notice_does_not_make_a_forwarded_result_undelivered(world, idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await lead.call("leave_room", room="general")
    await api.say("it is built", task="done", reply_to=1)
    await begin_turn(lead, "it is built")
    await lead.stop()
    await world.raw().ask("say @lead the nightly run has ended")
    await tick(seconds=0)
    assert (len(world.files("@lead+script")), rows(world)) == (2, [])


async def test_a_room_is_not_cleared_if_an_asker_cannot_be_told(world, idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    (world.base.rooms / "@lead+script").touch()
    assert "lead could not be told" in await api.refusal("clear_room", room="general")
    assert world.stored() == ["@api build it"]
