"""Routes arriving messages to blocked calls or the outbox, and marks what tool results show.

A result's messages are chosen in a thread, from a copy of the `ReadState`, and marked as seen at
once so that no push repeats them. Cancelling the call undoes those marks.

A host may abandon a long call without cancelling it. If that may have happened, the mentions in
the result stay unread, and the next result shows them again as possible repeats.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

import trio

from agent_rooms.brakes import pauses
from agent_rooms.brakes.chains import Chain
from agent_rooms.clock import now
from agent_rooms.common.times import SECOND
from agent_rooms.delivery import pushing, showing
from agent_rooms.delivery.backlog import URGENT_CATEGORIES, Backlog
from agent_rooms.delivery.call import Call
from agent_rooms.delivery.outbox import Outbox
from agent_rooms.delivery.position import STAGES
from agent_rooms.delivery.pushing import TalkSummary
from agent_rooms.delivery.read_state import Pending, ReadState
from agent_rooms.delivery.route import Route
from agent_rooms.delivery.showing import MAX_LISTED, EarlierMentions, Overdue, Unread
from agent_rooms.delivery.stored_backlog import backlog_of
from agent_rooms.delivery.waiters import Waiter, Waiters
from agent_rooms.delivery.waking import is_woken_by
from agent_rooms.messages import history
from agent_rooms.messages.answers import ends_the_wait_for
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base
from agent_rooms.tasks.task import ENDING_STEPS

T = TypeVar("T")

# A result includes unread mentions from this many messages back. Older ones stay unread.
_EARLIER_LOOK_BACK = 200
_ARRIVES_WITHIN = 30 * SECOND


class Mailbox:
    def __init__(self, base: Base, read_state: ReadState, route: Route, outbox: Outbox) -> None:
        self._base = base
        self._read_state = read_state
        self._route = route
        self._waiters = Waiters()
        # The host's id for the last call that may have been abandoned, and what it returned.
        self._unconfirmed: tuple[str, Sequence[Pending]] = ("", [])
        self.chain = Chain(read_state.you)
        self.outbox = outbox
        for room, at in read_state.lifted.items():
            self.chain.lift(room, at)

    # Room events.

    async def receive(self, message: Message) -> None:
        """Handle a message from the feed. A blocked wait takes priority over a push."""
        read_state, room = self._read_state, message.room
        # A lagging feed delivers messages before it reports a resume.
        freed = self._take_resume(room)
        if message.kind == "human" and not message.is_history and self.lift(room, message.at):
            heard = read_state.heard.get(room, 0)
            freed |= bool(read_state.not_yet("pushed", room, "stopped", 0, heard))
        # The end of a task may start a queued one, or complete results that were withheld.
        if message.step in ENDING_STEPS:
            heard = read_state.heard.get(room, 0)
            freed |= bool(read_state.not_yet("pushed", room, "mentions", 0, heard))
        self.chain.hear(message, now())
        # No push can take the message until `arrived` has been called, so the waits go first.
        await self._waiters.offer(None if freed else message)
        if read_state.arrived(message) or freed:
            await self.outbox.consider(None if freed else message)

    def take_resumes(self) -> None:
        for room in list(self._read_state.heard):
            self._take_resume(room)

    async def check_again(self) -> None:
        """Make the waits and the outbox reread the files, in case a message was released."""
        await self._waiters.offer(None)
        await self.outbox.consider()

    def lift(self, room: str, at: int) -> bool:
        """Lift a room's stops up to `at`. Return False if they were already lifted."""
        if is_news := self._read_state.lift(room, at):
            self.chain.lift(room, at)
        return is_news

    # Tool calls.

    def note_call(self) -> None:
        """Record a tool call, which means that the model has left any wait that is still open."""
        self._waiters.overtake()
        self.outbox.note_call()

    async def wait(self, seconds: float, call: Call) -> Unread:
        """Return the unread messages once one of them wakes the agent, or after `seconds`."""
        read_state, waker = self._read_state, self._route.waker
        # Codex and OpenCode acknowledge a post, so a wait need only give the number of what it
        # carried. Claude Code's socket does not, so there a wait repeats the text.
        trust = waker is not None and waker.confirms
        with self._waiter(lambda message: is_woken_by(read_state.record, message)) as waiter:
            deadline = trio.current_time() + seconds
            while True:
                choose = partial(
                    showing.unread, with_repeats=not waiter.maybe_abandoned, trust_pushes=trust
                )
                # Let a post in progress finish, since it is about to count as delivered.
                async with self.outbox.pushing if trust else nullcontext():
                    unread, heads = await self._read_with_heads(choose)
                if read_state.still_lacks("seen", (each.message for each in unread.in_full)):
                    if unread.wakes or trio.current_time() >= deadline:
                        break
                    await waiter.rest(deadline)
            await trio.lowlevel.checkpoint_if_cancelled()
            read_state.counted_up_to = heads if unread.more else {}
            mentions = [each for each in unread.in_full if each.message.is_for(read_state.you)]
            unconfirmed = mentions if waiter.maybe_abandoned else []
            self._show(call, unread.in_full + unread.by_number, unconfirmed)
            return unread

    async def skip(self) -> int:
        """Skip the rest of the backlog that was last counted, or else everything unread."""
        skipped, heads = await self._read_with_heads(
            showing.skippable, self._read_state.counted_up_to
        )
        if not skipped:
            skipped, heads = await self._read_with_heads(showing.skippable)
        self._read_state.skip(heads)
        return skipped

    def expecting_answer(self, room: str) -> AbstractContextManager[Waiter]:
        """Open the wait before sending, since the answer can arrive before the send's report."""
        return self._waiter(lambda message: message.room == room)

    async def answer_to(self, question: Message, waiter: Waiter, seconds: float) -> list[Pending]:
        waiter.wants = partial(ends_the_wait_for, question)
        deadline = trio.current_time() + seconds
        while True:
            answer = await self._read(partial(showing.answer_to, question=question))
            if answer or trio.current_time() >= deadline:
                return answer
            await waiter.rest(deadline)

    def sent(self, message: Message) -> None:
        self.chain.sent(message, now())
        self._read_state.sent(message)

    async def finish_send(
        self,
        message: Message,
        replied: Message | None,
        answer: list[Pending],
        maybe_abandoned: bool,
        call: Call,
    ) -> EarlierMentions:
        """Mark what a send's result shows, and return the unread mentions to include in it."""
        read_state, route = self._read_state, self._route
        if replied:
            read_state.mark_seen([read_state.as_pending(replied)])
        # On a channel, messages that the feed has not delivered yet are about to be pushed.
        until = read_state.heard.get(message.room, 0) if route.is_channel else message.at
        passed = (
            EarlierMentions()
            if maybe_abandoned
            else await self._earlier_mentions(message, min(until, message.at))
        )
        await trio.lowlevel.checkpoint_if_cancelled()
        if not pauses.is_paused(self._base, message.room):
            read_state.spoke(message, is_pushed_to=route.is_channel or route.waker is not None)
        read_state.mark_seen(passed.obsolete)
        self._show(
            call, answer + passed.in_full + passed.by_number, answer if maybe_abandoned else []
        )
        return passed

    async def read_newest(self, page: list[Message], call: Call) -> EarlierMentions:
        """Mark a room's newest messages as seen, and return the unread mentions before them."""
        passed = await self._earlier_mentions(page[0], page[0].at - 1)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._note_shown(call, page)
        self._read_state.read(page, paused=pauses.is_paused(self._base, page[0].room))
        self._read_state.mark_seen(passed.obsolete)
        self._show(call, passed.in_full + passed.by_number)
        return passed

    async def overdue(self, call: Call, *, is_in_a_known_turn: bool) -> Overdue:
        read_state = self._read_state
        heard = {r: at for r, at in read_state.heard.items() if not pauses.is_paused(self._base, r)}
        may_have_unlisted = any(
            read_state.not_yet("seen", room, "mentions", read_state.listed_up_to.get(room, 0), at)
            for room, at in heard.items()
        )
        unnamed = await self._read(showing.unnamed, heard) if may_have_unlisted else []
        await trio.lowlevel.checkpoint_if_cancelled()
        read_state.listed_up_to |= heard
        # A post on its way arrives beside this result. If it does not, a later result lists it.
        if is_in_a_known_turn and self._route.waker and self._route.working:
            for each in [p for p in unnamed if 0 <= now() - p.message.time < _ARRIVES_WITHIN]:
                room, before = each.message.room, each.message.at - 1
                read_state.listed_up_to[room] = min(before, read_state.listed_up_to[room])
                unnamed.remove(each)
        repeats = [each for (room, _), each in read_state.possible_repeats.items() if room in heard]
        self._note_shown(call, (each.message for each in repeats))
        self._read_state.mark_seen(repeats)
        listed = [each for each in unnamed[-MAX_LISTED:] if not each.repeat]
        return Overdue(repeats, listed, has_more=len(unnamed) > MAX_LISTED)

    async def unread_counts(self) -> dict[str, int]:
        return await self._read(showing.unread_counts)

    def cancelled(self, call: Call) -> None:
        for message, stages in call.shown:
            self._read_state.unmark(message, stages)
        if call.shown:
            self.outbox.nudge()

    # Hook events.

    def result_reached_the_model(self, call_id: str) -> None:
        """Mark a result as seen: the host had not abandoned the call after all."""
        if call_id and call_id == self._unconfirmed[0]:
            self._read_state.mark_seen(self._unconfirmed[1])

    def prompt_reached_the_model(self, prompt: str) -> bool:
        """Mark the posts contained in a prompt as seen. Return True if there are any."""
        posts = [post for post in self.outbox.posts if post.opening in prompt]
        for post in posts:
            post.is_waiting = False
            self._read_state.mark_seen(post.shown)
        return bool(posts)

    async def take_prompt_context(self) -> tuple[list[Pending], TalkSummary]:
        """Return the deferred steps and the talk to attach to the user's prompt."""
        deferred, talk = await self._read(pushing.for_a_prompt, self._read_state.heard)
        self._read_state.mark_pushed([], talk.ranges, sure=False)
        self._read_state.mark_seen(deferred)
        return deferred, talk

    def _waiter(self, wants: Callable[[Message], bool]) -> AbstractContextManager[Waiter]:
        return self._waiters.open(wants, self._route.host.patience)

    def _take_resume(self, room: str) -> bool:
        """Return True after a new resume. Held messages go in one push, even if the feed lags."""
        if not self.lift(room, at := pauses.resumed(self._base, room)):
            return False
        last = history.last_until(self._base, room, at)
        if last is None or last.at <= self._read_state.record.position(room).joined:
            return False  # The resume predates the agent's join.
        self._read_state.catch_up(room, last.at)
        self.outbox.next_was_held = True
        return True

    def _show(self, call: Call, shown: list[Pending], unconfirmed: Sequence[Pending] = ()) -> None:
        self._note_shown(call, (each.message for each in shown))
        self._read_state.mark_seen([each for each in shown if each not in unconfirmed])
        if unconfirmed:
            self._read_state.mark_possible_repeats(unconfirmed)
            self._unconfirmed = call.id, unconfirmed
            self.outbox.delay_repeats()

    def _note_shown(self, call: Call, messages: Iterable[Message]) -> None:
        read_state = self._read_state
        for message in messages:
            stages = [stage for stage in STAGES if not read_state.has(stage, message)]
            if stages and message.is_for(read_state.you):
                call.shown.append((message, stages))

    async def _earlier_mentions(self, message: Message, until: int) -> EarlierMentions:
        room, not_yet = message.room, self._read_state.not_yet
        if not any(not_yet("seen", room, category, 0, until) for category in URGENT_CATEGORIES):
            return EarlierMentions()
        oldest = history.message(self._base, room, (message.seq or 0) - _EARLIER_LOOK_BACK)
        choose = partial(showing.passed, after=oldest.at if oldest else 0)
        return await self._read(choose, {room: until})

    async def _read(
        self, choose: Callable[[Backlog], T], heads: Mapping[str, int] | None = None
    ) -> T:
        return (await self._read_with_heads(choose, heads))[0]

    async def _read_with_heads(
        self, choose: Callable[[Backlog], T], heads: Mapping[str, int] | None = None
    ) -> tuple[T, dict[str, int]]:
        """Run `choose` in a thread. Also return how far the backlog reached in each room."""
        read_state, known_heads = self._read_state.copy(), None if heads is None else dict(heads)

        def read() -> tuple[T, Backlog]:
            backlog = backlog_of(self._base, read_state, known_heads)
            return choose(backlog), backlog

        chosen, backlog = await trio.to_thread.run_sync(read)
        self._read_state.mark_empty(backlog.found_empty)
        return chosen, backlog.heads
