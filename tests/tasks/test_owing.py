"""Tasks that meet a pause, a late holder, a return, or the end of their room."""

import pytest

from agent_rooms.hub.feed import Feed
from agent_rooms.rooms import admin
from agent_rooms.supervisor.inbox import inbox_items
from tests.session.test_sessions import added, in_session
from tests.support import settled
from tests.support.turns import begin_turn, end_turn, idle_agents, stall, tick
from tests.tasks.test_holding import BRAKES


async def resumed(world, name):
    return await world.session("claude-code", in_session(name), notify="mentions")


async def member(world, name, room="general"):
    session = await resumed(world, name)
    await session.call("register_name", name=name, join=[room])
    return session


@pytest.mark.parametrize("meanwhile", ["returns", "ends its turn"])
async def test_a_pause_holds_what_a_holder_is_to_hear_and_does_not_lose_it(world, meanwhile):
    lead, api = await member(world, "lead"), await member(world, "api")
    await lead.say("@api build it", task="new")
    await api.call("wait_for_messages")
    await world.pause()
    if meanwhile == "returns":
        await api.stop()
        api = await resumed(world, "api")
    else:
        assert await api.hook("Stop") == {}
    await lead.say("@api and hurry")
    await settled()
    api.pushes.clear()
    await world.resume()
    await settled()
    (push,) = (each.content for each in api.pushes)
    owes = "You owe these tasks" if meanwhile == "returns" else "You still owe: #general task 1"
    assert "and hurry" in push and owes in push
    await world.resume()
    await settled()
    assert len(api.pushes) == 1


async def test_a_user_who_lifts_a_stop_frees_the_reminder_too(world):
    lead, api = await world.agents("lead", "api", notify="mentions", **BRAKES)
    await lead.say("@api build it", task="new")
    await api.push_with("build it")
    web = await world.agent("web", **BRAKES)
    for sender, text in [(api, "@web a"), (web, "@api b"), (api, "@web c"), (web, "@api d")]:
        await sender.say(text)
        await settled()
    assert "Chain stopped" in await api.say("@web e")
    assert await api.hook("Stop") == {}
    assert (await world.user("go on")).lifts
    assert "You still owe" in await begin_turn(api, "@api d")
    await begin_turn(web, "@web e")
    await end_turn(web)
    assert "You owe these tasks" in await end_turn(api)
    assert not (await world.user("again")).lifts


@pytest.mark.parametrize("how", ["join", "send", "invite"])
async def test_a_holder_that_enters_the_room_later_hears_of_its_task(world, how):
    lead, api = await member(world, "lead"), await member(world, "api", "other")
    assert "not in this room" in await lead.say("@api build it", task="new")
    if how == "invite":
        async with world.hub_client() as link:
            await admin.invite(link, "api", "general")
        assert "build it" in (await api.push_with("You owe")).content
    else:
        result = await (api.say("hi") if how == "send" else api.call("join_room", room="general"))
        await settled()
        assert ("build it" in result, api.pushes) == (True, [])


async def test_an_asker_that_registers_again_still_gets_every_result_together(world):
    lead, api, web = await world.agents("lead", "api", "web", notify="mentions")
    await lead.say("@api @web build it", task="new")
    await lead.stop()
    await api.say("@lead a question")
    await api.say("api is up", task="done", reply_to=1)
    lead = await world.agent("lead", notify="mentions")
    await web.say("web is up", task="done", reply_to=1)
    results = (await lead.push_with("web is up")).content
    assert ("api is up" in results, "a question" in results) == (True, False)


async def test_a_task_that_went_to_another_meanwhile_wakes_nobody(world):
    lead, api, web = [await member(world, name) for name in ("lead", "api", "web")]
    await web.stop()
    await lead.say("@all build it", task="new")
    await api.say("mine", task="taken", reply_to=1)
    web = await resumed(world, "web")
    await settled()
    assert web.pushes == []
    unread = await web.call("wait_for_messages", timeout=0)
    assert "gone to another" in unread and "task=taken" not in unread


