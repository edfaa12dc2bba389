"""The file access behind a `Backlog`. Everything here may run in a worker thread."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from attrs import evolve, frozen

from agent_rooms.brakes import pauses, stops
from agent_rooms.checks import logs, setting
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository
from agent_rooms.delivery import showing
from agent_rooms.delivery.backlog import URGENT_CATEGORIES, Backlog, Books
from agent_rooms.delivery.position import CATEGORIES, Range, Skipped, category_of
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.delivery.waking import NO_NEWS, FormerHolder, Recipient, TaskNews, news_for
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import is_remote, is_user, parties
from agent_rooms.messages.tags import Selection
from agent_rooms.session import agent_records, agent_states
from agent_rooms.session.agent_record import AgentRecord, MembershipChange
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from agent_rooms.tasks import offering, task_lookup, worktree_state
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.offers import made_of
from agent_rooms.tasks.task import FAILED, REQUEUED, Task, task_from
from agent_rooms.tasks.work_facts import facts_of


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
        return state.doing in ("working", "hung", "blocked") or state.has_background_job

    def handed_out() -> list[Task]:
        tasks = task_lookup.listed(base, rooms_with_its_tasks(base, record))
        return [task for task in tasks if task.asker == record.name]

    def has_an_offer_of(task: Task) -> bool:
        return any(offer.name == record.name for offer in made_of(task, offering.read(base)))

    def was_pushed(given: Message) -> bool:
        return record.position(given.room).has("pushed", given, record.name)

    to = Recipient(record.name, is_working, handed_out, has_an_offer_of, was_pushed)
    return news_for(message, to, book)


def _with_handover(base: Base, news: TaskNews, task: Task, assign: Message, you: str) -> TaskNews:
    """Add what a new holder needs to take over: the task's thread, and where others worked."""
    thread = task_lookup.thread_of(base, task.message, assign.at - 1)
    assigned = (
        name for m, _ in task.steps if m.at < assign.at for name in m.mentions[: m.assigned]
    )
    worked = (m.author for m, c in task.steps if m.kind == "agent" and m.step != "assign")
    former = dict.fromkeys([*task_from(task.message).holders, *assigned, *worked])
    if you in former:  # It has the thread already, and read_history has it too.
        return news
    others = (
        name for name in former if name not in (task.asker, *task.holders) and not is_user(name)
    )
    # A verdict repeats the text of the step that it judges.
    said = (m for m in thread if not m.is_notice and m.step != "taken" and "check" not in m.extra)
    return evolve(
        news,
        attached=(*news.attached[:1], *said, *news.attached[1:]),
        former_holders=tuple(_former_holder(base, task, name) for name in others),
    )


def _check_for(base: Base, record: AgentRecord) -> str:
    worktree = worktree_state.worktree_of(record) if base.checks.exists() else None
    with suppress(UserError):  # The holder hears of damage when it sends its result.
        if worktree and (check := setting.read(base, worktree)):
            return check.command
    return ""


def _former_holder(base: Base, task: Task, name: str) -> FormerHolder:
    record = None if is_remote(name) else agent_records.read(base, name)
    found = repository(record.project) if record and os.path.isabs(record.project) else None
    said = (facts_of(step).get("branch") for step, _ in reversed(task.steps) if step.author == name)
    branch = (found.branch if found else None) or next(filter(None, said), "")
    return FormerHolder(name, record.project if record else "", branch)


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

    def news(self, message: Message, record: AgentRecord, until: int, books: Books) -> TaskNews:
        asked: Message | None = message
        if message.step != "new":
            asked = history.message(self._base, message.room, message.reply_to)
        if asked is None or asked.step != "new":
            return NO_NEWS
        if asked.at < record.moved:  # It belongs to whoever had the name in another repository.
            return TaskNews("obsolete")
        if message.is_notice and message.step not in (FAILED, REQUEUED):
            return NO_NEWS
        base = self._base
        if (book := books.get((asked.room, until, asked.seq))) is None:
            book = task_lookup.book_of(base, asked, until)
            if asked.at <= until:
                books.update(((asked.room, until, seq), book) for seq in book.tasks)
        news = news_of(base, message, record, book)
        if message.step == FAILED and not is_remote(message.sender):
            output, log = logs.ending_of(base, message)
            return evolve(news, output=output, log=log)
        if news.given and news.urgency == "now":
            news = evolve(news, check=_check_for(base, record))
        if news.given and news.urgency == "now" and message.step == "assign":
            return _with_handover(base, news, news.given, message, record.name)
        return news
