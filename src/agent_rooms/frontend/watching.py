"""Takes a new snapshot whenever one of the files that it is read from changes."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress

import trio

from agent_rooms.common.file_watch import Changes
from agent_rooms.frontend import snapshot
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.messages.message import Message
from agent_rooms.session.views import AgentView
from agent_rooms.store.base import Base

# This lets one snapshot cover a burst of changes. Also, the kernel reports that a lock file was
# closed just before it releases the lock.
_DEBOUNCE_SECONDS = 0.05
# To limit CPU use, a debouncer sleeps for this multiple of each run's duration.
_REST_FACTOR = 4
_MAX_REST_SECONDS = 2


class Debouncer:
    """Runs work on request. Requests made before a run starts are merged into it."""

    def __init__(self) -> None:
        self._send_request, self._requests = trio.open_memory_channel[None](1)

    def request(self) -> None:
        if not self._send_request.statistics().current_buffer_used:
            self._send_request.send_nowait(None)

    async def serve(self, work: Callable[[], Awaitable[None]]) -> None:
        async for _ in self._requests:
            await trio.sleep(_DEBOUNCE_SECONDS)
            with suppress(trio.WouldBlock):
                self._requests.receive_nowait()  # This run covers any request made meanwhile.
            began = trio.current_time()
            await work()
            await trio.sleep(min(_MAX_REST_SECONDS, _REST_FACTOR * (trio.current_time() - began)))


class SnapshotWatcher:
    def __init__(
        self,
        base: Base,
        on_snapshot: Callable[[Snapshot], None],
        on_error: Callable[[OSError], None],
        sent: Callable[[], Sequence[Message]] = tuple,
    ) -> None:
        """`sent` returns the messages whose receipts are wanted."""
        self._base = base
        self._on_snapshot, self._on_error, self._sent = on_snapshot, on_error, sent
        self._changes: Changes | None = None
        self._agents: Sequence[AgentView] = ()
        # For the changes that no watch reports, such as a new message or the passing of time.
        self.refresh = Debouncer()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_watching)
            nursery.start_soon(self.refresh.serve, self._take_snapshot)

    async def _keep_watching(self) -> None:
        """Request a snapshot at startup, and whenever a watched file or process changes."""
        with suppress(OSError):
            snapshot.prepare_sources(self._base)
        try:
            with closing(Changes()) as self._changes:
                while True:
                    self.refresh.request()
                    await self._changes.wait()
                    await trio.sleep(_DEBOUNCE_SECONDS)
        except OSError as error:
            self._on_error(error)
        finally:
            self._changes = None

    async def _take_snapshot(self) -> None:
        """Set the watches and then read a snapshot, so that no change is missed in between."""
        watched_pids = snapshot.pids(self._agents)
        try:
            paths = await trio.to_thread.run_sync(snapshot.sources, self._base, self._agents)
            if self._changes:
                self._changes.arm(dict.fromkeys(paths, "writes"), watched_pids.values())
        except OSError as error:
            self._on_error(error)
        sent = self._sent()
        try:
            taken = await trio.to_thread.run_sync(
                snapshot.take, self._base, sent, abandon_on_cancel=True
            )
        except OSError as error:
            self._on_error(error)
            return
        if snapshot.pids(taken.agents) != watched_pids:
            self.refresh.request()  # Run again, so that new agents are watched too.
        self._agents = taken.agents
        self._on_snapshot(taken)
