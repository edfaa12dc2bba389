"""The rows of the person's inbox. They follow from the files, so none goes stale."""

import shlex
from collections.abc import Iterator
from typing import Literal

from attrs import field, frozen

from agent_rooms.core.convert import RARE
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import HUMAN, is_person, is_remote, seen_as, visible_to
from agent_rooms.core.messages.tags import STOPPED, Selection
from agent_rooms.core.work import remedies
from agent_rooms.core.work.standings import Board, Why, has_more_to_come
from agent_rooms.core.work.tasks import ENDING_STEPS
from agent_rooms.queries import history, index, stops, task_lookup
from agent_rooms.queries.board import read_board
from agent_rooms.store import activity, badges, person
from agent_rooms.store.base import Base, now

NeedKind = Literal[
    "question", "task", "result", "abandoned", "stopped", "blocked", "limited", "failed"
]


@frozen(kw_only=True)
class Need:
    """One row. `room`, `seq` and `at` are those of its message. A row about an agent has none."""

    kind: NeedKind
    sender: str = field(metadata={"key": "from"})
    room: str | None = None
    seq: int | None = None
    at: int = 0
    text: str
    time: int
    command: str
    why: Why | None = field(default=None, metadata=RARE)


def needs(base: Base, board: Board | None = None) -> list[Need]:
    """List what needs the person, oldest first."""
    board = board or read_board(base)
    about_messages = [*_tasks(board), *_stalls(board)]
    for room in base.room_names():
        about_messages += (*_mentions(base, room), *_stranded_results(base, board, room))
    dismissed = {
        room: person.dismissed(base, room) for room in {n.room or "" for n in about_messages}
    }
    found = [need for need in about_messages if need.at not in dismissed[need.room or ""]]
    found += [*_stopped(base), *_stuck_agents(base, board, found)]
    return sorted(found, key=lambda need: (need.time, need.at))


def _command(verb: str, room: str, *more: object) -> str:
    typed = f"#{room}" if room.startswith("-") else seen_as(room, HUMAN)
    return f"agent-rooms {verb} {shlex.join([typed, *map(str, more)])}"


def _about(
    message: Message, kind: NeedKind, *reply: str, sender: str = "", why: Why | None = None
) -> Need:
    """Make the row for a message. `reply` is the end of the `send` command that deals with it."""
    room = message.room
    command = _command("inbox --dismiss", room, message.seq)
    if reply and visible_to(room, HUMAN):  # The person cannot write between two agents.
        command = _command("send", room, "--reply-to", message.seq, *reply)
    return Need(
        kind=kind,
        sender=sender or message.sender,
        room=room,
        seq=message.seq,
        at=message.at,
        text=message.text,
        time=message.time,
        command=command,
        why=why,
    )


def _mentions(base: Base, room: str) -> Iterator[Need]:
    for message in index.open_work(base, room).awaited_from(HUMAN):
        asked = history.message(base, room, message.reply_to) if message.step else None
        if asked and asked.author == HUMAN:
            yield _about(message, "result")
        else:
            yield _about(message, "question", "ANSWER")


def _tasks(board: Board) -> Iterator[Need]:
    for task in board.facts.tasks:
        if HUMAN in task.holders and not task.behind:
            yield _about(task.message, "task", "--task", "done", "RESULT")


def _stalls(board: Board) -> Iterator[Need]:
    for stall in remedies.for_the_person(board):
        reply = ("--task", "dropped", "REASON")
        yield _about(stall.task.message, "abandoned", *reply, sender=stall.holder, why=stall.why)


def _stranded_results(base: Base, board: Board, room: str) -> Iterator[Need]:
    """Yield a row for each agent whose results are complete, and cannot be handed to it."""
    work = index.open_work(base, room)
    for name in work.awaiting:
        steps = [m for m in work.awaited_from(name) if m.step in ENDING_STEPS]
        why = remedies.why_out_of_reach(board, name)
        if not steps or not why or is_person(name) or is_remote(name):
            continue
        badge = badges.read(base, name)
        if badge and steps[-1] in task_lookup.undelivered_results(work, badge):
            asked = history.message(base, room, steps[-1].reply_to)
            book = task_lookup.book_of(base, asked) if asked else None
            if not (asked and book and has_more_to_come(book.tasks[asked.seq], book)):
                yield _about(steps[-1], "abandoned", sender=name, why=why)


def _stopped(base: Base) -> Iterator[Need]:
    """Yield one row for each room, since one `resume` lifts all of a room's stops."""
    stopped = {room: b.name for b in badges.read_all(base) for room in stops.holding(base, b)}
    for room, name in stopped.items():
        stop = next(index.select(base, room, Selection((STOPPED,)), newest_first=True), None)
        yield Need(
            kind="stopped",
            sender=stop.sender if stop else name,
            room=room,
            seq=stop.seq if stop else None,
            at=stop.at if stop else 0,
            text=stop.text if stop else "Its messages have been cleared.",
            time=stop.time if stop else now(),
            command=_command("resume", room),
        )


def _stuck_agents(base: Base, board: Board, others: list[Need]) -> Iterator[Need]:
    """Yield the agents that cannot go on, unless a row about one of their tasks says so."""
    listed = {need.sender for need in others if need.why in ("failed", "limited")}
    for badge in badges.read_live(base):
        agent, where = board.situation(badge.name), f", in {badge.project}" if badge.project else ""
        kind = remedies.why_stuck(board, badge.name)
        if kind is None or badge.name in listed:
            continue
        doing = activity.current(base, badge.name, badge.pid)
        if kind != "blocked":
            text = f"Its turns fail ({agent.failure or kind}){where}."
        elif doing and doing.state == "blocked":
            waits = "Waits" if doing.sure else "May still wait"
            text = f"{waits} for a permission at its own terminal{where}."
        elif board.is_needed(badge.name):
            text = f"Is suspended{where}. Bring it back with fg."
        else:
            continue
        yield Need(
            kind=kind, sender=badge.name, text=text, time=agent.since, command="agent-rooms who"
        )
