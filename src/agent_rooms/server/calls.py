"""Runs each tool call as a trio task that the host can cancel.

Most sessions never call a tool, so the SDK is loaded only when a session gets a name or a model
makes a call. Hook calls bypass it.
"""

import gc
import itertools
import sys
from collections.abc import Awaitable, Callable

import trio

from agent_rooms.common import installation
from agent_rooms.common.convert import Data
from agent_rooms.hub.protocol import RESTART
from agent_rooms.server import jsonrpc
from agent_rooms.server.service import Service
from agent_rooms.server.stdio import Stdio

# Bounds memory use if a host never reads or never cancels.
MAX_OPEN = 256
# At the limit, a new call waits for another to end, which is quick in a burst. After this many
# seconds without a change, the open calls must be long waits, and the new one is rejected.
PATIENCE = 2.0
# Well under the 60 s of silence after which some hosts give up on a call.
PROGRESS_EVERY = 20.0
# Python's thread switch interval while the SDK is imported, in seconds. The event loop waits this
# long for the GIL after each system call, and a hub makes dozens of those for one send.
_SWITCH_WHILE_LOADING = 0.0002
_FOR_A_CALL = ("agent_rooms.session.agent", "agent_rooms.server.sdk")

# Called with a request's answer, or with None if it gets none.
Reply = Callable[[Data | None], Awaitable[None]]


class Calls:
    def __init__(self, nursery: trio.Nursery, stdio: Stdio, service: Service) -> None:
        self._nursery, self._stdio, self._service = nursery, stdio, service
        self._open: dict[trio.CancelScope, str] = {}
        self._last_change = trio.current_time()
        self._ended = trio.lowlevel.ParkingLot()
        self._sdk: Callable[[Data], Awaitable[Data]] | None = None
        self._loading: trio.Event | None = None
        self._lock = trio.StrictFIFOLock()

    async def begin(self, request: Data, hello: Data, reply: Reply) -> None:
        """Start a call, or refuse it if too many are open. `hello` is the SDK's handshake."""
        by_model = self._service.caller(request["params"]["name"]) == "model"
        # Hooks get a higher limit, since a refused one would show as a failure in the user's turn.
        limit = MAX_OPEN if by_model else 2 * MAX_OPEN
        if len(self._open) >= limit:
            await self._loaded()
            await self._wait_for_fewer(limit, self._last_change + PATIENCE)
        if len(self._open) >= limit:
            text = f"{limit} calls are open, which is the limit. Cancel one, or let one end."
            await reply(jsonrpc.tool_result(text, True))
            return
        if by_model:
            self.load_sdk(hello)
        scope = trio.CancelScope()
        self._open[scope] = str(request["id"])
        self._last_change = trio.current_time()
        run = self._call_sdk if by_model else self._call_service
        self._nursery.start_soon(self._serve, run, request["params"], scope, reply)

    def load_sdk(self, hello: Data) -> None:
        if self._loading is None:
            self._loading = trio.Event()
            self._nursery.start_soon(self._load, hello, self._loading)

    def cancel(self, request_id: object) -> None:
        for scope, open_id in self._open.items():
            if open_id == str(request_id):
                scope.cancel()
                self._last_change = trio.current_time()

    async def finish(self, seconds: float) -> None:
        """Give the open calls this long to end, not counting the SDK's import."""
        if self._open:
            await self._loaded()
        await self._wait_for_fewer(1, trio.current_time() + seconds)

    async def _wait_for_fewer(self, calls: int, deadline: float) -> None:
        with trio.move_on_at(deadline):
            while len(self._open) >= calls:
                await self._ended.park()

    async def _serve(
        self,
        run: Callable[[Data], Awaitable[Data]],
        params: Data,
        scope: trio.CancelScope,
        reply: Reply,
    ) -> None:
        answer = None
        progress = trio.CancelScope()
        if (token := jsonrpc.id_in(params.get("_meta"), "progressToken")) is not None:
            self._nursery.start_soon(self._show_progress, token, progress)
        with scope:
            answer = await run(params)
        progress.cancel()
        if scope.cancel_called:
            self._service.call_cancelled()
        await reply(None if scope.cancel_called else answer)
        del self._open[scope]
        self._ended.unpark_all()

    async def _show_progress(self, token: int | str, scope: trio.CancelScope) -> None:
        with scope:
            for count in itertools.count(1):
                await trio.sleep(PROGRESS_EVERY)
                params = {"progressToken": token, "progress": count}
                await self._stdio.write(jsonrpc.notification("notifications/progress", params))

    async def _call_service(self, params: Data) -> Data:
        arguments, meta = params.get("arguments") or {}, params.get("_meta") or {}
        return jsonrpc.tool_result(*await self._service.call(params["name"], arguments, meta))

    async def _call_sdk(self, params: Data) -> Data:
        if self._sdk is None or self._lock.locked():
            async with self._lock:  # Calls that arrived during the import start in order.
                await self._loaded()
        return await self._sdk(params) if self._sdk else jsonrpc.tool_result(RESTART, True)

    async def _loaded(self) -> None:
        if self._loading is not None:
            await self._loading.wait()

    async def _load(self, hello: Data, loaded: trio.Event) -> None:
        if await trio.to_thread.run_sync(import_sdk):
            from agent_rooms.server.sdk import start_sdk

            self._sdk = await start_sdk(self._nursery, self._service, hello)
        else:
            self._service.outdated()
        self._last_change = trio.current_time()
        loaded.set()


def import_sdk() -> bool:
    """Import the SDK. Return False if an upgrade has replaced the files.

    This runs in a thread, and must not stall the event loop, which may be the hub. Garbage
    collection is off meanwhile, because a collection holds the GIL throughout.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_WHILE_LOADING)
    gc.disable()
    is_imported = installation.preload_modules(*_FOR_A_CALL)
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(usual)
    return is_imported
