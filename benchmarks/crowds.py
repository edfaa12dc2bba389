"""Measures of agents that hold tasks: many at once, and a few with a long history."""

import os
import random
import time
from contextlib import AsyncExitStack
from statistics import median

import trio

from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision
from benchmarks.a_year import Writer
from benchmarks.measures import Row, member, time_call, time_command
from tests.support.rig import hub_pid

LONG, SHORT = 100_000, 10_000
TEAM = [f"agent{number}" for number in range(8)]


def cpu_ms(pids):
    """Read each process's CPU clock, whose id Linux derives from the pid. It is exact."""
    return 1000 * sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def prepare(home):
    (home / "base").mkdir(0o700, parents=True, exist_ok=True)
    # With an `alert_command`, the supervisor also works out the inbox.
    (home / "base/config.toml").write_text('notify = "mentions"\nalert_command = "true"\n')


async def give_a_task(lead, name, holder):
    await lead.call("send_message", room="bench", text=f"@{name} do part {name}.", task="new")
    push = await holder.push_with(f"do part {name}.")
    await holder.call("hook", event="UserPromptSubmit", text=f"<channel>{push.content}")
    return int(push.meta["seq"])


async def idle_share(home, hosts, seconds):
    """Return the percentage of a core that the sessions and the supervisor use."""
    await trio.sleep(11)  # Trio keeps an idle worker thread for 10 s.
    pids = [supervision.pid(Base(home / "base")), *(host.process.pid for host in hosts)]
    before = cpu_ms(pids)
    await trio.sleep(seconds)
    return (cpu_ms(pids) - before) / (10 * seconds)


async def slowest_stop(home, holders, *, finish):
    """End all the holders' turns at once, and return the slowest hook's ms."""
    hub, times = hub_pid(home / "base"), []

    async def end_turn(host, task):
        if finish:
            await host.call("send_message", room="bench", text="Done.", task="done", reply_to=task)
        began = time.perf_counter()
        is_reminded = "do part" in await host.call("hook", event="Stop")
        times.append(1000 * (time.perf_counter() - began))
        assert is_reminded != finish

    async with trio.open_nursery() as nursery:
        for host, task in holders.items():
            nursery.start_soon(end_turn, host, task)
    assert hub_pid(home / "base") == hub, "there was an election"
    return max(times)


async def ask_the_user(holders):
    """End each holder's turn with a question, so that all of them wait and none is stalled."""
    for holder in holders:
        await holder.call("send_message", room="bench", text="@human which port?")
        assert await holder.call("hook", event="Stop") == "{}"


async def team_of(size, home, stack):
    """A lead gives one task to each of the others. Return it, and them with their tasks' `seq`."""
    prepare(home)
    lead, holders = await stack.enter_async_context(member(home, "lead")), {}
    for name in (f"agent{number}" for number in range(size - 1)):
        host = await stack.enter_async_context(member(home, name))
        holders[host] = await give_a_task(lead, name, host)
    await lead.call("hook", event="Stop")
    return lead, holders


async def crowd(home, rounds):
    rows, seconds = [], max(5, rounds // 5)
    for size, limit in ((30, 2), (60, 4)):
        async with AsyncExitStack() as stack:
            lead, holders = await team_of(size, folder := home / str(size), stack)
            shares = {"work": await idle_share(folder, [lead, *holders], seconds)}
            stops = {"are reminded": await slowest_stop(folder, holders, finish=False)}
            await ask_the_user(holders)
            shares["wait"] = await idle_share(folder, [lead, *holders], seconds)
            stops["finish"] = await slowest_stop(folder, holders, finish=True)
        supervision.kill(Base(folder / "base"))
        for verb, share in shares.items():
            measure = f"CPU while {size} agents hold tasks and {verb}"
            rows.append(Row(measure, share, limit, "limit", 1, "%"))
    return rows + [
        Row(f"The slowest `Stop` hook when 59 holders {verb}", slowest, 1000, "limit", 1)
        for verb, slowest in stops.items()
    ]


def write_a_history(base, size):
    """Every message mentions one of the team. The last of them never answers."""
    (base / "rooms/bench").mkdir(0o700, parents=True)
    chance, writer = random.Random(1), Writer(base)
    for _ in range(size):
        sender = chance.choice(TEAM[:-1])
        other = chance.choice([name for name in TEAM if name != sender])
        writer.write("bench", sender, f"@{other} can you look?", [other])
    writer.finish()


async def history(home, rounds):
    """The holder has asked the silent agent a question, so its standing is worked out in full."""
    teams, stops, unrelated = {}, {}, {}
    async with AsyncExitStack() as stack:
        for size in (LONG, SHORT):
            prepare(folder := home / str(size))
            write_a_history(folder / "base", size)
            time_command(folder, "inbox", "--count")  # This builds the index.
            team = [await stack.enter_async_context(member(folder, name)) for name in TEAM]
            lead, holder, *_, silent = teams[size] = team
            await give_a_task(lead, TEAM[1], holder)
            await holder.call("send_message", room="bench", text=f"@{TEAM[-1]} which port?")
            await silent.push_with("which port?")
            await silent.call("hook", event="PostToolUse")
        os.sync()
        for number in range(max(3, rounds // 3)):
            for size, (_, holder, talker, listener, *_) in teams.items():
                await holder.call("hook", event="PostToolUse")
                await trio.sleep(0.1)
                before = cpu_ms([holder.process.pid])
                await talker.call("send_message", room="bench", text=f"@{TEAM[3]} note {number}.")
                await listener.push_with(f"note {number}.")
                await trio.sleep(0.3)
                unrelated.setdefault(size, []).append(cpu_ms([holder.process.pid]) - before)
                stops.setdefault(size, []).append(await time_call(holder, "hook", event="Stop"))
    return [
        Row(f"{measure}, 100,000 messages", *map(median, samples.values()), "at 10,000", 1.5)
        for measure, samples in (
            ("A `Stop` hook", stops),
            ("A holder's CPU for an unrelated message", unrelated),
        )
    ]
