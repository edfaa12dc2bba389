"""A registered agent. Tools and hooks use this, and nothing behind it."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import NoReturn

import trio
from attrs import evolve, frozen

from agent_rooms.agent.activity import Collision, Recorder
from agent_rooms.agent.call import Call
from agent_rooms.agent.duties import Duties
from agent_rooms.agent.identity import Identity
from agent_rooms.agent.mailbox import Mailbox
from agent_rooms.agent.registration import Return
from agent_rooms.agent.route import Route
from agent_rooms.client import sending
from agent_rooms.client.feed import Feed
from agent_rooms.client.link import Link
from agent_rooms.core.attention import Look
from agent_rooms.core.badge import Notify
from agent_rooms.core.brakes import RateLimit, brake_at
from agent_rooms.core.errors import Refusal
from agent_rooms.core.message import STOP, Message
from agent_rooms.core.names import parties
from agent_rooms.core.steering import Steer
from agent_rooms.core.subscription import Subscription
from agent_rooms.core.tasks import Step, Task
from agent_rooms.core.text import shorten
from agent_rooms.core.views import Page, SendReport
from agent_rooms.core.words import results
from agent_rooms.core.words import tasks as task_words
from agent_rooms.queries import history, index, roster, stops, tasks
from agent_rooms.queries.addressing import Address
from agent_rooms.settings import Settings
from agent_rooms.store import removal, steering
from agent_rooms.store.base import now

log = logging.getLogger(__name__)

MAX_STATUS = 200
RECOVERY_SECONDS = 5
# The first is the one in the server's environment, which a reconnect may bring again.
_KEPT_SESSIONS = 8


@frozen
class Sent:
    report: SendReport
    joined: bool
    replied: Message | None
    # Whether that is a task which the agent has yet to end.
    owed: bool
    # The unread mentions that the result is to bring, and the answer, if one was waited for.
    passed: Look
    answer: Look


class Agent:
    def __init__(
        self,
        back: Return,
        identity: Identity,
        link: Link,
        feed: Feed,
        route: Route,
        settings: Settings,
        rate: RateLimit,
    ) -> None:
        self.name = back.attention.you
        self._attention = back.attention
        self._identity = identity
        self._base = link.base
        self._link = link
        self._feed = feed
        self._route = route
        self._settings = settings
        self._rate = rate
        self._mailbox = Mailbox(self._base, self._attention, identity, route)
        self._duties = Duties(link, self._attention, back.tasks)
        self._recorder = Recorder(self._base, self.name, route.host.witness)
        for found in back.missed.named:
            self._mailbox.chain.hear(found.message, now())
        feed.subscription = Subscription(dict(self._attention.heard), "direct", self.name)
        feed.resubscribe()

    @property
    def rooms(self) -> tuple[str, ...]:
        return self._attention.badge.rooms

    # What happens to it.

    async def run(self) -> NoReturn:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._identity.keep_saving)
            nursery.start_soon(self._persist, self._duties.keep_watching)
            await self._persist(self._mailbox.outbox.run)

    async def _persist(self, job: Callable[[], Awaitable[NoReturn]]) -> NoReturn:
        """A host does not restart a server that has crashed, so a job that fails begins again."""
        while True:
            try:
                await job()
            except Exception:
                log.exception("%s will try again", self.name)
            await trio.sleep(RECOVERY_SECONDS)
            self._duties.changed()
            self._mailbox.outbox.nudge()

    async def receive(self, message: Message) -> None:
        self._duties.hear([message])
        await self._mailbox.receive(message)
        if message.kind == "human":
            await self._restate()

    def receive_second_copy(self, message: Message) -> None:
        self._attention.arrived_again(message)

    async def check_markers(self) -> None:
        """The person may have steered this agent, or paused or resumed a room."""
        self.take_steering()
        self._duties.changed()
        self._mailbox.take_resumes()
        await self._restate()
        await self._mailbox.look_again()

    def take_steering(self) -> None:
        markers = steering.pending(self._base, self.name)
        for steer in markers.values():
            self._steer(steer)
            self.tell(results.steered(steer))
            if steer.action == "invite" and steer.room:
                self._duties.untold[steer.room] = steer.at
        self._identity.save()
        steering.clear(self._base, markers)

    def tell(self, note: str) -> None:
        """Have the model read this with its next wake-up or prompt."""
        self._mailbox.outbox.notes.append(note)

    def told_of(self, back: Return) -> None:
        """A result has listed its tasks and missed mentions. Results wait for their task's last."""
        early = (r for task in back.tasks if task.asker == self.name for r in task.results)
        self._attention.pass_by(["mentions", "stopped"], back.missed.heads, but=early)
        self._duties.untold = {}
        self._identity.note()

    async def catch_up(self, *, with_tasks: bool) -> None:
        """Bring missed mentions and the tasks that it owes, if any, as one wake-up."""
        self._mailbox.outbox.held = True
        self._duties.untold = dict(self._attention.heard) if with_tasks else {}
        await self._restate()
        self._mailbox.outbox.nudge()

    async def _restate(self) -> None:
        outbox = self._mailbox.outbox
        if self._duties.untold:
            async with outbox.pushing:
                if owed := await self._duties.to_restate():
                    self.tell(task_words.owed(owed, self.name, now()))
                    outbox.subject = owed[-1].message
                    outbox.nudge()

    async def check_route(self) -> None:
        await self._mailbox.outbox.check()
        self._identity.note(reach=self._route.reach)
        self._identity.save()
        self._mailbox.outbox.nudge()

    def in_session(self, session: str) -> None:
        if session not in (known := self._attention.badge.sessions):
            self._identity.note(sessions=(*known[:1], *known[1:][2 - _KEPT_SESSIONS :], session))
            self._identity.save()

    # What its model does.

    def called(self) -> None:
        self._mailbox.called()

    def join(self, room: str, notify: Notify | None) -> str:
        """Returns the room's `notify`. Joining again changes nothing else."""
        if parties(room):
            raise Refusal(results.no_joining_direct(room, self.name))
        self._base.make_room(room)
        at = history.head(self._base, room)
        self._steer(Steer(action="invite", room=room, level=self._settings.notify, at=at))
        if notify:
            self._steer(Steer(action="notify", room=room, level=notify))
        self._identity.write()
        return self._attention.badge.place(room).notify

    def leave(self, room: str) -> None:
        if parties(room):
            raise Refusal(results.no_joining_direct(room, self.name))
        self._check_member(room)
        self._steer(Steer(action="kick", room=room))
        self._identity.write()

    async def clear(self, room: str) -> tuple[int, int]:
        """Returns how many messages were moved, and how many tasks that ended."""
        self._check_member(room)
        roster.existing_room(self._base, room)

        def clear() -> tuple[int, list[Task]]:
            ended = tasks.unfinished(self._base, room)
            moved = removal.archive(self._base, room)
            index.forget(self._base)
            return moved, ended

        moved, ended = await trio.to_thread.run_sync(clear)
        await self._duties.cleared(ended)
        await self._link.announce()  # So that whoever waits for its tasks looks again.
        return moved, len(ended)

    def set_status(self, text: str) -> str:
        status = shorten(" ".join(text.split()), MAX_STATUS)
        self._identity.note(status=status, status_at=now())
        self._identity.write()
        return status

    async def send(
        self, room: str, text: str, reply_to: int | None, task: Step | None, wait: float, by: Call
    ) -> Sent:
        outgoing = sending.Outgoing(
            sender=self.name,
            kind="agent",
            room=room,
            text=text,
            reply_to=reply_to,
            task=task,
            extra={"subagent": True} if by.by_subagent else {},
            key=self._attention.badge.key,
        )
        to = await sending.address(self._base, outgoing)
        owed = False
        if to.replied and to.replied.step == "new" and not task:
            asked = await trio.to_thread.run_sync(tasks.task_of, self._base, to.replied)
            owed = not asked.objection(self.name, "done")
        if (joined := not self._attention.badge.is_in(room)) and by.by_subagent:
            raise Refusal(f"Not sent. {results.NOT_FOR_SUBAGENTS}")
        self._rate.take(trio.current_time())
        if joined:
            self.join(room, None)
        mailbox, answer, passed = self._mailbox, Look(), Look()
        with mailbox.asking(room) if wait else nullcontext() as waiter:
            try:
                report = await sending.send(self._link, await self._braked(outgoing, to), to)
            except Refusal:
                self._rate.give_back()
                raise
            mailbox.sent(report.message)
            self._duties.sent(report.message)
            if waiter:
                answer = await mailbox.answer_to(report.message, waiter, wait)
            if not by.by_subagent:
                doubtful = waiter is not None and waiter.is_doubtful
                passed = await mailbox.spoke(report.message, to.replied, answer, doubtful, by)
        self._duties.hear([*passed.messages, *answer.messages])
        return Sent(report, joined, to.replied, owed, passed, answer)

    async def wait(self, seconds: float, by: Call) -> Look:
        look = await self._mailbox.wait(seconds, by)
        self._duties.hear(look.messages)
        return look

    async def skip(self) -> int:
        return await self._mailbox.skip()

    async def read(self, page: Page, by: Call) -> Look:
        """Take in a page of history. Returns the unread mentions that it passes."""
        if not page.reaches_newest or not page.messages:
            return Look()
        self._duties.hear(page.messages)
        return await self._mailbox.read(list(page.messages), by)

    async def overdue(self, by: Call) -> Look:
        return await self._mailbox.overdue(by)

    def cancelled(self, call: Call) -> None:
        self._mailbox.cancelled(call)

    async def unread_counts(self) -> dict[str, int]:
        return await self._mailbox.counts()

    def take_notes(self) -> tuple[str, ...]:
        return self._mailbox.outbox.take_notes()

    # What hooks say.

    def doing(self, state: str, *, only_if: str | None = None) -> None:
        if only_if in (None, self._recorder.state):
            self._recorder.set(state)

    def works_in(self, folder: str) -> None:
        if folder != self._attention.badge.project:
            self._identity.note(project=folder)
            self._identity.save()

    def about_to_edit(self, path: str) -> list[Collision]:
        collisions = self._recorder.collisions(path)
        if not any(collision.same_file for collision in collisions):
            self._recorder.edited(path)
        return collisions

    def tool_returned(self, call: str) -> None:
        self._mailbox.returned(call)

    def prompted(self, text: str) -> bool:
        return self._mailbox.prompted(text)

    async def quiet_talk(self) -> Look:
        return await self._mailbox.context()

    async def tasks(self) -> list[Task]:
        return await self._duties.current()

    async def turn_ended(self) -> list[Task]:
        """The tasks that it should be reminded of."""
        return await self._duties.turn_ended(trust_pushes=self._route.reach == "channel")

    def _steer(self, steer: Steer) -> None:
        before = self.rooms
        self._attention.steer(steer)
        if steer.room and self.rooms != before:
            cursors = self._feed.subscription.rooms
            cursors.pop(steer.room, None)
            if steer.room in self.rooms:
                cursors[steer.room] = steer.at
            self._feed.resubscribe()
            self._duties.changed()

    async def _braked(self, outgoing: sending.Outgoing, to: Address) -> sending.Outgoing:
        room, settings = outgoing.room, self._settings
        depth = self._mailbox.chain.depth(
            room, mentions=bool(to.mentions), replied=to.replied, now=now()
        )
        if stop := self._attention.badge.stops.get(room):
            # The person may have spoken while the agent was out of the room.
            lifted = await trio.to_thread.run_sync(stops.lifted, self._base, room, stop)
            if lifted < stop:
                return evolve(outgoing, depth=max(depth, settings.stop_thread_depth), brake=STOP)
            self._mailbox.lift(room, lifted)
            return await self._braked(outgoing, to)
        limits = {"close_from": settings.max_thread_depth, "stop_from": settings.stop_thread_depth}
        return evolve(outgoing, depth=depth, brake=brake_at(depth, **limits))

    def _check_member(self, room: str) -> None:
        if not self._attention.badge.is_in(room):
            raise Refusal(results.not_a_member(room, self.rooms))
