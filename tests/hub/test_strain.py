"""A hub that is busy, old, or short of what it needs."""

import errno
import os
import resource
import shutil
import socket
import threading
import time

import pytest
import trio
import trio.testing

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import HOUR
from agent_rooms.hub import heartbeat, hub_client, hub_socket, peer, publishing
from agent_rooms.hub.connection import Connection, Silent
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.protocol import Subscription
from agent_rooms.hub.room_writer import RoomWriter
from agent_rooms.session import roster
from agent_rooms.store.base import ABANDONED, token
from agent_rooms.store.room import RoomLog
from tests.hub.test_room_writer import draft
from tests.support.rig import fill_room


@pytest.fixture
async def hub(world):
    """A link whose process is the hub."""
    async with world.hub_client() as ours:
        await ours.status()
        yield ours


@pytest.mark.parametrize(("beats", "seconds"), [(0, 1), (20, 6), (999, heartbeat.PATIENCE)])
@pytest.mark.stress
async def test_a_silent_hub_is_given_time_while_it_beats(base, autojump_clock, beats, seconds):
    base.tmp.mkdir(parents=True)
    path = heartbeat.path_of(base, None)
    path.touch()

    async def beat():
        await trio.sleep(0.1)
        for number in range(beats):
            os.utime(path, (number, number))
            await trio.sleep(0.25)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(beat)
            with pytest.raises(Silent):
                await Connection(base, ours, None).receive(1)
            nursery.cancel_scope.cancel()
    assert trio.current_time() == seconds


@pytest.mark.stress
async def test_a_hub_beats_for_requests_and_for_catching_up(world, hub, monkeypatch):
    fill_room(world.base.path, "old", 500)
    raw, beats = world.raw(), []
    await raw.ask("status")
    monkeypatch.setattr(heartbeat.Heartbeat, "beat", lambda _: beats.append(1))
    await raw.ask("status")
    assert len(beats) == 1
    await raw.ask({"op": "subscribe", "rooms": {"old": 0}})
    for _ in range(500):
        await raw.read()
    assert len(beats) > 10


@pytest.mark.stress
async def test_a_long_scan_keeps_the_pulse_up_and_lets_commits_by(world, hub, monkeypatch):
    path = heartbeat.path_of(world.base, hub_socket.identify(world.base.socket))
    monkeypatch.setattr(heartbeat, "INTERVAL", 0.01)
    committed = threading.Event()

    def slowly(base):
        committed.wait()
        for _ in range(2):
            os.utime(path, (0, 0))
            while not heartbeat.last_beat(path) and path.exists():
                time.sleep(heartbeat.INTERVAL)
        return []

    monkeypatch.setattr(roster, "rooms", slowly)
    raw = world.raw()
    await raw.write("rooms")
    await hub.send(draft("meanwhile", sender="script", kind="script"))
    committed.set()
    assert await raw.read() == {"ok": True, "rooms": []}


@pytest.mark.stress
async def test_a_full_backlog_is_not_a_dead_hub_while_it_beats(world, monkeypatch):
    monkeypatch.setattr(socket, "SOMAXCONN", 1)
    taken = hub_socket.take_over(world.base, None)
    world.sockets.append(taken.listener)
    while waiting := hub_socket.connect(world.base.socket):
        world.sockets.append(waiting)
    heartbeat.Heartbeat(heartbeat.path_of(world.base, taken.identity)).beat()
    monkeypatch.setattr(heartbeat, "DEADLINE", 100)

    async def accept():
        await trio.testing.wait_all_tasks_blocked()
        taken.listener.accept()[0].close()

    async with world.hub_client() as ours:
        world.nursery.start_soon(accept)
        (await ours.election.connect()).close()
    assert taken.is_mine()


