"""A lock for the send path, where each turn of the event loop adds latency."""

import trio


class EagerLock:
    """A FIFO lock. Unlike trio's, it yields only if it is held."""

    def __init__(self) -> None:
        self._lock = trio.StrictFIFOLock()

    async def __aenter__(self) -> None:
        if self._lock.locked():
            await self._lock.acquire()
        else:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._lock.acquire_nowait()

    async def __aexit__(self, *error: object) -> None:
        self._lock.release()
