"""Between the files and the model: nothing is lost, and nothing wakes it for no reason."""

import json
import re

import pytest
import trio

from agent_rooms.clock import now
from agent_rooms.common.times import MINUTE
from agent_rooms.delivery import outbox
from agent_rooms.session.host import Host
from tests import claude
from tests.support import blocked, settled, texts
from tests.tasks.test_holding import BRAKES, loop_until_stopped

NOTHING = "No new messages."


def jobs(text):
    return [int(number) for number in re.findall(r"job (\d+)\.", text)]


async def unread(agent, **more):
    return await agent.call("wait_for_messages", timeout=0, **more)


async def flood(world, texts, room="general"):
    raw = world.raw()
    for text in texts:
        assert (await raw.ask({"op": "say", "room": room, "text": text}))["ok"]
    await settled()


@pytest.fixture
def slow_posts(monkeypatch):
    """After its first post an outbox rests until the function that this gives is called."""
    monkeypatch.setattr(outbox, "is_suspended", lambda pid: True)
    return lambda: monkeypatch.setattr(outbox, "is_suspended", lambda pid: False)


async def test_a_send_during_a_pause_leaks_nothing_and_all_comes_after_the_resume(world):
    b = await world.agent("b")
    await world.pause()
    await flood(world, (f"@b job {n}." for n in range(40)))
    assert jobs(await b.say("hello") + await b.call("list_rooms") + await unread(b)) == []
    assert "Unread mentions" not in await b.call("list_agents")
    await world.resume()
    assert jobs((await b.push_with("Resumed")).content) == list(range(40))
    assert jobs(await unread(b)) == list(range(40))


async def test_a_mention_from_before_a_return_is_not_passed_unseen(world):
    a, b = [await world.agent(name, "a", "b") for name in "ab"]
    await b.stop()
    await a.say("@b the first", room="a")
    await flood(world, (f"@b job {n}." for n in range(100)), room="b")
    b = await world.session()
    assert "the first" not in await b.call("register_name", name="b")
    assert "@b the first" in await b.say("@a back", room="a")
    assert jobs(rest := await unread(b)) == list(range(100))
    assert "the first" not in rest


async def test_a_mention_too_long_to_ride_along_with_a_send_stays_unread(world):
    a, b = await world.agent("a"), await world.agent("b", delivery="pull")
    await a.say("@b " + "x" * 5000)
    assert "Unread mentions: #general 1 from a." in await b.say("@a hello")
    assert "x" * 5000 in await unread(b)


@pytest.mark.parametrize("why", ["overtaken", "too long"])
@pytest.mark.parametrize("then", ["wait_for_messages", "list_rooms"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("wait_for_messages", {"timeout": 600}),
        ("send_message", {"room": "general", "text": "@a so?", "wait": 600}),
    ],
)
async def test_what_an_abandoned_call_took_is_shown_once_more(
    world, monkeypatch, tool, arguments, then, why
):
    a, b = await world.agents("a", "b")
    if why == "too long":
        monkeypatch.setattr(Host, "patience", 0)
    result, _ = await blocked(world, b, tool, **arguments)
    monkeypatch.undo()
    if why == "overtaken":
        await b.call("list_agents")
    await a.say("@b taken")
    assert "@b taken" in await result()
    assert re.search(r"a possible repeat.*@b taken", await b.call(then))
    assert (await unread(b), b.pushes) == (NOTHING, [])


async def test_a_doubtful_result_is_not_repeated_once_answered(world):
    a, b = await world.agents("a", "b")
    result, _ = await blocked(world, b, "wait_for_messages")
    await b.call("list_agents")
    await a.say("@b taken")
    await result()
    assert "taken" not in await b.say("got it", reply_to=1) + await unread(b)


