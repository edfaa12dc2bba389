"""The election is how a process finds the hub, or becomes the hub if there is none.

The hub is whichever process has its socket at `hub.sock`. To *take over* is to put our own
socket there, whether or not the old hub still runs. Suppose that three sessions, `lead`, `api` and
`web`, share a folder, and that `lead` is the hub:

1. `lead` is killed. Its socket file stays, but the connections of `api` and `web` end.
2. Both note which file is at `hub.sock` (its *identity*), and try to connect. Nobody answers.
3. Both take over. Each listens on a new socket under `tmp/`, checks that `hub.sock` is still the
   dead file, and renames its own socket over it.
4. Usually one is first, say `api`. The check of `web` then fails, and it connects to `api`. Without
   that check, every latecomer would replace a hub that works.
5. But both may pass the check before either renames. Then the later rename wins: say that of `web`.
   Now `api` serves a socket that nobody new can reach.
6. Every process watches the folder, so `api` is woken, and sees a socket that is not its own. It
   resigns, and everyone who was connected to it connects to `web`. Without the watch, an idle
   client would stay with `api`, and never hear what is sent through `web`.

Now suppose that `web` freezes, and `api` sends a message. After a second with no reply and no
heartbeat, `api` takes over by the same rename, and sends again. When `web` resumes, it resigns as
in step 6. An election lock would fail here, because a frozen holder would keep it for ever.

These are the rules:

1. Arm the watch, then identify the socket, then connect. In that order, no replacement is missed.
2. Take over if nobody answers, or the hub is silent or outdated, but only from that same socket.
3. When the socket is replaced or removed, resign if it was ours, and end every connection to it.
4. After losing a hub, a command waits 250 ms before it takes over, so that an MCP server wins.

Two processes may both act as the hub for a moment. `hub/room_writer.py` shows why that is safe.
"""

import logging
from contextlib import suppress
from weakref import WeakSet

import trio

from agent_rooms.common.errors import UserError, explain
from agent_rooms.hub import heartbeat, hub_socket
from agent_rooms.hub.connection import Connection
from agent_rooms.hub.listener import serve_hub
from agent_rooms.hub.watch import Watch
from agent_rooms.store.base import Base

log = logging.getLogger(__name__)

# Seconds to wait after the socket has vanished, so that an `rm -rf` of the folder can finish.
RESET_GRACE = 0.1
# Seconds that a command waits, so that an MCP server, which lives longer, takes over first.
COMMAND_DELAY = 0.25


class Election:
    """Gives one process its connections to the hub, and runs the hub if the process wins."""

    def __init__(self, base: Base, watch: Watch, nursery: trio.Nursery, *, server: bool) -> None:
        self._base = base
        self._nursery = nursery
        self._delay = 0 if server else COMMAND_DELAY
        self.watch = watch
        self._connections: WeakSet[Connection] = WeakSet()
        # Set while this process is the hub.
        self._serving: tuple[hub_socket.HubSocket, trio.CancelScope] | None = None
        self._connecting = trio.Lock()
        self._had_hub = False
        self._changed = trio.Event()

    async def keep_watching(self, task_status: trio.TaskStatus[None]) -> None:
        """Apply rule 3 whenever the folder changes, and wake the callers of `folder_changed`."""
        self.watch.arm()
        task_status.started()
        while True:
            await self.watch.wait()
            self.watch.arm()
            with suppress(OSError):
                self._drop_replaced_hub()
            self._changed.set()
            self._changed = trio.Event()

    async def folder_changed(self) -> None:
        await self._changed.wait()

    async def connect(self, *, replacing: Connection | None = None) -> Connection:
        """Connect to the hub, taking over first if there is none.

        `replacing` is a connection to a silent or outdated hub, which is replaced if it still has
        `hub.sock`. A hub with a full backlog is retried for `heartbeat.PATIENCE` seconds.
        """
        async with self._connecting:
            with hub_socket.explain_sandbox_errors(self._base.socket):
                for _ in range(int(heartbeat.PATIENCE / heartbeat.INTERVAL)):
                    with suppress(hub_socket.BacklogFull):
                        return await self._connect(replacing)
                    await trio.sleep(heartbeat.INTERVAL)
                return await self._connect(replacing)

    async def _connect(self, replacing: Connection | None) -> Connection:
        # Pause before taking over only after losing a hub, and only once. On a first connection
        # there is no server to wait for: a live one would already have taken over.
        should_pause = self._had_hub and replacing is None
        while True:
            identity = hub_socket.identify(self._base.socket)
            unusable = replacing is not None and replacing.identity == identity
            if identity and not unusable and (connection := self._try_connecting(identity)):
                return connection
            pause = self._delay if identity else max(self._delay, RESET_GRACE)
            if pause and should_pause:
                should_pause = False
                await trio.sleep(pause)
                continue
            if unusable:
                why = "silent or outdated"
            elif identity:
                why = "dead"
            else:
                why = "missing"
            self._take_over(identity, why)
            await trio.lowlevel.checkpoint()

    def _try_connecting(self, identity: hub_socket.SocketId) -> Connection | None:
        """Connect to the socket with this identity. Return None if it is dead or replaced."""
        connected = hub_socket.connect(self._base.socket)
        if connected is None:
            return None
        self.watch.arm()  # The folder may be newer than the watch.
        if hub_socket.identify(self._base.socket) != identity:
            connected.close()
            return None
        connection = Connection(self._base, connected, identity)
        self._connections.add(connection)
        self._had_hub = True
        return connection

    def _take_over(self, identity: hub_socket.SocketId | None, why: str) -> None:
        """Become the hub, unless the socket is no longer the one with this identity."""
        try:
            with hub_socket.explain_sandbox_errors(self._base.socket):
                taken = self._base.retry_if_disk_full(
                    lambda: hub_socket.take_over(self._base, identity)
                )
        except OSError as error:
            raise UserError(f"There is no hub, and none can start. {explain(error)}") from None
        if taken:
            self._resign()
            log.info("became the hub: the socket was %s", why)
            self._serving = taken, trio.CancelScope()
            self._nursery.start_soon(self._serve, *self._serving)

    async def _serve(self, taken: hub_socket.HubSocket, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await serve_hub(self._base, taken)
        except Exception:
            log.exception("the hub failed")

    def _drop_replaced_hub(self) -> None:
        identity = hub_socket.identify(self._base.socket)
        if self._serving and self._serving[0].identity != identity:
            self._resign()
        for connection in self._connections:
            if connection.identity != identity:
                connection.interrupt()

    def _resign(self) -> None:
        if self._serving:
            log.info("resigned as the hub: the socket was replaced or removed")
            self._serving[1].cancel()
            self._serving = None
