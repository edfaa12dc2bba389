"""Reminding an agent of its tasks, and waking it again after a turn that failed or was cut off.

Both need the agent's host, so its own session does them, by `supervisor/stall_rules.py`. It checks
for a reminder when a turn ends, and when the supervisor announces that the agent has stalled.
"""

import math
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms.checks import check_words
from agent_rooms.clock import now
from agent_rooms.common.times import SECOND
from agent_rooms.delivery.pushing import AboutWork, Push, Wake
from agent_rooms.delivery.read_state import Pending, ReadState
from agent_rooms.delivery.route import Route
from agent_rooms.delivery.stored_backlog import rooms_of, rooms_with_its_tasks
from agent_rooms.delivery.waking import to_start_from
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.session import activity, agent_states
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.agent_state import ActivityRecord, MessageAddress
from agent_rooms.session.polling import Poller
from agent_rooms.session.views import Activity
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.supervisor import inbox, stall_rules, stall_words, supervision, user_state
from agent_rooms.supervisor.stall_rules import Stall
from agent_rooms.tasks import task_lookup, task_words
from agent_rooms.tasks.facts import read_own_standings, read_standings
from agent_rooms.tasks.standings import Standings
from agent_rooms.tasks.task import Task, task_from

# Timers stop while the machine sleeps, so the time of a retry is worked out again this often.
_RETRY_CHECK_SECONDS = 10