async def test_the_asker_is_told_when_another_clears_its_task_away(world):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    await api.say("@lead check it", task="new")
    await api.call("clear_room", room="general")
    await lead.push_with("api has cleared #general, which ends your task: @api build it")
    assert world.base.room_names() == ["@lead+script", "general"]


@pytest.mark.parametrize("room", ["general", "@api+human"])
async def test_a_silent_holder_is_in_the_users_inbox_until_the_task_ends(world, room):
    api = await world.agent("api")
    await world.user("@api build it", room=room, task="new")
    await begin_turn(api, "build it")
    await stall(api)
    (row,) = inbox_items(world.base)
    assert (row.kind, row.sender, row.room, row.seq) == ("abandoned", "api", room, 1)
    await api.say("built", room=room, task="done", reply_to=1)
    assert [row.kind for row in inbox_items(world.base)] == ["result"]


@pytest.mark.parametrize(("room", "reminded"), [("@lead", False), ("other", True)])
async def test_a_word_on_a_task_may_be_direct_but_not_in_another_room(world, room, reminded):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await api.say("@lead on it", room=room)
    assert bool(await api.hook("Stop")) == reminded


async def test_only_a_plain_reply_to_an_owed_task_is_asked_for_a_step(world):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api which port?")
    await lead.say("@api build it", task="new")
    assert "still needs" not in await api.say("8080", reply_to=1)
    assert "still needs" not in await api.say("started", task="taken", reply_to=2)


async def test_an_askers_send_leaves_an_early_result_for_the_one_wake_up(world):
    lead, api, _ = await world.agents("lead", "api", "web")
    await lead.say("@api @web build it", task="new")
    await api.say("api is up", task="done", reply_to=1)
    await settled()
    assert "api is up" not in await lead.say("meanwhile")


async def test_only_the_end_of_a_turn_reminds(world):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    await api.push_with("build it")
    assert await api.hook("PostToolUse") == {}
    await api.say("started", task="taken", reply_to=1)
    await tick(api)
    assert len(api.pushes) == 1
    await world.pause()
    assert await api.hook("Stop") == {}
    await world.resume()
    await api.push_with("You owe these tasks")


async def test_a_holder_has_time_to_come_back_before_its_asker_is_told(world):
    lead, api = await world.agents("lead", "api")
    await api.stop()
    await lead.say("@api build it", task="new")
    await settled()
    assert world.stored() == ["@api build it"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("wait_for_messages", {}),
        ("read_history", {"room": "general"}),
        ("send_message", {"room": "general", "text": "hi"}),
    ],
)
async def test_a_task_that_a_result_brings_before_the_feed_is_owed(
    world, monkeypatch, tool, arguments
):
    lead, api = await world.agents("lead", "api", delivery="pull")
    await settled()
    monkeypatch.setattr(Feed, "_accept", lambda *_: None)
    await lead.say("@api build it", task="new")
    assert "build it" in await api.call(tool, **arguments)
    assert "build it" in added(await api.hook("Stop"))


@pytest.mark.parametrize(("who", "later"), [("lead", "It is built."), ("web", "ship it")])
async def test_a_summarised_backlog_leaves_what_is_to_wake_the_agent_later(world, who, later):
    lead, api, web = await idle_agents(world, "lead", "api", "web")
    flooded = lead if who == "lead" else web
    await lead.say("@api build it", task="new")
    await lead.say("@web ship it", task="new", after=1)
    if who == "lead":
        await api.say("It is built.", task="done", reply_to=1)
    await world.pause()
    for number in range(8):
        await api.say(f"@{who} note {number}. {'x' * 5000}")
    await settled()
    await world.resume()
    assert later not in await begin_turn(flooded, "note 7.")
    await end_turn(flooded)
    if who == "lead":
        await web.say("It is shipped.", task="done", reply_to=2)
    else:
        await api.say("It is built.", task="done", reply_to=1)
    await flooded.push_with(later)
