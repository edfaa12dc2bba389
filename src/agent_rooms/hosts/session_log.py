"""Usage and activity from a session's log: a file of JSON lines that its host appends to.

Each row has an ISO `timestamp`. A host supplies the functions that interpret one row.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from attrs import Factory, define, evolve

from agent_rooms.clock import now
from agent_rooms.common import frames, times
from agent_rooms.common.convert import Data, dump, load
from agent_rooms.common.errors import UserError
from agent_rooms.session.host import HostReport
from agent_rooms.usage.growing_files import Cursor, read_on
from agent_rooms.usage.requests import KEPT_CONVERSATIONS, MALFORMED, Reading, Request

_TAIL_BYTES = 512 * 1024
# A turn that has just ended may be followed by one for a queued post, which has no row yet.
SETTLE_TIME = 2 * times.SECOND
WORKING = HostReport("working")

# A log exists once a turn has begun. Only a tool call shows that a request has ended, with usage.
Expected = Literal["nothing", "log", "usage"]


@define
class _File:
    conversation: str
    # Its requests up to this time were counted before. A fork begins with copies of older rows.
    since: int
    cursor: Cursor = Factory(Cursor)
    has_usage: bool = False


@define
class _Position:
    # By path, with the current one last.
    files: dict[str, _File] = Factory(dict)
    newest: int = 0


def read_usage(
    stored: Data,
    path: str,
    conversation: str,
    expected: Expected,
    request_in: Callable[[Data], Request | None],
    began: int,
) -> Reading:
    """`path` is the current conversation's log, which a host makes only at the first turn.

    A new name is not charged for rows from before the session `began`.
    """
    position = load(_Position, stored)
    files, found, loss, problem, has_more = position.files, [], "", "", False
    must_exist = expected != "nothing"
    if must_exist and not path:
        problem = "its session has no log"
    elif must_exist or os.path.exists(path):
        files[path] = files.pop(path, _File(conversation, position.newest or began))
    for each, file in files.items():
        try:
            new = read_on(each, file.cursor)
        except OSError:
            problem = "its session's log cannot be read" if each == path else problem
            continue
        if new.was_rewritten:
            file.since = max(file.since, position.newest)
            loss = "its session's log was cut short or rewritten"
        file.cursor, has_more = new.cursor, new.has_more
        for line in new.lines:
            try:
                request = request_in(frames.decode(line))
            except (UserError, *MALFORMED):
                loss = "its session's log has a row in an unknown format"
                continue
            file.has_usage |= request is not None
            if request and request.time > file.since:
                if not request.tokens.total:
                    loss = "its session's log shows no tokens for a request"
                found.append(evolve(request, conversation=file.conversation))
                position.newest = max(position.newest, request.time)
        if has_more:
            break
    lacks_usage = expected == "usage" and not (problem or has_more or files[path].has_usage)
    if lacks_usage and _is_settled(path):
        problem = "its session's log shows no usage"
    while len(files) > KEPT_CONVERSATIONS and not has_more:
        del files[next(iter(files))]
    return Reading(
        requests=tuple(found),
        position=dump(position),
        has_more=has_more,
        problem=problem,
        loss=loss,
    )


def _is_settled(path: str) -> bool:
    """Return True if the host has had time to write the usage of a request that has ended."""
    return now() - os.stat(path).st_mtime_ns // 1000 > SETTLE_TIME


def time_of(row: Data) -> int:
    return times.from_iso(row["timestamp"])


class Turns:
    """Follows a session's turns. No row shows Esc, so a turn is never sure to be running."""

    def __init__(self, report_after: Callable[[Data, HostReport], HostReport | None]) -> None:
        """`report_after` gets a row and the last report, and returns None if nothing changes."""
        self._report_after = report_after
        self.began = now()
        self._path, self._offset = "", 0
        self._report, self._changed_at = HostReport("idle"), 0
        self.expected: Expected = "nothing"

    def posted(self) -> None:
        self._changed_at = now()
        if self.expected == "nothing":
            self.expected = "log"

    def report(self, path: str) -> HostReport | None:
        if path != self._path:
            self._path, self._offset, self._report = path, 0, HostReport("idle")
        try:
            self._read_new_rows()
        except OSError:  # It has none before its first turn, or if its user has turned it off.
            return self._report if self.expected == "nothing" else None
        if not self._report.is_in_a_turn and 0 <= now() - self._changed_at < SETTLE_TIME:
            return evolve(WORKING, progress=self._report.progress, is_sure=False)
        return evolve(self._report, is_sure=self._report.state != "working")

    def _read_new_rows(self) -> None:
        with open(self._path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = max(self._offset if self._offset <= size else 0, size - _TAIL_BYTES)
            file.seek(start)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset = start + sum(map(len, lines))
        for line in lines:
            with suppress(UserError, *MALFORMED):  # The first line may be incomplete.
                row = frames.decode(line)
                # Earlier rows are from before a resume.
                if (time := time_of(row)) >= self.began and (
                    report := self._report_after(row, self._report)
                ):
                    self._report = evolve(report, progress=str(time))
                    self._changed_at = max(self._changed_at, time)
