"""Lists the nodes that a link may connect to, and stores the discovered ones.

A cluster announces its nodes to each client. They are kept in `bridge/nodes.json`, so that a
process that starts while the link's own node is down can still find the others.
"""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from attrs import frozen

from agent_rooms.bridge import links
from agent_rooms.bridge.links import Link
from agent_rooms.common.errors import UserError
from agent_rooms.store.base import Base, read_value, to_json


@frozen
class Node:
    """One server. `tls_name` is the name on its certificate, if that is not the URL's host."""

    url: str
    tls_name: str = ""


@frozen
class _Discovered:
    """The nodes found through `urls`. A link with other URLs must not send them its secret."""

    urls: tuple[str, ...] = ()
    nodes: tuple[Node, ...] = ()


def _is_address(url: str) -> bool:
    with suppress(ValueError):
        ip_address(urlsplit(url).hostname or "")
        return True
    return False


def announced_by(source: Node, addresses: Iterable[str]) -> tuple[Node, ...]:
    """Return a node for each valid `HOST:PORT` address that `source` announced.

    Clusters announce IP addresses but certificates hold names, so such a node must present the same
    name as `source`.
    """
    parts, found = urlsplit(source.url), []
    name = source.tls_name or ("" if _is_address(source.url) else parts.hostname or "")
    for address in sorted(addresses):
        with suppress(UserError):
            url = links.parse_url(f"{parts.scheme}://{address}")
            found.append(Node(url, name if _is_address(url) else ""))
    return tuple(found)


def given(link: Link) -> list[Node]:
    return [Node(url) for url in link.urls]


def _read(base: Base) -> _Discovered:
    with suppress(UserError):
        return read_value(_Discovered, links.folder(base) / "nodes.json") or _Discovered()
    return _Discovered()


def known(base: Base, link: Link) -> list[Node]:
    """List the link's nodes, then the discovered ones that would not expose its secret."""
    stored = _read(base)
    found = stored.nodes if stored.urls == link.urls else ()
    return given(link) + [n for n in found if n.url not in link.urls and link.may_dial(n.url)]


def remember(base: Base, link: Link, nodes: tuple[Node, ...]) -> None:
    discovered = _Discovered(link.urls, nodes) if nodes else _Discovered()
    if discovered != _read(base) and base.link.exists():  # Do not recreate a deleted folder.
        base.replace(links.folder(base) / "nodes.json", to_json(discovered), durable=False)
