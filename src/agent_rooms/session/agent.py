"""`Agent`: a session with a name. It connects delivery, tasks and brakes for tools and hooks."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import NoReturn

import trio
from attrs import evolve, frozen

from agent_rooms.brakes import stops
from agent_rooms.brakes.chains import RateLimit, brake_at
from agent_rooms.brakes.halt import Halt
from agent_rooms.checks import check_words
from agent_rooms.checks.runner import Runner
from agent_rooms.checks.submitting import Submitter
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import shorten
from agent_rooms.delivery.backlog import URGENT_CATEGORIES
from agent_rooms.delivery.call import Call
from agent_rooms.delivery.mailbox import Mailbox
from agent_rooms.delivery.outbox import Outbox
from agent_rooms.delivery.pin_delivery import PinDelivery
from agent_rooms.delivery.position import STAGES
from agent_rooms.delivery.read_state import Pending
from agent_rooms.delivery.route import Route
from agent_rooms.delivery.showing import EarlierMentions, Unread
from agent_rooms.delivery.stored_backlog import StoredFiles
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages import history, sending
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.message import STOP, Draft, Message
from agent_rooms.messages.names import ALL, parties
from agent_rooms.messages.reports import Page, SendReport
from agent_rooms.rooms import clearing, removal
from agent_rooms.server import results
from agent_rooms.session import agent_states, membership_changes, roster
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.agent_record import AgentRecord, MembershipChange, Notify
from agent_rooms.session.agent_state import ActivityRecord
from agent_rooms.session.identity import Identity
from agent_rooms.session.registration import Registration
from agent_rooms.settings import Settings
from agent_rooms.supervisor import stall_words, supervision
from agent_rooms.supervisor.keepalive import keep_supervisor
from agent_rooms.tasks import open_tasks, task_words
from agent_rooms.tasks.task import CHECKING, ENDING_STEPS, Task
from agent_rooms.tasks.tracker import Tracker
from agent_rooms.usage.counter import Counter

log = logging.getLogger(__name__)

MAX_STATUS = 200
RECOVERY_SECONDS = 5
# How many of the host's session ids the record keeps. The first is never dropped: it is in the
# server's environment, so a reconnect may present it again.
_KEPT_SESSIONS = 8


@frozen
class Sent:
    """The data for the result of `send_message`."""

    report: SendReport
    # Whether this send joined the room.
    joined: bool
    replied: Message | None
    # The task that it replied to, in its state before the reply.
    task: Task | None
    # The unread mentions to include, and the answer if the sender waited for one.
    passed: EarlierMentions
    answer: list[Pending]
    # After it has ended its part of a task: the lines that list the open ones.
    still_open: list[str]


class Agent:
    def __init__(
        self,
        registration: Registration,
        identity: Identity,
        hub: HubClient,
        feed: Feed,
        route: Route,
        settings: Settings,
        rate: RateLimit,
        environ: Mapping[str, str],
    ) -> None:
        self.name = registration.read_state.you
        self._read_state = registration.read_state
        self._identity = identity
        self._base = hub.base
        self._hub = hub
        self._feed = feed
        self._route = route
        self._settings = settings
        self._rate = rate
        # Membership changes that are applied, but stay on disk until the record is written.
        self._applied: set[str] = set()
        # The last open task that it gave, and the start of the turn in which it did.
        self._last_open_task: tuple[Message | None, int] = None, 0
        self.update = self._read_state.update
        self.activity = ActivityRecorder(
            self._base, self.name, route.host.status_file, self._activity_changed
        )
        self.usage = Counter(hub, self._read_state, route.host)
        self._submitter = Submitter(self._base, self._read_state)
        self.tracker = Tracker(
            self._base,
            self._read_state,
            self.activity,
            route,
            self._submitter.note_starts,
            self.usage.note,
        )
        self._checks = Runner(
            hub, self._read_state, self.tracker, self.activity, environ, self._verdict_sent
        )
        self.pin_delivery = PinDelivery(self._base, self._read_state)
        self.halt = Halt(hub, self._read_state, self.activity, route.host)
        self.outbox = Outbox(
            self._read_state, StoredFiles(self._base), route, self.tracker, self.pin_delivery
        )
        self.mailbox = Mailbox(self._base, self._read_state, route, self.outbox)
        for found in registration.missed.newest:
            self.mailbox.chain.hear(found.message, now())
        previous = self.activity.previous
        was_in_a_turn = previous.state in ("working", "blocked")
        has_crashed = agent_states.crash_of(self._base, self.name, previous) is not None
        if (was_in_a_turn or has_crashed) and previous.alive_at > self._read_state.record.moved:
            self.tell(stall_words.SESSION_ENDED)
        feed.subscription = Subscription(dict(self._read_state.heard), "direct", self.name)
        feed.resubscribe()
        self._read_state.on_change = self._record_changed

    @property
    def rooms(self) -> tuple[str, ...]:
        return self._read_state.record.rooms

    # Reactions to state changes. Only these schedule a save or request the supervisor.

    def _record_changed(self, old: AgentRecord) -> None:
        new = self._read_state.record
        self._identity.write_soon()
        if new.rooms != old.rooms:
            cursors = self._feed.subscription.rooms
            for room in set(old.rooms) - set(new.rooms):
                cursors.pop(room, None)
                supervision.want(self._base)  # There may be results to forward.
            for room in set(new.rooms) - set(old.rooms):
                cursors[room] = new.position(room).joined
            self._feed.resubscribe()
        if (new.rooms, new.stops.keys()) != (old.rooms, old.stops.keys()):
            self.tracker.changed()
            self._checks.submitted()  # A room that it has rejoined may have a result to check.
        if new.outdated != old.outdated:
            supervision.want(self._base)

    def _activity_changed(self, old: ActivityRecord) -> None:
        new = self.activity.record
        if (new.state == "blocked" != old.state) or new.failures > old.failures:
            supervision.want(self._base)
            self.tracker.changed()

    def _verdict_sent(self, verdict: Message) -> None:
        if verdict.is_from(self.name):  # The feed does not deliver an agent's own messages.
            self._read_state.sent(verdict)
            # It was told to end its turn, so it is reminded anew of whatever else it holds.
            self.activity.update(self.activity.record.got_news(now()))
            self.tracker.forget_shown()
            self.tracker.hear(verdict)
            self.tell(check_words.passed(verdict.reply_to))
            self.outbox.nudge()

    # Events.

    async def run(self) -> None:
        watch = partial(self.tracker.keep_watching, self.outbox.nudge)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._identity.keep_saving)
            keep_alive = partial(keep_supervisor, self._hub)
            reporting = self.activity.keep_reporting, self.usage.run
            for job in (watch, self.outbox.run, keep_alive, *reporting, self._checks.run):
                nursery.start_soon(self._run_with_restart, job)

    async def _run_with_restart(self, job: Callable[[], Awaitable[NoReturn]]) -> NoReturn:
        """Restart `job` after any exception, since a host does not restart a crashed server."""
        while True:
            try:
                await job()
            except Exception:
                log.exception("%s will try again", self.name)
            await trio.sleep(RECOVERY_SECONDS)
            self.tracker.changed()
            self.outbox.nudge()

    async def receive(self, message: Message) -> None:
        await self.mailbox.receive(message)
        self.tracker.hear(message)
        if message.step:
            self._checks.changed()
        if message.kind == "human":  # It may have lifted a stop that held a task.
            self.tracker.changed()

    def receive_second_copy(self, message: Message) -> None:
        """Handle a message that was stored twice (see `hub/recent.py`)."""
        self._read_state.arrived_again(message)

    async def check_markers(self) -> None:
        """Act on the marker files with which the user moves or halts agents and pauses rooms."""
        self._checks.changed()
        await self.take_membership_changes()
        await self.halt.interrupt_if_asked()
        await self.halt.resend_lost_notice()
        self.tracker.changed()
        self.mailbox.take_resumes()
        await self.mailbox.check_again()

    async def take_membership_changes(self) -> None:
        """Apply the user's pending membership changes, and tell the model of each."""
        markers = membership_changes.pending(self._base, self.name)
        for marker, change in markers.items():
            if marker not in self._applied:
                self._read_state.change(change)
                self.tell(results.after_change(change))
        self._applied = set(markers)
        if markers and await self._identity.try_to_write():
            membership_changes.clear(self._base, markers)

    async def saved(self) -> None:
        """Wait until every change except read positions and counters is on disk."""
        await self._identity.saved()

    def tell(self, note: str) -> None:
        """Queue a note for the model's next wake-up or prompt."""
        self.outbox.notes.append(note)

    def prompted(self, time: int) -> None:
        """Record that the user typed a prompt in this agent's terminal."""
        self.activity.update(evolve(self.activity.record.got_news(time), begun_by_user=True))
        self.mailbox.chain.prompted(time)
        self.tracker.prompted(time)
        self.halt.prompted(time)

    def mark_announced(self, registration: Registration) -> None:
        """Keep what `register_name` has just listed from also causing a wake-up.

        Queued tasks and the results of unfinished ones are exempt: they must wake the agent later.
        """
        categories, heads = URGENT_CATEGORIES, registration.heads
        self._read_state.keep_from_waking(categories, heads, but=registration.withheld)

    def catch_up(self) -> None:
        """Wake the agent once for any mentions that it has missed."""
        self.outbox.next_was_held = True
        self.outbox.nudge()

    async def check_route(self) -> None:
        """Test the waker, and record how the agent can be reached."""
        await self.outbox.check()
        self.update(reach=self._route.reach)
        await self.saved()
        self.outbox.nudge()

    def in_session(self, session: str) -> None:
        """Record another host id for this session, so that it can get its name back."""
        if session not in (known := self._read_state.record.sessions):
            first, later = known[:1], (*known[1:], session)
            self.update(sessions=first + later[-(_KEPT_SESSIONS - 1) :])
        self.update(origin=evolve(self._read_state.record.origin, conversation=session))

    # Tool calls.

    def join(self, room: str, notify: Notify | None) -> str:
        """Join or create a room, and return the `notify` level. Rejoining changes only that."""
        if parties(room):
            raise UserError(results.no_joining_direct(room, self.name))
        self._base.make_room(room)
        at = history.head(self._base, room)
        self._read_state.change(
            MembershipChange(action="invite", room=room, level=self._settings.notify, at=at)
        )
        if notify:
            self._read_state.change(MembershipChange(action="notify", room=room, level=notify))
        return self._read_state.record.position(room).notify

    def leave(self, room: str) -> None:
        if parties(room):
            raise UserError(results.no_joining_direct(room, self.name))
        self._check_member(room)
        self._read_state.change(MembershipChange(action="kick", room=room))

    async def clear(self, room: str) -> removal.Plan:
        """Archive a room's messages, and return the plan that was carried out."""
        self._check_member(room)
        roster.existing_room(self._base, room)
        await self._identity.try_to_write()
        plan = await clearing.empty_room(self._hub, room, self.name, "clear")
        await self._hub.announce()  # Make anyone waiting for the room's tasks reread them.
        return plan

    def set_status(self, text: str) -> str:
        status = shorten(" ".join(text.split()), MAX_STATUS)
        self.update(status=status, status_at=now())
        return status

    async def send(self, written: Draft, wait: float, call: Call) -> Sent:
        """Send a message, joining its room if need be, and wait `wait` seconds for an answer."""
        room, agent_record = written.room, self._read_state.record
        draft = evolve(written, sender=self.name, kind="agent", key=agent_record.key)
        draft = draft.with_extra(subagent=call.by_subagent)
        to = await sending.address(self._base, draft)
        must_join = not agent_record.is_in(room)
        if must_join and call.by_subagent:
            raise UserError(f"Not sent. {results.NOT_FOR_SUBAGENTS}")
        if to.task and to.fields.get("reopens"):
            self._check_it_knows_the_end(to.task)
        if is_open := draft.step == "new" and ALL in to.mentions:
            draft = draft.with_extra(beside=self._open_task_of_this_turn(room))
        draft, to = await self._submitter.complete(draft, to)
        self._rate.take(trio.current_time(), written.step)
        if must_join:
            self.join(room, None)
            await self.saved()  # Whoever answers must find it in the room.
        mailbox, passed = self.mailbox, EarlierMentions()
        answer: list[Pending] = []
        with mailbox.expecting_answer(room) if wait else nullcontext() as waiter:
            try:
                report = await sending.send(self._hub, await self._with_brake(draft, to), to)
            except UserError:
                self._rate.refund(written.step)
                raise
            mailbox.sent(report.message)
            if is_open:
                self._last_open_task = report.message, self.activity.record.since
            self.tracker.mark_known(filter(None, [to.replied]))
            self.tracker.hear(report.message)
            if draft.step:
                self._checks.submitted()
            has_ended_a_part = draft.step in ENDING_STEPS and not call.by_subagent
            still_open = await self.still_open() if has_ended_a_part else []
            if waiter:
                with self.activity.progress.waiting():
                    answer = await mailbox.answer_to(report.message, waiter, wait)
            if not call.by_subagent:
                maybe_abandoned = waiter is not None and waiter.maybe_abandoned
                passed = await mailbox.finish_send(
                    report.message, to.replied, answer, maybe_abandoned, call
                )
        if to.replied or call.shown:  # Save now, in case the session exits after answering.
            await self._identity.try_to_write()
        await self.tracker.shown(passed.in_full + answer)
        if draft.step == CHECKING:
            await self._mark_open_tasks_unread()
        if report.followers or still_open or report.message.step in ENDING_STEPS:
            self.outbox.nudge()  # Its own step may have released more than this result shows.
        return Sent(report, must_join, to.replied, to.task, passed, answer, still_open)

    async def still_open(self) -> list[str]:
        """Return the lines that list the open tasks which the agent may take."""
        try:
            tasks = await trio.to_thread.run_sync(
                open_tasks.for_an_agent, self._base, self._read_state.record
            )
        except OSError as error:  # The step that led to this has been stored, and must say so.
            log.warning("cannot list the open tasks: %s", error)
            return []
        offered = [task for task, name in tasks.items() if name == self.name]
        await self._submitter.note_starts(offered)
        shown = (task.message for task in offered if task_words.fits_in_a_list(task))
        self._read_state.mark_seen(
            map(self._read_state.as_pending, shown)
        )  # The others are pushed.
        return task_words.still_open(tasks, self.name, now())

    async def _mark_open_tasks_unread(self) -> None:
        """Once its check has ended, the agent is offered only the open tasks that are unread."""
        with suppress(OSError):
            record = self._read_state.record
            for task in await trio.to_thread.run_sync(
                open_tasks.not_offered_to, self._base, record
            ):
                for message in {task.message, task.announced_by}:
                    self._read_state.unmark(message, STAGES)

    def _open_task_of_this_turn(self, room: str) -> int | None:
        """Whoever finishes an open task takes the next, so its asker need not wake for each."""
        (last, turn), record = self._last_open_task, self.activity.record
        is_this_turn = record.state == "working" and record.since == turn
        is_there = last and is_this_turn and history.message(self._base, room, last.seq) == last
        return last.seq if last and is_there else None

    def _check_it_knows_the_end(self, task: Task) -> None:
        """Refuse, once, an `assign` that would reopen a task which ended during this very turn."""
        ending, record = task.ended_by, self.activity.record
        if ending is None or ending.is_from(self.name) or self._read_state.has("seen", ending):
            return
        if record.state == "working" and record.since < ending.time:
            self._read_state.mark_seen([self._read_state.as_pending(ending)])
            raise UserError(task_words.has_just_ended(task, ending, self.name, now()))

    async def wait(self, seconds: float, call: Call) -> Unread:
        with self.activity.progress.waiting() if seconds else nullcontext():
            unread = await self.mailbox.wait(seconds, call)
        await self.tracker.shown(unread.in_full)
        return unread

    async def read(self, page: Page, call: Call) -> EarlierMentions:
        """Mark a page of history as read, and return the unread mentions before it."""
        if not page.reaches_newest or not page.messages:
            return EarlierMentions()
        self.tracker.mark_known(page.messages)
        passed = await self.mailbox.read_newest(list(page.messages), call)
        await self.tracker.shown(passed.in_full)
        return passed

    def outdated(self) -> None:
        """Stop waking an agent that an upgrade has broken, and list it in the user's inbox."""
        self.update(outdated=True)

    def works_in(self, folder: str) -> None:
        self.update(project=folder)

    async def _with_brake(self, draft: Draft, to: Address) -> Draft:
        """Return the draft with its depth, its chain length and any brake that they trigger."""
        room, settings = draft.room, self._settings
        is_still_stopped = False
        if stop := self._read_state.record.stops.get(room):
            # The user may have spoken while the agent was out of the room.
            lifted = await trio.to_thread.run_sync(stops.lifted, self._base, room, stop)
            is_still_stopped = lifted < stop
            if not is_still_stopped:
                self.mailbox.lift(room, lifted)
        depth, length = self.mailbox.chain.counts(
            room, mentions=bool(to.mentions), replied=to.replied, step=draft.step, now=now()
        )
        limits = {"close_from": settings.max_thread_depth, "stop_from": settings.stop_thread_depth}
        brake = brake_at(depth, length, **limits)
        if is_still_stopped:
            depth, brake = max(depth, settings.stop_thread_depth), STOP
        counted = draft.with_extra(chain=length) if length > depth else draft
        return evolve(counted, depth=depth, brake=brake)

    def _check_member(self, room: str) -> None:
        if not self._read_state.record.is_in(room):
            raise UserError(results.not_a_member(room, self.rooms))
