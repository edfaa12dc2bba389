"""A client's connection to one hub, with a timeout for a hub that stops answering."""

import socket
from contextlib import suppress

import trio

from agent_rooms.common import frames
from agent_rooms.common.convert import Data, load
from agent_rooms.common.errors import UserError
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.hub import heartbeat
from agent_rooms.hub.hub_socket import SocketId
from agent_rooms.hub.protocol import PROTOCOL, Status, accepted, request
from agent_rooms.store.base import Base

_STEPS = 4


class Lost(Exception):
    """The connection ended, or its hub was replaced."""


class UnusableHub(Lost):
    """The hub must be replaced: it is silent, or its protocol is older than ours."""


class Silent(UnusableHub):
    """The hub missed the deadline for a reply."""


class Connection:
    def __init__(self, base: Base, connected: socket.socket, identity: SocketId | None) -> None:
        self.identity = identity
        self._heartbeat = heartbeat.path_of(base, identity)
        self._socket = connected
        self.reader = LineReader(connected.fileno())
        self._writer = LineWriter(connected.fileno())
        # A connection never changes hub, so its protocol is checked only once.
        self.is_greeted = False

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    async def greet(self, deadline: float) -> None:
        if (await self.status(deadline)).protocol < PROTOCOL:
            raise UnusableHub
        self.is_greeted = True

    async def status(self, deadline: float) -> Status:
        self.post(request("status"))
        return load(Status, accepted(await self.receive(deadline)))

    def post(self, request: Data) -> None:
        """Start sending a request. `receive` flushes the rest, and reports any failure."""
        if not self.closed:
            with suppress(OSError):
                self._writer.write(frames.encode({**request, "v": PROTOCOL}))

    async def receive(self, deadline: float | None) -> Data:
        """Return the next line from the hub, or raise `Silent` after `deadline` seconds.

        Pass None if no reply is due. Each heartbeat restarts the deadline, up to
        `heartbeat.PATIENCE` in all. The wait has 4 steps: a single timer would expire as soon as a
        suspended client resumed, and it would replace a healthy hub.
        """
        if deadline is None:
            return await self._receive()
        steps_left, beat, waited = _STEPS, None, 0.0
        while steps_left and waited < max(deadline, heartbeat.PATIENCE):
            with trio.move_on_after(deadline / _STEPS):
                return await self._receive()
            earlier, beat = beat, heartbeat.last_beat(self._heartbeat)
            has_beaten = earlier is not None and beat != earlier
            steps_left = _STEPS if has_beaten else steps_left - 1
            waited += deadline / _STEPS
        raise Silent

    async def _receive(self) -> Data:
        while not self.closed:
            try:
                with suppress(ConnectionError):  # The hub may have sent an error before closing.
                    await self._writer.flush()
                line = await self.reader.receive()
            except (OSError, trio.ClosedResourceError):
                break
            if line is None:
                break
            # A dying hub may leave half a line. Skip it: the next hub sends it again.
            with suppress(UserError):
                return frames.decode(line)
        raise Lost

    def interrupt(self) -> None:
        """Shut the socket down, without closing a descriptor that a task may be using."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
