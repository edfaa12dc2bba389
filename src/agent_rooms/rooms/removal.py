"""Removing a room's messages with `prune`, `clear_room` or `archive`, and what each one keeps.

`prune` deletes files. The other two move them to `archive/`. All three remove whole threads
(messages linked by replies or `after`; see `threads.py`), so keeping one message keeps its thread.
All three keep:

- messages that arrived after the removal began;
- local messages that have not been sent to the other machines, if the room is shared;
- the open questions and unread results in the user's inbox, unless they were dismissed;
- results that have not been forwarded to an agent that left the room.

`prune` also keeps:

- the first message sent at or after the cutoff, and everything after it;
- unfinished tasks;
- results (`done` or `dropped`) and automatic notices that a mentioned member has not read. Other
  unread mentions are deleted.

`clear_room` also keeps every mention that a member has not read, except in the thread of an
unfinished task. It and `archive` end those tasks, and `clearing.py` notifies the askers.

Nothing is removed from a room that has a damaged message file. The steps are `snapshot`, and then
`plan` and `execute` inside `locked`. They read the files, never the index. `cli/prune.py` also
removes unused agent records and empty rooms.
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
# Wraps file names in a progress bar, given a title and their count.
Progress = Callable[[Iterable[str], str, int], Iterable[str]]
_MAX_LISTED = 10


def _no_progress(names: Iterable[str], title: str, total: int) -> Iterable[str]:
    return names


@frozen
class Snapshot:
    """A room's files at the start of a removal. A damaged file maps to None."""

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
    # What is open before the removal, and the unfinished tasks that it removes.
    work: OpenWork
    ended: list[Task]
    # Kept messages whose `answered` changes, and the `at` of a removed message that lifted a stop.
    rewritten: list[Message]
    lifted: int
    # Messages kept because they are in the user's inbox, or have not reached an agent or the other
    # machines.
    in_the_inbox: list[Message]
    undelivered: list[Message]
    unsent: list[Message]
    # Askers and holders of unfinished tasks, and agents with a kept mention that is not yet pushed.
    involved: set[str]
    index_was_wrong: bool

    @property
    def notes(self) -> list[str]:
        """Lines for the user about what was kept, and why."""
        notes = [f"Kept {stall_words.in_the_inbox(m)}" for m in self.in_the_inbox[:_MAX_LISTED]]
        for number, why in (
            (len(self.in_the_inbox) - _MAX_LISTED, "that the user's inbox also lists"),
            (len(self.undelivered), "that an agent has yet to read"),
            (len(self.unsent), "that the other machines have yet to get"),
        ):
            if number > 0:
                notes.append(f"Kept {count(number, 'message')} in {label(self.room)} {why}.")
        return [*notes, WRONG_INDEX] if self.index_was_wrong else notes


def snapshot(base: Base, room: str, progress: Progress = _no_progress) -> Snapshot:
    log, names = RoomLog(base, room), room_files.file_names(base, room)
    shown = progress(names, f"Reading {label(room)}", len(names))
    files = {name: log.read_file(name, remember=False) for name in shown}
    messages = list(filter(None, files.values()))
    return Snapshot(room, files, index.rebuild_if_wrong(base, room, messages))


@contextmanager
def locked(base: Base, room: str) -> Iterator[None]:
    """Block replies to a room, from the making of a plan until it has been carried out."""
    lock, deadline = room_files.room_lock(base, room), time.monotonic() + room_files.LOCK_TIMEOUT
    try:
        while lock and not lock.try_acquire():
            if time.monotonic() > deadline:
                raise UserError(f"Nothing was removed: another process has locked {label(room)}.")
            time.sleep(0.002)
        yield
    finally:
        if lock:
            lock.release()


def plan(base: Base, found: Snapshot, kind: Kind, cutoff: int = 0) -> Plan:
    """Decide which files in a snapshot to remove. `cutoff` applies only to `prune`."""
    room, files = found.room, _refresh(base, found)
    messages = list(filter(None, files.values()))
    damaged = [name for name in found.files if name in files and files[name] is None]
    if damaged:  # Its thread is unknown, so any removal could split that thread.
        raise UserError(
            f"Nothing was removed from {label(room)}, since {base.rooms / room / damaged[0]} is "
            "damaged. Repair it or delete it."
        )
    work, threads = OpenWork.of(messages), Threads(messages)
    everyone = agent_records.read_all(base)
    members = [record for record in everyone if record.is_in(room)]
    unfinished = threads.containing(task.message for task in work.tasks)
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
    in_the_inbox, unsent = inbox.open_messages(base, room, work), _unsent(base, room, messages)
    staying = threads.containing([*keep, *undelivered, *in_the_inbox, *unsent])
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


def execute(base: Base, plan: Plan, progress: Progress = _no_progress) -> None:
    """Remove the plan's files. The room must have been `locked` since the plan was made."""
    if not plan.files:
        return
    for message in plan.rewritten:
        room_files.rewrite(base, message)
    pauses.keep_lifted(base, plan.room, plan.lifted)
    take_out = room_files.delete if plan.kind == "prune" else room_files.archive
    take_out(base, plan.room, progress(plan.files, "Removing", len(plan.files)))


def _refresh(base: Base, found: Snapshot) -> dict[str, Message | None]:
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
    """Yield (message, member) for each mention that has not reached `stage` for that member."""
    for message in (m for m in messages if m.seq and m.mentions and not m.is_history):
        for record in (record for record in members if message.is_for(record.name)):
            if not record.position(message.room).has(stage, message, record.name):
                yield message, record.name


def _unsent(base: Base, room: str, messages: Sequence[Message]) -> list[Message]:
    if (sent := links.sent_up_to(base, room)) is None:
        return []
    local = (m for m in messages if not is_remote(m.sender) and not m.is_unsent_notice)
    return [message for message in local if message.at > sent]
