"""This module defines `Agent`, which is what a session becomes once it has a name.

Tools and hooks use its methods and its public parts: `mailbox`, `outbox`, `tracker`, `activity`,
`pinboard` and `halt`. They also use the session and the route, and read the files through
`queries/`.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import NoReturn

import trio
from attrs import evolve, frozen

from agent_rooms.agent.activity import ActivityRecorder
from agent_rooms.agent.call import Call
from agent_rooms.agent.halt import Halt
from agent_rooms.agent.identity import Identity
from agent_rooms.agent.mailbox import Mailbox
from agent_rooms.agent.outbox import Outbox
from agent_rooms.agent.pinboard import Pinboard
from agent_rooms.agent.registration import Registration
from agent_rooms.agent.route import Route
from agent_rooms.agent.tracker import Tracker
from agent_rooms.alerts import review as alerts
from agent_rooms.client import handover, sending
from agent_rooms.client.feed import Feed
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.agents.badge import Notify
from agent_rooms.core.agents.steering import Steer
from agent_rooms.core.attention.attention import Pending
from agent_rooms.core.attention.backlog import URGENT_LANES
from agent_rooms.core.attention.showing import BroughtAlong, Unread
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import STOP, Draft, Message
from agent_rooms.core.messages.names import parties
from agent_rooms.core.messages.reports import Page, SendReport
from agent_rooms.core.text import shorten
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.core.words import results
from agent_rooms.core.work.brakes import RateLimit, brake_at
from agent_rooms.core.work.tasks import Task
from agent_rooms.queries import history, removal, roster, stops
from agent_rooms.queries.addressing import Address
from agent_rooms.queries.backlog import StoredFiles
from agent_rooms.settings import Settings
from agent_rooms.store import steering
from agent_rooms.store.base import now

log = logging.getLogger(__name__)

MAX_STATUS = 200
RECOVERY_SECONDS = 5
# A badge keeps this many of the host's ids for the session. The first is always kept: it is the one
# in the server's environment, which a reconnect may bring again.
_KEPT_SESSIONS = 8


@frozen
class Sent:
    """This holds all that the result of `send_message` has to say."""

    report: SendReport
    # Whether the agent joined the room by sending to it.
    joined: bool
    replied: Message | None
    # The task that it replied to, as that stood before.
    task: Task | None
    # The unread mentions that the result is to bring, and the answer, if one was waited for.
    passed: BroughtAlong
    answer: list[Pending]


class Agent:
    """An agent takes in what happens in its rooms, and does what its model asks."""

    def __init__(
        self,
        registration: Registration,
        identity: Identity,
        hub: HubClient,
        feed: Feed,
        route: Route,
        settings: Settings,
        rate: RateLimit,
    ) -> None:
        self.name = registration.attention.you
        self._attention = registration.attention
        self._identity = identity
        self._base = hub.base
        self._hub = hub
        self._feed = feed
        self._route = route
        self._settings = settings
        self._rate = rate
        # The steering markers that are applied, and stay until the badge has been written.
        self._applied: set[str] = set()
        self.activity = ActivityRecorder(self._base, self.name, route.host.witness)
        self.tracker = Tracker(hub, self._attention, identity, self.activity, route)
        self.pinboard = Pinboard(self._base, identity, self._attention.badge)
        self.halt = Halt(hub, self._attention, self.activity, route.host)
        self.outbox = Outbox(
            self._attention, StoredFiles(self._base), identity, route, self.tracker, self.pinboard
        )
        self.mailbox = Mailbox(self._base, self._attention, identity, route, self.outbox)
        for found in registration.missed.newest:
            self.mailbox.chain.hear(found.message, now())
        feed.subscription = Subscription(dict(self._attention.heard), "direct", self.name)
        feed.resubscribe()

    @property
    def rooms(self) -> tuple[str, ...]:
        return self._attention.badge.rooms

    # What happens to it.

    async def run(self) -> NoReturn:
        """Keep saving the badge, watching over tasks and pushing messages, until cancelled."""
        watch = partial(self.tracker.keep_watching, self.outbox.nudge, self.tell)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._identity.keep_saving)
                nursery.start_soon(self._persist, watch)
                await self._persist(self.outbox.run)
        finally:
            self.tracker.lookout.leave()

    async def _persist(self, job: Callable[[], Awaitable[NoReturn]]) -> NoReturn:
        """Run a job for ever, and start it again after a failure.

        The failure must not end the process, since a host does not restart a server that crashed.
        """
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
        if message.kind == "human":  # It may have lifted a stop that held a task.
            self.tracker.changed()

    def receive_second_copy(self, message: Message) -> None:
        """Take in a message that was stored twice (see `core/messages/recent.py`)."""
        self._attention.arrived_again(message)

    async def check_markers(self) -> None:
        """Act on the marker files, by which the person steers agents and pauses rooms."""
        await self.take_steering()
        await self.halt.interrupt_if_asked()
        await self.halt.resend_a_lost_notice()
        self.tracker.changed()
        self.mailbox.take_resumes()
        await self.mailbox.check_again()

    async def take_steering(self) -> None:
        """Apply the steers that the person has left for this agent, and note each for the model."""
        markers = steering.pending(self._base, self.name)
        for marker, steer in markers.items():
            if marker not in self._applied:
                self._steer(steer)
                self.tell(results.steered(steer))
        self._applied = set(markers)
        if markers and await self._identity.try_to_write():
            steering.clear(self._base, markers)

    async def saved(self) -> None:
        """Wait until the badge on disk has every change that must not be written late."""
        await self._identity.saved()

    def tell(self, note: str) -> None:
        """Have the model read this with its next wake-up or prompt."""
        self.outbox.notes.append(note)

    def pin_news(self) -> list[str]:
        return self.pinboard.take_news(self._attention.badge)

    def prompted(self, time: int) -> None:
        """Record that the person typed a prompt at this agent's own terminal, at `time`."""
        self.activity.update(evolve(self.activity.record.got_news(time), begun_by_person=True))
        self.mailbox.chain.prompted(time)
        self.tracker.prompted(time)
        self.halt.prompted(time)

    def mark_announced(self, registration: Registration) -> None:
        """Keep what `register_name` has just listed from also causing a wake-up.

        Queued tasks, and the results of unfinished ones, are left out: they are to wake it later.
        """
        lanes, heads = URGENT_LANES, registration.heads
        self._attention.keep_from_waking(lanes, heads, but=registration.withheld)
        self._identity.note()

    def catch_up(self) -> None:
        """Wake the agent once for any mentions that it has missed."""
        self.outbox.next_was_held = True
        self.outbox.nudge()

    async def check_route(self) -> None:
        """Find out whether the courier works, and record in the badge how the agent is reached."""
        await self.outbox.check()
        self._identity.note(reach=self._route.reach)
        self._identity.save()
        self.outbox.nudge()

    def in_session(self, session: str) -> None:
        """Record another of the host's ids for this session, so that it can get its name back."""
        if session not in (known := self._attention.badge.sessions):
            first, later = known[:1], (*known[1:], session)
            self._identity.note(sessions=first + later[-(_KEPT_SESSIONS - 1) :])
        self._identity.note(origin=evolve(self._attention.badge.origin, conversation=session))
        self._identity.save()

    # What its model does.

    async def join(self, room: str, notify: Notify | None) -> str:
        """Join a room, creating it if need be, and return the agent's `notify` level there.

        Joining again changes nothing but that level, if one is given.
        """
        if parties(room):
            raise Refusal(results.no_joining_direct(room, self.name))
        self._base.make_room(room)
        at = history.head(self._base, room)
        self._steer(Steer(action="invite", room=room, level=self._settings.notify, at=at))
        if notify:
            self._steer(Steer(action="notify", room=room, level=notify))
        await self._identity.write()
        return self._attention.badge.place(room).notify

    async def leave(self, room: str) -> None:
        if parties(room):
            raise Refusal(results.no_joining_direct(room, self.name))
        self._check_member(room)
        before = self._attention.badge
        self._steer(Steer(action="kick", room=room))
        await self._identity.write()
        await handover.forward_on_leaving(self._hub, room, before)

    async def clear(self, room: str) -> removal.Plan:
        """Archive a room's messages, and return the plan that was carried out."""
        self._check_member(room)
        roster.existing_room(self._base, room)
        await self._identity.try_to_write()
        plan = await handover.empty_room(self._hub, room, self.name, "clear")
        await self._hub.announce()  # Whoever waits for the room's tasks then reads them again.
        return plan

    async def set_status(self, text: str) -> str:
        status = shorten(" ".join(text.split()), MAX_STATUS)
        self._identity.note(status=status, status_at=now())
        await self._identity.write()
        return status

    async def send(self, written: Draft, wait: float, call: Call) -> Sent:
        """Send a message, joining its room if need be, and wait `wait` seconds for an answer."""
        room, badge = written.room, self._attention.badge
        draft = evolve(written, sender=self.name, kind="agent", key=badge.key)
        draft = draft.with_extra(subagent=call.by_subagent)
        to = await sending.address(self._base, draft)
        must_join = not badge.is_in(room)
        if must_join and call.by_subagent:
            raise Refusal(f"Not sent. {results.NOT_FOR_SUBAGENTS}")
        self._rate.take(trio.current_time(), draft.step)
        if must_join:
            await self.join(room, None)
        mailbox, passed = self.mailbox, BroughtAlong()
        answer: list[Pending] = []
        with mailbox.expecting_answer(room) if wait else nullcontext() as waiter:
            try:
                report = await sending.send(self._hub, await self._braked(draft, to), to)
            except Refusal:
                self._rate.give_back(draft.step)
                raise
            mailbox.sent(report.message)
            if report.message.brake == STOP:  # Its row appears once the badge has the stop.
                await self.saved()
                await trio.to_thread.run_sync(alerts.review, self._base)
            self.tracker.knows_of(filter(None, [to.replied]))
            self.tracker.hear(report.message)
            if waiter:
                answer = await mailbox.answer_to(report.message, waiter, wait)
            if not call.by_subagent:
                doubtful = waiter is not None and waiter.is_doubtful
                passed = await mailbox.finish_send(
                    report.message, to.replied, answer, doubtful, call
                )
        self.tracker.shown(passed.in_full + answer)
        if report.followers or report.message.step == "dropped":
            self.outbox.nudge()  # Its own step may have freed more than this result has brought.
        return Sent(report, must_join, to.replied, to.task, passed, answer)

    async def wait(self, seconds: float, call: Call) -> Unread:
        unread = await self.mailbox.wait(seconds, call)
        self.tracker.shown(unread.in_full)
        return unread

    async def read(self, page: Page, call: Call) -> BroughtAlong:
        """Take in a page of history, and return the unread mentions that it passes."""
        if not page.reaches_newest or not page.messages:
            return BroughtAlong()
        self.tracker.knows_of(page.messages)
        passed = await self.mailbox.read_newest(list(page.messages), call)
        self.tracker.shown(passed.in_full)
        return passed

    def outdated(self) -> None:
        """Stop waking the agent, which can no longer answer, and have the inbox list it."""
        self._identity.note(outdated=True)
        self._identity.save()

    def works_in(self, folder: str) -> None:
        """Record the folder in which the session now works."""
        if folder != self._attention.badge.project:
            self._identity.note(project=folder)
            self._identity.save()

    def _steer(self, steer: Steer) -> None:
        """Apply a steer, and have the feed follow any change in the agent's rooms."""
        before = self.rooms
        self._attention.steer(steer)
        if steer.room and self.rooms != before:
            cursors = self._feed.subscription.rooms
            cursors.pop(steer.room, None)
            if steer.room in self.rooms:
                cursors[steer.room] = steer.at
            self._feed.resubscribe()
            self.tracker.changed()

    async def _braked(self, draft: Draft, to: Address) -> Draft:
        """Return the draft with the brakes' two counts, and any brake that is called for."""
        room, settings = draft.room, self._settings
        is_still_stopped = False
        if stop := self._attention.badge.stops.get(room):
            # The person may have spoken while the agent was out of the room.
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
        if not self._attention.badge.is_in(room):
            raise Refusal(results.not_a_member(room, self.rooms))