@pytest.mark.stress
def test_a_send_that_waited_its_turn_reads_at_most_one_file(base, monkeypatch):
    writer, since, reads = RoomWriter(RoomLog(base, "r"), lambda: True), now(), []
    for number in range(300):
        writer.commit([(draft(str(number)), 0)])
    assert [writer.commit([(draft(id, since), 0)])[0][0].seq for id in ("0", "43", "44")] == [
        1,
        44,
        45,
    ]
    since, read = writer.folder.read(200).at, RoomLog.read
    monkeypatch.setattr(RoomLog, "read", lambda *given: reads.append(1) or read(*given))
    assert writer.commit([(draft("late", since), 0)])[0][0].seq == 301
    assert len(reads) == 1


@pytest.mark.stress
async def test_room_writers_are_bounded_and_a_dropped_one_loses_nothing(world, monkeypatch):
    monkeypatch.setattr(publishing, "MAX_WRITERS", 2)
    taken = hub_socket.take_over(world.base, None)
    with taken.listener:
        hub = publishing.Hub(world.base, taken, world.nursery)
        sent = [draft(f"{turn}{room}", room=room) for turn in "12" for room in "abc"]
        seqs = [(await hub.publish(message)).seq for message in sent + sent]
    assert seqs == [1, 1, 1, 2, 2, 2] * 2
    assert len(hub._writers) == 2


@pytest.mark.stress
async def test_a_message_sent_while_a_subscription_is_scanned_is_not_skipped(
    world, hub, monkeypatch
):
    scanned, sent, scan = trio.Event(), trio.Event(), publishing.Hub.scan

    async def slowly(*given):
        found = await scan(*given)
        scanned.set()
        await sent.wait()
        return found

    monkeypatch.setattr(publishing.Hub, "scan", slowly)
    raw = world.raw()
    await raw.write({"op": "subscribe", "others": "all"})
    await scanned.wait()
    await hub.send(draft("during", sender="script", kind="script"))
    sent.set()
    assert await raw.read() == {"ok": True}
    await hub.send(draft("after", sender="script", kind="script"))
    assert (await raw.read())["text"] == "during"


@pytest.mark.stress
async def test_catching_up_reaches_more_rooms_than_one_batch_takes(world, hub, monkeypatch):
    monkeypatch.setattr(peer, "_BATCH_ROOMS", 2)
    for room in "abcde":
        fill_room(world.base.path, room, 1)
    raw = world.raw()
    await raw.ask({"op": "subscribe", "others": "all"})
    assert sorted([(await raw.read())["room"] for _ in range(5)]) == list("abcde")


