"""Waking Codex and OpenCode."""

import re

import psutil
import pytest
import trio

from agent_rooms.delivery import outbox
from agent_rooms.session import agent_records
from tests import claude
from tests.hosts.standins import Daemon, Plugin, codex, opencode
from tests.support import blocked, settled

both = pytest.mark.parametrize(
    ("way", "session"), [(Daemon, codex), (Plugin, opencode)], ids=["codex", "opencode"]
)


async def enter(session, name="b"):
    return await session.call("register_name", name=name, join=["general"])


async def pair(world, way, session, **settings):
    host, b = await way().open(world), await session(world, **settings)
    await enter(b)
    return host, await world.agent("a"), b


async def record_has(world, field, value):
    while getattr(agent_records.read(world.base, "b"), field) != value:
        await trio.sleep(0.01)


@both
async def test_a_mention_starts_a_turn(world, way, session):
    host, b, a = await way().open(world), await session(world), await world.agent("a")
    result = await enter(b)
    assert "A mention will wake you" in result and "Act when you are mentioned" in result
    assert agent_records.read(world.base, "b").reach == session.__name__
    assert "@b: woken." in await a.say("@b look at 日本語")
    turn = await host.turn_with("look at 日本語")
    assert re.search(r'room="general".*reply_to=1.*_send_message', turn)
    assert (host.turns, b.pushes) == ([turn], [])


@both
async def test_with_no_way_in_it_is_pull_only_from_the_start(world, way, session):
    b, a = await session(world), await world.agent("a")
    assert "Nothing can wake this session" in await enter(b)
    assert "@b: kept for later (pull only)" in await a.say("@b hello")
    assert "@b hello" in await b.call("wait_for_messages")


async def test_a_thread_outside_the_daemon_and_opencode_without_the_plugin_are_pull_only(world):
    await Daemon().open(world)
    assert "Nothing can wake" in await enter(await codex(world, "another"))
    assert "Nothing can wake" in await enter(await codex(world, None), "c")
    assert "Nothing can wake" in await enter(await world.session("opencode", delivery="auto"), "d")


@both
@pytest.mark.parametrize("fault", ["refuses", "hangs up", "babbles"])
async def test_a_way_that_fails_loses_nothing_and_is_tried_again(world, way, session, fault):
    host, a, b = await pair(world, way, session)
    host.fault = fault
    await a.say("@b first")
    await record_has(world, "reach", "pull")
    assert "@b: kept for later (pull only)" in await a.say("@b second")
    result = await b.call("wait_for_messages")
    assert "@b first" in result and "@b second" in result
    host.fault = None
    await a.say("@b third")
    assert "first" not in await host.turn_with("third")
    await record_has(world, "reach", session.__name__)


@pytest.mark.parametrize(
    ("refusal", "reach"),
    [("ActiveTurnNotSteerable { turn_kind: Review }", "codex"), ("something broke", "pull")],
    ids=["busy", "failing"],
)
async def test_a_post_is_retried_until_the_host_takes_it(world, monkeypatch, refusal, reach):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.001)
    monkeypatch.setattr(outbox, "LONGEST_RETRY_SECONDS", 0.002)
    host, a, _ = await pair(world, Daemon, codex)
    host.refusal = refusal
    await a.say("@b look at this")
    while host.refused < 10:
        await trio.sleep(0.01)
    assert agent_records.read(world.base, "b").reach == reach
    host.refusal = None
    await host.turn_with("look at this")
    await record_has(world, "wakes", 1)
    assert (len(host.turns), agent_records.read(world.base, "b").reach) == (1, "codex")


@both
async def test_a_pause_holds_turns_and_a_resume_starts_one(world, way, session):
    host, a, _ = await pair(world, way, session)
    await world.pause()
    await a.say("@b one")
    await a.say("@b two")
    await settled()
    assert host.turns == []
    await world.resume()
    turn = await host.turn_with("@b two")
    assert "@b one" in turn and host.turns == [turn]


