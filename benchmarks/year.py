"""Measures of a folder with a year of tasks and questions, against an empty one."""

import fcntl
import json
import os
import resource
import struct
import subprocess
import termios
from contextlib import asynccontextmanager
from itertools import pairwise
from statistics import median
from time import perf_counter

import psutil
import trio

from agent_rooms.driver import PROGRAM
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from benchmarks.a_year import MESSAGES, OPEN, UNFINISHED, write_a_year
from benchmarks.measures import Row, environment, member, time_call, time_command

BETWEEN_MESSAGES = 5


def cpu_of_command(home, *arguments):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return 1000 * (usage.ru_utime + usage.ru_stime)

    before = used()
    time_command(home, *arguments)
    return used() - before


def cpu_of(process):
    return 1000 * sum(psutil.Process(process.pid).cpu_times()[:2])


@asynccontextmanager
async def chat(home):
    """Open the chat screen at 120 by 40. Gives its process, and a way to wait for a text."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    process = await trio.lowlevel.open_process(
        [*PROGRAM, "chat", "general"],
        env=environment(home) | {"TERM": "xterm-256color"},
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    os.close(theirs)
    shown = bytearray()

    async def keep_reading(screen):
        async for output in screen:
            shown.extend(output)

    async def until_it_shows(text):
        with trio.fail_after(60):
            while text.encode() not in shown:
                await trio.sleep(0.005)

    async with trio.lowlevel.FdStream(ours) as screen, trio.open_nursery() as nursery:
        nursery.start_soon(keep_reading, screen)
        try:
            yield process, until_it_shows
        finally:
            nursery.cancel_scope.cancel()
            process.kill()
    await process.wait()


async def chat_costs(home, messages):
    """Return the CPU ms up to the first screen, and the percentage of a core after that."""
    async with member(home, "talker", "general") as talker, chat(home) as (process, until_it_shows):
        await until_it_shows("talker")
        to_first_screen = cpu_of(process)
        await trio.sleep(BETWEEN_MESSAGES)
        before = cpu_of(process)
        for number in range(messages):
            await talker.call("send_message", room="general", text=f"Update {number}.")
            await trio.sleep(BETWEEN_MESSAGES)
        return to_first_screen, (cpu_of(process) - before) / (10 * BETWEEN_MESSAGES * messages)


def first_build(home):
    """Time a command that has to build the index, against reading every message in two ways."""
    base, times = Base(home / "base"), [perf_counter()]
    logs = [RoomLog(base, room) for room in base.room_names()]
    for log in logs:
        for name in os.listdir(log.path):
            with open(log.prefix + name, "rb") as file:
                json.loads(file.read())
    times.append(perf_counter())
    assert sum(1 for log in logs for _ in log.after(0)) == MESSAGES
    times.append(perf_counter())
    counted = subprocess.check_output([*PROGRAM, "inbox", "--count"], env=environment(home))
    times.append(perf_counter())
    assert int(counted) == OPEN + UNFINISHED, counted
    bare, parsed, built = (1000 * (end - start) for start, end in pairwise(times))
    return [
        Row("First build of the index", built, parsed, "reading and parsing the messages", 3),
        Row("The same, against bare JSON", built, bare, "`json.loads` of each file"),
    ]


async def year(home, rounds):
    aged, empty = home / "aged", home / "empty"
    write_a_year(aged / "base")
    os.sync()
    building = first_build(aged)

    def compare(target, *arguments):
        pairs = [
            [cpu_of_command(folder, *arguments) for folder in (aged, empty)]
            for _ in range(max(3, rounds // 10))
        ]
        medians = map(median, zip(*pairs, strict=True))
        return Row(f"`{' '.join(arguments)}`, after a year", *medians, "empty", target)

    rows = [
        compare(2, "inbox", "--count"),
        tasks := compare(3, "tasks"),
        compare(3, "who"),
    ]
    async with member(aged, "reader") as reader:
        listing = await time_call(reader, "list_tasks")
    rows.append(Row("A first `list_tasks`, after a year", listing, tasks.ours, "`tasks`", 1))
    messages = max(2, rounds // 20)
    first, share = zip(*[await chat_costs(f, messages) for f in (aged, empty)], strict=True)
    return [
        *building,
        *rows,
        Row("`chat` to its first screen, after a year", *first, "empty", 2),
        Row("`chat` with a message every 5 s, after a year", *share, "empty", 2, "%"),
    ]
