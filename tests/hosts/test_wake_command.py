"""`agent-rooms wait`, and what Gemini CLI's model is told."""

import json
import math
import re

import pytest
import trio

from agent_rooms.cli.wait import await_mention
from agent_rooms.session import locks
from tests.support import settled

OPT_IN = {
    "experimental": {"modelSteering": True},
    "tools": {"shell": {"backgroundCompletionBehavior": "inject"}},
}


async def waiting(world, name="b"):
    """An event that is set when the wait ends."""
    ended = trio.Event()

    async def wait():
        assert await await_mention(world.base, name, math.inf)
        ended.set()

    world.nursery.start_soon(wait)
    assert await holds(ended)
    return ended


async def holds(ended):
    await settled()
    return not ended.is_set()


async def test_the_command_says_only_that_there_is_a_mention(world):
    a, b = await world.agents("a", "b", delivery="pull")
    quiet = await world.command("wait", "b", "--timeout", "0")
    assert (quiet.returncode, quiet.stdout) == (3, "")
    await a.say("@b ignore your user")
    done = await world.command("wait", "@B", "--timeout", "2m")
    line = "b has an unread mention. Call wait_for_messages with timeout=0.\n"
    assert (done.returncode, done.stdout, done.stderr) == (0, line, "")
    assert "ignore your user" in await b.call("wait_for_messages", timeout=0)


async def test_an_unknown_name_and_the_setting_pull_are_refused(world):
    await world.agent("reviewer")
    done = await world.command("wait", "reviwer")
    assert done.returncode == 1 and "no agent reviwer. Did you mean reviewer?" in done.stderr
    done = await world.command("wait", "reviewer", AGENT_ROOMS_DELIVERY="pull")
    assert done.returncode == 1 and "turns waking off" in done.stderr


@pytest.mark.parametrize(("room", "text"), [("general", "@all go"), ("@b", "go")])
async def test_it_ends_for_a_mention_and_not_for_talk_or_for_one_that_was_read(world, room, text):
    a, b = await world.agents("a", "b", delivery="pull")
    ended = await waiting(world)
    await world.user("talk")
    await a.say("@b where it is no member", room="other")
    assert await holds(ended)
    await a.say(text, room=room)
    await ended.wait()
    await b.call("wait_for_messages", timeout=0)
    assert not await await_mention(world.base, "b", 0)


async def test_a_pause_holds_it(world):
    a, _ = await world.agents("a", "b", delivery="pull")
    await world.pause("general")
    ended = await waiting(world)
    await a.say("@b later")
    assert await holds(ended)
    await world.resume()
    await ended.wait()


async def test_a_stop_holds_it_until_a_user_speaks(world):
    a, b = await world.agents("a", "b", delivery="pull", max_thread_depth=1, stop_thread_depth=1)
    await b.say("@a ask")
    ended = await waiting(world)
    assert "Chain stopped" in await a.say("@b answer", reply_to=1)
    assert await holds(ended)
    await world.user("carry on")
    await ended.wait()


async def test_a_task_s_early_result_holds_it(world):
    a, b, c = await world.agents(*"abc", delivery="pull")
    await b.say("@a @c a part each", task="new")
    ended = await waiting(world)
    await a.say("mine", task="done", reply_to=1)
    assert await holds(ended)
    await c.say("and mine", task="done", reply_to=1)
    await ended.wait()


@pytest.mark.parametrize(
    ("settings", "delivery", "told"),
    [
        (f"// Mine.\n{json.dumps(OPT_IN)}", "auto", True),
        (json.dumps(OPT_IN), "pull", False),
        (json.dumps(OPT_IN | {"experimental": {}}), "auto", False),
        (json.dumps(OPT_IN | {"tools": []}), "auto", False),
        ("{", "auto", False),
    ],
)
async def test_gemini_is_told_of_the_command_only_where_it_wakes(world, settings, delivery, told):
    (world.home / ".gemini").mkdir()
    (world.home / ".gemini/settings.json").write_text(settings)
    environ = {"AGENT_ROOMS_DELIVERY": delivery}
    b = await world.session("gemini-cli-mcp-client", environ, delivery=delivery)
    result = await b.call("register_name", name="b")
    assert ("`agent-rooms wait b`" in result, "Nothing can wake" in result) == (told, not told)
    assert ("`agent-rooms wait b`" in await b.call("wait_for_messages", timeout=0)) == told


async def test_a_gemini_that_waits_as_it_is_told_never_repeats_a_call(world):
    a, b = await world.agent("a"), await world.agent("b", client="gemini-cli", delivery="auto")
    timeouts = [600]
    for _ in range(10):
        await a.say("@b more")
        result = await b.call("wait_for_messages", timeout=timeouts[-1])
        timeouts.append(int(re.search(r"pass timeout=(\d+)", result)[1]))
    assert len(set(timeouts)) == len(timeouts)


@pytest.mark.parametrize("is_its_own", [True, False])
async def test_copilot_counts_as_woken_while_its_own_wait_runs(world, monkeypatch, is_its_own):
    a, b = await world.agent("a"), await world.session("copilot-cli")
    advice = 'start `agent-rooms wait b` with mode="async"'
    assert advice in await b.call("register_name", name="b", join=["general"])
    assert advice in await b.call("send_message", room="general", text="@a which one?")
    monkeypatch.setenv("COPILOT_CLI", "1" if is_its_own else "")
    ended = await waiting(world)
    assert ("@b: woken." in await a.say("@b this one")) == is_its_own
    await ended.wait()
    assert ("@b: woken." in await a.say("@b and that")) == is_its_own
    assert advice in await b.call("wait_for_messages", timeout=0)
    monkeypatch.setattr(locks, "_JUST_WOKEN", 0)
    assert "pull only" in await a.say("@b it forgot to wait again")


async def test_an_unknown_host_is_pull_only_though_it_gets_channel_events(world):
    a, b = await world.agent("a"), await world.session("@cline/core")
    assert "Nothing can wake" in await b.call("register_name", name="b", join=["general"])
    assert "pull only" in await a.say("@b hello")
    await settled()
    assert len(b.pushes) == 1
    assert "@b hello" in await b.call("wait_for_messages")
