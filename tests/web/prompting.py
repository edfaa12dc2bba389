"""Plays a host that opens a permission dialog."""

import json

import trio
from attrs import evolve

from agent_rooms.clock import now


def set_status(world, agent, status):
    """Write the host's status file, which says whether a dialog is open."""
    recorder = agent.tools._context.agent.activity
    path = world.home / f"{agent.tools._context.agent.name}-status.json"
    path.with_suffix(".new").write_text(
        json.dumps({"status": status, "statusUpdatedAt": now() // 1000})
    )
    path.with_suffix(".new").replace(path)
    recorder.update(evolve(recorder.record, status_file=str(path)))


async def prompt(world, agent, tool="Bash", call="1", status="waiting", **arguments):
    """Begin a call that needs permission. Return a function that waits for the hook's decision."""
    answers, done = [], trio.Event()

    async def hook():
        answer = await agent.hook("PermissionRequest", tool=tool, input=json.dumps(arguments))
        answers.append(answer.get("hookSpecificOutput", {}).get("decision"))
        done.set()

    async def decision():
        await done.wait()
        return answers[0]

    await agent.hook("PreToolUse", tool=tool, call=call, command=arguments.get("command", ""))
    set_status(world, agent, status)
    world.nursery.start_soon(hook)
    return decision