async def test_a_hook_can_vouch_for_a_doubtful_call(world):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    for ours, call, repeated in (("this", "other", True), ("", "", True), ("this", "this", False)):
        result, _ = await blocked(world, b, "wait_for_messages", {"claudecode/toolUseId": ours})
        await b.call("list_agents")
        await a.say("@b taken")
        await result()
        await b.hook("PostToolUse", call=call)
        assert ("taken" in await unread(b)) == repeated


async def test_what_an_abandoned_wait_took_wakes_an_agent_that_calls_nothing(world, monkeypatch):
    monkeypatch.setattr(outbox, "GRACE_SECONDS", 0.01)
    a, b = await world.agents("a", "b")
    await blocked(world, b, "wait_for_messages")
    await b.call("list_agents")
    await a.say("@b taken")
    assert "a possible repeat" in (await b.push_with("taken")).content


async def test_the_newest_wait_gets_a_message_and_older_ones_go_on_waiting(world):
    a, b = await world.agents("a", "b")
    older, _ = await blocked(world, b, "wait_for_messages")
    newer, _ = await blocked(world, b, "wait_for_messages")
    await b.call("list_agents")
    await a.say("@b one")
    assert "@b one" in await newer()
    await a.say("@b two")
    assert re.findall(r"@b (\w+)", await older()) == ["two"]


async def test_a_stop_outlasts_a_restart_talk_elsewhere_and_leaving(world):
    a, b = [await world.agent(name, "general", "other", **BRAKES) for name in "ab"]
    await loop_until_stopped(a, b)
    await world.user("this room is another", room="other")
    assert "stopped" not in await a.say("elsewhere", room="other")
    for agent in (a, b):
        await agent.stop()
    a, b = await world.agents("a", "b", **BRAKES)
    await a.call("leave_room", room="general")
    assert "Chain stopped" in await a.say("@b and again")
    assert "a's chain in #general" in (await world.command("status")).stdout
    assert "too many" not in await unread(b)
    assert b.pushes == []
    await a.call("leave_room", room="general")
    await world.user("carry on")
    assert "and again" in (await b.push_with("too many")).content
    assert "stopped" not in await a.say("@b afresh")


async def test_a_user_lifts_a_stop_while_its_agents_are_offline(world):
    a, b = await world.agents("a", "b", **BRAKES)
    await loop_until_stopped(a, b)
    for agent in (a, b):
        await agent.stop()
    await world.user("carry on")
    a, b = await world.agents("a", "b", **BRAKES)
    assert "too many" in await unread(b)
    assert json.loads((world.base.agents / "a.json").read_text())["stops"] == {}


async def test_rooms_do_not_share_a_clock(world):
    a, b = [await world.agent(name, "general", "ahead", **BRAKES) for name in "ab"]
    ahead = {"op": "send", "room": "ahead", "text": "tick", "id": "1", "since": now() + 10 * MINUTE}
    assert (await world.raw().ask(ahead))["ok"]
    await b.push_with("tick")
    await world.resume()
    await loop_until_stopped(a, b)
    await settled()
    assert "too many" not in "".join(texts(b))


async def test_a_resume_lifts_a_stop_in_a_room_whose_clock_is_ahead(world):
    a, b = await world.agents("a", "b", **BRAKES)
    ahead = {"op": "send", "room": "general", "text": "t", "id": "1", "since": now() + 10 * MINUTE}
    await world.raw().ask(ahead)
    await loop_until_stopped(a, b)
    await world.resume()
    await b.push_with("too many")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("send_message", {"room": "general", "text": "done", "reply_to": 1}),
        ("send_message", {"room": "general", "text": "anything"}),
        ("read_history", {"room": "general"}),
        ("wait_for_messages", {}),
        ("leave_room", {"room": "general"}),
        ("pause", {}),
    ],
)
async def test_a_queued_post_is_withdrawn(world, slow_posts, tool, arguments):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    await a.say("@b stale")
    await settled()
    await (world.pause("general") if tool == "pause" else b.call(tool, **arguments))
    await a.say("fresh", room="@b")
    slow_posts()
    assert "stale" not in await b.inbox.post_with("fresh")


