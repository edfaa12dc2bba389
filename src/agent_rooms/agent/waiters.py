"""Tool calls that block for a message. Each gets its chance before a push, the newest first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from agent_rooms.core.messages.message import Message


class Waiter:
    def __init__(self, wants: Callable[[Message], bool], patience: float) -> None:
        self.wants = wants
        self.overtaken = False
        self._trusted_until = trio.current_time() + patience
        self._nudged = trio.Event()
        self._looked = trio.Event()

    @property
    def is_doubtful(self) -> bool:
        """Whether the host may have given up on this call without a word."""
        return self.overtaken or trio.current_time() > self._trusted_until

    async def offer(self) -> None:
        """Have it look at the files, and return once it has, or has ended."""
        self._nudged.set()
        await self._looked.wait()

    async def rest(self, deadline: float) -> None:
        """After a look that found nothing: return when another is called for."""
        if not self._nudged.is_set():
            self._looked.set()
            self._looked = trio.Event()
            with trio.move_on_at(deadline):
                await self._nudged.wait()
        self._nudged = trio.Event()

    def end(self) -> None:
        self._looked.set()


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
        """Without a message, each looks again: a resume may have freed something."""
        for waiter in list(self._waiting):
            if message is None or waiter.wants(message):
                await waiter.offer()
