"""`pause --now` ends running turns through the hooks, and the resume has those agents go on."""

import pytest
import trio

from agent_rooms.rooms import admin
from agent_rooms.session import roster
from tests.support import settled
from tests.support.turns import begin_turn, end_turn, idle_agents, rows, tick

GO_ON = "Go on from where you stopped"


async def pause_now(world, room=None):
    async with world.hub_client() as hub:
        said = await admin.pause_now(hub, room)
    await settled()
    return said


async def is_ended(agent, event="PostToolUse", **fields):
    """Finish a tool call, and say whether the hook's answer ends the turn."""
    return (await agent.hook(event, **fields)).get("continue") is False


def times_told_to_go_on(agent):
    return sum(push.content.count(GO_ON) for push in agent.pushes)


def activity_of(world, name):
    return next(view.activity for view in roster.agents(world.base) if view.name == name)


@pytest.fixture
async def team(idle_team):
    """The team, once lead has given api task 1, and api has begun its turn."""
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    return idle_team


@pytest.mark.parametrize("room", [None, "general"])
@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
async def test_a_turn_is_ended_and_the_resume_wakes_only_that_agent(world, team, room, event):
    lead, api, web = team
    assert await pause_now(world, room) == "Ending the turn of api, after its current tool call."
    assert await is_ended(api, event)
    assert activity_of(world, "api") == "idle"
    await world.user("@api use port 81")
    await tick(*team)
    assert (len(api.pushes), rows(world)) == (1, [])
    await world.resume(room)
    assert "use port 81" in await begin_turn(api, GO_ON)
    assert not await is_ended(api)
    await world.resume()
    await tick(*team)
    assert (len(api.pushes), lead.pushes, web.pushes) == (2, [], [])


@pytest.mark.parametrize("room", [None, "general"])
async def test_the_notice_does_not_wake_a_member_that_hears_everything(world, room):
    api, web = await world.agents("api", "web", notify="all")
    await api.hook("UserPromptSubmit", text="build it")
    await pause_now(world, room)
    assert await is_ended(api)
    await world.resume(room)
    await api.push_with(GO_ON)
    await tick(api, web)
    assert web.pushes == []


async def test_after_a_failed_call_the_next_one_is_refused(world, team):
    _, api, _ = team
    assert await api.hook("PreToolUse", tool="Bash") == {}
    await pause_now(world)
    assert await api.hook("PostToolUseFailure") == {}
    assert activity_of(world, "api") == "working"
    answer = await api.hook("PreToolUse", tool="Bash")
    assert answer["continue"] is False
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"


async def test_an_agent_in_no_room_is_ended_and_woken_too(world, team):
    _, _, web = team
    await web.call("leave_room", room="general")
    await web.hook("UserPromptSubmit", text="tidy up")
    await pause_now(world)
    assert await is_ended(web)
    await tick(web)
    assert web.pushes == []
    await world.resume()
    await web.push_with(GO_ON)


async def test_a_pause_of_another_room_ends_nothing(world, team):
    _, api, web = team
    await web.call("join_room", room="design")
    assert await pause_now(world, "design") == "No turn is known to be running."
    assert not await is_ended(api)


async def test_a_plain_pause_ends_nothing_and_its_resume_wakes_nobody(world, team):
    _, api, _ = team
    await world.pause()
    assert (world.base.paused / "@all").read_bytes() == b""
    assert not await is_ended(api)
    await world.resume()
    await tick(*team)
    assert (len(api.pushes), world.stored()) == (1, ["@api build it"])


async def test_a_plain_pause_neither_prevents_nor_undoes_one_that_ends_turns(world, team):
    await world.pause()
    await pause_now(world)
    await world.pause()
    assert await is_ended(team[1])


async def test_a_turn_that_ends_by_itself_is_not_woken(world, team):
    _, _, web = team
    await web.hook("UserPromptSubmit", text="say hello")
    await pause_now(world)
    await end_turn(web)
    await world.resume()
    await tick(*team)
    assert web.pushes == []


