"""What the benchmark's measurements share. Each takes turns with its baseline, and gives rows."""

import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import quantiles
from time import perf_counter

import psutil
import trio
from attrs import frozen

from agent_rooms.driver import PROGRAM, open_driver, scratch_environment

HERE = Path(__file__).parent
FLOOR = (sys.executable, str(HERE / "floor.py"))
SERVE = (*PROGRAM, "serve")
TEXT = "@b ".ljust(200, "x")
# Seconds between sends, so that the last one's work has ended and its caches have cooled.
REST = 0.005


@frozen
class Row:
    measure: str
    ours: float
    baseline: float | None = None
    against: str = ""
    target: float | None = None
    unit: str = "ms"


def p99(samples):
    return quantiles(samples, n=100, method="inclusive")[98]


def environment(home):
    home.mkdir(exist_ok=True)
    return scratch_environment(home, rate_limit=0)


@asynccontextmanager
async def member(home, name, room="bench", command=SERVE):
    async with open_driver(environment(home), command) as host:
        await host.initialize("claude-code")
        await host.call("register_name", name=name)
        await host.call("join_room", room=room)
        yield host


async def time_to_push(sender, receiver, start=None):
    """Return the ms from writing a `send_message` call to reading its push."""
    await trio.sleep(0 if start else REST)
    receiver.pushes.clear()
    start = start or perf_counter()
    await sender.call("send_message", room="bench", text=TEXT)
    return 1000 * ((await receiver.until(lambda: receiver.pushes))[0].arrived - start)


async def time_call(host, tool, /, **arguments):
    start = perf_counter()
    await host.call(tool, **arguments)
    return 1000 * (perf_counter() - start)


def time_command(home, *arguments, runner=(), python=sys.executable):
    start = perf_counter()
    command = [*runner, python, *PROGRAM[1:], *arguments]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(command, env=environment(home), check=True, **quiet)
    return 1000 * (perf_counter() - start)


def resident(host):
    """Return a server's resident memory, in MiB."""
    return psutil.Process(host.process.pid).memory_info().rss / 2**20
