"""Where arrivals, blocked calls and results meet the agent's attention.

Every look runs in a thread, on a snapshot. What it found is marked at once, so that no push repeats
it. A call that is cancelled shows nothing, so its marks are then taken back.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

import trio

from agent_rooms.agent.call import Call
from agent_rooms.agent.files import StoredFiles, heads_of
from agent_rooms.agent.identity import Identity
from agent_rooms.agent.outbox import Outbox
from agent_rooms.agent.route import Route
from agent_rooms.agent.waiters import Waiter, Waiters
from agent_rooms.core.attention import Attention, Found, Look
from agent_rooms.core.brakes import Chain
from agent_rooms.core.looks import Looker
from agent_rooms.core.message import Message
from agent_rooms.core.position import STAGES
from agent_rooms.queries import history
from agent_rooms.store import pauses
from agent_rooms.store.base import Base, now

T = TypeVar("T")

# A send looks this far back for the mentions that it passes. Older ones simply stay unread.
_PASSED = 200


class Mailbox:
    def __init__(self, base: Base, attention: Attention, identity: Identity, route: Route) -> None:
        self._base = base
        self._attention = attention
        self._identity = identity
        self._route = route
        self._files = StoredFiles(base, attention.you, attention.badge.moved)
        self._waiters = Waiters()
        # The last doubtful call, and what it returned.
        self._doubtful: tuple[str, list[Found]] = ("", [])
        self.chain = Chain(attention.you)
        self.outbox = Outbox(attention, self._files, identity, route)
        for room, at in attention.lifted.items():
            self.chain.lift(room, at)

    async def receive(self, message: Message) -> None:
        """Waits get their turn before `arrived`, until which no push can take the message."""
        attention, room = self._attention, message.room
        freed = self._was_resumed(room)  # A feed that lags brings messages before that news.
        if message.kind == "human" and self.lift(room, message.at):
            freed |= bool(
                attention.gaps("pushed", room, "stopped", 0, attention.heard.get(room, 0))
            )
        self.chain.hear(message, now())
        await self._waiters.offer(None if freed else message)
        if attention.arrived(message) or freed:
            await self.outbox.consider(None if freed else message)

    def take_resumes(self) -> None:
        for room in list(self._attention.heard):
            self._was_resumed(room)

    async def look_again(self) -> None:
        await self._waiters.offer(None)
        await self.outbox.consider()

    def called(self) -> None:
        self._waiters.overtake()
        self.outbox.heeded()

    async def wait(self, seconds: float, call: Call) -> Look:
        """What is unread, as soon as any of it is worth a turn or the time is up."""
        attention, courier = self._attention, self._route.courier
        trust = courier is not None and courier.confirms
        with self._waiter(lambda message: attention.badge.is_woken_by(message)) as waiter:
            deadline = trio.current_time() + seconds
            while True:
                unread = partial(Looker.unread, repeats=not waiter.is_doubtful, trust_pushes=trust)
                # A post that is under way is about to count as delivered.
                async with self.outbox.pushing if trust else nullcontext():
                    look = await self._look(unread)
                attention.looked(look)
                if attention.is_current(look, "seen"):
                    if look.wakes or trio.current_time() >= deadline:
                        break
                    await waiter.rest(deadline)
            await trio.lowlevel.checkpoint_if_cancelled()
            if not look.more:
                attention.counted = {}
            mentions = [found for found in look.whole if found.message.is_for(attention.you)]
            self._returned(look, call, mentions if waiter.is_doubtful else [])
            return look

    async def skip(self) -> int:
        """Give up what is left of the backlog that was last counted, or else all that is unread."""
        look = await self._look(Looker.backlog, self._attention.counted)
        if not look.more:
            look = await self._look(Looker.backlog)
        self._attention.skip(look.heads)
        self._identity.save()
        return look.more

    def asking(self, room: str) -> AbstractContextManager[Waiter]:
        """Open this before the question is sent, since an answer can outrun its report."""
        return self._waiter(lambda message: message.room == room)

    async def answer_to(self, question: Message, waiter: Waiter, seconds: float) -> Look:
        waiter.wants = lambda message: message.answers(question)
        deadline = trio.current_time() + seconds
        while True:
            look = await self._look(lambda looker: looker.answer(question))
            if look.wakes or trio.current_time() >= deadline:
                return look
            await waiter.rest(deadline)

    def sent(self, message: Message) -> None:
        self.chain.sent(message, now())
        self._attention.sent(message)
        if message.brake:
            self._identity.save()

    async def spoke(
        self, message: Message, replied: Message | None, answer: Look, doubtful: bool, call: Call
    ) -> Look:
        """Take in the result of a send. Returns the unread mentions that the result is to bring."""
        attention, route = self._attention, self._route
        if replied:
            attention.seen([attention.alone(replied)])
        # What the feed has yet to bring, a channel is about to push.
        until = attention.heard.get(message.room, 0) if route.is_channel else message.at
        passed = Look() if doubtful else await self._passed(message, min(until, message.at))
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._files.is_paused(message.room):
            attention.spoke(message, pushes=route.is_channel or route.courier is not None)
        self._returned(answer, call, answer.whole if doubtful else [])
        self._returned(passed, call)
        if replied:
            self._identity.save()
        return passed

    async def read(self, page: list[Message], call: Call) -> Look:
        """Take in a room's newest messages. Returns the unread mentions before them."""
        passed = await self._passed(page[0], page[0].at - 1)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._note_shown(call, page)
        self._attention.read(page, paused=self._files.is_paused(page[0].room))
        self._returned(passed, call)
        self._identity.save()
        return passed

    async def overdue(self, call: Call) -> Look:
        """For the end of a result: what a doubtful wait took, and mentions that none has named."""
        attention, look = self._attention, Look()
        heard = {r: at for r, at in attention.heard.items() if not self._files.is_paused(r)}
        if any(
            attention.gaps("seen", room, "mentions", attention.named.get(room, 0), at)
            for room, at in heard.items()
        ):
            look = await self._look(Looker.unnamed, heard)
            attention.looked(look)
        await trio.lowlevel.checkpoint_if_cancelled()
        attention.named |= heard
        look.whole = [f for (r, _), f in attention.doubted.items() if r in heard]
        look.named = [found for found in look.named if not found.repeat]
        self._note_shown(call, look.messages)
        self.shown(look.whole)
        return look

    def cancelled(self, call: Call) -> None:
        """Make the mentions that a cancelled call was to show unread again."""
        for message, stages in call.shown:
            self._attention.take_back(message, stages)
        if call.shown:
            self._identity.save()
            self.outbox.nudge()

    def _note_shown(self, call: Call, messages: Iterable[Message]) -> None:
        attention = self._attention
        for message in messages:
            stages = [stage for stage in STAGES if not attention.has(stage, message)]
            if stages and message.is_for(attention.you):
                call.shown.append((message, stages))

    def shown(self, found: list[Found]) -> None:
        if found:
            self._attention.seen(found)
            self._identity.save()

    def returned(self, call: str) -> None:
        """A hook says that this call's result has reached the model after all."""
        if call and call == self._doubtful[0]:
            self.shown(self._doubtful[1])

    def prompted(self, text: str) -> bool:
        """A text has entered the model's context. Returns whether it holds a post of ours."""
        posts = [found for mark, found in self.outbox.posted if mark in text]
        self.shown([each for found in posts for each in found])
        return bool(posts)

    async def context(self) -> Look:
        look = await self._look(Looker.context, self._attention.heard)
        self._attention.pushed(look, sure=False)
        return look

    async def counts(self) -> dict[str, int]:
        return await self._look(Looker.counts)

    def _waiter(self, wants: Callable[[Message], bool]) -> AbstractContextManager[Waiter]:
        return self._waiters.open(wants, self._route.host.patience)

    def _was_resumed(self, room: str) -> bool:
        """If so, all that the room held is one push, however far the feed has come."""
        if not self.lift(room, at := pauses.resumed(self._base, room)):
            return False
        last = history.last_until(self._base, room, at)
        if last is None or last.at <= self._attention.badge.place(room).joined:
            return False  # That resume came before the agent's time in the room.
        self._attention.catch_up(room, last.at)
        self.outbox.held = True
        return True

    def lift(self, room: str, at: int) -> bool:
        if is_news := self._attention.lift(room, at):
            self.chain.lift(room, at)
            self._identity.note()
        return is_news

    def _returned(self, look: Look, call: Call, doubted: list[Found] | None = None) -> None:
        self._note_shown(call, (found.message for found in look.whole + look.named))
        self._attention.returned(look)
        self.shown([found for found in look.whole + look.named if found not in (doubted or ())])
        self._identity.note()
        if doubted:
            self._attention.doubt(doubted)
            self._doubtful = call.id, doubted
            self.outbox.spare_repeats()

    async def _passed(self, message: Message, until: int) -> Look:
        room, gaps = message.room, self._attention.gaps
        if not any(gaps("seen", room, lane, 0, until) for lane in ("mentions", "stopped")):
            return Look()
        landmark = history.message(self._base, room, (message.seq or 0) - _PASSED)
        after = landmark.at if landmark else 0
        return await self._look(lambda looker: looker.passed(after), {room: until})

    async def _look(self, take: Callable[[Looker], T], heads: Mapping[str, int] | None = None) -> T:
        """Without `heads`, the look reaches as far as the files do."""
        attention, known = self._attention.snapshot(), None if heads is None else dict(heads)

        def look() -> T:
            reach = heads_of(self._base, attention.badge) if known is None else known
            return take(Looker(attention, self._files, reach))

        return await trio.to_thread.run_sync(look)
