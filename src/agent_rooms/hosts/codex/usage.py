"""Reads the usage of each model request from Codex's rollout files, which needs no daemon.

A file is `sessions/YYYY/MM/DD/rollout-<time>-<thread>.jsonl`, and has a `token_usage_record` row
for each request. A subagent or a review has its own file, whose first row names the main thread as
its `session_id`. The request for a thread's title is recorded nowhere.
"""

import json
import os
from contextlib import suppress
from glob import escape, glob

from attrs import Factory, define

from agent_rooms.common import times
from agent_rooms.common.convert import Data, dump, load
from agent_rooms.usage.growing_files import Cursor, read_on
from agent_rooms.usage.requests import KEPT_CONVERSATIONS, MALFORMED, Reading, Request, Tokens
from agent_rooms.usage.requests import token_count as count

# One reading opens this many unknown files to see whose they are.
_FILES_AT_ONCE = 20


@define
class _File:
    thread: str
    provider: str
    # Whether it began with another thread's history.
    is_a_fork: bool
    cursor: Cursor = Factory(Cursor)
    # Its requests up to this time have been counted before.
    since: int = 0
    newest: int = 0
    # When the request that has no row yet called a tool. The tool may end a task before that row.
    called_at: int = 0


@define
class _Conversation:
    # The first day's folder that may have a file that is not in `files`.
    day: str
    since: int = 0
    files: dict[str, _File] = Factory(dict)


@define
class _Position:
    # By the id of the main thread, with the current one last.
    conversations: dict[str, _Conversation] = Factory(dict)
    # The time of the newest request in the conversations that are no longer listed.
    forgotten: int = 0


class RolloutUsage:
    def __init__(self, codex_home: str) -> None:
        self._days = f"{escape(codex_home)}/sessions/*/*/*"
        # From each file's first row: its own and its main thread, and the first fields of `_File`.
        self._heads: dict[str, tuple[tuple[str, str], tuple[str, str, bool]]] = {}

    def read(self, stored: Data, thread: str) -> Reading:
        position = load(_Position, stored)
        conversations = position.conversations
        if thread in conversations:
            conversations[thread] = conversations.pop(thread)
        elif thread and (paths := glob(f"{self._days}/rollout-*-{escape(thread)}*.jsonl")):
            conversations[thread] = _Conversation(os.path.dirname(min(paths)), position.forgotten)
        found: list[Request] = []
        loss, problem, has_more = "", "", False
        is_missing = bool(thread)
        for main, conversation in conversations.items():
            has_more = has_more or self._find_files(main, conversation)
            for path, file in conversation.files.items():
                try:
                    size = os.stat(path).st_size
                    is_missing &= file.thread != thread
                    if size != file.cursor.offset and not has_more:
                        has_more, why = _read_on(path, file, main, found)
                        loss = why or loss
                except FileNotFoundError:
                    continue  # An old one may be archived.
                except OSError:
                    problem = "one of its rollout files cannot be read"
        if is_missing and not has_more:
            problem = "its rollout file is missing"
        while len(conversations) > KEPT_CONVERSATIONS and not has_more:
            files = conversations.pop(next(iter(conversations))).files.values()
            position.forgotten = max([position.forgotten, *(file.newest for file in files)])
        return Reading(
            requests=tuple(found),
            position=dump(position),
            has_more=has_more,
            problem=problem,
            loss=loss,
        )

    def _find_files(self, main: str, conversation: _Conversation) -> bool:
        """Add a conversation's new files. Return True if there are more to look at."""
        sessions = conversation.day.rsplit("/", 3)[0]
        days = sorted(day for day in glob(f"{escape(sessions)}/*/*/*") if day >= conversation.day)
        opened = 0
        for number, day in enumerate(days):
            # After a change of time zone, a file may still be added to the day before the last.
            conversation.day = day if number < len(days) - 1 else conversation.day
            for path in glob(f"{escape(day)}/rollout-*.jsonl"):
                if path not in self._heads and path not in conversation.files:
                    if opened == _FILES_AT_ONCE:
                        return True
                    opened += self._read_head(path)
                if (head := self._heads.get(path)) and main in head[0]:
                    conversation.files.setdefault(path, _File(*head[1], since=conversation.since))
        return False

    def _read_head(self, path: str) -> bool:
        """Return False if the first row cannot be read yet."""
        with suppress(OSError, *MALFORMED), open(path, "rb") as file:
            head = json.loads(file.readline())["payload"]
            thread, provider = str(head["id"]), str(head.get("model_provider", ""))
            threads = thread, str(head.get("session_id"))
            self._heads[path] = threads, (thread, provider, bool(head.get("forked_from_id")))
        return path in self._heads


def _read_on(path: str, file: _File, main: str, found: list[Request]) -> tuple[bool, str]:
    """Add a file's next requests to `found`. Return whether there are more, and any loss."""
    lines, file.cursor, has_more, was_rewritten = read_on(path, file.cursor)
    loss = ""
    if was_rewritten:
        file.since = max(file.since, file.newest)
        loss = "its rollout file was cut short or rewritten"
    for line in lines:
        try:
            row = json.loads(line)
            kind = str(row["payload"].get("type"))
            if row["type"] == "token_usage_record":
                found += _new_in(row, file, main)
            elif row["type"] == "response_item" and kind.endswith("_call"):
                file.called_at = file.called_at or times.from_iso(row["timestamp"])
            elif kind in ("task_started", "token_count", "task_complete"):
                if (
                    file.called_at
                    and kind != "task_started"
                    and not (file.newest or file.is_a_fork)
                ):
                    loss = "its rollout file does not show the usage of its requests"
                file.called_at = 0
        except MALFORMED:
            if b'"token_usage_record"' in line:
                loss = "its rollout file has a row whose usage cannot be read"
    return has_more, loss


def _new_in(row: Data, file: _File, main: str) -> list[Request]:
    record, written = row["payload"], times.from_iso(row["timestamp"])
    time, file.called_at = file.called_at or written, 0
    if record["thread_id"] != file.thread:
        return []  # A fork has copied it.
    file.newest, usage = max(file.newest, written), record["usage"]
    read, wrote = (count(usage.get(k)) for k in ("cached_input_tokens", "cache_write_input_tokens"))
    # The input includes both of those, and the output includes the reasoning.
    fresh = count(count(usage["input_tokens"]) - read - wrote)
    request = Request(
        time=time,
        conversation=main,
        model=str(record.get("model", "")),
        provider=file.provider,
        tokens=Tokens(fresh, count(usage["output_tokens"]), read, wrote),
    )
    return [request] if written > file.since else []
