"""Measures of a folder that has aged: long rooms, long backlogs and many offline agents."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack
from statistics import median
from time import perf_counter

from agent_rooms.driver import open_driver
from benchmarks.measures import Row, environment, member, time_call, time_command, time_to_push
from benchmarks.sending import Crew
from tests.support.rig import fill_room

SMALL, MIDDLE, LARGE = SIZES = (100, 10_000, 100_000)
TEXT = "message word{}x ".ljust(200, "x")
# This word is in just one old message.
RARE = "word7x"


def time_and_peak(home, *arguments):
    """Run a command, and return its time in ms and its peak memory in MiB.

    A small parent process starts it, because a child's peak includes its parent's.
    """
    report = home / "peak"
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[2:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], 'w'))"
    )
    elapsed = time_command(home, *arguments, runner=(sys.executable, "-S", "-c", script, report))
    return elapsed, int(report.read_text()) / 1024


def whole_room(measure, homes, *arguments):
    """Measure a command that reads every message, once at each of two sizes."""
    large, middle = (time_and_peak(homes[size], *arguments) for size in (LARGE, MIDDLE))
    return [
        Row(f"{measure}, 100,000 messages", large[0], middle[0], "at 10,000"),
        Row(f"{measure}, memory", large[1], middle[1], "at 10,000", 1.5, "MiB"),
    ]


async def growth(home, rounds):
    homes = {size: home / str(size) for size in SIZES}
    for size, folder in homes.items():
        folder.mkdir()
        fill_room(folder / "base", "bench", size, TEXT)
    os.sync()
    rows = whole_room("First search, no index", homes, "search", RARE, "--json")
    rows += whole_room("Export", homes, "export", "bench")

    async def compare(measure, baseline, target, take, times):
        pairs = [(await take(LARGE), await take(baseline)) for _ in range(max(1, times))]
        medians = map(median, zip(*pairs, strict=True))
        return Row(f"{measure}, 100,000 messages", *medians, f"at {baseline:,}", target)

    async with AsyncExitStack() as stack:
        a, b = {}, {}
        for size in SIZES:
            await stack.enter_async_context(member(homes[size], "hub", "other"))
            a[size] = await stack.enter_async_context(member(homes[size], "x"))
            b[size] = await stack.enter_async_context(member(homes[size], "y"))

        def calling(tool, **arguments):
            return lambda size: time_call(a[size], tool, **arguments)

        async def register(size):
            await a[size].call("register_name", name="away", rename=True)
            return await time_call(a[size], "register_name", name="x", rename=True)

        for _ in range(rounds):  # As many as "Send" adds to the others: `list_agents` reads these.
            await time_to_push(a[MIDDLE], b[MIDDLE])
        rows += [
            await against_grep(homes[LARGE], a[LARGE]),
            await compare("History", SMALL, 1.5, calling("read_history", room="bench"), rounds),
            await compare("Send", SMALL, 1.5, lambda n: time_to_push(a[n], b[n]), rounds),
            await compare("`list_rooms`", MIDDLE, 2, calling("list_rooms"), rounds),
            await compare("`list_agents`", MIDDLE, 2, calling("list_agents"), rounds),
            await compare("`register_name`", MIDDLE, 2, register, rounds),
            await during_search(a[LARGE], b[LARGE], rounds),
        ]
    async with AsyncExitStack() as stack:
        crews = {size: Crew(homes[size], stack, "abc") for size in SIZES}
        rows.append(
            await compare("Failover", MIDDLE, 2, lambda n: crews[n].time_failover(), rounds // 20)
        )
    return rows


async def against_grep(home, host):
    def time_grep():
        start = perf_counter()
        subprocess.run(["grep", "-rl", RARE, home / "base/rooms"], check=True, capture_output=True)
        return 1000 * (perf_counter() - start)

    assert f"message {RARE}" in await host.call("search_messages", query=RARE)
    pairs = [(await time_call(host, "search_messages", query=RARE), time_grep()) for _ in range(3)]
    medians = map(median, zip(*pairs, strict=True))
    return Row("Search for a rare word, 100,000 messages", *medians, "`grep -rl`", 0.25)


async def during_search(sender, searcher, rounds):
    calm = [await time_to_push(sender, searcher) for _ in range(rounds)]
    search, busy = {"name": "search_messages", "arguments": {"query": "absent"}}, []
    while len(busy) < rounds:
        request = await searcher.begin("tools/call", search)
        while request not in searcher.replies:
            busy.append(await time_to_push(sender, searcher))
    return Row("Push to a session that is searching, p50", median(busy), median(calm), "idle")


async def leave_unread(home, count):
    """Make an offline agent miss `count` messages, every tenth a mention. Return its badge."""
    async with member(home, "x"):
        pass
    fill_room(home / "base", "bench", count, TEXT, age=0)
    for path in sorted((home / "base/rooms/bench").glob("*.json"))[::10]:
        message = json.loads(path.read_text())
        path.write_text(json.dumps(message | {"text": "@x " + message["text"], "mentions": ["x"]}))
    return (home / "base/agents/x.json").read_bytes()


async def time_return(home, record):
    (home / "base/agents/x.json").write_bytes(record)
    async with open_driver(environment(home)) as host:
        await host.initialize()
        await host.attempt("leave_room", room="none")  # Loads the SDK, and reads no message.
        registering = await time_call(host, "register_name", name="x")
        start = perf_counter()
        assert "message word" in await host.call("wait_for_messages", timeout=0)
        return registering, 1000 * (perf_counter() - start)


async def unread(home, rounds):
    """Measure an agent's return to a long backlog.

    The first return finds no index. For each later one, the agent's badge is put back.
    """
    homes = {size: home / str(size) for size in (10_000, 1_000)}
    badges = {size: await leave_unread(folder, size) for size, folder in homes.items()}
    os.sync()
    cold, *warm = [
        [await time_return(homes[size], badges[size]) for size in homes]
        for _ in range(1 + max(1, rounds // 30))
    ]
    rows = []
    for column, tool in enumerate(("`register_name`", "`wait_for_messages(0)`")):
        for when, samples, target in (("first", [cold], None), ("warm", warm, 2)):
            medians = (median(sample[side][column] for sample in samples) for side in (0, 1))
            rows.append(Row(f"{tool}, 10,000 unread, {when}", *medians, "at 1,000", target))
    return rows


async def roster(home, rounds):
    """Measure `list_agents` with many offline agents, against none.

    Two folders have the same 50 rooms of 500 messages. In one, each room has 6 offline members.
    """
    crowded, empty = home / "crowded", home / "empty"
    crowded.mkdir()
    for number in range(50):
        fill_room(crowded / "base", f"room{number}", 500, TEXT)
    shutil.copytree(crowded, empty, copy_function=os.link)
    (crowded / "base/agents").mkdir(0o700)
    for number in range(300):
        name, room = f"gone{number}", f"room{number % 50}"
        # No process has this id: it is past Linux's largest.
        record = {"name": name, "pid": 2**22 + 1, "registeredAt": "2026-01-01T00:00:00.000Z"}
        record |= {"rooms": [room], "places": {room: {"notify": "all", "joined": 0, "read": 0}}}
        (crowded / f"base/agents/{name}.json").write_text(json.dumps(record))
    os.sync()
    async with member(crowded, "a") as ours, member(empty, "a") as bare:
        assert await ours.call("list_agents") != await bare.call("list_agents")
        pairs = [
            (await time_call(ours, "list_agents"), await time_call(bare, "list_agents"))
            for _ in range(max(1, rounds // 10))
        ]
    medians = map(median, zip(*pairs, strict=True))
    return [Row("`list_agents`, 300 offline in 50 busy rooms", *medians, "with none", 5)]
