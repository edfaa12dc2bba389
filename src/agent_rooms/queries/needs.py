"""What needs the person. It is derived from the files each time, so it cannot go stale."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import field, frozen

from agent_rooms.core import times
from agent_rooms.core.agents.views import AgentView
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import HUMAN, SCRIPT, is_remote, parties, seen_as, visible_to
from agent_rooms.core.messages.tags import PERSON, STOPPED, Selection, to
from agent_rooms.core.work.tasks import notice_id
from agent_rooms.queries import history, index, machines, roster, task_lookup, unread
from agent_rooms.store import person
from agent_rooms.store.base import Base, now

Kind = Literal["question", "task", "result", "abandoned", "stopped", "blocked"]


@frozen(kw_only=True)
class Need:
    """`room`, `seq` and `at` are those of its message. A blocked agent has none."""

    kind: Kind
    sender: str = field(metadata={"key": "from"})
    room: str | None = None
    seq: int | None = None
    at: int = 0
    text: str
    time: int
    command: str


def needs(base: Base) -> list[Need]:
    """Oldest first."""
    agents = roster.agents(base)
    found = [*_blocked(agents), *_stopped(base, agents)]
    agents += machines.remote_agents(base, people=True)
    waiting = {room: _waiting(base, room) for room in base.room_names()}
    notices = {m.id for each in waiting.values() for m in each if m.is_notice}
    for room, messages in waiting.items():
        dismissed = person.dismissed(base, room)
        here = (*_mentions(base, messages), *_tasks(base, room, agents, notices))
        found += (need for need in here if need.at not in dismissed)
    return sorted(found, key=lambda need: need.time)


def unread_counts(base: Base) -> dict[str, int]:
    """For every room, how many messages past the person's position are not the person's own."""
    return {room: unread.count(base, room) for room in base.room_names()}


def _command(verb: str, room: str, *more: object) -> str:
    typed = f"#{room}" if room.startswith("-") else seen_as(room, HUMAN)
    return f"agent-rooms {verb} {shlex.join([typed, *map(str, more)])}"


def _about(message: Message, kind: Kind, *reply: str, sender: str = "") -> Need:
    """`reply` ends the `send` that deals with it. The person cannot write to others' directs."""
    room = message.room
    command = _command("inbox --dismiss", room, message.seq)
    if reply and visible_to(room, HUMAN):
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
    )


def _waiting(base: Base, room: str) -> list[Message]:
    """A reply settles the mention that it replies to. Any other word to an author settles all."""
    waiting: dict[int | None, Message] = {}
    for message in index.select(base, room, Selection((to(HUMAN), PERSON))):
        if message.author == HUMAN:
            replied = waiting.pop(message.reply_to, None)
            addressed = set(message.mentions) - {replied.author if replied else None}
            waiting = {seq: m for seq, m in waiting.items() if m.author not in addressed}
        elif HUMAN in message.mentions and message.step != "new":
            waiting[message.seq] = message
    return list(waiting.values())


def _mentions(base: Base, waiting: list[Message]) -> Iterator[Need]:
    for message in waiting:
        if not message.step:
            if _asks(message) and not message.is_notice:
                yield _about(message, "question", "ANSWER")
        elif (
            task := history.message(base, message.room, message.reply_to)
        ) and task.author == HUMAN:
            yield _about(message, "result")


def _asks(message: Message) -> bool:
    """A reply to the person mentions them too. As a rule it only answers, and is simply unread."""
    signs = ("?", "？", f"@{HUMAN}")
    return not message.reply_to or any(sign in message.text.lower() for sign in signs)


def _tasks(base: Base, room: str, agents: Sequence[AgentView], notices: set[str]) -> Iterator[Need]:
    live = (agent for agent in agents if agent.state != "offline")
    present = {HUMAN, SCRIPT, *(a.name for a in live if room in a.rooms or a.name in parties(room))}
    for task in task_lookup.unfinished(base, room):
        # A task with both ends on other machines is for their people to see.
        gone = [
            h
            for h in task.holders
            if h not in present and not (is_remote(h) and is_remote(task.asker))
        ]
        gone += [h for h in task.holders if notice_id("silent", task.message, h) in notices]
        if HUMAN in task.holders:
            yield _about(task.message, "task", "--task", "done", "RESULT")
        elif gone:
            yield _about(task.message, "abandoned", "--task", "dropped", "REASON", sender=gone[0])


def _stopped(base: Base, agents: Sequence[AgentView]) -> Iterator[Need]:
    """One for each room, since one `resume` lifts all of a room's stops."""
    for room, agent in {room: each for each in agents for room in each.stops}.items():
        stop = next(index.select(base, room, Selection((STOPPED,)), newest_first=True), None)
        yield Need(
            kind="stopped",
            sender=stop.sender if stop else agent.name,
            room=room,
            seq=stop.seq if stop else None,
            at=stop.at if stop else 0,
            text=stop.text if stop else "Its messages have been cleared.",
            time=stop.time if stop else now(),
            command=_command("resume", room),
        )


def _blocked(agents: Sequence[AgentView]) -> Iterator[Need]:
    """Only its own terminal can answer a permission prompt. `who` helps to find that."""
    for agent in agents:
        if agent.activity == "blocked" and agent.activity_ts:
            waits = "Waits" if agent.activity_sure else "May still wait"
            where = f", in {agent.project}" if agent.project else ""
            yield Need(
                kind="blocked",
                sender=agent.name,
                text=f"{waits} for a permission at its own terminal{where}.",
                time=times.from_iso(agent.activity_ts),
                command="agent-rooms who",
            )
