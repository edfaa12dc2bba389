"""Reading and searching rooms by name, so that callers need not know how they are stored."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import query_words, searchable
from agent_rooms.messages.message import Message
from agent_rooms.messages.quoting import cost
from agent_rooms.messages.reports import Page
from agent_rooms.store import archived, index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog

DEFAULT_COUNT = 20
MAX_COUNT = 200


def head(base: Base, room: str) -> int:
    """Return the room's newest `at`: the cursor for following only new messages."""
    return RoomLog(base, room).head().at


def heads(base: Base, rooms: Iterable[str]) -> dict[str, int]:
    return {room: head(base, room) for room in rooms}


def message(base: Base, room: str, seq: int | None) -> Message | None:
    return RoomLog(base, room).read(seq or 0)


def ever_damaged(base: Base, room: str) -> list[int]:
    return RoomLog(base, room).ever_damaged()


def last_until(base: Base, room: str, at: int) -> Message | None:
    log = RoomLog(base, room)
    return log.read(log.last_slot_until(at, log.head().seq + 1))


def after(base: Base, room: str, at: int) -> Iterator[Message]:
    return RoomLog(base, room).after(at)


def oldest_first(base: Base, room: str) -> Iterator[Message]:
    return RoomLog(base, room).oldest_first()


def newest_first(base: Base, room: str, before: int | None = None) -> Iterator[Message]:
    log = RoomLog(base, room)
    return (found for _, found in _positions(log, _start(log.head().seq, before)))


def read_page(
    base: Base,
    room: str,
    count: int,
    before: int | None,
    budget: int | None,
    is_shown: Callable[[Message], bool] = lambda message: True,
) -> Page:
    """Return the last `count` messages before a `seq`, or as many as fit in `budget`.

    The newest is included whatever its size. Legacy messages have no `seq`, so for paging they
    count down from -1.
    """
    if count < 1:
        raise UserError(f"count must be 1 or more, not {count}.")
    log = RoomLog(base, room)
    before = _start(newest := log.head().seq, before)
    chosen: list[Message] = []
    size = 0
    oldest = before
    for position, message in _positions(log, before):
        if not is_shown(message):
            continue
        size += cost(message) if budget else 0
        if len(chosen) == count or (chosen and budget and size > budget):
            return Page(tuple(reversed(chosen)), oldest, before > newest)
        chosen.append(message)
        oldest = position
    return Page(tuple(reversed(chosen)), None, before > newest)


def _start(newest: int, before: int | None) -> int:
    return min(before or newest + 1, newest + 1)


def _positions(log: RoomLog, before: int) -> Iterator[tuple[int, Message]]:
    """Yield (paging position, message) for each message before `before`, newest first."""
    for numbered in log.down_from(before - 1):
        yield numbered.seq or 0, numbered
    for back, name in enumerate(reversed(log.listing().legacy), 1):
        if -back < before and (message := log.read_file(name)):
            yield -back, message


def search(
    base: Base,
    rooms: Iterable[str],
    query: str,
    since: int = 0,
    check: Callable[[], None] = lambda: None,
) -> Iterator[Message]:
    """Find the messages that contain every word of `query`, from `since` on, newest first.

    `check` is called regularly, and can cancel the search by raising.
    """
    words, matches = query_words(query), _matcher(query, since, check)
    index.forget(base, thorough=False)
    # No message's `at` is earlier than the time at which it was sent.
    logs = (RoomLog(base, room) for room in rooms)
    found = (filter(matches, index.candidates(log, words, since - 1, check)) for log in logs)
    return merge(*found, key=lambda message: message.at, reverse=True)


def search_the_archive(
    base: Base, rooms: Iterable[str], query: str, since: int
) -> Iterator[Message]:
    matches = _matcher(query, since, lambda: None)
    found = (filter(matches, archived.newest_first(base, room)) for room in rooms)
    return merge(*found, key=lambda message: message.at, reverse=True)


def _matcher(query: str, since: int, check: Callable[[], None]) -> Callable[[Message], bool]:
    if not (words := query_words(query)):
        raise UserError("The query is empty.")

    def matches(message: Message) -> bool:
        check()
        text = searchable(message.text)
        return all(word in text for word in words) and message.time >= since

    return matches
