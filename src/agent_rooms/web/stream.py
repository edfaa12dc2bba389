"""The event stream of one open page. Each event has the parts of the view that have changed."""

from collections.abc import Callable

import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agent_rooms.clock import now
from agent_rooms.common import frames
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.web import views
from agent_rooms.web.live import REFRESH_SECONDS, Live

# To limit CPU use, a stream sleeps for this multiple of each render's duration.
_REST_FACTOR = 2
_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


class ViewStream(Response):
    """It ends when the browser hangs up or is unpaired, or when `scope` is cancelled."""

    def __init__(
        self, live: Live, scene_of: Callable[[Snapshot], views.Scene], is_paired: Callable[[], bool]
    ) -> None:
        self._live, self._scene_of, self._is_paired = live, scene_of, is_paired
        self.scope = trio.CancelScope()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS]})
        with self.scope, self._live.open_page():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_events, send)
                while (await receive())["type"] != "http.disconnect":
                    pass
                self.scope.cancel()
        await send({"type": "http.response.body", "body": b""})

    async def _send_events(self, send: Send) -> None:
        """Send an event even if nothing has changed, so that the page can detect a dead link."""
        shown: dict[str, str] = {}
        while self._is_paired():
            changed, began = self._live.changed, trio.current_time()
            if snapshot := self._live.snapshot:
                parts, counts = await trio.to_thread.run_sync(
                    views.render, self._scene_of(snapshot), abandon_on_cancel=True
                )
                new = {key: html for key, html in parts.items() if shown.get(key) != html}
                event = {"now": now(), "order": list(parts), "parts": new, "counts": counts}
                shown, took = parts, trio.current_time() - began
                body = b"data: %b\n" % frames.encode(event)
                await send({"type": "http.response.body", "body": body, "more_body": True})
                await trio.sleep(_REST_FACTOR * took)
            with trio.move_on_after(REFRESH_SECONDS):
                await changed.wait()
        self.scope.cancel()
