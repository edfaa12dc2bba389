"""Measures of what a team's job costs in model turns and in file reads, beside release 0.2.0.

Each scripted model takes a turn for each push, and ends it with a `Stop` hook, as Claude Code does.
"""

import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from benchmarks import releases
from benchmarks.measures import HERE, Row, member, time_command
from benchmarks.turns import TURN

# Longer than a server takes to notice a stall, so that a needless reminder would be counted.
SETTLE = 3


class Model:
    def __init__(self, host):
        self.host, self.reminders = host, 0

    async def woken_by(self, text):
        """Wait for a push that holds `text`, begin a turn, and return the push's `seq`."""
        push = await self.host.push_with(text)
        await self.host.call("hook", event="UserPromptSubmit", text=f"<channel>{push.content}")
        return int(push.meta["seq"])

    async def say(self, text, **more):
        result = await self.host.call("send_message", room="bench", text=text, **more)
        return int(result.split("as seq ")[1].split(".")[0])

    async def end_turn(self):
        while json.loads(await self.host.call("hook", event="Stop")):
            self.reminders += 1
        await trio.sleep(TURN)

    async def do(self, task, result):
        await self.say(result, task="done", reply_to=await self.woken_by(task))
        await self.end_turn()


@asynccontextmanager
async def team(home, python, launch=("-m", "agent_rooms")):
    (home / "base").mkdir(0o700, parents=True)
    (home / "base/config.toml").write_text('notify = "mentions"\n')  # As `setup` writes it.
    async with AsyncExitStack() as stack:
        command = (python, *launch, "serve")
        hosts = [
            await stack.enter_async_context(member(home, name, command=command))
            for name in ("lead", "a", "b")
        ]
        with trio.fail_after(60):
            yield [Model(host) for host in hosts]


async def turns_taken(models):
    await trio.sleep(SETTLE)
    return sum(len(m.host.pushes) for m in models), sum(m.reminders for m in models)


async def build_and_review(home, python, has_after):
    """The lead has `a` build something and `b` review it, and then tells the user."""
    async with team(home, python) as (lead, a, b):
        build = await lead.say("@a build it", task="new")
        if has_after:
            await lead.say("@b review it", task="new", after=build)
        await lead.end_turn()
        await a.do("build it", "it is built")
        if not has_after:
            await lead.woken_by("it is built")
            await lead.say("@b review it", task="new")
            await lead.end_turn()
        await b.do("review it", "it is sound")
        await lead.woken_by("it is built")
        await lead.woken_by("it is sound")
        await lead.say("@human built and reviewed")
        await lead.end_turn()
        return await turns_taken([lead, a, b])


async def split_in_two(home, python):
    """The user gives the lead a task, which it shares between `a` and `b`."""
    async with team(home, python) as (lead, a, b):
        time_command(home, "send", "bench", "@lead ship it", "--task", "new", python=python)
        job = await lead.woken_by("ship it")
        await lead.say("@a @b run your tests", task="new")
        await lead.end_turn()
        await a.do("run your tests", "12 passed")
        await b.do("run your tests", "34 passed")
        await lead.woken_by("34 passed")
        await lead.say("all 46 passed", task="done", reply_to=job)
        await lead.end_turn()
        return await turns_taken([lead, a, b])


async def file_loads(home, python):
    """Count how often three servers open a message file, from a task for two to its results."""
    tally = home / "loads"
    async with team(home, python, (str(HERE / "counted.py"), str(tally))) as (lead, a, b):
        await lead.say("@a @b run your tests", task="new")
        await lead.end_turn()
        await a.do("run your tests", "12 passed")
        await b.do("run your tests", "34 passed")
        await lead.host.push_with("34 passed")
        return tally.stat().st_size


async def teamwork(home, rounds):
    old, new = releases.python_of("0.2.0"), sys.executable
    reviewed, _ = await build_and_review(home / "1", new, has_after=True)
    reviewed_before, _ = await build_and_review(home / "2", old, has_after=False)
    split, reminders = await split_in_two(home / "3", new)
    split_before, reminders_before = await split_in_two(home / "4", old)
    loads, loads_before = await file_loads(home / "5", new), await file_loads(home / "6", old)
    return [
        Row("Wake-ups for a build and its review", reviewed, reviewed_before, "0.2.0", 0.75, ""),
        Row("Wake-ups for a task that a lead splits", split, split_before, "0.2.0", 1, ""),
        Row("Reminders in that job", reminders, reminders_before, "0.2.0", unit=""),
        Row("Message files opened for a task for two", loads, loads_before, "0.2.0", 0.2, ""),
    ]
