"""Stores the link to other machines: the user's settings, and the bridge's state.

`link.json` is in the base folder, which every session watches. Files that the bridge rewrites often
are in `bridge/`, which no process watches.
"""

import os
import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from attrs import field, frozen

from agent_rooms.common.errors import UserError
from agent_rooms.session.views import AgentView
from agent_rooms.store.base import Base, read_value, to_json, token
from agent_rooms.store.flock import FileLock, is_locked
from agent_rooms.tasks.remote import RemoteWork


def parse_url(typed: str) -> str:
    """Validate a URL, and add its scheme and port. Errors never quote it: it may hold a secret."""
    if "@" in typed:
        raise UserError("Other users can see a secret in the URL. Use --token-file or --creds.")
    with suppress(ValueError):
        parts = urlsplit(typed.strip() if "://" in typed else f"nats://{typed.strip()}")
        host = parts.hostname or ""
        has_extras = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("nats", "tls") and re.fullmatch(r"[\w.:-]+", host) and not has_extras:
            if ":" in host:  # An IPv6 address needs its brackets back.
                host = f"[{host}]"
            return f"{parts.scheme}://{host}:{parts.port or 4222}"
    raise UserError("The URL must look like nats://HOST:4222 or tls://HOST:4222.")


@frozen(kw_only=True)
class Link:
    """A NATS server, and the rooms that this folder shares through it.

    `rooms` maps each shared room to its newest `at` when sharing began. `shared_at` says when that
    was on this machine's clock. A link of format 2 lacks it.

    `more_urls` are other nodes of the cluster at `url`. `replicas` is the number of nodes that
    should keep each record. `no_tls` allows a secret to go to another host without TLS.
    """

    url: str
    machine: str
    id: str
    token: str = field(default="", repr=False)
    credentials: str = ""
    ca: str = ""
    rooms: dict[str, int] = field(factory=dict)
    shared_at: dict[str, int] = field(factory=dict)
    more_urls: tuple[str, ...] = ()
    replicas: int = 1
    no_tls: bool = False

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url, *self.more_urls)

    @property
    def where(self) -> str:
        return ", ".join(self.urls)

    def may_dial(self, url: str) -> bool:
        """Return False if connecting to `url` could send a secret to another host in the clear."""
        has_secret = bool(self.token or self.credentials)
        return not has_secret or self.no_tls or bool(self.ca) or _is_private(url)

    @property
    def exposure(self) -> str:
        """Return why the link must not be used and what to run, or "" if its secret is safe."""
        exposed = ", ".join(url for url in self.urls if not self.may_dial(url))
        return exposed and (
            f"the {'token' if self.token else 'credentials'} would go to {exposed} without TLS; "
            "run agent-rooms connect again with a tls:// URL or --ca, or add --no-tls if the "
            "network is private, such as a VPN"
        )


def _is_private(url: str) -> bool:
    """Return True if a URL requires TLS, or stays on this host."""
    parts = urlsplit(url)
    local = parts.hostname == "localhost"
    with suppress(ValueError):
        local = local or ip_address(parts.hostname or "").is_loopback
    return local or parts.scheme == "tls"


@frozen
class Machine:
    """Another machine, from its latest presence. `heard` is on our clock."""

    heard: int
    rooms: tuple[str, ...]
    agents: tuple[AgentView, ...]
    # For each room, the agents that every message wakes, even without a mention.
    listeners: dict[str, tuple[str, ...]] = field(factory=dict)
    work: dict[str, RemoteWork] = field(factory=dict)
    # `heard` on the awake clock, which neither sleep nor setting the time moves.
    heard_awake: int | None = None
    # How many times it has come back after counting as offline.
    returns: int = 0


@frozen(kw_only=True)
class Health:
    """The content of `bridge/health.json`, which a running bridge writes every 5 seconds.

    `awake` is the awake clock at that write. `problem` is empty while the link is up. `advice` is a
    warning about the server's setup. `stopped` maps each stopped room to the reason.
    """

    pid: int = 0
    awake: int = 0
    problem: str = "connecting"
    advice: str = ""
    stopped: dict[str, str] = field(factory=dict)
    machines: dict[str, Machine] = field(factory=dict)


@frozen
class _Sent:
    """`bridge/sent/<room>.json`. It is valid only while `since` equals `Link.rooms[room]`."""

    since: int
    at: int


def folder(base: Base) -> Path:
    return base.path / "bridge"


def load(base: Base) -> Link | None:
    """Return the link, or None. An error never quotes the file, which may hold a token."""
    try:
        return read_value(Link, base.link)
    except UserError:
        raise UserError(f"{base.link} is damaged. Run agent-rooms connect again.") from None


def read(base: Base) -> Link | None:
    """Read the link, treating a damaged one as none."""
    if os.access(base.link, os.F_OK):  # A fast path: every send calls this.
        with suppress(UserError):
            return load(base)
    return None


def require(base: Base) -> Link:
    if link := load(base):
        return link
    raise UserError("There is no link. First run: agent-rooms connect URL --machine LABEL")


def machine_id(base: Base) -> str:
    """Return the id that tells this folder from another with the same label, creating it once.

    It is kept when the link is removed, because the records on the server remain.
    """
    file = folder(base) / "id"
    if not file.exists():
        base.replace(file, token().encode())
    return file.read_bytes().decode(errors="replace").strip()


def write(base: Base, link: Link) -> None:
    base.replace(base.link, to_json(link))


def sent_up_to(base: Base, room: str) -> int | None:
    """Return the `at` up to which our messages are published, or None if `room` is not shared.

    The answer may lag, but is never too high. Local messages past it must not be removed.
    """
    link = read(base)
    if link is None or room not in link.rooms:
        return None
    return max(link.rooms[room], recorded_as_sent(base, link, room) or 0)


def recorded_as_sent(base: Base, link: Link, room: str) -> int | None:
    with suppress(UserError):
        sent = read_value(_Sent, folder(base) / "sent" / f"{room}.json")
        if sent and sent.since == link.rooms[room]:
            return sent.at
    return None


def record_sent(base: Base, link: Link, room: str, at: int) -> None:
    if base.link.exists():  # Do not recreate a deleted folder.
        base.replace(folder(base) / "sent" / f"{room}.json", to_json(_Sent(link.rooms[room], at)))


def read_health(base: Base) -> Health:
    with suppress(UserError):
        return read_value(Health, folder(base) / "health.json") or Health()
    return Health()


def write_health(base: Base, health: Health) -> None:
    """This works on a full disk too, where a healthy bridge would otherwise look frozen."""
    base.overwrite(folder(base) / "health.json", to_json(health))


def bridge_lock(base: Base, fd: int | None = None) -> FileLock:
    """Open the lock that a folder's one bridge holds, or adopt `fd` from the parent process."""
    return FileLock(base.path / "bridge.lock", fd)


def has_bridge(base: Base) -> bool:
    return is_locked(base.path / "bridge.lock")
