"""One agent's part in seeing that no task stalls in silence (see `core/work/remedies.py`).

As a holder, its server reminds it and has it try again. As an asker, its server tells it of stalled
holders. Nothing announces that another agent has gone idle, so the tracker reads the standings
every two seconds, but only while the agent has a part in an unfinished task, or is stuck.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms.agent import polling
from agent_rooms.agent.activity import ActivityRecorder
from agent_rooms.agent.identity import Identity
from agent_rooms.agent.lookout import Lookout
from agent_rooms.agent.route import Route
from agent_rooms.client import handover
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.agents.activity import RETRIES_LAST, ActivityRecord
from agent_rooms.core.agents.views import Activity
from agent_rooms.core.attention.attention import Attention, Pending
from agent_rooms.core.attention.pushing import Push
from agent_rooms.core.attention.wake import AboutWork, Wake
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import parties
from agent_rooms.core.times import SECOND
from agent_rooms.core.words import stall_words, task_words
from agent_rooms.core.work import remedies
from agent_rooms.core.work.news import to_start_from
from agent_rooms.core.work.remedies import Stall
from agent_rooms.core.work.standings import Board
from agent_rooms.core.work.tasks import Task, task_from
from agent_rooms.queries import task_lookup
from agent_rooms.queries.backlog import rooms_with_its_tasks
from agent_rooms.queries.board import read_board
from agent_rooms.queries.situations import OwnState
from agent_rooms.store import activity
from agent_rooms.store.base import now

READ_EVERY_SECONDS = 2.0
# A stall that will be ripe this soon is told along with one that is, which saves a wake-up.
_TOGETHER = 5 * SECOND
# What a notice's `extra` calls each cause.
_NOTICES = {"idle": "silent", "offline": "left"}


class Tracker:
    def __init__(
        self,
        hub: HubClient,
        attention: Attention,
        identity: Identity,
        recorder: ActivityRecorder,
        route: Route,
    ) -> None:
        self._hub = hub
        self._attention = attention
        self._identity = identity
        self._recorder = recorder
        self._route = route
        self._you = attention.you
        self._changed = trio.Event()
        self.lookout = Lookout(hub.base)
        # When the person last typed at the agent's own terminal, until its questions are settled.
        self._prompted_at = 0
        # False only while it is known to owe nothing, which spares a push from reading the tasks.
        self._may_owe = True
        # Whether the outbox should ask for a reminder or a retry.
        self._wants_a_wake_up = False
        # The keys of the tasks that this session's model has been shown. A resumed one has none.
        self._known: set[str] = set()
        # What the last wake-up was about, in case its turn fails.
        self._last_woken_for: Message | None = None
        # When each holder of its tasks was first seen offline, by the stall's key.
        self._offline_since: dict[str, int] = {}
        self._told_as_offline: set[str] = set()
        # What the wake-up that is being delivered reminds it of, and the tasks that it lists.
        self._in_this_wake_up: tuple[list[str], list[str]] = [], []

    # What happens.

    def changed(self) -> None:
        """Have the standings read again."""
        self._may_owe = True
        self._changed.set()

    def prompted(self, time: int) -> None:
        """Record that the person has typed at the agent's own terminal."""
        self._prompted_at = time
        self._changed.set()

    def hear(self, message: Message) -> None:
        if message.step:
            self.changed()

    def knows_of(self, messages: Iterable[Message]) -> None:
        """Record that the model has read these, or replied to them, in case they are its tasks."""
        for message in messages:
            self.hear(message)
            if message.step == "new" and not message.after:
                self._known.add(task_from(message).key)

    def shown(self, pending: list[Pending]) -> None:
        """Take in the messages of a tool's result, which may come before the feed brings them."""
        for each in pending:
            self.hear(each.message)
            if each.news.given:
                self._known.add(each.news.given.key)
        if any(_is_news(each.message, self._you) for each in pending):
            self._recorder.update(self._recorder.record.got_news(now()))

    def note_call(self) -> None:
        """Record that the model has called a tool."""
        record = self._recorder.record.model_answered(now())
        self._recorder.update(record)
        if self._route.host.is_polled and record.state != "working":
            self._changed.set()

    async def tasks(self, *, are_shown: bool = False) -> list[Task]:
        """Return the unfinished tasks that it holds or has asked for.

        `are_shown` says that the model is about to be given the list.
        """
        base, badge = self._hub.base, self._attention.badge
        found = await trio.to_thread.run_sync(
            lambda: task_lookup.listed(base, rooms_with_its_tasks(base, badge))
        )

        def has_a_part_in(task: Task) -> bool:
            can_do_it = self._you in task.holders and badge.is_in(task.message.room)
            return (can_do_it or task.asker == self._you) and task.message.at > badge.moved

        ours = list(filter(has_a_part_in, found))
        if are_shown:
            self._known.update(task.key for task in self._owed(ours))
        return ours

    async def turn_ended(self, ended: Callable[[ActivityRecord], ActivityRecord]) -> list[str]:
        """Record the end of a turn, unless a reminder keeps it going. Return that reminder."""
        stalls: list[Stall] = []
        if self._may_owe:
            record = ended(self._recorder.record)
            # The host's own record still says "busy", since it is waiting for this hook.
            shown = Activity("idle", record.since, sure=True)
            stalls = self._to_remind_of(await self._read(record, shown, can_be_woken=True))
        if not stalls:
            # Until the badge says what has been pushed, others take the agent to be about to wake.
            self._identity.save()
            self._recorder.update(ended(self._recorder.record))
            return []
        keys = [stall.task.key for stall in stalls]
        lines = await self._reminder(stalls)
        self._known.update(keys)
        self._recorder.update(self._recorder.record.reminded_of(keys).in_state("working", now()))
        return lines

    # What the outbox asks.

    async def about_work(self, push: Push) -> AboutWork:
        """Say what a wake-up must add. With an empty push, that may be the reason for one."""
        wanted, self._wants_a_wake_up = self._wants_a_wake_up, False
        has_steps = any(message.step for message in push.messages)
        self._in_this_wake_up = [], []
        if not (push.wakes and (self._may_owe or has_steps)) and not wanted:
            return AboutWork()
        owed = self._owed(await self.tasks())
        subject, lines, reminded = None, [], []
        if push.wakes:
            given = {each.news.given.key for each in push.in_full if each.news.given}
            unknown = [
                t for t in owed if t.key not in self._known | given and self._no_push_will_bring(t)
            ]
            lines = [task_words.owed(unknown, self._you, now())] if unknown else []
            listed = [*given, *(task.key for task in unknown)]
        else:
            board = await self._read_as_it_is()
            if stalls := self._to_remind_of(board):
                subject, lines = stalls[-1].task.message, await self._reminder(stalls)
                reminded = [stall.task.key for stall in stalls]
            elif subject := self._to_retry(board):
                lines = [stall_words.retry(self._recorder.record.failure)]
            listed = reminded
        self._in_this_wake_up = reminded, listed
        return AboutWork(subject, tuple(lines), task_words.owed_in_one_line(owed, self._you))

    def woken(self, wake: Wake) -> None:
        """Record a wake-up that the host has taken."""
        reminded, listed = self._in_this_wake_up
        self._known.update(listed)
        record = self._recorder.record.woken(now())
        if any(_is_news(message, self._you) for message in wake.push.messages):
            record = record.got_news(now())
        self._recorder.update(record.reminded_of(reminded))
        self._last_woken_for = wake.message if wake.mentioned else None
        if self._route.host.is_polled:
            self._changed.set()

    # Keeping watch.

    async def keep_watching(
        self, wake_up: Callable[[], None], tell: Callable[[str], None]
    ) -> NoReturn:
        """`wake_up` has the outbox call `about_work`. `tell` leaves a note for the next wake-up."""
        while True:
            self._changed = trio.Event()
            if prompted_at := self._prompted_at:
                self._prompted_at = 0
                await self.lookout.settle_questions(self._attention.badge, prompted_at)
            tasks = await self.tasks()
            self._may_owe = self._changed.is_set() or any(self._you in t.holders for t in tasks)
            self._forget_all_but(tasks)
            record = self._recorder.record
            is_failing = bool(record.failure) and now() < record.failing_since + RETRIES_LAST
            goes_on = bool(tasks) or is_failing
            if self._route.host.is_polled and self._route.host.session:
                goes_on |= await polling.poll(self._route.host, self._recorder, goes_on=goes_on)
            is_blocked = self.lookout.awaits_a_prompt(self._recorder.record)
            goes_on |= is_blocked
            if tasks or is_failing or is_blocked:
                board = await self._read_as_it_is()
                if self._to_remind_of(board) or self._to_retry(board):
                    self._wants_a_wake_up = True
                    wake_up()
                await self._tell_of_stalls(board, tell)
                await self.lookout.review(board, self._recorder.record, has_tasks=bool(tasks))
            else:
                self.lookout.rest()
            with trio.move_on_after(READ_EVERY_SECONDS if goes_on else math.inf):
                await self._changed.wait()

    def _to_remind_of(self, board: Board) -> list[Stall]:
        agent = board.situation(self._you)
        if not agent.is_out_of_sight:
            return remedies.to_remind_of(board, self._you)
        # It may be at work unseen, but not on a task that it was never shown. So it is treated as
        # idle, and reminded of those tasks only.
        asleep = evolve(agent, doing="idle", is_out_of_sight=False, is_presumed_working=False)
        as_if = Board(evolve(board.facts, agents={**board.facts.agents, self._you: asleep}))
        stalls = remedies.to_remind_of(as_if, self._you)
        return [stall for stall in stalls if stall.task.key not in self._known]

    def _to_retry(self, board: Board) -> Message | None:
        """Return what the agent should try again for, if the time has come."""
        record = self._recorder.record
        interrupted = None if record.begun_by_person else self._last_woken_for
        is_time = bool(record.failure) and now() >= record.retry_at
        return remedies.to_retry_for(board, self._you, interrupted) if is_time else None

    async def _reminder(self, stalls: list[Stall]) -> list[str]:
        def earlier_results() -> list[Message]:
            tasks = (
                s.task for s in stalls if s.task.message.after and s.task.key not in self._known
            )
            books = ((task, task_lookup.book_of(self._hub.base, task.message)) for task in tasks)
            return [message for task, book in books for message in to_start_from(task, book)[1:]]

        attached = task_words.attached(
            await trio.to_thread.run_sync(earlier_results), self._you, now()
        )
        return [*attached, *stall_words.reminder(stalls, self._you, now())]

    async def _tell_of_stalls(self, board: Board, tell: Callable[[str], None]) -> None:
        """Send one notice for all that is due to this agent as an asker."""
        time, stalls = now(), remedies.to_tell(board, self._you)
        gone = (stall.key for stall in stalls if stall.why == "offline")
        self._offline_since = {key: self._offline_since.get(key, time) for key in gone}
        for holder in [h for h in self._told_as_offline if board.situation(h).doing != "offline"]:
            self._told_as_offline.remove(holder)
            if any(t.asker == self._you and holder in t.holders for t in board.facts.tasks):
                tell(stall_words.is_back(holder))

        def ripe_at(when: int) -> list[Stall]:
            long_gone = when - remedies.PATIENCE
            patient = (s for s in stalls if self._offline_since.get(s.key, 0) <= long_gone)
            return [stall for stall in patient if remedies.is_ripe(board, stall, when)]

        if ripe_at(time) and await self._send_notice(board, due := ripe_at(time + _TOGETHER)):
            told = {stall.key: stall.episode for stall in due}
            self._identity.note(told=self._attention.badge.told | told)
            self._identity.save()
            holders = {stall.holder for stall in due if stall.why == "offline"}
            self._told_as_offline |= {h for h in holders if board.situation(h).doing == "offline"}

    async def _send_notice(self, board: Board, stalls: list[Stall]) -> bool:
        """Reply to the task if all are in one named room, or else write to the asker directly."""
        first, text = stalls[0].task.message, stall_words.notice(stalls, board, self._you)
        why = _NOTICES.get(stalls[0].why, stalls[0].why)
        rooms = {stall.task.message.room for stall in stalls}
        if (
            len(rooms) == 1
            and first.room in self._attention.badge.rooms
            and not parties(first.room)
        ):
            return await handover.send_notice(
                self._hub, self._you, text, why, first.room, first.seq
            )
        return await handover.send_notice(self._hub, self._you, text, why)

    async def _read_as_it_is(self) -> Board:
        record, route = self._recorder.record, self._route
        shown = activity.witnessed_activity(record)
        if route.open_calls and record.state is None:
            shown = Activity("working", now(), sure=True)
        return await self._read(record, shown, can_be_woken=route.reach != "pull")

    async def _read(
        self, record: ActivityRecord, shown: Activity | None, *, can_be_woken: bool
    ) -> Board:
        own = OwnState(self._attention.badge, record, shown, can_be_woken)
        read = partial(read_board, self._hub.base, own, rooms_of_live_agents=True)
        return await trio.to_thread.run_sync(read)

    def _owed(self, tasks: list[Task]) -> list[Task]:
        return [task for task in tasks if self._you in task.holders and not task.behind]

    def _no_push_will_bring(self, task: Task) -> bool:
        """Say whether a task counts as pushed, as it also does if skipped or sent before a join."""
        return self._attention.has("pushed", task.message)

    def _forget_all_but(self, tasks: list[Task]) -> None:
        keys = {task.key for task in tasks}
        if len(self._known) > 2 * len(keys) + 100:
            self._known &= keys
        told = self._attention.badge.told
        if (kept := {k: v for k, v in told.items() if k.rpartition("/")[0] in keys}) != told:
            self._identity.note(told=kept)


def _is_news(message: Message, you: str) -> bool:
    """Say whether a message gives a stalled holder something to go on. A notice does not."""
    return message.is_for(you) and not message.is_notice
