"""This module stores the link to other machines: what the person chose, and what the bridge found.

`link.json` lies in the base folder itself, which every session watches. What the bridge rewrites
all day is in `bridge/`, which nobody watches.
"""

import os
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from attrs import field, frozen

from agent_rooms.core.agents.views import AgentView
from agent_rooms.core.errors import Refusal
from agent_rooms.core.work.remote import RemoteWork
from agent_rooms.store.base import Base, pretty, read_value, token
from agent_rooms.store.flock import FileLock, is_locked


@frozen(kw_only=True)
class Link:
    """A link names a NATS server, and the rooms that this folder shares through it.

    `rooms` maps each shared room to its newest `at` when sharing began.
    """

    url: str
    machine: str
    id: str
    token: str = field(default="", repr=False)
    credentials: str = ""
    ca: str = ""
    rooms: dict[str, int] = field(factory=dict)

    @property
    def exposes_secret(self) -> bool:
        """Say whether a secret may go to another host with nothing to insist on TLS."""
        parts = urlsplit(self.url)
        local = parts.hostname == "localhost"
        with suppress(ValueError):
            local = local or ip_address(parts.hostname or "").is_loopback
        has_secret = bool(self.token or self.credentials)
        requires_tls = bool(self.ca) or parts.scheme == "tls"
        return has_secret and not local and not requires_tls


@frozen
class Machine:
    """This is another machine, as it last described itself. `heard` is on our clock."""

    heard: int
    rooms: tuple[str, ...]
    agents: tuple[AgentView, ...]
    # For each room, the agents whom any message there wakes, even one that does not mention them.
    listeners: dict[str, tuple[str, ...]] = field(factory=dict)
    # How each agent's work stands. A machine of version 0.2.0 does not say.
    work: dict[str, RemoteWork] = field(factory=dict)


@frozen(kw_only=True)
class Health:
    """This is the content of `bridge/health.json`, which a running bridge writes every few seconds.

    `at` is the time of that write. `problem` is empty while the link is up.
    """

    pid: int = 0
    at: int = 0
    problem: str = "connecting"
    machines: dict[str, Machine] = field(factory=dict)


def folder(base: Base) -> Path:
    return base.path / "bridge"


def load(base: Base) -> Link | None:
    """Read the link. Return None if there is none, and refuse a damaged one.

    The refusal quotes nothing from the file, which may hold a token.
    """
    try:
        return read_value(Link, base.link)
    except Refusal:
        raise Refusal(f"{base.link} is damaged. Run agent-rooms connect again.") from None


def read(base: Base) -> Link | None:
    """Read the link, and count a damaged one as none."""
    if os.access(base.link, os.F_OK):  # Every send asks, and most folders have none.
        with suppress(Refusal):
            return load(base)
    return None


def require(base: Base) -> Link:
    if link := load(base):
        return link
    raise Refusal("There is no link. First run: agent-rooms connect URL --machine LABEL")


def machine_id(base: Base) -> str:
    """Return the id that tells this folder from another with the same label, making it if need be.

    The id outlasts a link, because the records on the server do.
    """
    file = folder(base) / "id"
    if not file.exists():
        base.replace(file, token().encode())
    return file.read_bytes().decode(errors="replace").strip()


def write(base: Base, link: Link) -> None:
    base.replace(base.link, pretty(link))


def read_health(base: Base) -> Health:
    with suppress(Refusal):
        return read_value(Health, folder(base) / "health.json") or Health()
    return Health()


def write_health(base: Base, health: Health) -> None:
    base.replace(folder(base) / "health.json", pretty(health))


def bridge_lock(base: Base, fd: int | None = None) -> FileLock:
    """Open the lock that a folder's one bridge holds, or take over `fd` from the parent process."""
    return FileLock(base.path / "bridge.lock", fd)


def has_bridge(base: Base) -> bool:
    return is_locked(base.path / "bridge.lock")
