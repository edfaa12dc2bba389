"""A Claude Code session whose transcript a test writes."""

import json

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.store.base import token
from agent_rooms.usage import records
from tests.support.network import until

MODEL = "claude-haiku-4-5"
# At $1 for a million input tokens.
ONE_DOLLAR = {"input_tokens": 1_000_000, "output_tokens": 0}


def row(id=None, model=MODEL, **usage):
    message = {
        "id": id or token(),
        "model": model,
        "content": "s3cret",
        "usage": usage or ONE_DOLLAR,
    }
    return json.dumps(
        {"type": "assistant", "message": message, "timestamp": times.iso(now() + 999)}
    )


def append(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


async def spend(agent, *lines):
    """Write rows, by default one of a dollar, and return the answer to the hook that follows."""
    append(agent.transcript, *(lines or [row()]))
    return await agent.hook("PreToolUse", tool="Read", transcript=str(agent.transcript))


async def counted(world, name, holds):
    """Wait until the agent's record satisfies `holds`, and return it."""
    await until(lambda: (record := records.read(world.base, name)) and holds(record))
    return records.read(world.base, name)


async def has_spent(world, name, usd):
    return await counted(world, name, lambda record: round(record.spent.usd, 6) == usd)
