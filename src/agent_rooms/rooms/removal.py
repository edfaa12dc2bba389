"""Planning and carrying out `prune`, `clear_room` and `archive` in one room.

A plan is made from the files themselves, and never from the index. `rooms/threads.py` has the
rules that keep what remains unchanged. A thread stays in the room if it holds any of these:

- a message that arrived after the removal began;
- a message that has yet to reach the other machines;
- an open question to the user, or a result that the user has not read;
- for `prune`: a recent message, an unfinished task, or a result that an agent has yet to read;
- for `clear_room`: a mention that a member has yet to read. That does not save an unfinished task,
  since clearing ends those, and their askers are sent the results so far.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from typing import Literal

from attrs import frozen

from agent_rooms.brakes import pauses
from agent_rooms.bridge import links
from agent_rooms.common.errors import UserError
from agent_rooms.delivery.position import ReadStage
from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import is_remote, label
from agent_rooms.messages.quoting import count
from agent_rooms.rooms import room_files
from agent_rooms.rooms.threads import Threads, in_safe_order, newly_answered
from agent_rooms.server.results import WRONG_INDEX
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import inbox, stall_words, supervision
from agent_rooms.supervisor.forwarding import forwards
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.task import ENDING_STEPS, Task

Kind = Literal["prune", "clear", "archive"]
# Shows the progress of a long run over files, given a title and their number.
Progress = Callable[[Iterable[str], str, int], Iterable[str]]
_LISTED = 10


def _quietly(names: Iterable[str], title: str, total: int) -> Iterable[str]:
    return names


@frozen
class Snapshot:
    """A room's files as a removal found them at its start. A damaged one has no message."""

    room: str
    files: dict[str, Message | None]
    index_was_wrong: bool


@frozen(kw_only=True)
class Plan:
    room: str
    kind: Kind
    # The files to remove, in order.
    files: list[str]
    staying: set[Message]
    # What is open before the removal, and the unfinished tasks that go.
    work: OpenWork
    ended: list[Task]
    # The messages to store again, and the `at` of a message that goes and had lifted a stop.
    rewritten: list[Message]
    lifted: int
    # Why messages stay: the user's inbox lists them, or they have yet to reach an agent or to
    # reach the other machines.
    in_the_inbox: list[Message]
    undelivered: list[Message]
    unsent: list[Message]
    # The names of the agents that still have a part in what stays.
    involved: set[str]
    index_was_wrong: bool

    @property
    def notes(self) -> list[str]:
        """Return what to report besides the removal itself: what was kept, and why."""
        notes = [f"Kept {stall_words.in_the_inbox(m)}" for m in self.in_the_inbox[:_LISTED]]
        for number, why in (
            (len(self.in_the_inbox) - _LISTED, "that the user's inbox also lists"),
            (len(self.undelivered), "that an agent has yet to read"),
            (len(self.unsent), "that the other machines have yet to get"),
        ):
            if number > 0:
                notes.append(f"Kept {count(number, 'message')} in {label(self.room)} {why}.")
        return [*notes, WRONG_INDEX] if self.index_was_wrong else notes


def snapshot(base: Base, room: str, progress: Progress = _quietly) -> Snapshot:
    log, names = RoomLog(base, room), room_files.file_names(base, room)
    shown = progress(names, f"Reading {label(room)}", len(names))
    files = {name: log.read_file(name, remember=False) for name in shown}
    messages = list(filter(None, files.values()))
    return Snapshot(room, files, index.rebuild_if_wrong(base, room, messages))


@contextmanager
def locked(base: Base, room: str) -> Iterator[None]:
    """Keep replies out of a room, from the making of a plan until it has been carried out."""
    lock, deadline = room_files.room_lock(base, room), time.monotonic() + room_files.LOCK_PATIENCE
    try:
        while lock and not lock.try_acquire():
            if time.monotonic() > deadline:
                raise UserError(f"Nothing was removed: another process keeps {label(room)} locked.")
            time.sleep(0.002)
        yield
    finally:
        if lock:
            lock.release()


