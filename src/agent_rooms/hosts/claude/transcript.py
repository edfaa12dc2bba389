"""Reads Claude Code's transcript to find out who wrote a prompt, and when a turn last moved.

`UserPromptSubmit` also fires for the host's own prompts, such as a timer or the continuation after
a usage limit, and does not say which it is. The prompt's row in the transcript does, and the host
writes that row after the hook. The format is internal to the host, so a prompt whose row cannot be
found or understood is not the user's.
"""

import json
import os
import re
from collections import deque
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

import trio
from attrs import define

from agent_rooms.common.times import from_iso

# The longest that one hook waits for a prompt's row, in seconds.
_MAX_WAIT = 0.5
# How many bytes at the end of a transcript are searched for the last sign of life.
_TAIL = 256 * 1024


def last_progress(path: str) -> int:
    """Return when a transcript, or that of one of its subagents, last grew, or else 0."""
    subagents = Path(path.removesuffix(".jsonl"), "subagents")
    found = [0]
    with suppress(OSError, ValueError):
        found.append(_last_row_time(path))
        found += (file.stat().st_mtime_ns // 1000 for file in subagents.rglob("*.jsonl"))
    return max(found)


def _last_row_time(path: str) -> int:
    """Skip the rows for prompts that are only queued, since a hung turn still gets those."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        file.seek(max(0, status.st_size - _TAIL))
        lines = file.read().splitlines()
    is_queued = re.compile(rb'\{"type": ?"queue-operation"').match
    if not lines or not is_queued(lines[-1]):
        return status.st_mtime_ns // 1000
    for line in filterfalse(is_queued, reversed(lines)):
        with suppress(ValueError, RecursionError, KeyError, TypeError):
            return from_iso(json.loads(line)["timestamp"])
    return 0


@define
class _Prompt:
    id: str
    text: str
    time: int
    transcript: str
    # How far the transcript has been searched.
    offset: int
    was_waited_for: bool = False

    def was_typed(self) -> bool | None:
        """Return whether the user typed it, or None if its row has not been written yet."""
        with suppress(OSError), open(self.transcript, "rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.offset += len(line)
                with suppress(ValueError, RecursionError):
                    if b'"origin"' in line and (kind := self._origin_in(json.loads(line))):
                        return kind == "human"
        return None

    def _origin_in(self, row: object) -> str | None:
        # A mid-turn prompt has the id of the turn's first prompt, so match it by text.
        match row:
            case (
                {"type": "user", "promptId": self.id, "origin": {"kind": str(kind)}}
                | {"message": {"content": self.text}, "origin": {"kind": str(kind)}}
                | {"attachment": {"prompt": self.text, "origin": {"kind": str(kind)}}}
            ):
                return kind
        return None


class Prompts:
    """The latest prompts of one session whose author is not known yet."""

    def __init__(self) -> None:
        self._unknown: deque[_Prompt] = deque(maxlen=8)

    def add(self, id: str, text: str, time: int, transcript: str) -> None:
        size = 0
        with suppress(OSError):  # A session's first prompt comes before its transcript exists.
            size = os.path.getsize(transcript)
        if id and transcript:
            self._unknown.append(_Prompt(id, text, time, transcript, size))

    async def take_typed(self, *, wait: bool) -> list[int]:
        """Return the time of each prompt that has now turned out to be the user's.

        With `wait`, give the host a moment to write the rows, once for each prompt.
        """
        typed = []
        deadline = trio.current_time() + _MAX_WAIT
        while True:
            for prompt in list(self._unknown):
                if (was_typed := prompt.was_typed()) is not None:
                    self._unknown.remove(prompt)
                    typed += [prompt.time] if was_typed else []
            if not wait or all(prompt.was_waited_for for prompt in self._unknown):
                return typed
            if trio.current_time() > deadline:
                for prompt in self._unknown:
                    prompt.was_waited_for = True
                return typed
            await trio.sleep(0.02)
