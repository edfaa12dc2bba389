"""Whether an agent's turn is moving: `progress/<name>.json`, and the rule for a hung turn.

A sign of life is a hook, a change that polling sees, a change of the host's status, or a new row in
the transcript. A turn is hung after `hung_after` without one, unless it is in one of our own waits.
Time asleep does not count, and neither does a message that we post to the session.

The file changes with every tool call, so it is kept apart from `activity/`, where each change makes
the supervisor and the chat screen read everything again.
"""

import logging
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile, groupby

from attrs import frozen

from agent_rooms import clock
from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line
from agent_rooms.common.times import MINUTE
from agent_rooms.hosts.claude import transcript
from agent_rooms.session import activity
from agent_rooms.session.agent_state import MAX_LAST_WORDS, ActivityRecord, Hang, ToolCall
from agent_rooms.session.views import Activity
from agent_rooms.settings import hung_after_of
from agent_rooms.store.base import Base, read_cached, read_value, to_json
from agent_rooms.supervisor import supervision

log = logging.getLogger(__name__)

# A call that the user denies never ends, so only the newest are kept.
_KEPT_CALLS = 50
_SEPARATOR = re.compile(r"[;&|\n]+")
# Commands that end at once, and commands that end with their input.
_INSTANT = ("cd", "echo", "true")
_FILTERS = ("cat", "grep", "head", "jq", "tail", "tee")
# Command substitution, and `tail -f`.
_RUNS_ON = re.compile(r"\$\(|`|^(-[fF]|--follow)$")


@frozen(kw_only=True)
class Progress:
    pid: int
    # The last sign of life that the agent's server saw, on the wall clock and on the awake clock.
    at: int
    awake: int
    # The newest tool call that is still running.
    call: ToolCall | None = None
    is_waiting: bool = False
    transcript: str = ""

    def hang(self, time: AwakeTime, hung_after: int, other_signs: Iterator[int]) -> Hang | None:
        """`other_signs` are wall-clock times. They are read only if they could matter."""
        if self.is_waiting or time.awake - self.awake < hung_after:
            return None
        # One may be newer than `time`. One far ahead is from a wrong clock, and would hide a hang.
        signs = [sign for sign in other_signs if time.since(sign) > -MINUTE]
        if any(time.since(sign) < hung_after for sign in signs):
            return None
        return Hang(max([self.at, *signs]), self.call)


def hang_of(base: Base, name: str, record: ActivityRecord, shown: Activity | None) -> Hang | None:
    if not (shown and shown.state == "working" and shown.sure):
        return None
    progress = None
    with suppress(UserError):
        progress = read_cached(f"{base.progress}/{name}.json", _parse)
    if progress is None or progress.pid != record.pid:
        return None  # Its host reports no signs of life.

    def other_signs() -> Iterator[int]:
        yield activity.status_changed_at(record)
        yield transcript.last_progress(progress.transcript) if progress.transcript else 0

    return progress.hang(supervision.awake_time(base), hung_after_of(base.path), other_signs())


def _parse(path: str) -> Progress | None:
    return read_value(Progress, path)


def _only_waits(script: str) -> bool:
    """Return True if a shell command waits for messages, and does nothing else that could hang."""
    if "agent-rooms" not in script or "wait" not in script:
        return False
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        return False
    may_hang, separator = [], ""
    for is_separator, group in groupby(tokens, lambda word: bool(_SEPARATOR.fullmatch(word))):
        words = list(group)
        if is_separator:
            separator = words[0]
        elif not _cannot_hang(words, separator):
            may_hang.append(words)
    return bool(may_hang) and all(map(_is_our_wait, may_hang))


def _cannot_hang(words: list[str], separator: str) -> bool:
    is_a_filter = words[0] in _FILTERS and separator.strip() in ("|", "|&")
    return (words[0] in _INSTANT or is_a_filter) and not any(map(_RUNS_ON.search, words))


def _is_our_wait(words: list[str]) -> bool:
    program, *arguments = [*dropwhile(lambda word: "=" in word, words)] or [""]
    match os.path.basename(program), arguments:
        case "agent-rooms", ["wait", *_]:
            return True
        case "agent-rooms", ["send", *_]:
            return any(word.partition("=")[0] == "--wait" for word in arguments)
        case "sh" | "bash" | "zsh", ["-c" | "-lc", script]:
            return _only_waits(script)
        case "timeout" | "env", _:
            return _is_our_wait([*dropwhile(re.compile(r"[-\d]").match, arguments)])
    return False


class ProgressRecorder:
    """Keeps one agent's progress file up to date, once its host has reported anything."""

    def __init__(self, base: Base, name: str) -> None:
        self._base = base
        self._path = base.progress / f"{name}.json"
        self._last: Progress | None = None
        # Each running call by its id, and whether it is one of our waits.
        self._calls: dict[str, tuple[ToolCall, bool]] = {}
        self._claimed: set[str] = set()
        self._waits = 0
        self.transcript = ""
        self.is_written = True

    @property
    def is_waiting(self) -> bool:
        return self._last is not None and self._last.is_waiting

    def turn_ended(self) -> None:
        self._calls.clear()

    def call_began(self, id: str, tool: str, argument: str) -> None:
        call = ToolCall(one_line(tool, 100), one_line(argument, MAX_LAST_WORDS), clock.now())
        entry = id, (call, _only_waits(argument))
        self._calls = dict([*self._calls.items(), entry][-_KEPT_CALLS:])

    def call_ended(self, id: str) -> None:
        self._calls.pop(id, None)

    def claim_call(self, tool: str, argument: str) -> str | None:
        """Return the id of the call that a permission prompt is for, which its hook does not name.

        That is the oldest running call with this tool and main argument that has had no prompt.
        """
        wanted = one_line(tool, 100), one_line(argument, MAX_LAST_WORDS)
        self._claimed.intersection_update(self._calls)
        for id, (call, _) in self._calls.items():
            if id not in self._claimed and (call.tool, call.argument) == wanted:
                self._claimed.add(id)
                return id
        return None

    def is_running(self, id: str) -> bool:
        return id in self._calls

    def is_in_only(self, tool: str, argument: str) -> None:
        """Record the one call that a polled host shows, or none if `tool` is empty."""
        if (id := f"{tool} {argument}") not in self._calls:
            self._calls.clear()
            if tool:
                self.call_began(id, tool, argument)

    def moved(self) -> None:
        """Record a sign of life, with the changes made by the methods above."""
        call, is_our_wait = next(reversed(self._calls.values()), (None, False))
        self._last = Progress(
            pid=os.getpid(),
            at=clock.now(),
            awake=clock.awake(),
            call=call,
            is_waiting=bool(self._waits) or is_our_wait,
            transcript=self.transcript,
        )
        self.write()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a tool call of ours that waits for messages."""
        self._count_waits(+1)
        try:
            yield
        finally:
            self._count_waits(-1)

    def _count_waits(self, change: int) -> None:
        self._waits += change
        if self._last:
            self.moved()

    def write(self) -> None:
        try:
            if self._last:
                self._base.overwrite(self._path, to_json(self._last))
            self.is_written = True
        except OSError as error:
            if self.is_written:
                log.warning("cannot write %s: %s", self._path, error)
            self.is_written = False