class Tracker:
    def __init__(
        self,
        base: Base,
        read_state: ReadState,
        recorder: ActivityRecorder,
        route: Route,
        before_showing: Callable[[Iterable[Task]], Awaitable[None]],
        on_progress: Callable[[], None],
    ) -> None:
        """`before_showing` is awaited with the tasks that a push or a result is about to give."""
        self._before_showing = before_showing
        self._base = base
        self._read_state = read_state
        self._recorder = recorder
        self._route = route
        self._poller = Poller(route.host, recorder, on_progress)
        self._you = read_state.you
        self._changed = trio.Event()
        # When the user last typed at the agent's terminal. Reset once its questions are dismissed.
        self._prompted_at = 0
        # False only if the agent is known to owe nothing, so that a push need not read the tasks.
        self._may_owe = True
        self._steps_heard = 0
        # Whether the outbox should ask for a reminder or a retry.
        self._wants_a_wake_up = False
        # The keys of the tasks that this session's model has been shown. A resumed one has none.
        self._known: set[str] = set()
        # The holders that a notice reported as offline. The agent is told when they return.
        self._told_as_offline: set[str] = set()
        # The keys of the tasks that the wake-up in flight reminds the agent of, and that it lists.
        self._in_this_wake_up: tuple[list[str], list[str]] = [], []

    # Events from the session.

    def changed(self) -> None:
        """Make `keep_watching` read the standings again."""
        self._may_owe = True
        self._changed.set()

    def prompted(self, time: int) -> None:
        """Record that the user has typed at the agent's terminal."""
        self._prompted_at = time
        self._changed.set()

    def hear(self, message: Message) -> None:
        if message.step:
            self._steps_heard += 1
            self._may_owe = True
            # If anyone else's step stalls this agent, the supervisor says so.
            if message.is_for(self._you) or message.is_from(self._you):
                self._changed.set()
        if self._you in message.mentions and isinstance(gone := message.extra.get("offline"), list):
            self._told_as_offline.update(map(str, gone))

    def mark_known(self, messages: Iterable[Message]) -> None:
        """Record that the model has read or replied to these messages."""
        for message in messages:
            self.hear(message)
            if message.step == "new" and not message.after:
                self._known.add(task_from(message).key)

    def forget_shown(self) -> None:
        """Have the agent reminded of all that it owes, even if it is unobservable."""
        self._known.clear()

    async def shown(self, pending: list[Pending]) -> None:
        """Record the messages in a tool result, which may arrive before the feed delivers them."""
        for each in pending:
            self.hear(each.message)
            if each.news.given:
                self._known.add(each.news.given.key)
        if any(_is_news(each.message, self._you) for each in pending):
            self._recorder.update(self._recorder.record.got_news(now()))
        await self._before_showing(_given_in(pending))

    def note_call(self) -> None:
        """Record that the model has called a tool."""
        record = self._recorder.record.model_answered(now())
        self._recorder.update(record)
        if self._route.host.is_polled and record.state != "working":
            self._changed.set()

    async def tasks(self, *, are_shown: bool = False) -> list[Task]:
        """Return the unfinished tasks that the agent holds or has asked for.

        Pass `are_shown` if the model is about to be given the list.
        """
        base, agent_record = self._base, self._read_state.record
        found = await trio.to_thread.run_sync(
            lambda: task_lookup.listed(base, rooms_with_its_tasks(base, agent_record))
        )

        def has_a_part_in(task: Task) -> bool:
            can_do_it = self._you in task.holders and agent_record.is_in(task.message.room)
            return (can_do_it or task.asker == self._you) and task.message.at > agent_record.moved

        ours = list(filter(has_a_part_in, found))
        if are_shown:
            self._known.update(task.key for task in self._owed(ours))
        return ours

    async def turn_ended(self, ended: Callable[[ActivityRecord], ActivityRecord]) -> list[str]:
        """Record the end of a turn, unless a reminder keeps it going. Return that reminder."""
        stalls: list[Stall] = []
        if self._may_owe:
            record = ended(self._recorder.record)
            # The host status file still says "busy", since it is waiting for this hook.
            shown = Activity("idle", record.since, sure=True)
            stalls = self._to_remind_of(await self._read(record, shown, in_a_hook=True))
        if not stalls:
            self._recorder.update(ended(self._recorder.record))
            return []
        keys = [stall.task.key for stall in stalls]
        lines = await self._reminder(stalls)
        self._known.update(keys)
        self._recorder.update(self._recorder.record.reminded_of(keys).in_state("working", now()))
        return lines

    # Called by the outbox.

    async def about_work(self, push: Push) -> AboutWork:
        """Return the lines to add to a wake-up. With an empty push: a reminder or a retry."""
        wanted, self._wants_a_wake_up = self._wants_a_wake_up, False
        has_steps = any(message.step for message in push.messages)
        self._in_this_wake_up = [], []
        await self._before_showing(_given_in(push.in_full))
        was_cut_off = self._recorder.record.was_cut_off
        may_add = self._may_owe or has_steps or self._told_as_offline or was_cut_off
        if not (push.wakes and may_add) and not wanted:
            return AboutWork()
        owed = self._owed(tasks := await self.tasks())
        subject, lines, reminded = None, [], []
        if push.wakes:
            given = {each.news.given.key for each in push.in_full if each.news.given}
            unknown = [
                t for t in owed if t.key not in self._known | given and self._counts_as_pushed(t)
            ]
            lines = [task_words.owed(unknown, self._you, now())] if unknown else []
            if given and (checked := [task for task in tasks if task.checking(self._you)]):
                lines.append(check_words.is_running(checked[0].message.seq))
            lines += await self._holders_that_are_back()
            listed = [*given, *(task.key for task in unknown)]
        else:
            standings = await self._read_current()
            if stalls := self._to_remind_of(standings):
                subject, lines = stalls[-1].task.message, await self._reminder(stalls)
                reminded = [stall.task.key for stall in stalls]
            elif subject := self._to_retry(standings):
                lines = [stall_words.retry(self._recorder.record.failure)]
            listed = reminded
        cut_off = self._cut_off_from(await self._read_current()) if was_cut_off else None
        if cut_off and cut_off not in push.messages:
            subject = subject or cut_off
            lines = [*stall_words.cut_off(cut_off, self._you, now()), *lines]
        self._in_this_wake_up = reminded, listed
        return AboutWork(subject, tuple(lines), task_words.owed_in_one_line(owed, self._you))

    def woken(self, wake: Wake) -> None:
        """Record a wake-up that the host has accepted."""
        reminded, listed = self._in_this_wake_up
        self._known.update(listed)
        about = wake.message
        mention = MessageAddress(about.room, about.seq or 0, about.at) if wake.mentioned else None
        record = self._recorder.record.woken(now(), mention)
        if any(_is_news(message, self._you) for message in wake.push.messages):
            record = record.got_news(now())
        self._recorder.update(record.reminded_of(reminded))
        if self._route.host.is_polled:
            self._changed.set()

    # The background loop.

    async def keep_watching(self, wake_up: Callable[[], None]) -> NoReturn:
        """Call `wake_up` whenever a reminder or a retry is due. It leads to `about_work`."""
        while True:
            self._changed = trio.Event()
            if prompted_at := self._prompted_at:
                self._prompted_at = 0
                await trio.to_thread.run_sync(self._dismiss_questions, prompted_at)
            heard, tasks = self._steps_heard, await self.tasks()
            is_outdated = self._changed.is_set() or heard != self._steps_heard
            self._may_owe = is_outdated or any(self._you in t.holders for t in tasks)
            if len(self._known) > 2 * len(tasks) + 100:
                self._known &= {task.key for task in tasks}
            if tasks and not supervision.is_open(self._base):
                supervision.want(self._base)
            seconds, host = math.inf, self._route.host
            if host.is_polled and host.session:
                seconds = await self._poller.poll(has_tasks=bool(tasks))
            record = self._recorder.record
            left = record.retry_in(supervision.awake_time(self._base)) if record.failure else None
            if left is not None:
                seconds = min(seconds, _RETRY_CHECK_SECONDS)
            if left is not None and left > 0:
                seconds = min(seconds, left / SECOND)
            may_be_due = left is not None and left <= 0 if record.failure else self._may_owe
            if record.was_cut_off or (may_be_due and self._may_be_stalled()):
                standings = await self._read_current()
                reasons = self._to_remind_of, self._to_retry, self._cut_off_from
                if any(reason(standings) for reason in reasons):
                    self._wants_a_wake_up = True
                    wake_up()
            with trio.move_on_after(seconds):
                await self._changed.wait()

    def _may_be_stalled(self) -> bool:
        """Return False if the agent is known to be in a turn, to avoid reading the standings."""
        doing = activity.reported_activity(self._recorder.record)
        return not (doing and doing.sure and doing.state == "working")

    def _dismiss_questions(self, until: int) -> None:
        """Dismiss the agent's questions from the inbox: the user has typed at its terminal."""
        base = self._base
        for room in rooms_of(base, self._read_state.record):
            for question in inbox.questions(base, index.open_work(base, room)):
                if question.is_from(self._you) and question.at <= until:
                    user_state.dismiss(base, room, question.at)

    async def _holders_that_are_back(self) -> list[str]:
        if not self._told_as_offline:
            return []
        standings = await self._read_current(everyone=True)
        holders = {
            h for task in standings.facts.tasks if task.asker == self._you for h in task.holders
        }
        back = {
            h for h in self._told_as_offline & holders if standings.state_of(h).doing != "offline"
        }
        self._told_as_offline &= holders - back
        return [stall_words.is_back(holder) for holder in sorted(back)]

    def _to_remind_of(self, standings: Standings) -> list[Stall]:
        agent = standings.state_of(self._you)
        if not agent.is_unobservable:
            return stall_rules.to_remind_of(standings, self._you)
        # An unobservable agent may be working, but not on a task that it was never shown. So treat
        # it as idle, and remind it of those tasks only.
        idle = evolve(agent, doing="idle", is_unobservable=False, is_presumed_working=False)
        if_idle = Standings(
            evolve(standings.facts, agents={**standings.facts.agents, self._you: idle})
        )
        stalls = stall_rules.to_remind_of(if_idle, self._you)
        return [stall for stall in stalls if stall.task.key not in self._known]

    def _to_retry(self, standings: Standings) -> Message | None:
        """Return the message to retry a failed turn for, once the backoff has passed."""
        record = self._recorder.record
        if (left := record.retry_in(standings.facts.time)) is None or left > 0:
            return None
        mention = None if record.begun_by_user else self._woken_for()
        return stall_rules.to_retry_for(standings, self._you, mention)

    def _cut_off_from(self, standings: Standings) -> Message | None:
        mention = self._woken_for() if self._recorder.record.was_cut_off else None
        return stall_rules.to_go_on_with(standings, self._you, mention)

    def _woken_for(self) -> Message | None:
        address = self._recorder.record.woken_for
        found = history.message(self._base, address.room, address.seq) if address else None
        return found if found and address and found.at == address.at else None

    async def _reminder(self, stalls: list[Stall]) -> list[str]:
        def earlier_results() -> list[Message]:
            tasks = (
                s.task for s in stalls if s.task.message.after and s.task.key not in self._known
            )
            books = ((task, task_lookup.book_of(self._base, task.message)) for task in tasks)
            return [message for task, book in books for message in to_start_from(task, book)]

        attached = task_words.attached(
            await trio.to_thread.run_sync(earlier_results), self._you, now()
        )
        return [*attached, *stall_words.reminder(stalls, self._you, now())]

    async def _read_current(self, *, everyone: bool = False) -> Standings:
        record = self._recorder.record
        is_in_a_call = self._route.open_calls and record.state is None
        shown = Activity("working", now(), True) if is_in_a_call else None
        # A failed turn is also retried for those who have asked something of this agent.
        return await self._read(record, shown, everyone=everyone or record.failure is not None)

    async def _read(
        self,
        record: ActivityRecord,
        shown: Activity | None,
        *,
        everyone: bool = False,
        in_a_hook: bool = False,
    ) -> Standings:
        agent_record = self._read_state.record

        def read() -> Standings:
            state = agent_states.of_live_agent(self._base, agent_record, record, shown)
            # A hook's response reaches the model even if nothing else can wake it.
            own = agent_record, evolve(state, can_be_woken=state.can_be_woken or in_a_hook)
            if everyone:
                return read_standings(self._base, own, rooms_of_live_agents=True)
            return read_own_standings(self._base, *own)

        return await trio.to_thread.run_sync(read)

    def _owed(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if task.is_owed_by(self._you)]

    def _counts_as_pushed(self, task: Task) -> bool:
        """Return True if a task was pushed, was skipped, or predates the join."""
        return self._read_state.has("pushed", task.message)


def _given_in(pending: list[Pending]) -> list[Task]:
    """Leave out a possible repeat, on which the model may have begun to work."""
    return [each.news.given for each in pending if each.news.given and not each.repeat]


def _is_news(message: Message, you: str) -> bool:
    """Return True if a message gives a stalled holder new input. Most notices do not."""
    return message.is_for(you) and (not message.is_notice or message.step is not None)
