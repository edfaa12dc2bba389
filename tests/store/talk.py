"""Rooms written straight to disk, and the answers that a plain scan of them gives."""

import random
from itertools import count

from agent_rooms.common.text import query_words, searchable
from agent_rooms.common.times import END_OF_TIME, iso
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.tags import STOPPED, TASK, USER, Selection, by, to
from agent_rooms.messages.unanswered import Which
from agent_rooms.store import index
from agent_rooms.store.base import to_json
from agent_rooms.store.room import RoomLog
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.open_work import OpenWork

NAMES = ("api", "web", "db")
WORDS = ("Zürich", "ZURICH", "deploy", "数据库", "a\nb", "nul\0byte", "50%_off", "plain", "talk")
SELECTIONS = (
    Selection(),
    Selection((to("api"), to("all")), (by("api"), STOPPED)),
    Selection(none_of=(by("web"),)),
    Selection((USER, TASK)),
)
_clock = count(1_700_000_000_000_000, 1000)


def say(base, room="general", sender="api", text="hi", seq=None, **fields):
    log = RoomLog(base, room)
    log.base.make_room(log.room)
    seq, at = seq or log.head().seq + 1, next(_clock)
    message = Message(
        sender=sender, room=room, text=text, ts=iso(at), seq=seq, at=at, id=str(at), **fields
    )
    with open(log.slot(seq), "wb") as file:
        file.write(to_json(message))
    return message


def chat(base, many, room="general", seed=0, text=""):
    """Talk, mentions, stops, tasks, and steps both valid and invalid."""
    dice, opened, first = random.Random(seed), [1], RoomLog(base, room).head().seq + 1
    for seq in range(first, first + many):
        step = dice.choice((None, None, None, "new", "taken", "done", "done", "dropped"))
        opened += [seq] * (step == "new")
        say(
            base,
            room,
            dice.choice(NAMES),
            " ".join([text, *dice.sample(WORDS, 2)]),
            seq,
            kind=dice.choice(("agent", "agent", "agent", "human")),
            mentions=tuple(dice.sample((*NAMES, "all"), dice.randrange(2))),
            brake=dice.choice((None, None, None, "stop")),
            reply_to=dice.choice(opened[-3:]),
            extra={"task": step} if step else {},
        )


def waited_for(book, task):
    """Yield the earlier tasks, back to the first that had ended before the next one was written."""
    for earlier in reversed(book.earlier(task)):
        if earlier.ended_by and earlier.ended_by.at < task.message.at:
            return
        yield earlier
        task = earlier


def check_open_work(base, room="general"):
    """The index finds the same open tasks, earlier tasks and awaited mentions as the files give."""

    def described(work):
        awaited = {name: work.awaited_from(name) for name in work.awaiting}
        return {
            "tasks": work.tasks,
            "earlier": [list(waited_for(work.book, task)) for task in work.tasks],
            "awaited": {name: messages for name, messages in awaited.items() if messages},
        }

    whole = OpenWork.of(RoomLog(base, room).oldest_first())
    assert described(index.open_work(base, room)) == described(whole)
    some = [(each.name, each.seq + off) for each in list(whole.mentions)[:2] for off in (0, 1)]
    for which in (Which(of=NAMES), Which(by=NAMES[:2]), Which(exactly=some)):
        assert index.unanswered(base, room, which) == whole.mentions.select(which)


def check(base, room="general", after=0, until=END_OF_TIME):
    """Every kind of query answers as the files do. Those that list no folder are asked first."""
    everything = list(RoomLog(base, room).oldest_first())
    numbered = [message for message in everything if message.seq]
    for wanted in SELECTIONS:
        expected = [m for m in numbered if after < m.at <= until and wanted.matches(m)]
        assert index.count(base, room, wanted, after, until) == len(expected)
        newest_first = wanted.none_of == ()
        found = index.select(base, room, wanted, after, until, newest_first=newest_first)
        assert list(found) == (expected[::-1] if newest_first else expected)
    every = list(TaskBook(numbered).tasks.values())
    assert task_lookup.every(base, room) == every
    assert task_lookup.unfinished(base, room) == [task for task in every if task.unfinished]
    assert [task_lookup.task_of(base, task.message) for task in every[:1]] == every[:1]
    check_open_work(base, room)
    for query in ("zurich DEPLOY", "据", "%_ l\0b"):
        expected = [
            m
            for m in reversed(everything)
            if all(word in searchable(m.text) for word in query_words(query)) and m.time >= after
        ]
        assert list(history.search(base, [room], query, after)) == expected
