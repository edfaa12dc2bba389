"""Sends pushes to the model, with batching, rate limiting and retries.

The outbox queues no messages, so none can go stale: each push is chosen just before it is sent.

A channel gets each message as it arrives, and a host that stops reading blocks only the feed.
A waker gets everything that is due in one *post*. Claude Code silently drops posts beyond a burst
of 30 and then one every 2 s, and keeps at most 50 unread. Every waker is limited to about half of
that, since each post costs a turn.
"""

import logging
import math
import os
from collections import deque
from functools import partial
from typing import NoReturn

import trio
from attrs import define

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.locking import EagerLock
from agent_rooms.delivery import pushes, pushing
from agent_rooms.delivery.backlog import Backlog, Files
from agent_rooms.delivery.pin_delivery import PinDelivery
from agent_rooms.delivery.pushing import Push, Wake
from agent_rooms.delivery.read_state import Pending, ReadState
from agent_rooms.delivery.route import Route
from agent_rooms.messages.message import Message
from agent_rooms.session.host import HostBusyError, Waker
from agent_rooms.session.liveness import is_suspended
from agent_rooms.store.base import token
from agent_rooms.tasks.tracker import Tracker

log = logging.getLogger(__name__)

# The token bucket for posts: its size, and the time to gain one token.
BURST = 15
REFILL_SECONDS = 3.0
# Messages that follow a post this closely share the next one, and so one model turn.
GAP_SECONDS = 0.3
# After this many posts with no tool call the model is busy or not listening: post only mentions.
# After twice as many, the host may be dropping them.
MAX_IGNORED_POSTS = 20
# Possible repeats are pushed after this long, unless a later result has shown them.
GRACE_SECONDS = 30
# A post is retried until the host takes it: at a fixed gap while the host is busy, and at gaps that
# double up to the longest while the waker fails.
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 2.0, 30.0
_POST_SECONDS = 5
_KEPT_NOTES = 10


@define
class Post:
    """A recent post. A hook recognises it in the model's context by its opening line."""

    opening: str
    shown: list[Pending]
    is_waiting: bool = True


