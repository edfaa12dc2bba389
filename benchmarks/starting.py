"""Measures of what a session costs before it uses the rooms, and of its first use."""

from contextlib import asynccontextmanager
from statistics import median
from time import perf_counter

import trio

from agent_rooms.driver import open_driver
from benchmarks.measures import (
    FLOOR,
    SERVE,
    Row,
    environment,
    member,
    resident,
    time_call,
    time_command,
    time_to_push,
)
from tests.support.rig import hub_pid


@asynccontextmanager
async def unused(home, command=SERVE):
    """Start a session that has done only what every host does at its start."""
    async with open_driver(environment(home), command) as host:
        await host.initialize()
        assert (await host.request("tools/list"))["result"]["tools"]
        yield host


@asynccontextmanager
async def unused_hub(home):
    async with unused(home) as host:
        with trio.fail_after(10):
            while hub_pid(home / "base") != host.process.pid:
                await trio.sleep(0.01)
        yield host


async def time_and_memory(home, command):
    began = perf_counter()
    async with unused(home, command) as host:
        elapsed = 1000 * (perf_counter() - began)
        await trio.sleep(0.1)  # Let it finish joining the hub, which it does in the background.
        return elapsed, resident(host)


async def start(home, rounds):
    async with unused_hub(home) as hub:
        samples = [
            (
                *await time_and_memory(home, FLOOR),
                *await time_and_memory(home, SERVE),
                time_command(home, "send", "bench", "hello"),
                time_command(home, "--help"),
            )
            for _ in range(1 + max(3, rounds // 10))
        ]
        as_hub = resident(hub)
    floor, floor_memory, serve, memory, send, usage = map(median, zip(*samples[1:], strict=True))
    return [
        Row("Spawn to the `tools/list` reply", serve, floor, "floor", 0.29),
        Row("Memory of an unused session", memory, floor_memory, "floor", 0.46, "MiB"),
        Row("Memory of an unused hub", as_hub, floor_memory, "floor", 0.5, "MiB"),
        Row("`agent-rooms send`", send, floor, "floor's start", 0.4),
        Row("`agent-rooms --help`", usage, floor, "floor's start", 0.4),
    ]


async def first_call_when_named(home):
    async with open_driver(environment(home) | {"AGENT_ROOMS_NAME": "a"}) as host:
        await host.initialize()
        await trio.sleep(5)
        return await time_call(host, "list_rooms")


async def first_call(home, rounds):
    """Measure sends between two agents while the hub's own model makes its first call."""
    sends, calls, elections = [], [], 0

    async def load(hub):
        calls.append(await time_call(hub, "list_rooms"))
        nursery.cancel_scope.cancel()

    for number in range(max(1, rounds // 30)):
        folder = home / str(number)
        async with unused_hub(folder) as hub, member(folder, "a") as a, member(folder, "b") as b:
            await time_to_push(a, b)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(load, hub)
                while True:
                    with trio.CancelScope(shield=True):  # The last send may be the slowest.
                        sends.append(await time_to_push(a, b))
                    await trio.lowlevel.checkpoint()
            elections += (folder / "base/agent-rooms.log").read_text().count("became the hub") - 1
    named = [await first_call_when_named(home / "named") for _ in range(max(1, rounds // 30))]
    return [
        Row("Slowest send while the hub loads the SDK", max(sends), 300, "limit", 1),
        Row("Elections meanwhile", elections, unit=""),
        Row("That first tool call", median(calls)),
        Row("First tool call, 5 s after a launch with a name", median(named), 50, "limit", 1),
    ]