@pytest.mark.stress
async def test_a_feed_drops_a_message_that_was_resent_across_a_reset(world, hub):
    give, take = trio.open_memory_channel(9)
    once, last = (draft(id, sender="script", kind="script") for id in ("once", "last"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Feed(hub, Subscription({"r": 0})).run, give.send)
        await hub.send(once)
        assert (await take.receive()).text == "once"
        shutil.rmtree(world.base.rooms)
        world.base.socket.unlink()  # A sender resends only when it has lost its hub.
        await hub.folder_changed()
        await hub.send(once)
        await hub.send(last)
        assert world.stored("r") == ["once", "last"]
        assert (await take.receive()).text == "last"
        nursery.cancel_scope.cancel()


@pytest.mark.stress
async def test_what_kills_left_in_tmp_is_swept_once_it_is_old(world):
    world.base.tmp.mkdir(parents=True)
    for name, age in {"file-a": ABANDONED + 9, "s-b": ABANDONED + 9, "file-c": 0}.items():
        (world.base.tmp / name).touch()
        os.utime(world.base.tmp / name, (time.time() - age,) * 2)
    async with world.hub_client() as ours:
        await ours.status()
    assert [n for n in os.listdir(world.base.tmp) if not n.startswith("spare")] == ["file-c"]


@pytest.mark.stress
async def test_a_low_limit_on_open_files_is_named(world, hub, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (40, 40))
    for _ in range(19):
        assert (await world.raw().ask("status"))["ok"]
    error = (await world.raw().read())["error"]
    assert "limit of 20 connections" in error
    assert "only 40 files: raise ulimit -n" in error


@pytest.mark.parametrize(
    ("owner", "call", "number"),
    [
        (socket.socket, "__init__", errno.EPERM),
        (socket.socket, "connect", errno.EPERM),
        (socket.socket, "bind", errno.EPERM),
        (os, "rename", errno.EROFS),
        (hub_socket, "identify", errno.EACCES),
    ],
)
@pytest.mark.stress
async def test_a_sandbox_is_named_as_the_likely_cause(world, monkeypatch, owner, call, number):
    def forbidden(*given):
        raise OSError(number, os.strerror(number))

    hub_socket.take_over(world.base, None).listener.close()
    async with hub_client.open_hub_client(world.base) as ours:
        with monkeypatch.context() as patch:
            patch.setattr(owner, call, forbidden)
            with pytest.raises(
                UserError, match=f"{os.strerror(number)}.*likely cause is a sandbox"
            ):
                await ours.status()


@pytest.mark.stress
async def test_a_hub_can_start_on_a_full_disk_by_giving_up_spare_files(world, monkeypatch):
    async with world.hub_client() as ours:
        await ours.status()
    files, bind = len(os.listdir(world.base.tmp)), socket.socket.bind

    def needing_three(*given):
        if len(os.listdir(world.base.tmp)) > files - 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        bind(*given)

    monkeypatch.setattr(socket.socket, "bind", needing_three)
    async with world.hub_client() as ours:
        assert (await ours.status()).pid == os.getpid()


@pytest.mark.parametrize(
    ("blocks", "inodes", "free", "spares"), [(99, 99, 9, 0), (9, 99, 99, 0), (99, 0, 0, 12)]
)
@pytest.mark.stress
def test_spare_files_are_not_made_of_the_last_room(base, monkeypatch, blocks, inodes, free, spares):
    base.tmp.mkdir(parents=True)
    disk = os.statvfs_result((8192, 8192, 99, blocks, blocks, inodes, free, free, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    base.clean_tmp()
    assert len(os.listdir(base.tmp)) == spares


@pytest.mark.stress
async def test_connections_that_wait_together_are_accepted_in_one_turn(world, hub, monkeypatch):
    turns = []
    monkeypatch.setattr(heartbeat.Heartbeat, "beat", lambda _: turns.append(1))
    waiting = [world.raw() for _ in range(10)]
    assert (await waiting[-1].ask("status"))["connections"] == 11
    assert len(turns) == 2


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.stress
def test_a_resend_is_recognised_among_slots_that_another_hub_filled(base, reset):
    ours, since = RoomWriter(RoomLog(base, "r"), lambda: True), now()
    for id in "ab":
        ours.commit([(draft(id), 0)])
    if reset:
        shutil.rmtree(base.rooms)
    (theirs,), _ = RoomWriter(RoomLog(base, "r"), lambda: True).commit([(draft("c", since), 0)])
    assert ours.commit([(draft("c", since), 0)])[0][0] == theirs


@pytest.mark.stress
async def test_a_cursor_from_ahead_also_moves_a_room_that_is_in_use(world, hub):
    raw = world.raw()
    await raw.ask("say r first")
    await raw.ask({"op": "subscribe", "rooms": {"r": now() + HOUR}})
    assert (await raw.ask("say r later")).get("text") == "later"


@pytest.mark.stress
async def test_widening_a_tail_during_a_send_repeats_nothing(world, hub, monkeypatch):
    raw, scan = world.raw(), publishing.Hub.scan
    await raw.ask("tail r")

    async def with_a_send(*given):
        await hub.send(draft(token(), sender="script", kind="script"))
        return await scan(*given)

    monkeypatch.setattr(publishing.Hub, "scan", with_a_send)
    await raw.write("tail other\nsync")
    lines = []
    while (line := await raw.read()) != {"ok": True}:
        lines.append(line)
    assert [line["seq"] for line in lines if "seq" in line] == [1, 2]
