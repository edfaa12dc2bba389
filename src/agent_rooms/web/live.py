"""Follows the rooms for the open pages, and tells them when to render again."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from agent_rooms.common.errors import explain
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.frontend.watching import SnapshotWatcher
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages import history
from agent_rooms.messages.message import Message

log = logging.getLogger(__name__)

# Ages, costs and standings change with no event, so a snapshot is taken at least this often.
REFRESH_SECONDS = 15


class Live:
    """It takes snapshots only while a page is open, since `web` runs all night with none."""

    def __init__(self, hub: HubClient) -> None:
        self._hub = hub
        self._watcher = SnapshotWatcher(hub.base, self._snapshot_read, self._failed)
        self._pages = 0
        self._page_opened = trio.Event()
        # None from when it stops following until the next snapshot.
        self.snapshot: Snapshot | None = None
        # Why the page may be out of date, or "".
        self.problem = ""
        # Set at the next change, and then replaced.
        self.changed = trio.Event()

    def notify(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    async def refresh(self) -> None:
        self._watcher.refresh.request()

    @contextmanager
    def open_page(self) -> Iterator[None]:
        self._pages += 1
        self._page_opened.set()
        try:
            yield
        finally:
            self._pages -= 1

    async def run(self) -> None:
        base = self._hub.base
        while True:
            async with trio.open_nursery() as nursery:
                feed = Feed(self._hub, Subscription(history.heads(base, base.room_names()), "all"))
                nursery.start_soon(feed.run, self._receive, self.refresh)
                nursery.start_soon(self._watcher.run)
                await trio.sleep(REFRESH_SECONDS)
                while self._pages:
                    self.problem = ""
                    await self.refresh()
                    await trio.sleep(REFRESH_SECONDS)
                self._page_opened = trio.Event()
                nursery.cancel_scope.cancel()
            self.snapshot = None
            await self._page_opened.wait()

    async def _receive(self, message: Message) -> None:
        self.notify()  # A room's view reads its messages itself, and need not wait for a snapshot.
        await self.refresh()

    def _snapshot_read(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.notify()

    def _failed(self, error: OSError) -> None:
        log.warning("the web page cannot follow the folder: %s", error)
        self.problem = f"This page may lag behind: {explain(error)}"
        self.notify()