def plan(base: Base, found: Snapshot, kind: Kind, cutoff: int = 0) -> Plan:
    """Decide which of the files in a snapshot go. `prune` takes only those from before `cutoff`."""
    room, files = found.room, _as_they_are_now(base, found)
    messages = list(filter(None, files.values()))
    damaged = [name for name in found.files if name in files and files[name] is None]
    if damaged:  # Nothing says which thread it is part of.
        raise UserError(
            f"Nothing was removed from {label(room)}, since {base.rooms / room / damaged[0]} is "
            "damaged. Mend it or delete it."
        )
    work, threads = OpenWork.of(messages), Threads(messages)
    everyone = agent_records.read_all(base)
    members = [record for record in everyone if record.is_in(room)]
    unfinished = threads.holding(task.message for task in work.tasks)
    unread = (message for message, _ in _mentions_before("seen", messages, members))
    keep = [m for m in messages if found.files.get(room_files.file_name(m)) != m]
    undelivered = []
    if kind == "prune":
        undelivered = [m for m in unread if m.step in ENDING_STEPS or m.is_notice]
        keep += (*dropwhile(lambda message: message.time < cutoff, messages), *unfinished)
    elif kind == "clear":
        undelivered = [m for m in unread if m not in unfinished]
    absent = (record for record in everyone if room in record.former_rooms)
    unforwarded = (f for f in forwards(base, absent) if not supervision.is_done(base, f.key))
    undelivered += (each.step for each in unforwarded if each.step.room == room)
    in_the_inbox, unsent = inbox.at_stake(base, room, work), _unsent(base, room, messages)
    staying = threads.holding([*keep, *undelivered, *in_the_inbox, *unsent])
    kept_anyway = set(keep)
    going = [message for message in messages if message not in staying]
    has_a_stop = any(room in b.stops for b in members) or any(m.brake == STOP for m in staying)
    by_users = (m.at for m in going if m.kind == "human" and not m.is_history and has_a_stop)
    involved = {name for task in work.tasks for name in (task.asker, *task.holders)}
    involved.update(n for m, n in _mentions_before("pushed", staying, members) if n in m.mentions)
    return Plan(
        room=room,
        kind=kind,
        files=list(map(room_files.file_name, in_safe_order(going))),
        staying=staying,
        work=work,
        ended=[task for task in work.tasks if task.message not in staying],
        rewritten=newly_answered(messages, staying, work) if going else [],
        lifted=max(by_users, default=0),
        in_the_inbox=[m for m in in_the_inbox if m not in kept_anyway],
        undelivered=[m for m in dict.fromkeys(undelivered) if m not in kept_anyway],
        unsent=[m for m in unsent if m not in kept_anyway],
        involved=involved,
        index_was_wrong=found.index_was_wrong,
    )


def carry_out(base: Base, plan: Plan, progress: Progress = _quietly) -> None:
    """Remove the plan's files. The room must have been `locked` since the plan was made."""
    if not plan.files:
        return
    for message in plan.rewritten:
        room_files.rewrite(base, message)
    pauses.keep_lifted(base, plan.room, plan.lifted)
    take_out = room_files.delete if plan.kind == "prune" else room_files.archive
    take_out(base, plan.room, progress(plan.files, "Removing", len(plan.files)))


def _as_they_are_now(base: Base, found: Snapshot) -> dict[str, Message | None]:
    """Add the files that have arrived. After another removal or a reset, read all of them again."""
    log, names = RoomLog(base, found.room), room_files.file_names(base, found.room)
    old = list(found.files)
    is_intact = names[: len(old)] == old and all(
        log.read_file(n) == found.files[n] for n in old[-1:]
    )
    known = found.files if is_intact else {}
    return {name: known.get(name) or log.read_file(name, remember=False) for name in names}


def _mentions_before(
    stage: ReadStage, messages: Iterable[Message], members: list[AgentRecord]
) -> Iterator[tuple[Message, str]]:
    """Yield each message with each member whom it mentions, and for whom it is not at `stage`."""
    for message in (m for m in messages if m.seq and m.mentions and not m.is_history):
        for record in (record for record in members if message.is_for(record.name)):
            if not record.position(message.room).has(stage, message, record.name):
                yield message, record.name


def _unsent(base: Base, room: str, messages: Sequence[Message]) -> list[Message]:
    if (sent := links.sent_up_to(base, room)) is None:
        return []
    local = (m for m in messages if not is_remote(m.sender) and not m.is_unsent_notice)
    return [message for message in local if message.at > sent]
