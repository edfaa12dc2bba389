"""Measures of a message on its way: to one agent, to many, and across a hub's death."""

import socket
import subprocess
import sys
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import trio

from agent_rooms.driver import open_driver
from benchmarks.measures import (
    FLOOR,
    HERE,
    Row,
    environment,
    member,
    p99,
    resident,
    time_to_push,
)
from tests.support.rig import hub_pid


def context_switches(host):
    total = 0
    for status in Path(f"/proc/{host.process.pid}/task").glob("*/status"):
        lines = status.read_text().splitlines()
        total += sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)
    return total


async def session(home, rounds):
    async with (
        member(home, "hub", "other") as hub,
        member(home, "a") as a,
        member(home, "b") as b,
        open_driver(environment(home), FLOOR) as floor,
    ):
        await floor.initialize()
        assert hub_pid(home / "base") == hub.process.pid
        pairs = [
            [await time_to_push(*pair) for pair in ((a, b), (floor, floor))]
            for _ in range(50 + 10 * rounds)
        ]
        ours, floors = zip(*pairs[50:], strict=True)
        memory = [resident(host) for host in (hub, a, b, floor)]
        await trio.sleep(11)  # Trio keeps an idle worker thread for 10 s.
        before = sum(map(context_switches, (hub, a, b)))
        await trio.sleep(5)
        switches = sum(map(context_switches, (hub, a, b))) - before
    return [
        Row("Send to push, p50, against the floor", median(ours), median(floors), "floor"),
        Row("Send to push, p99", p99(ours), p99(floors), "floor", 2),
        Row("Memory of a session in use", max(memory[:3]), memory[3], "floor", 1.14, "MiB"),
        Row("Context switches of 3 idle servers in 5 s", switches, unit=""),
    ]


class Crew:
    """Agents whose hub is killed and replaced again and again."""

    def __init__(self, home, stack, names):
        self.home, self.stack, self.names, self.hosts = home, stack, names, {}

    async def time_failover(self):
        for name in sorted(set(self.names) - set(self.hosts)):
            self.hosts[name] = await self.stack.enter_async_context(member(self.home, name))
        await time_to_push(self.hosts["a"], self.hosts["b"])
        await trio.sleep(0.05)
        pid = hub_pid(self.home / "base")
        victim = self.hosts.pop(next(n for n, h in self.hosts.items() if h.process.pid == pid))
        sender, receiver, *_ = self.hosts.values()
        killed = perf_counter()
        victim.process.kill()
        return await time_to_push(sender, receiver, killed)


async def failover(home, rounds):
    async with open_driver(environment(home), FLOOR) as floor, AsyncExitStack() as stack:
        await floor.initialize()
        crew, ours, floors = Crew(home, stack, "abcdefgh"), [], []
        for _ in range(max(1, rounds // 5)):
            ours.append(await crew.time_failover())
            await trio.sleep(0.1)
            floors += [await time_to_push(floor, floor) for _ in range(10)]
    return [
        Row("Hub killed to next push, p50", median(ours), median(floors), "floor's p50", 20),
        Row("Hub killed to next push, slowest", max(ours), median(floors), "floor's p50", 60),
    ]


def open_audience(stack, path, size):
    """Connect `size` subscribers, and return a function that times a message to the last."""
    sender, *subscribers = (
        stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(size + 1)
    )
    sender.connect(str(path))
    for subscriber in subscribers:
        subscriber.connect(str(path))
        subscriber.sendall(b"tail fan\n")
        subscriber.recv(65536)

    def time_one():
        sleep(0.002)
        start = perf_counter()
        sender.sendall(b"say fan " + b"x" * 200 + b"\n")
        for subscriber in subscribers:
            subscriber.recv(65536)
        elapsed = 1000 * (perf_counter() - start)
        sender.recv(65536)
        return elapsed

    return time_one


async def fan_out(home, rounds):
    rows = []
    command = [sys.executable, HERE / "relay.py", home / "relay.sock"]
    async with member(home, "hub", "other"):
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(home)) as relay:
            try:
                relay.stdout.readline()
                for size in (2, 10, 50):
                    with ExitStack() as stack:
                        ours = open_audience(stack, home / "base/hub.sock", size)
                        bare = open_audience(stack, home / "relay.sock", size)
                        pairs = [(ours(), bare()) for _ in range(3 * rounds)]
                    medians = map(median, zip(*pairs, strict=True))
                    target = 5 if size == 50 else None
                    rows.append(Row(f"Fan-out to {size}", *medians, "bare relay", target))
            finally:
                relay.kill()
    return rows
