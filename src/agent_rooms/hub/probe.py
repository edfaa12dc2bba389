"""Asks the hub for its status, without starting or replacing a hub."""

import time
from typing import Literal

from attrs import field, frozen

from agent_rooms.common.convert import RARE
from agent_rooms.hub import heartbeat, hub_socket
from agent_rooms.hub.connection import Connection, Lost
from agent_rooms.store.base import Base


@frozen
class HubHealth:
    state: Literal["running", "silent", "none"]
    pid: int | None = None
    version: str | None = None
    round_trip_ms: float | None = None
    watched: tuple[str, ...] = field(default=(), metadata=RARE)

    def __str__(self) -> str:
        if self.state == "running":
            return f"pid {self.pid}, version {self.version}, round trip {self.round_trip_ms} ms"
        if self.state == "silent":
            return "not answering; the next send will replace it"
        return "none running; the next session or send will start one"


async def probe(base: Base) -> HubHealth:
    connected = hub_socket.connect(base.socket)
    if connected is None:
        return HubHealth("none")
    with connected:
        connection = Connection(base, connected, hub_socket.identify(base.socket))
        start = time.perf_counter()
        try:
            status = await connection.status(heartbeat.DEADLINE)
        except Lost:
            return HubHealth("silent")
    elapsed = round(1000 * (time.perf_counter() - start), 1)
    return HubHealth("running", status.pid, status.version, elapsed, status.watching)
