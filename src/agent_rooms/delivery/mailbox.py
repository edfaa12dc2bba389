"""Where arriving messages, blocked calls and tools' results meet the agent's attention.

What a result is to show is chosen in a thread, from a copy of the attention. It is marked as seen
at once, so that no push repeats it. A call that is cancelled shows nothing, so its marks are then
taken back.

A host may give up on a long call without saying so. Such a call is *doubtful*: the mentions that it
returns stay unread, and the next result shows them once more as possible repeats.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

import trio

from agent_rooms.brakes import pauses
from agent_rooms.brakes.chains import Chain
from agent_rooms.clock import now
from agent_rooms.delivery import pushing, showing
from agent_rooms.delivery.backlog import URGENT_CATEGORIES, Backlog
from agent_rooms.delivery.call import Call
from agent_rooms.delivery.outbox import Outbox
from agent_rooms.delivery.position import STAGES
from agent_rooms.delivery.pushing import TalkSummary
from agent_rooms.delivery.read_state import Pending, ReadState
from agent_rooms.delivery.route import Route
from agent_rooms.delivery.showing import MAX_LISTED, BroughtAlong, Overdue, Unread
from agent_rooms.delivery.stored_backlog import backlog_of
from agent_rooms.delivery.waiters import Waiter, Waiters
from agent_rooms.delivery.waking import is_woken_by
from agent_rooms.messages import history
from agent_rooms.messages.answers import ends_the_wait_for
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base
from agent_rooms.tasks.task import ENDING_STEPS

T = TypeVar("T")

# A send looks this many messages back for the mentions that it passes. Older ones stay unread.
_PASSED_LOOK_BACK = 200


class Mailbox:
    def __init__(self, base: Base, read_state: ReadState, route: Route, outbox: Outbox) -> None:
        self._base = base
        self._read_state = read_state
        self._route = route
        self._waiters = Waiters()
        # The host's id for the last doubtful call, and what that call returned.
        self._doubtful: tuple[str, list[Pending]] = ("", [])
        self.chain = Chain(read_state.you)
        self.outbox = outbox
        for room, at in read_state.lifted.items():
            self.chain.lift(room, at)

    # What happens in the rooms.

    async def receive(self, message: Message) -> None:
        """Take in a message from the feed. A blocked wait gets it if it can, and else a push."""
        read_state, room = self._read_state, message.room
        # A feed that lags behind brings messages before it brings the news of a resume.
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
        """Have the waits and the outbox read the files again, since something may be free now."""
        await self._waiters.offer(None)
        await self.outbox.consider()

    def lift(self, room: str, at: int) -> bool:
        """Lift a room's stops up to `at`, and say whether that is news."""
        if is_news := self._read_state.lift(room, at):
            self.chain.lift(room, at)
        return is_news

    # What the model does.

    def note_call(self) -> None:
        """Record that the model has called a tool, and so has left any wait that is still open."""
        self._waiters.overtake()
        self.outbox.note_call()

    async def wait(self, seconds: float, call: Call) -> Unread:
        """Return what is unread, as soon as any of it is worth a turn or the time is up."""
        read_state, waker = self._read_state, self._route.waker
        # Codex and OpenCode acknowledge a post, so a wait need only give the number of what it
        # carried. Claude Code's socket does not, so there a wait repeats the text.
        trust = waker is not None and waker.confirms
        with self._waiter(lambda message: is_woken_by(read_state.record, message)) as waiter:
            deadline = trio.current_time() + seconds
            while True:
                choose = partial(
                    showing.unread, with_repeats=not waiter.is_doubtful, trust_pushes=trust
                )
                # A post that is under way is about to count as delivered, so let it finish.
                async with self.outbox.pushing if trust else nullcontext():
                    unread, heads = await self._read_with_heads(choose)
                if read_state.still_lacks("seen", (each.message for each in unread.in_full)):
                    if unread.wakes or trio.current_time() >= deadline:
                        break
                    await waiter.rest(deadline)
            await trio.lowlevel.checkpoint_if_cancelled()
            read_state.counted_up_to = heads if unread.more else {}
            mentions = [each for each in unread.in_full if each.message.is_for(read_state.you)]
            doubted = mentions if waiter.is_doubtful else []
            self._show(call, unread.in_full + unread.by_number, doubted)
            return unread

    async def skip(self) -> int:
        """Give up what is left of the backlog that was last counted, or else all that is unread."""
        skipped, heads = await self._read_with_heads(
            showing.skippable, self._read_state.counted_up_to
        )
        if not skipped:
            skipped, heads = await self._read_with_heads(showing.skippable)
        self._read_state.skip(heads)
        return skipped

    def expecting_answer(self, room: str) -> AbstractContextManager[Waiter]:
        """Start to wait before the question is sent, since an answer can outrun its report."""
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
        is_doubtful: bool,
        call: Call,
    ) -> BroughtAlong:
        """Mark what a send's result shows, and return the unread mentions that it brings along."""
        read_state, route = self._read_state, self._route
        if replied:
            read_state.mark_seen([read_state.as_pending(replied)])
        # What the feed has yet to bring, a channel is about to push.
        until = read_state.heard.get(message.room, 0) if route.is_channel else message.at
        passed = (
            BroughtAlong() if is_doubtful else await self._passed(message, min(until, message.at))
        )
        await trio.lowlevel.checkpoint_if_cancelled()
        if not pauses.is_paused(self._base, message.room):
            read_state.spoke(message, is_pushed_to=route.is_channel or route.waker is not None)
        self._show(call, answer + passed.in_full + passed.by_number, answer if is_doubtful else [])
        return passed

    async def read_newest(self, page: list[Message], call: Call) -> BroughtAlong:
        """Mark a room's newest messages as seen, and return the unread mentions before them."""
        passed = await self._passed(page[0], page[0].at - 1)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._note_shown(call, page)
        self._read_state.read(page, paused=pauses.is_paused(self._base, page[0].room))
        self._show(call, passed.in_full + passed.by_number)
        return passed

    async def overdue(self, call: Call) -> Overdue:
        """Return what the end of any result should add."""
        read_state = self._read_state
        heard = {r: at for r, at in read_state.heard.items() if not pauses.is_paused(self._base, r)}
        may_have_unnamed = any(
            read_state.not_yet("seen", room, "mentions", read_state.named_up_to.get(room, 0), at)
            for room, at in heard.items()
        )
        unnamed = await self._read(showing.unnamed, heard) if may_have_unnamed else []
        await trio.lowlevel.checkpoint_if_cancelled()
        read_state.named_up_to |= heard
        repeats = [each for (room, _), each in read_state.possible_repeats.items() if room in heard]
        self._note_shown(call, (each.message for each in repeats))
        self._read_state.mark_seen(repeats)
        listed = [each for each in unnamed[-MAX_LISTED:] if not each.repeat]
        return Overdue(repeats, listed, has_more=len(unnamed) > MAX_LISTED)

    async def unread_counts(self) -> dict[str, int]:
        return await self._read(showing.unread_counts)

    def cancelled(self, call: Call) -> None:
        """Make the mentions that a cancelled call was to show unread again."""
        for message, stages in call.shown:
            self._read_state.take_back(message, stages)
        if call.shown:
            self.outbox.nudge()

    # What hooks report.

    def result_reached_the_model(self, call_id: str) -> None:
        """Mark what a doubtful call returned as seen, since the host was listening after all."""
        if call_id and call_id == self._doubtful[0]:
            self._read_state.mark_seen(self._doubtful[1])

    def prompt_reached_the_model(self, prompt: str) -> bool:
        """Mark the posts that a prompt holds as seen, and say whether it holds any."""
        posts = [post for post in self.outbox.posts if post.opening in prompt]
        for post in posts:
            post.is_waiting = False
            self._read_state.mark_seen(post.shown)
        return bool(posts)

    async def take_what_woke_nobody(self) -> tuple[list[Pending], TalkSummary]:
        """Return the asides and the talk that are to go along with the person's prompt."""
        deferred, talk = await self._read(pushing.for_a_prompt, self._read_state.heard)
        self._read_state.mark_pushed([], talk.ranges, sure=False)
        self._read_state.mark_seen(deferred)
        return deferred, talk

    def _waiter(self, wants: Callable[[Message], bool]) -> AbstractContextManager[Waiter]:
        return self._waiters.open(wants, self._route.host.patience)

    def _take_resume(self, room: str) -> bool:
        """Say whether a room has been resumed since we last asked.

        If so, all that it held goes as one push, however far the feed has come.
        """
        if not self.lift(room, at := pauses.resumed(self._base, room)):
            return False
        last = history.last_until(self._base, room, at)
        if last is None or last.at <= self._read_state.record.position(room).joined:
            return False  # That resume came before the agent's time in the room.
        self._read_state.catch_up(room, last.at)
        self.outbox.next_was_held = True
        return True

    def _show(self, call: Call, shown: list[Pending], doubted: Iterable[Pending] = ()) -> None:
        """Mark what a call's result shows as seen, except what may not reach the model."""
        doubted = list(doubted)
        self._note_shown(call, (each.message for each in shown))
        self._read_state.mark_seen([each for each in shown if each not in doubted])
        if doubted:
            self._read_state.mark_possible_repeats(doubted)
            self._doubtful = call.id, doubted
            self.outbox.spare_repeats()

    def _note_shown(self, call: Call, messages: Iterable[Message]) -> None:
        read_state = self._read_state
        for message in messages:
            stages = [stage for stage in STAGES if not read_state.has(stage, message)]
            if stages and message.is_for(read_state.you):
                call.shown.append((message, stages))

    async def _passed(self, message: Message, until: int) -> BroughtAlong:
        room, not_yet = message.room, self._read_state.not_yet
        if not any(not_yet("seen", room, category, 0, until) for category in URGENT_CATEGORIES):
            return BroughtAlong()
        oldest = history.message(self._base, room, (message.seq or 0) - _PASSED_LOOK_BACK)
        choose = partial(showing.passed, after=oldest.at if oldest else 0)
        return await self._read(choose, {room: until})

    async def _read(
        self, choose: Callable[[Backlog], T], heads: Mapping[str, int] | None = None
    ) -> T:
        return (await self._read_with_heads(choose, heads))[0]

    async def _read_with_heads(
        self, choose: Callable[[Backlog], T], heads: Mapping[str, int] | None = None
    ) -> tuple[T, dict[str, int]]:
        """Choose from the backlog, in a thread. Also return how far that reached in each room."""
        read_state, known_heads = self._read_state.copy(), None if heads is None else dict(heads)

        def read() -> tuple[T, Backlog]:
            backlog = backlog_of(self._base, read_state, known_heads)
            return choose(backlog), backlog

        chosen, backlog = await trio.to_thread.run_sync(read)
        self._read_state.mark_empty(backlog.found_empty)
        return chosen, backlog.heads