async def test_a_send_does_not_swallow_talk_that_is_still_to_be_pushed(world, slow_posts):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    await a.say("crossing")
    await b.say("hello")
    slow_posts()
    await b.inbox.post_with("crossing")


async def test_an_answer_does_not_queue_behind_a_backlog(world, slow_posts):
    a, b = await world.agent("a", delivery="pull"), await claude.agent(world, "b")
    await flood(world, (f"@all job {n}. {'x' * 5000}" for n in range(250)))
    result, _ = await blocked(world, b, "send_message", room="@a", text="which?", wait=60)
    await a.say("the blue one", room="@b")
    assert "the blue one" in await result()
    slow_posts()
    assert jobs(post := await b.inbox.post_with("job 249.")) == [246, 247, 248, 249]
    assert "246 older mentions" in post


@pytest.mark.parametrize(("delivery", "quoted"), [("channel", False), ("auto", True)])
async def test_only_a_proven_way_in_lets_a_send_name_mentions_by_number(world, delivery, quoted):
    a, b = await world.agent("a"), await world.agent("b", delivery=delivery)
    for number in (1, 2):
        await a.say(f"@b job {number}.")
    await b.push_with("job 2.")
    result = await b.say("on it")
    assert (jobs(result), "#general 1, 2." in result) == ([1, 2] * quoted, not quoted)
    assert await unread(b) == NOTHING


async def test_a_new_mention_comes_before_an_old_backlog_which_one_call_skips(world):
    b = await world.agent("b", delivery="pull")
    await flood(world, (f"@b job {n}." for n in range(1101)))
    first = await unread(b)
    assert jobs(first)[-1] == 1100
    left = 1101 - len(jobs(first))
    assert f"{left:,} more unread" in first
    await flood(world, ["@b job 9999."])
    rest = await b.call("wait_for_messages", skip=True)
    assert (f"Skipped {left:,} messages" in rest, jobs(rest)) == (True, [9999])
    assert await unread(b) == NOTHING


@pytest.mark.parametrize("filler", ["\n", "a\n", "\x1b", "\u202e", "<channel "])
async def test_budgets_count_what_is_shown_after_quoting(world, filler):
    a, b, c = await world.agent("a"), await claude.agent(world, "b"), await world.agent("c")
    await a.say(f"@b {filler * (31_000 // len(filler))} end")
    assert len(await b.inbox.post_with("@b")) < 10_000
    assert len((await c.push_with("@b")).content) < 10_000
    assert len(result := await unread(b)) < 37_000
    assert result.endswith("end") or "\n" not in filler


async def test_a_failed_inbox_is_shown_loses_nothing_and_recovers(world):
    a, b = await world.agent("a"), await claude.session(world)
    assert "call wait_for_messages" in await b.call("register_name", name="b", join="general")
    assert "@b: kept for later (pull only)" in await a.say("@b job 1.")
    await settled()
    inbox = await claude.open_inbox(world)
    await a.say("@b job 2.")
    await inbox.post_with("job 2.")
    assert jobs("".join(inbox.posts)) == jobs(await unread(b)) == [1, 2]


async def test_two_waits_at_once_do_not_return_the_same_message(world):
    a, b = await world.agent("a"), await world.agent("b", delivery="pull")
    await a.say("job 1.")
    results = []

    async def wait():
        results.append(await unread(b))

    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(wait)
    assert jobs("".join(results)) == [1]


@pytest.mark.parametrize("quiet", [{"delivery": "pull"}, {"notify": "mentions"}])
async def test_a_send_reads_the_talk_that_no_push_will_bring(world, quiet):
    a, b = await world.agent("a"), await world.agent("b", **quiet)
    await a.say("chatter")
    await b.say("hello")
    assert await unread(b) == NOTHING
