"""Reads the usage of each model request from Claude Code's transcripts, a subagent's included.

The format is internal to the host. Whatever does not look as expected makes the cost unknown.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from attrs import Factory, define, evolve

from agent_rooms import clock
from agent_rooms.common import times
from agent_rooms.common.convert import Data, dump, load
from agent_rooms.usage.growing_files import Cursor, read_on
from agent_rooms.usage.requests import (
    KEPT_CONVERSATIONS,
    MALFORMED,
    Reading,
    Request,
    Tokens,
    token_count,
)

# The host writes a row some time after the hook that follows it.
_WRITTEN_WITHIN = 4 * times.SECOND


@define
class _File:
    cursor: Cursor = Factory(Cursor)
    # Its rows up to this time are copies, as in a fork, or have been counted before a rewrite.
    since: int = 0
    # An answer has one row for each of its blocks, all with its id, and with its usage so far.
    last_id: str = ""
    last: Request | None = None


@define
class _Conversation:
    since: int = 0
    files: dict[str, _File] = Factory(dict)


@define
class _Position:
    # By the path of the main transcript, with the current one last.
    conversations: dict[str, _Conversation] = Factory(dict)
    newest: int = 0


class TranscriptUsage:
    def __init__(self) -> None:
        self._transcript = ""
        self._began = clock.now()
        # Whether a request has been found since the last prompt. If not, when one was known to end.
        self._has_found_one = False
        self._answered_at = 0

    def follow(self, transcript: str) -> None:
        if self._transcript not in ("", transcript):
            self.prompted()  # The last answer is in the old one, and this one may not exist yet.
        self._transcript = transcript

    def prompted(self) -> None:
        self._has_found_one, self._answered_at = False, 0

    def model_answered(self) -> None:
        self._answered_at = self._answered_at or clock.awake()

    def read(self, stored: Data) -> Reading:
        position, found, loss, has_more = load(_Position, stored), [], "", False
        conversations, current = position.conversations, self._transcript
        unreadable = ""
        if current:
            # A new name is not charged for what a fork or a resume has brought along.
            new = _Conversation(since=position.newest or self._began)
            conversations[current] = conversations.pop(current, new)
        for main, conversation in conversations.items():
            for path in _files_of(main):
                file = conversation.files.get(path) or _File(since=conversation.since)
                try:
                    if os.stat(path).st_size == file.cursor.offset and path != current:
                        continue
                    lines, file.cursor, has_more, was_rewritten = read_on(path, file.cursor)
                except FileNotFoundError:
                    continue  # An old one may be cleaned up. `_problem` covers the current one.
                except OSError:
                    unreadable = "one of its transcripts cannot be read"
                    continue
                conversation.files[path] = file
                if was_rewritten:
                    file.since = file.last.time if file.last else file.since
                    loss = "its transcript was cut short or rewritten"
                for line in (line for line in lines if b'"assistant"' in line):
                    try:
                        found += self._new_in(line, file, Path(main).stem)
                    except MALFORMED:
                        loss = "its transcript has a row whose usage cannot be read"
                if has_more:
                    break
            if has_more:
                break
        position.newest = max([position.newest, *(request.time for request in found)])
        if not has_more:
            position.conversations = dict(list(conversations.items())[-KEPT_CONVERSATIONS:])
        problem = unreadable or ("" if has_more else self._problem(position, current))
        return Reading(
            requests=tuple(found),
            position=dump(position),
            has_more=has_more,
            problem=problem,
            loss=loss,
        )

    def _new_in(self, line: bytes, file: _File, conversation: str) -> list[Request]:
        if (row := json.loads(line))["type"] != "assistant":
            return []
        self._has_found_one = True
        id, request = str(row["message"]["id"]), _request_in(row, conversation)
        if request.time <= file.since:
            return []
        earlier = file.last if id == file.last_id else None
        if earlier and request.tokens.total <= earlier.tokens.total:
            return []
        file.last_id, file.last = id, request
        return [evolve(earlier, is_retracted=True), request] if earlier else [request]

    def _problem(self, position: _Position, path: str) -> str:
        answered_at = self._answered_at
        is_overdue = answered_at and clock.awake() - answered_at > _WRITTEN_WITHIN
        if not path:
            return "its plugin is missing or off" if is_overdue else ""
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            was_there = path in position.conversations[path].files
            return "its transcript is missing" if was_there or is_overdue else ""
        is_lacking = is_overdue and not self._has_found_one
        return "its transcript does not show the usage of its last turn" if is_lacking else ""


def _files_of(main: str) -> list[str]:
    subagents: list[Path] = []
    with suppress(OSError, ValueError):
        subagents += Path(main.removesuffix(".jsonl"), "subagents").rglob("*.jsonl")
    return [main, *map(str, subagents)]


def _request_in(row: Data, conversation: str) -> Request:
    usage = row["message"]["usage"]

    def count(within: object, key: str) -> int:
        return token_count(within.get(key)) if isinstance(within, dict) else 0

    if not {"input_tokens", "output_tokens"} <= set(usage):
        raise ValueError("no counts")
    keys = (
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    )
    return Request(
        time=times.from_iso(row["timestamp"]) if "timestamp" in row else clock.now(),
        conversation=conversation,
        model=str(row["message"].get("model", "")),
        provider="anthropic",
        tokens=Tokens(*(count(usage, key) for key in keys)),
        cache_write_1h=count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
        web_searches=count(usage.get("server_tool_use"), "web_search_requests"),
        speed=str(usage.get("speed") or ""),
    )
