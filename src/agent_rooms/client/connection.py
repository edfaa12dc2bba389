"""A client's connection to one particular hub."""

import socket
from contextlib import suppress

import trio

from agent_rooms.core.convert import Data, load
from agent_rooms.core.errors import Refusal
from agent_rooms.core.wire import frames
from agent_rooms.core.wire.requests import PROTOCOL, Status, accepted, request
from agent_rooms.hub import heartbeat
from agent_rooms.hub.seat import SocketId
from agent_rooms.store.base import Base
from agent_rooms.streams import LineReader, LineWriter

_STEPS = 4


class Lost(Exception):
    """The connection ended, or its hub was replaced."""


class Unfit(Lost):
    """The hub is there, and must be deposed."""


class Silent(Unfit):
    """The hub owes a reply, and has said nothing for too long."""


class Outdated(Unfit):
    """The hub speaks an older protocol than we need."""


class Connection:
    def __init__(self, base: Base, connected: socket.socket, identity: SocketId | None) -> None:
        self.identity = identity
        self._heartbeat = heartbeat.path_of(base, identity)
        self._socket = connected
        self.reader = LineReader(connected.fileno())
        self._writer = LineWriter(connected.fileno())
        # A connection has one hub for life, so what it has said of itself stays true.
        self.protocol = 1

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    async def greet(self, deadline: float, needed: int = 1) -> Status:
        """Ask the hub what it is. It must speak protocol `needed`, or a later one."""
        self.post(request("status"))
        status = load(Status, accepted(await self.receive(deadline)))
        self.protocol = status.protocol
        if self.protocol < needed:
            raise Outdated
        return status

    def post(self, request: Data) -> None:
        """Start sending. `receive` finishes the job, and reports any failure."""
        if not self.closed:
            with suppress(OSError):
                self._writer.write(frames.encode({**request, "v": PROTOCOL}))

    async def receive(self, deadline: float | None) -> Data:
        """The next line from the hub, which has `deadline` seconds if it owes one.

        The time runs in steps, and starts again whenever the hub's pulse has moved. If this process
        was the frozen one, only one step ends as it thaws, and the hub still has the others.
        """
        if deadline is None:
            return await self._receive()
        steps, beat, waited = _STEPS, None, 0.0
        while steps and waited < max(deadline, heartbeat.PATIENCE):
            with trio.move_on_after(deadline / _STEPS):
                return await self._receive()
            earlier, beat = beat, heartbeat.last_beat(self._heartbeat)
            steps = steps - 1 if earlier in (None, beat) else _STEPS
            waited += deadline / _STEPS
        raise Silent

    async def _receive(self) -> Data:
        while not self.closed:
            try:
                with suppress(ConnectionError):  # The hub may have said why before it hung up.
                    await self._writer.flush()
                line = await self.reader.receive()
            except (OSError, trio.ClosedResourceError):
                break
            if line is None:
                break
            with suppress(Refusal):  # Half a line from a dying hub, which its successor repeats.
                return frames.decode(line)
        raise Lost

    def interrupt(self) -> None:
        """Make the connection end, without closing a descriptor that a task may be using."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