@both
async def test_an_agent_that_polls_gets_nothing_twice(world, way, session):
    host, a, b = await pair(world, way, session)
    result, _ = await blocked(world, b, "wait_for_messages")
    await a.say("@b by the wait")
    assert "by the wait" in await result()
    await a.say("@b by a turn")
    await host.turn_with("by a turn")
    await record_has(world, "wakes", 1)
    # A busy host shows the push only once this call is over, so the call must not block.
    with trio.fail_after(30):
        polled = await b.call("wait_for_messages", timeout=600)
    assert "by a turn" not in polled and "You were also sent" in polled
    assert "by the wait" not in "".join(host.turns)


async def test_a_wait_does_not_repeat_a_push_that_the_host_has_yet_to_confirm(world):
    host, a, b = await pair(world, Daemon, codex)
    async with host.answering:
        await a.say("@b once")
        await host.turn_with("once")
        result, _ = await blocked(world, b, "wait_for_messages")
    assert "@b once" not in await result()


@both
async def test_the_setting_pull_turns_waking_off(world, way, session):
    host, a, b = await pair(world, way, session, delivery="pull")
    assert "(pull only)" in await a.say("@b hello")
    await settled()
    assert "@b hello" in await b.call("wait_for_messages")
    assert host.turns == []


@pytest.mark.parametrize(
    ("client", "limit"), [("codex-mcp-client", 300), ("opencode", 60), ("gemini-cli", 600)]
)
async def test_a_wait_ends_before_the_host_gives_up_on_it(world, client, limit):
    context = (await world.session(client)).tools._context
    assert limit / 2 < context.seconds("timeout", 600) < limit


async def test_a_resumed_thread_has_its_name_again_from_its_first_call(world):
    folder = "long" * 30
    host, environ = await Daemon().open(world, folder), {"CODEX_HOME": f"{world.home}/{folder}"}
    a, b = await world.agent("a"), await codex(world, environ=environ)
    await enter(b)
    await b.stop()
    await a.say("@b while you were away")
    assert "no name" in await (await codex(world, "other")).refusal("set_status", text="new")
    resumed = await codex(world, environ=environ)
    assert "You are b. Your rooms: #general" in await resumed.call("list_rooms")
    await host.turn_with("while you were away")


async def test_what_a_resumed_threads_first_call_shows_starts_no_turn(world):
    host, a, b = await pair(world, Daemon, codex)
    await a.say("@b build it", task="new")
    await host.turn_with("build it")
    await b.stop()
    await a.say("@b while you were away")
    result = await (await codex(world)).call("wait_for_messages")
    assert "while you were away" in result and "You owe" in result
    await a.say("@b later")
    assert "away" not in str(await host.turn_with("later"))
    assert len(host.turns) == 2


async def test_a_host_that_drops_the_instructions_gets_its_name_with_its_first_result(world):
    session = await world.session("gemini-cli", {"AGENT_ROOMS_NAME": "b"})
    first, second = [await session.call("list_rooms") for _ in range(2)]
    assert "You are b." in first and "Act when you are mentioned" in first
    assert "You are b." not in second


async def test_no_turn_starts_once_the_last_codex_window_is_closed(world, monkeypatch):
    daemon = psutil.Process()  # The stand-in runs in this process.
    monkeypatch.setattr(daemon, "name", lambda: "codex")
    monkeypatch.setattr(psutil.Process, "parents", lambda _: [daemon])
    host, b, a = await Daemon().open(world), await codex(world), await world.agent("a")
    async with await trio.open_unix_socket(world.home / "daemon.sock"):
        assert "will wake you" in await enter(b)
    await settled()
    await a.say("@b after the quit")
    await record_has(world, "reach", "pull")
    assert host.turns == []
    async with await trio.open_unix_socket(world.home / "daemon.sock"):
        await b.call("list_rooms")
        await host.turn_with("after the quit")


async def test_claude_code_gives_codex_a_task_and_gets_it_back(world):
    host, b = await Daemon().open(world), await codex(world)
    await enter(b)
    lead = await claude.agent(world, "lead")
    assert "@b: woken." in await lead.say("@b review the parser", task="new")
    assert "done" in await host.turn_with("review the parser")
    await b.say("two faults found", task="done", reply_to=1)
    await lead.inbox.post_with("two faults found")
    assert "review the parser" not in await lead.call("list_tasks")
