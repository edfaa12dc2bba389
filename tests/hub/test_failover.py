"""A hub in another process fails. Its clients live in this one."""

import errno
import os
import shutil
import signal
import socket
import sys

import pytest
import trio
import trio.testing

from agent_rooms.hub import handlers, hub_client, hub_socket, watch
from agent_rooms.hub.connection import Connection, Silent
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.protocol import Subscription
from tests.hub import faulty_hub
from tests.support import SCRIPT, texts


async def start_hub(world, step="after the link", number="SIGKILL"):
    hub = await world.start(sys.executable, faulty_hub.__file__, step, number)
    await hub.stdout.receive_some()
    return hub


@pytest.mark.parametrize("number", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("step", faulty_hub.STEPS)
@pytest.mark.stress
async def test_a_hub_that_fails_at_any_step_of_a_commit(world, step, number):
    hub = await start_hub(world, step, number)
    sender, *idle = await world.agents("a", "b", "c")
    await sender.say("before")
    for agent in idle:
        await agent.push_with("before")
    await sender.say("trap")
    for agent in idle:  # With no further send to shake it loose.
        await agent.push_with("trap")
    await sender.say("after")
    assert world.hub_pid() != hub.pid
    hub.send_signal(signal.SIGCONT)
    await sender.say("last")
    for agent in idle:
        await agent.push_with("last")
        assert texts(agent) == world.stored() == ["before", "trap", "after", "last"]


async def test_a_replaced_hub_resigns_and_hangs_up(world):
    await start_hub(world)
    old = world.raw()
    await old.ask("tail")
    with hub_socket.take_over(world.base, hub_socket.identify(world.base.socket)).listener:
        assert await old.read() is None


async def test_a_candidate_that_was_overtaken_does_not_take_the_seat(world):
    await start_hub(world)
    identity = hub_socket.identify(world.base.socket)
    assert hub_socket.take_over(world.base, None) is None
    assert hub_socket.identify(world.base.socket) == identity


async def test_a_lagging_subscriber_does_not_wait_for_a_send_to_leave_a_frozen_hub(world):
    hub = await start_hub(world)
    sent = [f"{number} {'x' * 5000}" for number in range(200)]
    received, reading, subscribed = [], trio.Event(), trio.Event()

    async def receive(message):
        await reading.wait()
        received.append(message.text)
        if len(received) == len(sent):
            nursery.cancel_scope.cancel()

    async def ready():
        subscribed.set()

    async with world.hub_client() as ours, trio.open_nursery() as nursery:
        nursery.start_soon(Feed(ours, Subscription({"general": 0})).run, receive, ready)
        await subscribed.wait()
        sender = world.raw()
        for text in sent:
            await sender.ask(f"say general {text}")
        hub.send_signal(signal.SIGSTOP)
        reading.set()
    assert received == sent


async def test_hubs_that_are_all_slow_are_given_longer(world, monkeypatch):
    monkeypatch.setattr(hub_client, "DEADLINE", 0.05)
    answer, attempts = handlers.answer, []

    async def slowly(*arguments):
        attempts.append(1)
        await trio.sleep(0.3)
        return await answer(*arguments)

    monkeypatch.setattr(handlers, "answer", slowly)
    async with world.hub_client() as ours:
        assert (await ours.request({"op": "status"}))["ok"]
    assert 2 <= len(attempts) <= 6


async def test_a_client_that_was_itself_frozen_gives_the_hub_a_second_chance(base, mock_clock):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)

        async def thaw_then_answer():
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(3600)
            await trio.testing.wait_all_tasks_blocked()
            theirs.send(b'{"ok": true}\n')

        connection = Connection(base, ours, None)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(thaw_then_answer)
            assert await connection.receive(1) == {"ok": True}
        mock_clock.autojump_threshold = 0
        with pytest.raises(Silent):
            await connection.receive(1)


async def test_without_a_watch_idle_members_still_leave_a_frozen_hub(world, monkeypatch):
    def exhausted():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(watch, "Changes", exhausted)
    hub = await start_hub(world)
    a, b = await world.agents("a", "b")
    await a.say("before")
    await b.push_with("before")
    hub.send_signal(signal.SIGSTOP)
    await a.say("after")
    await b.push_with("after")
    assert texts(b) == ["before", "after"]


async def test_members_miss_nothing_over_ten_resets(world):
    a, b = await world.agents("a", "b")
    for number in range(10):
        assert "as seq 1." in await a.say(f"<{number}>")
        await b.push_with(f"<{number}>")
        shutil.rmtree(world.base.rooms / "general")
    assert texts(b) == [f"<{number}>" for number in range(10)]


async def test_a_command_lets_a_server_stand_first(world):
    hub = await start_hub(world)
    agent = await world.agent("a")
    await agent.say("first")
    tail = await world.start(SCRIPT, "tail", "-n", "1")
    await tail.stdout.receive_some()
    await agent.say("second")
    await tail.stdout.receive_some()
    hub.kill()
    await hub.wait()
    await agent.say("third")
    assert world.hub_pid() == os.getpid()


async def test_a_member_that_runs_out_of_descriptors_comes_back(world, monkeypatch):
    a, b = await world.agents("a", "b")
    failed = trio.Event()

    def exhausted(path):
        failed.set()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(hub_socket, "connect", exhausted)
    await b.call("join_room", room="other")
    await failed.wait()
    monkeypatch.undo()
    await a.say("still there?")
    await b.push_with("still there?")
