"""Reads the end of a thread's rollout file, Codex's transcript, to see whether its turn is moving.

The daemon lists a tool call only once it has ended, unless a client subscribes to the thread, and
that would keep the thread loaded. The file gets a row when a call begins and another when it ends,
and does not grow with a command's output.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress

from agent_rooms.common import frames
from agent_rooms.common.errors import UserError
from agent_rooms.session.host import HostReport

_TAIL_BYTES = 128 * 1024
# Most tools are called from a script, as in `await tools.exec_command({cmd: "make"})`.
_TOOL_IN_SCRIPT = re.compile(r"\btools\.(\w+)\(")
_COMMAND = re.compile(r'\bcmd"?\s*:\s*("(?:[^"\\]|\\.)*+")')


def working_report(turn: str, paths: Sequence[str]) -> HostReport:
    """Describe a running turn. `paths` has the files of its thread, and then of its subagents."""
    sizes, call = [], ("", "")
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            sizes.append(size := os.fstat(file.fileno()).st_size)
            file.seek(max(0, size - _TAIL_BYTES))
            call = _running_call(file.read(_TAIL_BYTES)) or call
    progress = f"{turn} {sizes}" if sizes else ""
    return HostReport("working", progress=progress, tool=call[0], argument=call[1])


def _running_call(tail: bytes) -> tuple[str, str] | None:
    """Return the tool and argument of the latest turn's last call that has no output yet."""
    answered = set()
    for line in reversed(tail.splitlines()):
        with suppress(UserError):  # The first and last lines may be incomplete.
            match row := frames.decode(line).get("payload", {}):
                case {"type": "task_started" | "task_complete" | "turn_aborted"}:
                    break
                case {"call_id": str(call), "output": _}:
                    answered.add(call)
                case {"call_id": str(call), "name": str(name)} if call not in answered:
                    return _describe(name, str(row.get("input") or row.get("arguments") or ""))
    return None


def _describe(name: str, given: str) -> tuple[str, str]:
    tools = _TOOL_IN_SCRIPT.findall(given) if name == "exec" else [name]
    if len(tools) != 1:
        return name, given  # Any of the script's calls may be the one that is running.
    if command := _COMMAND.search(given):
        with suppress(ValueError):
            return tools[0], json.loads(command[1])
    return tools[0], given
