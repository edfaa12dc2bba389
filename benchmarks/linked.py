"""What a link costs: latency across it, catching up, and local talk while it is down."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from time import perf_counter

import nats
import psutil
import trio

from agent_rooms.bridge import machines
from agent_rooms.driver import PROGRAM
from agent_rooms.store.base import Base
from benchmarks.measures import REST, TEXT, environment, member, time_to_push
from tests.chaos.machines import link
from tests.support.network import open_nats, until
from tests.support.rig import fill_room
from tests.support.supervising import scratch_folder

ROUNDS = 200
BACKLOGS = 1_000, 10_000


async def measures(report):
    for measure in (latency, catch_up):
        with scratch_folder(prefix="ar-bench-", ignore_cleanup_errors=True) as home:
            await measure(Path(home), report)


async def bare(url):
    """Return the median ms from a plain NATS publish to its arrival on another connection."""
    sender, receiver, samples = await nats.connect(url), await nats.connect(url), []
    inbox = await receiver.subscribe("bare")
    await receiver.flush()
    for _ in range(ROUNDS):
        await asyncio.sleep(REST)
        start = perf_counter()
        await sender.publish("bare", TEXT.encode())
        await inbox.next_msg(5)
        samples.append(1000 * (perf_counter() - start))
    await sender.close()
    await receiver.close()
    return median(samples)


async def in_turns(*pairs):
    """Return each pair's median time from the sender's call to the receiver's push."""
    rounds = [[await time_to_push(*pair) for pair in pairs] for _ in range(ROUNDS)]
    return map(median, zip(*rounds, strict=True))


async def latency(home, report):
    here, there, alone = home / "here", home / "there", home / "alone"
    async with open_nats(home / "nats") as server:
        for folder in (here, there):
            await link(folder, server.url, folder.name, ["bench"])
        async with (
            member(alone, "a") as unlinked_a,
            member(alone, "b") as unlinked_b,
            member(here, "a") as a,
            member(there, "b") as far_b,
        ):
            await until(lambda: machines.remote_agents(Base(here / "base")))
            local, across = await in_turns((unlinked_a, unlinked_b), (a, far_b))
            floor = await trio.to_thread.run_sync(lambda: asyncio.run(bare(server.url)))
            against = "bare NATS and two local sends"
            report("Latency that a link adds, p50", across - local, floor + 2 * local, against, 3)
            await server.kill()
            await until(lambda: machines.link_problem(Base(here / "base")))
            async with member(here, "b") as near_b:
                local, down = await in_turns((unlinked_a, unlinked_b), (a, near_b))
            report("Local send with the server down, p50", down, local, "no link", 1.25)


@asynccontextmanager
async def bridge(folder):
    """Start a bridge, and yield its process as soon as its link is up."""
    command = (*PROGRAM, "bridge")
    process = await trio.lowlevel.open_process(command, env=environment(folder), stdout=DEVNULL)
    try:
        await until(lambda: not machines.link_problem(Base(folder / "base")))
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        await process.wait()


def peak(process):
    """Return a process's peak memory, in MiB."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


async def carry(home, size):
    """Carry `size` messages out of one machine, and then into another.

    For each direction, return the ms per message and the bridge's peak memory.
    """

    async def published(js):
        while (await js.stream_info("AGENT_ROOMS")).state.messages < size:
            await asyncio.sleep(0.02)

    here, there = home / "here", home / "there"
    home.mkdir()
    async with open_nats(home / "nats") as server:
        for folder in (here, there):
            await link(folder, server.url, folder.name, ["bench"])
        fill_room(here / "base", "bench", size, TEXT)
        async with bridge(here) as process:
            start = perf_counter()
            await server.do(published)
            out = 1000 * (perf_counter() - start) / size, peak(process)
        async with bridge(there) as process:
            start = perf_counter()
            await until((there / "base/rooms/bench" / f"{size:010}.json").exists)
            return out, (1000 * (perf_counter() - start) / size, peak(process))


async def catch_up(home, report):
    few, many = BACKLOGS
    runs = [await carry(home / str(size), size) for size in BACKLOGS]
    for way, small, large in zip(("out", "in"), *runs, strict=True):
        what, against = f"Catch-up of {many:,} {way}", f"of {few:,}"
        report(f"{what}, a message", large[0], small[0], against, 1.5)
        report(f"{what}, the bridge's memory", large[1], small[1], against, 1.1, "MiB")
