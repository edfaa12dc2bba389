"""The link to other machines: what the person chose, and what the bridge has found.

`link.json` lies in the base folder itself, which every session watches. What the bridge rewrites
all day is in `bridge/`, which nobody does.
"""

import os
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from attrs import field, frozen

from agent_rooms.core.agents.views import AgentView
from agent_rooms.core.errors import Refusal
from agent_rooms.store.base import Base, pretty, read_value, token
from agent_rooms.store.flock import FileLock, is_locked


@frozen(kw_only=True)
class Link:
    """`rooms` maps each shared room to its newest `at` when sharing began."""

    url: str
    machine: str
    id: str
    token: str = field(default="", repr=False)
    credentials: str = ""
    ca: str = ""
    rooms: dict[str, int] = field(factory=dict)

    @property
    def exposes_secret(self) -> bool:
        """Whether a secret may go to another host with nothing to insist on TLS."""
        parts = urlsplit(self.url)
        local = parts.hostname == "localhost"
        with suppress(ValueError):
            local = local or ip_address(parts.hostname or "").is_loopback
        return bool(self.token or self.credentials) and not (
            local or self.ca or parts.scheme == "tls"
        )


@frozen
class Machine:
    """Another machine, as it last described itself. `heard` is on our clock."""

    heard: int
    rooms: tuple[str, ...]
    agents: tuple[AgentView, ...]
    # For each room, the agents that talk there wakes with no mention.
    listeners: dict[str, tuple[str, ...]] = field(factory=dict)


@frozen(kw_only=True)
class Health:
    """`bridge/health.json`. A running bridge writes it every few seconds, `at` that time."""

    pid: int = 0
    at: int = 0
    problem: str = "connecting"
    machines: dict[str, Machine] = field(factory=dict)


def folder(base: Base) -> Path:
    return base.path / "bridge"


def load(base: Base) -> Link | None:
    """The link; None if there is none; a refusal, which quotes nothing, if it is damaged."""
    try:
        return read_value(Link, base.link)
    except Refusal:
        raise Refusal(f"{base.link} is damaged. Run agent-rooms connect again.") from None


def read(base: Base) -> Link | None:
    if os.access(base.link, os.F_OK):  # Every send asks, and most folders have none.
        with suppress(Refusal):
            return load(base)
    return None


def require(base: Base) -> Link:
    if link := load(base):
        return link
    raise Refusal("There is no link. First run: agent-rooms connect URL --machine LABEL")


def machine_id(base: Base) -> str:
    """What tells this folder from another with its label. It outlasts a link, as records do."""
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
