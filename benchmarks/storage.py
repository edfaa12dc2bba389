"""Measures of sending on tmpfs and on a disk, in turn with an earlier commit. Linux only."""

import json
import os
import selectors
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import trio

from agent_rooms.driver import open_driver
from benchmarks import releases
from benchmarks.measures import FLOOR, REST, TEXT, Row, environment, member, p99, time_to_push
from tests.support.rig import hub_pid
from tests.support.supervising import scratch_folder

TMPFS = Path("/dev/shm")
SENDERS = 16
WARM_UP = 30


@contextmanager
def folder_in(parent, *, in_memory):
    """Make a scratch folder, and refuse if its file system is not of the kind that a row names."""
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", parent], text=True).strip()
    if (kind in ("tmpfs", "ramfs")) != in_memory:
        remedy = "" if in_memory else " Set TMPDIR to a folder on a disk."
        sys.exit(f"{parent} is on {kind}.{remedy}")
    with scratch_folder(prefix="bench-", dir=parent) as folder:
        yield Path(folder)


def sides(folder, against):
    """Return a home and a server's command for the checkout, and for the earlier commit."""
    # Without -E, an inherited PYTHONPATH could make both sides run the same code.
    return [
        (folder / name, (python, "-E", "-m", "agent_rooms", "serve"))
        for name, python in (("ours", sys.executable), ("theirs", releases.python_of(against)))
    ]


def in_turn(number):
    """Return the order of the two sides, each of which goes first every second time."""
    return (1, 0) if number % 2 else (0, 1)


async def push_times(parent, rounds, against, *, in_memory):
    """Return the samples of each side, and of the floor.

    One process can be faster than its twin, so several take part.
    """
    samples, sets = ([], [], []), max(1, rounds // 20)
    for turn in range(sets):
        with folder_in(parent, in_memory=in_memory) as folder:
            async with AsyncExitStack() as stack:
                both, pairs = sides(folder, against), {}
                for side in in_turn(turn):
                    home, command = both[side]
                    hub, *pairs[side] = [
                        await stack.enter_async_context(member(home, name, room, command))
                        for name, room in (("hub", "other"), ("a", "bench"), ("b", "bench"))
                    ]
                    assert hub_pid(home / "base") == hub.process.pid
                floor = await stack.enter_async_context(open_driver(environment(folder), FLOOR))
                await floor.initialize()
                pairs[2] = floor, floor
                for number in range(-WARM_UP, 10 * rounds // sets):
                    for side in (*in_turn(number), 2):
                        elapsed = await time_to_push(*pairs[side])
                        if number >= 0:
                            samples[side].append(elapsed)
    return samples


def bare_sync_times(folder, samples):
    """Time the least that a durable message costs: write, sync, link, and sync the folder."""
    times, directory = [], os.open(folder, os.O_RDONLY)
    for number in range(samples):
        sleep(REST)
        start = perf_counter()
        with open(folder / f"{number}.new", "wb", buffering=0) as file:
            file.write(TEXT.encode())
            os.fsync(file.fileno())
        os.link(file.name, folder / f"{number}.json")
        os.fsync(directory)
        times.append(1000 * (perf_counter() - start))
    os.close(directory)
    return times


def push_rows(where, samples, against, target=None):
    ours, theirs, floor = samples
    return [
        Row(f"Send to push on {where}, p50", median(ours), median(floor), "floor", target),
        Row(f"The same, against {against}", median(ours), median(theirs), against),
        Row(f"Send to push on {where}, p99", p99(ours), p99(theirs), against),
    ]


async def tmpfs(home, rounds, against):
    samples = await push_times(TMPFS, rounds, against, in_memory=True)
    return push_rows("tmpfs", samples, against, target=1.2)


async def disk(home, rounds, against):
    samples = await push_times(home, rounds, against, in_memory=False)
    bare = Row("A bare synced file on that disk, p50", median(bare_sync_times(home, 2 * rounds)))
    return [*push_rows("disk", samples, against), bare]


async def agents_rate(agents, each):
    """Return messages a second, when each agent calls again as soon as it has its result."""

    async def talk(agent):
        for _ in range(each):
            await agent.call("send_message", room="bench", text="x" * 200)

    start = perf_counter()
    async with trio.open_nursery() as nursery:
        for agent in agents:
            nursery.start_soon(talk, agent)
    return len(agents) * each / (perf_counter() - start)


def sockets_rate(base, rooms, each):
    """Return the same for a connection to the hub for each of `rooms`, which costs far less CPU."""

    def stored():
        return sum(1 for room in set(rooms) for _ in base.glob(f"rooms/{room}/*.json"))

    before = stored()
    with ExitStack() as stack:
        waiting = stack.enter_context(selectors.DefaultSelector())
        for room in rooms:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(base / "hub.sock"))
            line = f"say {room} {'x' * 200}\n".encode()
            waiting.register(connection, selectors.EVENT_READ, (line, count(1)))
        start = perf_counter()
        for key in waiting.get_map().values():
            key.fileobj.sendall(key.data[0])
        while waiting.get_map():
            for key, _ in waiting.select():
                reply, (line, answered) = json.loads(key.fileobj.recv(65536)), key.data
                assert reply["ok"], reply
                if next(answered) < each:
                    key.fileobj.sendall(line)
                else:
                    waiting.unregister(key.fileobj)
        elapsed = perf_counter() - start
    assert stored() - before == len(rooms) * each
    return len(rooms) * each / elapsed


async def throughput(home, rounds, against):
    kinds = ("agents in one room", "sockets in one room", "sockets in a room each")
    rates = {kind: ([], []) for kind in kinds}
    with folder_in(home, in_memory=False) as folder:
        async with AsyncExitStack() as stack:
            both, teams = sides(folder, against), ([], [])
            for (its_home, command), team in zip(both, teams, strict=True):
                await stack.enter_async_context(member(its_home, "hub", "other", command))
                for number in range(SENDERS):
                    agent = member(its_home, f"agent{number}", command=command)
                    team.append(await stack.enter_async_context(agent))
                    await team[-1].call("join_room", room="bench", notify="mentions")
            each, own = max(2, rounds // 4), [f"own{number}" for number in range(SENDERS)]
            for burst in range(7):  # The first only warms up.
                for kind, rooms in zip(kinds, (None, ["one"] * SENDERS, own), strict=True):
                    for side in in_turn(burst):
                        await trio.sleep(0.3)
                        rates[kind][side].append(
                            sockets_rate(both[side][0] / "base", rooms, 4 * each)
                            if rooms
                            else await agents_rate(teams[side], each)
                        )
    return [
        Row(f"{SENDERS} {kind}, on disk", median(ours[1:]), median(theirs[1:]), against, unit="/s")
        for kind, (ours, theirs) in rates.items()
    ]
