"""Helpers for driving real servers, shared by the scripts and the tests."""

import json
import socket
import struct
import sys
from pathlib import Path

from agent_rooms.clock import now
from agent_rooms.common import times


def hub_pid(base: Path) -> int | None:
    """Return the pid that listens at `hub.sock`. The kernel answers, even for a frozen hub."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(base / "hub.sock"))
        except OSError:
            return None
        if sys.platform == "darwin":
            return probe.getsockopt(0, 2)  # SOL_LOCAL and LOCAL_PEERPID.
        return struct.unpack("iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def fill_room(base: Path, room: str, count: int, text="message {}", age=times.HOUR, **fields):
    """Write `count` message files, as if they had been sent `age` ago."""
    folder = base / "rooms" / room
    for path in (base, base / "rooms", folder):
        path.mkdir(0o700, exist_ok=True)
    start = now() - age
    for seq in range(1, count + 1):
        message = {
            "from": "writer",
            "room": room,
            "text": text.format(seq),
            "depth": 0,
            "ts": times.iso(start + seq),
            "seq": seq,
            "at": start + seq,
            "id": f"{room}-{seq}",
            "kind": "agent",
            "mentions": [],
            "reply_to": None,
        }
        (folder / f"{seq:010}.json").write_text(json.dumps(message | fields, indent=2))
