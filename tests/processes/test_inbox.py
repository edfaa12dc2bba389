"""Delivery to Claude Code, against a stand-in for its inbox that enforces the host's limits."""

import os
import re
import signal
from contextlib import suppress

import psutil
import pytest
import trio

from agent_rooms.session import agent_records
from tests.claude import open_inbox
from tests.support import SCRIPT, texts
from tests.support.world import TOKEN


async def claude(world, client="claude-code", **more):
    inbox = {"CLAUDE_CODE_MESSAGING_SOCKET": str(world.home / "inbox.sock")}
    return await world.server(
        "b", client=client, CLAUDE_CODE_MESSAGING_TOKEN=TOKEN, **inbox, **more
    )


async def test_with_the_check_ignored_sixty_mentions_arrive_once_by_the_inbox(world):
    inbox, a, b = await open_inbox(world), await world.agent("a"), await claude(world)
    assert "@b: woken." in await a.say("@b first")
    post = await inbox.post_with("first")
    assert re.search(r"You are b.*\[#general 1\] a .*mcp__agent-rooms__send_message", post, re.S)
    for number in range(60):
        await a.say(f"@b item-{number}. {'x' * 1000}")
    await inbox.post_with("item-59.")
    assert re.findall(r"item-(\d+)", "".join(inbox.posts)) == [str(n) for n in range(60)]
    await b.call("register_name", name="b")
    assert [push.meta["kind"] for push in b.pushes] == ["check"]
    files = [path for path in world.base.path.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)


async def test_with_the_check_answered_messages_move_to_the_channel(world):
    inbox, a, b = await open_inbox(world), await world.agent("a"), await claude(world)
    code = re.search(r'code="(\w+)"', (await b.push_with("Channel check")).content)[1]
    assert "was ignored" in await b.call("register_name", name="b", code="guess")
    assert agent_records.read(world.base, "b").reach == "inbox"
    for number in range(5):
        await a.say(f"@b early-{number}")
    await inbox.post_with("early-0")
    assert "Channel confirmed" in await b.call("register_name", name="b", code=code)
    await a.say("@b late")
    await b.push_with("late")
    by_channel = re.findall(r"early-(\d)", "".join(texts(b)))
    await inbox.post_with(f"early-{4 - len(by_channel)}")
    assert re.findall(r"early-(\d)", "".join(inbox.posts)) + by_channel == list("01234")
    assert "b: alive; rooms: #general; project" in await a.call("list_agents")
    assert agent_records.read(world.base, "b").reach == "channel"


@pytest.mark.parametrize(
    ("client", "delivery", "waking", "pushed"),
    [
        ("other-host", "auto", "cannot be woken (pull only)", ["@b hi"]),
        ("codex-mcp-client", "auto", "cannot be woken (pull only)", []),
        ("claude-code", "channel", "a mention wakes it", ["@b hi"]),
        ("claude-code", "pull", "cannot be woken (pull only)", []),
    ],
)
async def test_when_the_inbox_is_left_alone(world, client, delivery, waking, pushed):
    inbox, a = await open_inbox(world), await world.agent("a")
    b = await claude(world, client, AGENT_ROOMS_DELIVERY=delivery)
    await a.say("@b hi")
    for text in pushed:
        await b.push_with(text)
    assert "@b hi" in await b.call("wait_for_messages")
    assert f"; {waking};" in (await b.call("list_agents")).splitlines()[0]
    assert (texts(b), inbox.posts) == (pushed, [])


async def test_a_stopped_host_shows_as_suspended_while_its_server_runs(world):
    inbox, a = await open_inbox(world), await world.agent("a")
    b = await claude(world, command=("sh", "-c", f"{SCRIPT} serve; exit"))
    (server,) = psutil.Process(b.process.pid).children()
    try:
        b.process.send_signal(signal.SIGSTOP)
        await trio.to_thread.run_sync(os.waitid, os.P_PID, b.process.pid, os.WSTOPPED | os.WNOWAIT)
        assert "b: suspended" in await a.call("list_agents")
        assert "(suspended)" in await a.say("@b later")
        b.process.send_signal(signal.SIGCONT)
        await inbox.post_with("later")
    finally:
        with suppress(psutil.NoSuchProcess):
            server.kill()
