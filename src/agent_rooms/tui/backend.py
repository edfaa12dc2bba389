"""Connects the chat screen to the rooms.

It follows new messages, takes a snapshot when files change, predicts whom the typed text would
wake, and runs the screen's jobs against the hub. The hub client needs trio, which runs in guest
mode on Textual's asyncio loop. Both share one thread, so they can call each other directly.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import trio

from agent_rooms.bridge.bridge_process import keep_bridge
from agent_rooms.common import installation
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.times import SECOND
from agent_rooms.frontend import snapshot
from agent_rooms.frontend.snapshot import OtherSpace, Snapshot
from agent_rooms.frontend.watching import Debouncer, SnapshotWatcher
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import HubClient, open_hub_client
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages import history, sending
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.reports import SendReport
from agent_rooms.store.base import Base
from agent_rooms.supervisor import user_state

log = logging.getLogger(__name__)

# The minimum interval between writes of the user's presence.
_PRESENCE_SECONDS = 1
# Other spaces are polled, not watched.
_OTHER_SPACES_SECONDS = 30

Job = Callable[[HubClient], Awaitable[None]]


class Screen(Protocol):
    """Implemented by `ChatApp`."""

    def message_arrived(self, message: Message) -> None: ...

    def own_messages(self) -> Sequence[Message]: ...

    def snapshot_read(self, snapshot: Snapshot) -> None: ...

    def other_spaces_read(self, spaces: Sequence[OtherSpace]) -> None: ...

    def typed_draft(self) -> Draft | None: ...

    def forecast_made(self, report: SendReport | str) -> None: ...

    def show_notice(self, text: str, *, error: bool = False) -> None: ...

    def backend_failed(self, reason: str) -> None: ...


class Backend:
    def __init__(self, base: Base, screen: Screen) -> None:
        self._base = base
        self._screen = screen
        self._subscription = Subscription(
            history.heads(base, base.room_names()), "all", watching=True
        )
        self._jobs, self._queue = trio.open_memory_channel[Job](math.inf)
        self._ended = asyncio.Event()
        self._watcher = SnapshotWatcher(
            base, self._snapshot_read, self._warn_of_lag, screen.own_messages
        )
        self.refresh = self._watcher.refresh
        self.forecast = Debouncer()
        self._key_pressed = trio.Event()

    def start(self) -> None:
        trio.lowlevel.start_guest_run(
            self._run,
            run_sync_soon_threadsafe=asyncio.get_running_loop().call_soon_threadsafe,
            done_callback=self._done,
            host_uses_signal_set_wakeup_fd=True,
        )

    async def stop(self) -> None:
        """Finish the queued jobs, and then stop."""
        self._jobs.close()
        await self._ended.wait()

    def do(self, job: Job) -> None:
        """Queue a job. Jobs run one at a time, in order."""
        self._jobs.send_nowait(job)

    def note_key(self) -> None:
        self._key_pressed.set()

    async def _run(self) -> None:
        installation.preload_modules()
        async with open_hub_client(self._base) as hub, trio.open_nursery() as nursery:
            feed = Feed(hub, self._subscription)
            nursery.start_soon(feed.run, self._receive, self._changed)
            nursery.start_soon(self._report_presence, feed)
            nursery.start_soon(keep_bridge, hub)
            nursery.start_soon(self._read_other_spaces)
            nursery.start_soon(self._watcher.run)
            nursery.start_soon(self.forecast.serve, self._forecast)
            with self._queue:
                async for job in self._queue:
                    await job(hub)
            nursery.cancel_scope.cancel()

    async def _receive(self, message: Message) -> None:
        self._screen.message_arrived(message)
        self.refresh.request()

    async def _changed(self) -> None:
        self.refresh.request()

    async def _report_presence(self, feed: Feed) -> None:
        """Count the user as watching for two minutes after startup and after each key or click.

        Alerts are suppressed while the user is watching, so an idle screen must not count.
        """
        while True:
            self._key_pressed = trio.Event()
            deadline = trio.current_time() + user_state.WATCHING_LASTS / SECOND
            with suppress(OSError):  # At worst, the user gets a needless alert.
                user_state.mark_present(self._base)
            feed.set_watching(True)
            await trio.sleep(_PRESENCE_SECONDS)
            with trio.move_on_at(deadline):
                await self._key_pressed.wait()
            if not self._key_pressed.is_set():
                feed.set_watching(False)
                await self._key_pressed.wait()

    async def _read_other_spaces(self) -> None:
        while True:
            spaces = await trio.to_thread.run_sync(
                snapshot.other_spaces, self._base, abandon_on_cancel=True
            )
            self._screen.other_spaces_read(spaces)
            await trio.sleep(_OTHER_SPACES_SECONDS)

    def _warn_of_lag(self, error: OSError) -> None:
        self._screen.show_notice(f"The sidebar may lag behind: {explain(error)}", error=True)

    def _snapshot_read(self, taken: Snapshot) -> None:
        self._screen.snapshot_read(taken)
        self.forecast.request()

    async def _forecast(self) -> None:
        if draft := self._screen.typed_draft():
            report: SendReport | str
            try:
                report = await trio.to_thread.run_sync(sending.forecast, self._base, draft)
            except (UserError, OSError) as error:
                report = explain(error).removeprefix("Not sent: ")
            if self._screen.typed_draft():
                self._screen.forecast_made(report)

    def _done(self, outcome: Any) -> None:
        self._ended.set()
        try:
            outcome.unwrap()
        except Exception:  # Without this the screen would stay up, and show nothing new.
            log.exception("the chat screen lost the rooms")
            self._screen.backend_failed(f"The chat screen crashed. See {self._base.log}.")