class Outbox:
    def __init__(
        self,
        read_state: ReadState,
        files: Files,
        route: Route,
        tracker: Tracker,
        pin_delivery: PinDelivery,
    ) -> None:
        self._read_state = read_state
        self._files = files
        self._route = route
        self._tracker = tracker
        self._pin_delivery = pin_delivery
        # Held from choosing a push until it is marked as pushed.
        self.pushing = EagerLock()
        self._work = trio.Event()
        self._posts_since_call = 0
        self._host_is_busy = False
        self._grace_until = -math.inf
        # Whether the next push delivers messages that were held back.
        self.next_was_held = False
        # The server's own notes to the model, sent with the next push or prompt.
        self.notes: deque[str] = deque(maxlen=_KEPT_NOTES)
        self.posts: deque[Post] = deque(maxlen=2 * MAX_IGNORED_POSTS + 10)

    async def consider(self, arrived: Message | None = None) -> None:
        """Push whatever is due: at once on a channel, or from `run` with a waker."""
        if self._route.is_channel:
            await self._push(arrived)
        elif self._route.waker:
            self._work.set()

    def nudge(self) -> None:
        self._work.set()

    def note_call(self) -> None:
        """Record that the model has called a tool, and retry a failed waker."""
        self._posts_since_call = 0
        if not self._route.working:
            self._work.set()

    def delay_repeats(self) -> None:
        """Delay pushing possible repeats, so that a later result can show them instead."""
        self._grace_until = trio.current_time() + GRACE_SECONDS
        self._work.set()

    def take_notes(self) -> tuple[str, ...]:
        return (*self._take_own_notes(), *self._pin_delivery.take_news())

    def _take_own_notes(self) -> tuple[str, ...]:
        notes = tuple(self.notes)
        self.notes.clear()
        return notes

    def has_waiting_post(self) -> bool:
        """Return True, at the end of a turn, if the host holds a post that will start another.

        Each post counts only once, since the host may have dropped it.
        """
        waiting = [post for post in self.posts if post.is_waiting]
        for post in waiting:
            post.is_waiting = False
        # What the model has already answered must have reached it within this turn.
        has = self._read_state.has
        return any(not p.shown or not all(has("seen", e.message) for e in p.shown) for p in waiting)

    async def check(self) -> None:
        """Test the waker, so that senders are not wrongly told that it works."""
        if waker := self._route.waker:
            await self._attempt(waker, None)

    async def run(self) -> NoReturn:
        """Push when nudged, when a retry is due, or when the delay for repeats ends."""
        full_at = trio.current_time()  # When the bucket is full again.
        retry_in, checked_at = math.inf, -math.inf
        while True:
            retry_at = trio.current_time() + retry_in
            has_spared = self._read_state.possible_repeats and self._grace_until > checked_at
            repeats_due_at = self._grace_until if has_spared else math.inf
            with trio.move_on_at(min(retry_at, repeats_due_at)):
                await self._work.wait()
            if self._route.waker:
                await trio.sleep_until(full_at - (BURST - 1) * REFILL_SECONDS)
                while is_suspended(os.getpid()):
                    await trio.sleep(0.5)
            self._work, checked_at = trio.Event(), trio.current_time()
            self._host_is_busy = False
            if await self._push(None):
                full_at = max(full_at, trio.current_time()) + REFILL_SECONDS
                await trio.sleep(GAP_SECONDS)
            if self._route.working:
                retry_in = RETRY_SECONDS if self._host_is_busy else math.inf
            elif retry_in == math.inf:
                retry_in = RETRY_SECONDS
            else:
                retry_in = min(2 * retry_in, LONGEST_RETRY_SECONDS)

    async def _push(self, arrived: Message | None) -> bool:
        """Choose a push, deliver it and mark it as pushed. Return True if one was delivered."""
        if not self._route.open.is_set():
            await self._route.open.wait()
        async with self.pushing:
            read_state, route = self._read_state, self._route
            if read_state.record.outdated or not (route.waker or route.is_channel):
                return False
            push = await self._choose(arrived)
            was_held, self.next_was_held = self.next_was_held, False
            about_work = await self._tracker.about_work(push)
            if not push.wakes and not about_work.subject:
                read_state.mark_pushed([], push.summarised, sure=False)
                if not route.working:
                    await self.check()
                return False
            notes, pins = self._take_own_notes(), self._pin_delivery.news()
            wake = Wake(read_state.you, push, was_held, (*notes, *pins.lines), about_work)
            if not await self._deliver(wake):
                self.next_was_held |= was_held
                self.notes.extendleft(reversed(notes))
                return False
            # The kernel tends to wake the host on our core. Let it read before we record the push.
            os.sched_yield()
            is_sure = not route.is_unconfirmed and self._posts_since_call <= 2 * MAX_IGNORED_POSTS
            if is_sure:  # Otherwise the host may drop it, and the next result must bring the pins.
                self._pin_delivery.mark_given(pins)
            self._tracker.woken(wake)
            read_state.mark_pushed(push.in_full + push.deferred, push.summarised, sure=is_sure)
            if push.is_continued:
                self._work.set()
            record = read_state.record
            read_state.update(
                wakes=record.wakes + 1,
                wakes_mentioned=record.wakes_mentioned + (1 if wake.mentioned else 0),
            )
            return True

    async def _choose(self, arrived: Message | None) -> Push:
        """Choose the next push. If it goes stale while a thread chooses it, choose again."""
        read_state, files = self._read_state, self._files
        is_free = arrived is not None and not files.is_paused(arrived.room)
        if arrived and is_free and (push := pushing.push_of_one(read_state, arrived)):
            return push
        while True:
            backlog = Backlog(read_state.copy(), files, read_state.heard)
            was_held = self.next_was_held
            choose = partial(
                pushing.choose_push,
                talk_wakes=self._posts_since_call < MAX_IGNORED_POSTS,
                delay_repeats=trio.current_time() < self._grace_until,
                in_one_push=was_held,
            )
            push = await trio.to_thread.run_sync(choose, backlog)
            read_state.mark_empty(backlog.found_empty)
            messages = [*push.messages, *push.talk.newest]
            is_stale = (
                not read_state.still_lacks("pushed", messages)
                or any(files.is_paused(message.room) for message in messages)
                or was_held != self.next_was_held
            )
            if not is_stale:
                if push.older_mentions:
                    read_state.counted_up_to = backlog.heads
                return push

    async def _deliver(self, wake: Wake) -> bool:
        if (waker := self._route.waker) is None:
            await self._route.to_channel(pushes.content(wake, now()), pushes.meta(wake))
            return True
        # The opening line also keeps posts apart, since Claude Code drops a repeated text.
        opening = pushes.post_opening(token()[:6])
        self.posts.append(post := Post(opening, wake.push.in_full + wake.push.deferred))
        is_taken = await self._attempt(waker, pushes.post(wake, opening, waker.send_tool, now()))
        if is_taken:
            self._posts_since_call += 1
        else:
            post.is_waiting = False
        return is_taken

    async def _attempt(self, waker: Waker, text: str | None) -> bool:
        """Post `text`, or only test the waker if it is None. Return True if the host took it.

        A host that is only busy can still be woken, so senders and stall rules see no change.
        """
        is_busy = False
        problem: str | None = f"no answer within {_POST_SECONDS} s"
        with trio.move_on_after(_POST_SECONDS):
            try:
                await (waker.check() if text is None else waker.post(text))
                problem = None
            except HostBusyError:
                problem, is_busy = None, True
            except (OSError, UserError) as error:
                problem = explain(error)
        if problem is not None and self._route.working:
            log.warning("cannot wake %s by %s: %s", self._read_state.you, waker.reach, problem)
        self._route.working = problem is None
        self._read_state.update(reach=self._route.reach)
        self._host_is_busy |= is_busy
        return problem is None and not is_busy
