"""Finding the hub, or becoming it.

Arm the watch, look at the socket, connect. If nobody answers, put our own socket there. Two
processes may both do so: the later rename wins, and the watch tells the other to resign.
"""

import logging
from contextlib import suppress
from weakref import WeakSet

import trio

from agent_rooms.client.connection import Connection
from agent_rooms.client.watch import Watch
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.wire.requests import PROTOCOL
from agent_rooms.hub import heartbeat, seat
from agent_rooms.hub.listener import serve_hub
from agent_rooms.store.base import Base

log = logging.getLogger(__name__)

# After something vanishes, the `rm -rf` that may be running gets this long to finish.
RESET_GRACE = 0.1
# A command lets MCP servers, which live longer, stand first.
COMMAND_DELAY = 0.25


class Election:
    def __init__(self, base: Base, watch: Watch, nursery: trio.Nursery, *, server: bool) -> None:
        self._base = base
        self._nursery = nursery
        self._delay = 0 if server else COMMAND_DELAY
        # A server deposes any older hub. A command is soon gone, so it puts up with one if it can.
        self.protocol_needed = PROTOCOL if server else 1
        self.watch = watch
        self._connections: WeakSet[Connection] = WeakSet()
        self._term: tuple[seat.Seat, trio.CancelScope] | None = None
        self._connecting = trio.Lock()
        self._had_hub = False
        self._changed = trio.Event()

    async def keep_watching(self, task_status: trio.TaskStatus[None]) -> None:
        self.watch.arm()
        task_status.started()
        while True:
            await self.watch.wait()
            self.watch.arm()
            with suppress(OSError):
                self._let_go_of_the_replaced()
            self._changed.set()
            self._changed = trio.Event()

    async def folder_changed(self) -> None:
        await self._changed.wait()

    async def connect(self, *, depose: Connection | None = None) -> Connection:
        """Connect to the hub, standing if there is none or if it is the one behind `depose`."""
        async with self._connecting:
            with seat.blaming_the_sandbox(self._base.socket):
                for _ in range(int(heartbeat.PATIENCE / heartbeat.INTERVAL)):
                    with suppress(seat.Crowded):
                        return await self._connect(depose)
                    await trio.sleep(heartbeat.INTERVAL)
                return await self._connect(depose)

    async def _connect(self, depose: Connection | None) -> Connection:
        # On a first connection nobody is about to stand: a live server would have by now.
        waited = not self._had_hub or depose is not None
        while True:
            identity = seat.identify(self._base.socket)
            unfit = depose is not None and depose.identity == identity
            if identity and not unfit and (connection := self._try(identity)):
                return connection
            pause = self._delay if identity else max(self._delay, RESET_GRACE)
            if pause and not waited:
                waited = True
                await trio.sleep(pause)
                continue
            self._stand(
                identity, "silent or outdated" if unfit else "dead" if identity else "missing"
            )
            await trio.lowlevel.checkpoint()

    def _try(self, identity: seat.SocketId) -> Connection | None:
        connected = seat.connect(self._base.socket)
        if connected is None:
            return None
        self.watch.arm()  # The folder may be newer than the watch.
        if seat.identify(self._base.socket) != identity:
            connected.close()
            return None
        connection = Connection(self._base, connected, identity)
        self._connections.add(connection)
        self._had_hub = True
        return connection

    def _stand(self, identity: seat.SocketId | None, why: str) -> None:
        try:
            with seat.blaming_the_sandbox(self._base.socket):
                taken = self._base.insist(lambda: seat.take_seat(self._base, identity))
        except OSError as error:
            raise Refusal(f"There is no hub, and none can start. {explain(error)}") from None
        if taken:
            self._resign()
            log.info("became the hub: the socket was %s", why)
            self._term = taken, trio.CancelScope()
            self._nursery.start_soon(self._serve, *self._term)

    async def _serve(self, taken: seat.Seat, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await serve_hub(self._base, taken)
        except Exception:
            log.exception("the hub failed")

    def _let_go_of_the_replaced(self) -> None:
        identity = seat.identify(self._base.socket)
        if self._term and self._term[0].identity != identity:
            self._resign()
        for connection in self._connections:
            if connection.identity != identity:
                connection.interrupt()

    def _resign(self) -> None:
        if self._term:
            log.info("resigned as the hub: the socket was replaced or removed")
            self._term[1].cancel()
            self._term = None
