"""Tool calls that are blocked, waiting for a message.

An arriving message is offered to each, newest call first, before it can be pushed. A waiter is not
handed the message: it is woken, and reads the files itself.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from agent_rooms.messages.message import Message


class Waiter:
    def __init__(self, wants: Callable[[Message], bool], patience: float) -> None:
        self.wants = wants
        # Whether the model has made a later call, and so is no longer waiting for this one.
        self.overtaken = False
        self._trusted_until = trio.current_time() + patience
        self._nudged = trio.Event()
        self._has_read = trio.Event()

    @property
    def maybe_abandoned(self) -> bool:
        return self.overtaken or trio.current_time() > self._trusted_until

    async def offer(self) -> None:
        """Make the call reread the files, and return once it has done so or has ended."""
        self._nudged.set()
        await self._has_read.wait()

    async def rest(self, deadline: float) -> None:
        """Report that the files held nothing, and sleep until the next offer or the deadline.

        If an offer came while the call was reading, return at once, so that it reads again.
        """
        if not self._nudged.is_set():
            self._has_read.set()
            self._has_read = trio.Event()
            with trio.move_on_at(deadline):
                await self._nudged.wait()
        self._nudged = trio.Event()

    def end(self) -> None:
        self._has_read.set()


class Waiters:
    def __init__(self) -> None:
        self._waiting: list[Waiter] = []

    @contextmanager
    def open(self, wants: Callable[[Message], bool], patience: float) -> Iterator[Waiter]:
        waiter = Waiter(wants, patience)
        self._waiting.insert(0, waiter)
        try:
            yield waiter
        finally:
            self._waiting.remove(waiter)
            waiter.end()

    def overtake(self) -> None:
        for waiter in self._waiting:
            waiter.overtaken = True

    async def offer(self, message: Message | None) -> None:
        """Wake each waiter that wants `message`, in turn. None wakes all, as after a resume."""
        for waiter in list(self._waiting):
            if message is None or waiter.wants(message):
                await waiter.offer()
