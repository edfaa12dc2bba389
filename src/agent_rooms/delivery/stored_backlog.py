"""The file access behind a `Backlog`. Everything here may run in a worker thread."""

from collections.abc import Iterator, Mapping

from attrs import frozen

from agent_rooms.brakes import pauses, stops
from agent_rooms.delivery import showing
from agent_rooms.delivery.backlog import URGENT_CATEGORIES, Backlog
from agent_rooms.delivery.position import CATEGORIES, Range, Skipped, category_of
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.delivery.waking import NO_NEWS, TaskNews, news_for
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import parties
from agent_rooms.messages.tags import Selection
from agent_rooms.session import agent_records, agent_states
from agent_rooms.session.agent_record import AgentRecord, MembershipChange
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.task import Task, TaskBook


def rooms_of(base: Base, record: AgentRecord) -> list[str]:
    return [*record.rooms, *(room for room in base.room_names() if record.name in parties(room))]


def rooms_with_its_tasks(base: Base, record: AgentRecord) -> list[str]:
    """List the rooms where an agent may have given a task, including those it has left."""
    return [*rooms_of(base, record), *record.former_rooms]


def heads_of(base: Base, record: AgentRecord) -> dict[str, int]:
    return history.heads(base, rooms_of(base, record))


def backlog_of(
    base: Base, read_state: ReadState, heads: Mapping[str, int] | None = None
) -> Backlog:
    """Without `heads`, the backlog reaches the newest stored messages."""
    record = read_state.record
    return Backlog(
        read_state, StoredFiles(base), heads_of(base, record) if heads is None else heads
    )


def skipped_in(base: Base, reader: str, room: str) -> list[Skipped]:
    """Locate a room's messages whose files have ever been found damaged."""
    log, found = RoomLog(base, room), list[Skipped]()
    for seq in log.ever_damaged():
        if message := log.read(seq):
            found.append(
                Skipped(category_of(message, reader), message.at - 1, message.at, repaired=True)
            )
        else:
            found += (
                Skipped(category, *log.times_around(seq), repaired=False) for category in CATEGORIES
            )
    return found


def has_waking_mention(base: Base, name: str) -> bool:
    """Return True if the agent's wait would return at once under `notify=mentions`."""
    if (record := agent_records.read(base, name)) is None:
        return False  # A reset deletes the record for a moment.
    backlog = _of_another_process(
        base, record.after_change(MembershipChange(action="notify", level="mentions"))
    )
    return showing.unread(backlog, with_repeats=True, trust_pushes=False).wakes


def is_due_a_push(base: Base, record: AgentRecord) -> bool:
    backlog = _of_another_process(base, record)
    unpushed = backlog.scan(backlog.not_yet("pushed", URGENT_CATEGORIES), newest_first=True)
    return any(map(backlog.wakes, unpushed))


def _of_another_process(base: Base, record: AgentRecord) -> Backlog:
    """Open the backlog of an agent that another process runs."""
    heads = heads_of(base, record)
    read_state = ReadState(record, heads)
    for room, at in heads.items():
        for held in read_state.not_yet("seen", room, "stopped", 0, at)[:1]:
            read_state.lift(room, stops.lifted(base, room, held.after))
    return backlog_of(base, read_state, heads)


def news_of(base: Base, message: Message, record: AgentRecord, book: TaskBook) -> TaskNews:
    def is_working() -> bool:
        state = agent_states.of_live_agent(base, record)
        return state.doing in ("working", "blocked") or state.has_background_job

    def handed_out() -> list[Task]:
        tasks = task_lookup.listed(base, rooms_with_its_tasks(base, record))
        return [task for task in tasks if task.asker == record.name]

    return news_for(message, record.name, book, is_working, handed_out)


@frozen
class StoredFiles:
    _base: Base

    def is_paused(self, room: str) -> bool:
        return pauses.is_paused(self._base, room)

    def select(self, within: Range, wanted: Selection, newest_first: bool) -> Iterator[Message]:
        room, after, until = within.room, within.after, within.until
        return index.select(self._base, room, wanted, after, until, newest_first=newest_first)

    def count(self, within: Range, wanted: Selection) -> int:
        return index.count(self._base, within.room, wanted, within.after, within.until)

    def news(self, message: Message, record: AgentRecord, until: int) -> TaskNews:
        asked: Message | None = message
        if message.step != "new":
            asked = history.message(self._base, message.room, message.reply_to)
        if asked is None or asked.step != "new":
            return NO_NEWS
        if asked.at < record.moved:  # It belongs to whoever had the name in another repository.
            return TaskNews("obsolete")
        if message.is_notice:
            return NO_NEWS
        return news_of(self._base, message, record, task_lookup.book_of(self._base, asked, until))