async def test_a_turn_that_the_user_starts_goes_on_until_they_pause_again(world, team):
    _, api, _ = team
    await pause_now(world)
    assert await is_ended(api)
    await api.hook("UserPromptSubmit", text="undo that")
    assert not await is_ended(api)
    await pause_now(world)
    assert await is_ended(api)
    await world.resume()
    await api.push_with(GO_ON)
    await tick(*team)
    assert times_told_to_go_on(api) == 1


async def test_a_turn_that_a_background_job_starts_is_ended(world, team):
    _, _, web = team
    await pause_now(world)
    await web.hook("UserPromptSubmit", text="<task-notification>built</task-notification>")
    assert await is_ended(web)


async def test_a_wake_up_that_was_under_way_does_not_escape(world, team):
    lead, _, web = team
    await lead.say("@web style it")
    await web.push_with("style it")
    await settled()
    await pause_now(world)
    await begin_turn(web, "style it")
    assert await is_ended(web)


async def test_a_room_that_is_not_paused_starts_turns_but_rescues_none(world, team):
    _, api, web = team
    for agent in (api, web):
        await agent.call("join_room", room="design")
    await pause_now(world, "general")
    await world.user("@api @web which colour?", room="design")
    for agent in (api, web):
        await begin_turn(agent, "which colour?")
    assert (await is_ended(api), await is_ended(web)) == (True, False)


async def test_subagents_and_their_parent_are_ended_with_one_notice(world, team):
    _, api, _ = team
    await pause_now(world)

    async def ends(subagent):
        assert await is_ended(api, subagent=subagent)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ends, "x")
        nursery.start_soon(ends, "y")
    assert activity_of(world, "api") == "working"
    assert await is_ended(api)
    await world.resume()
    await api.push_with(GO_ON)
    await tick(*team)
    assert times_told_to_go_on(api) == 1


async def test_the_idle_parent_of_a_subagent_that_was_ended_is_woken(world, team):
    _, _, web = team
    await pause_now(world)
    assert await is_ended(web, subagent="x")
    await world.resume()
    await web.push_with(GO_ON)


async def test_each_resume_wakes_it_while_another_room_stays_paused(world, team):
    _, api, _ = team
    await api.call("join_room", room="design")
    await pause_now(world, "design")
    for times in (1, 2):
        await pause_now(world, "general")
        assert await is_ended(api)
        await world.resume("general")
        await api.until(lambda times=times: times_told_to_go_on(api) == times)


async def test_the_wake_up_survives_a_restart(world, team):
    _, api, _ = team
    await pause_now(world)
    assert await is_ended(api)
    await api.stop()
    await world.resume()
    assert GO_ON in await (await world.session()).call("register_name", name="api")


async def test_it_names_those_with_no_hooks(world):
    await world.agent("bare")
    await idle_agents(world, "resting")
    done = await world.command("pause", "--now")
    assert done.stdout.splitlines() == [
        "Paused all rooms. Messages are stored, and nobody is woken until you resume.",
        "Could not stop bare: if it is in a turn, press Esc at its terminal.",
    ]


@pytest.mark.parametrize("room", [None, "general"])
async def test_an_agent_that_is_kicked_meanwhile_is_still_woken_to_go_on(world, team, room):
    _, api, _ = team
    await pause_now(world, room)
    assert await is_ended(api)
    async with world.hub_client() as hub:
        await admin.kick(hub, "api", "general")
    await tick(*team)
    assert times_told_to_go_on(api) == 0
    await world.resume(room)
    await api.push_with(GO_ON)
    await world.resume()
    await tick(*team)
    assert times_told_to_go_on(api) == 1


async def test_a_timer_neither_escapes_the_pause_nor_goes_unmentioned(world, team):
    _, api, _ = team
    await end_turn(api, crons='[{"prompt": "check the build"}]')
    assert await pause_now(world) == "The background jobs or timers of api go on."
    await api.hook("UserPromptSubmit", origin="timer", text="check the build")
    assert await is_ended(api, "PreToolUse")
