"""Stopped chains and pauses."""

import pytest

from tests.support import blocked, settled, texts

BRAKES = {"max_thread_depth": 2, "stop_thread_depth": 4}


async def loop_until_stopped(a, b):
    for depth in range(4):
        sender, receiver, name = (b, a, "a") if depth % 2 else (a, b, "b")
        await sender.say(f"@{name} turn {depth}")
        push = await receiver.push_with(f"turn {depth}")
        assert ("Close it" in push.content) == (depth >= 2)
    result = await a.say("@b one too many")
    assert "@b: kept for later (chain stopped)" in result
    assert "agent-rooms resume" in result


@pytest.mark.parametrize("lift", ["human", "resume"])
async def test_a_stop_wakes_nobody_spares_others_and_is_lifted_by_a_user(world, lift):
    a, b, c, d = await world.agents(*"abcd", **BRAKES, delivery="channel")
    await loop_until_stopped(a, b)
    assert "@d: woken" in await c.say("@d we go on")
    await d.push_with("we go on")
    await world.raw().ask("say general a script lifts nothing")
    await b.push_with("lifts nothing")
    assert "too many" not in "".join(texts(b)) + await b.call("wait_for_messages", timeout=0)
    assert "a's chain in #general" in (await world.command("status")).stdout
    assert "chain stopped at depth 4" in (await world.command("history", "general")).stdout
    if lift == "human":
        await world.user("carry on")
    else:
        await world.resume()
    assert (await b.push_with("too many")).meta["mentioned"] == "true"
    assert "too many" in await b.call("wait_for_messages")
    await b.say("@a fresh start", reply_to=5)
    assert (await a.push_with("fresh start")).meta["depth"] == "0"
    assert "stopped" not in (await world.command("status")).stdout


async def test_a_stopped_mention_is_still_unread_after_a_restart(world):
    a, b = await world.agents("a", "b", **BRAKES)
    await loop_until_stopped(a, b)
    await world.raw().ask("say general later")
    await b.call("wait_for_messages")
    await b.stop()
    assert "one too many" in await (await world.session()).call("register_name", name="b")


@pytest.mark.parametrize("room", ["general", None])
async def test_a_pause_survives_a_change_of_hub_and_ends_in_one_push(world, room):
    hub = await world.agent("hub")
    await hub.say("first", room="@human")
    a, b = await world.agents("a", "b", delivery="channel")
    await world.pause(room)
    assert "@b: kept for later (paused)" in await a.say("@b job one")
    await hub.stop()
    await a.say("chatter")
    await a.say("@b job two")
    assert await b.call("wait_for_messages", timeout=0) == "No new messages."
    await settled()
    await world.resume(room)
    await a.say("end")
    await b.push_with("end")
    held, _ = b.pushes
    assert all(text in held.content for text in ("3 messages", "job one", "job two", "chatter"))
    assert (held.meta["seq"], held.meta["mentioned"]) == ("3", "true")


async def test_a_wait_blocks_through_a_pause_and_other_rooms_go_on(world):
    a, b = [await world.agent(name, "general", "other") for name in "ab"]
    await world.pause("general")
    await a.say("@b held")
    await a.say("free", room="other")
    await b.push_with("free")
    assert "held" not in await b.call("wait_for_messages")
    result, _ = await blocked(world, b, "wait_for_messages")
    await world.resume("general")
    assert "@b held" in await result()
    await a.say("end")
    await b.push_with("end")
    assert texts(b) == ["free", "end"]


async def test_a_held_mention_outlasts_a_restart_and_the_agents_own_send(world):
    a, b = await world.agents("a", "b")
    await b.stop()
    await world.pause()
    await a.say("@b " + "x" * 1000 + " end")
    b = await world.agent("b")
    await b.say("@a back")
    await world.resume()
    await b.push_with("Resumed")
    assert "x end" in await b.call("wait_for_messages", timeout=0)


async def test_a_resume_ends_a_wait_for_what_was_unread_before_the_pause(world):
    a, b = await world.agents("a", "b")
    await a.say("@b early")
    await b.push_with("early")
    await world.pause()
    result, _ = await blocked(world, b, "wait_for_messages", timeout=600)
    await world.resume()
    assert "@b early" in await result()


async def test_an_answer_given_during_a_pause_is_returned_on_resume(world):
    a, b = await world.agent("a", notify="mentions"), await world.agent("b")
    result, _ = await blocked(world, a, "send_message", room="general", text="@b so?", wait=600)
    await b.push_with("so?")
    await world.pause()
    await b.say("forty-two")
    await world.resume()
    assert "forty-two" in await result()


@pytest.mark.parametrize("room", ["@b", "later"])
async def test_an_old_resume_is_no_news_in_a_room_that_is_new_to_the_agent(world, room):
    await world.command("send", "later", "old talk")
    await world.resume()
    a, b = await world.agents("a", "b")
    await b.call("join_room", room="later")
    await a.say("@b plain", room=room)
    assert "Resumed" not in (await b.push_with("@b plain")).content
    assert texts(b)[-1] == "@b plain"


async def test_what_was_held_is_one_push_however_long(world):
    a, b = await world.agents("a", "b")
    await world.pause()
    for number in range(8):
        await a.say(f"@b job {number}. {'x' * 5000}")
    await settled()
    await world.resume()
    assert "4 older mentions" in (await b.push_with("job 7.")).content
    await settled()
    assert len(b.pushes) == 1


async def test_a_user_who_lifts_a_stop_frees_it_for_one_whom_they_do_not_mention(world):
    a, b = await world.agents("a", "b", notify="mentions", **BRAKES)
    await loop_until_stopped(a, b)
    await world.user("carry on")
    await b.push_with("too many")
