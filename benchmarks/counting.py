"""Measures of what counting usage adds to a hook, with a long transcript against an empty one."""

import json
from contextlib import asynccontextmanager
from itertools import count
from random import Random
from statistics import median

import trio

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.driver import open_driver
from agent_rooms.store.base import Base
from agent_rooms.usage import budget, records
from benchmarks.measures import Row, environment, time_call

SIZE = 100_000_000
# Seconds between hooks. It is long enough for the work that one hook causes to have ended.
GAP = 0.02
_ids, _random = count(), Random(0)


def step():
    """Return the rows of one request and its tool's result: 5 kB, with one output token."""
    usage = {"input_tokens": 3, "output_tokens": 1, "cache_read_input_tokens": 1000}
    message = {"id": f"msg_{next(_ids)}", "model": "claude-haiku-4-5", "usage": usage}
    answer = {"type": "assistant", "message": message | {"content": "x" * 1000}}
    rows = answer | {"timestamp": times.iso(now())}, {"type": "user", "content": "y" * 3700}
    return "".join(f"{json.dumps(row)}\n" for row in rows)


class Session:
    def __init__(self, home, host):
        self.base, self.host, self.requests = Base(home / "base"), host, 0
        self.transcript = home / "transcript.jsonl"

    def write(self, steps):
        with self.transcript.open("a") as file:
            file.writelines(step() for _ in range(steps))
        self.requests += steps

    def unread(self):
        record = records.read(self.base, "a")
        return self.requests - (record.tokens.output if record else 0)

    async def time_hook(self):
        """Time the hook after a new request."""
        self.write(1)
        await trio.sleep(GAP)
        about = {"session": "s", "tool": "Bash", "transcript": str(self.transcript)}
        return await time_call(self.host, "hook", event="PostToolUse", **about)


@asynccontextmanager
async def session(home, has_budget):
    async with open_driver(environment(home)) as host:
        await host.initialize("claude-code")
        await host.call("register_name", name="a", join=["bench"])
        found = Session(home, host)
        if has_budget:
            budget.replace(found.base, 1e6)
        await found.time_hook()
        while found.unread():  # The first price loads the table.
            await trio.sleep(GAP)
        yield found


async def time_both(long, empty):
    """Take turns in a random order, so that neither always follows the other's work."""
    taken = {each: await each.time_hook() for each in _random.sample([long, empty], 2)}
    return taken[long], taken[empty]


async def transcript(home, rounds):
    rows = []
    for has_budget, words in ((False, "no budget"), (True, "a budget")):
        async with (
            session(home / f"long-{has_budget}", has_budget) as long,
            session(home / f"empty-{has_budget}", has_budget) as empty,
        ):
            long.write(backlog := SIZE // len(step()))
            began, during = trio.current_time(), []
            while long.unread() > backlog // 20:
                during.append(await time_both(long, empty))
            seconds = trio.current_time() - began
            after = [await time_both(long, empty) for _ in range(3 * rounds)]
        for when, samples in (("being read", during), ("read", after)):
            measure = f"A hook with a 100 MB transcript {when}, and {words}, p50"
            rows.append(Row(measure, *map(median, zip(*samples, strict=True)), "empty", 1.2))
        rows.append(Row(f"Reading that transcript, with {words}", seconds, unit="s"))
    return rows
