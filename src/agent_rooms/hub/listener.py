"""The hub's accept loop. A failure in one connection does not end the others."""

import logging
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

import trio

from agent_rooms.common import frames
from agent_rooms.hub import handlers
from agent_rooms.hub.hub_socket import HubSocket, is_own_user
from agent_rooms.hub.peer import Peer
from agent_rooms.hub.publishing import Hub
from agent_rooms.hub.room_writer import Replaced, fence
from agent_rooms.store.base import Base, remove

log = logging.getLogger(__name__)

# A session uses two connections. Each buffers up to one line, so this bounds the hub's memory.
MAX_CONNECTIONS = 512
# Reserved for commits and for the session that hosts the hub.
_SPARE_DESCRIPTORS = 48
# Minimum seconds between cleanups of `tmp/`. Every process that may leave a file there connects
# first, so the hub cleans up on a new connection, and needs no timer.
_TIDY_EVERY = 60


async def serve_hub(base: Base, our_socket: HubSocket) -> None:
    with our_socket.listener, ExitStack() as undo:
        fence(base)
        async with trio.open_nursery() as nursery:
            hub = Hub(base, our_socket, nursery)
            undo.callback(remove, hub.heartbeat.path)
            nursery.start_soon(hub.heartbeat.run)
            tidy_at = trio.current_time()
            while True:
                await trio.lowlevel.wait_readable(our_socket.listener)
                hub.heartbeat.beat()
                if trio.current_time() >= tidy_at:
                    tidy_at = trio.current_time() + _TIDY_EVERY
                    base.clean_tmp()
                try:
                    # Drain the backlog: a busy hub may take long to get back to this loop.
                    for _ in range(MAX_CONNECTIONS):
                        nursery.start_soon(_serve_connection, hub, our_socket.listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:
                    log.warning("cannot accept a connection: %s", error)
                    await trio.sleep(0.1)


def _connection_limit() -> tuple[int, str]:
    """Return how many connections the hub may have, and advice if the user can raise that."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    left = max(files - _SPARE_DESCRIPTORS, files // 2)
    if files == resource.RLIM_INFINITY or left >= MAX_CONNECTIONS:
        return MAX_CONNECTIONS, ""
    return left, f" Its process may open only {files} files: raise ulimit -n."


def _rejection_reason(hub: Hub, connection: socket.socket) -> str | None:
    """Return the reason to reject a new connection, if any. Closed peers do not count."""
    if not is_own_user(connection):
        return "This hub serves only the user who runs it."
    for peer in hub.peers:
        if peer.is_gone():
            peer.scope.cancel()
    limit, cause = _connection_limit()
    if sum(not peer.scope.cancel_called for peer in hub.peers) >= limit:
        return f"The hub is at its limit of {limit} connections.{cause}"
    return None


async def _serve_connection(hub: Hub, connection: socket.socket) -> None:
    with connection, suppress(OSError):
        connection.setblocking(False)
        if reason := _rejection_reason(hub, connection):
            log.warning("refused a connection: %s", reason)
            connection.send(frames.encode({"ok": False, "error": reason}))
            return
        peer = Peer(hub.base, hub.heartbeat, connection, hub.synced_up_to)
        hub.peers.append(peer)
        try:
            with peer.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_run_then_disconnect, peer, peer.keep_feeding)
                    await _run_then_disconnect(peer, lambda: _answer_requests(hub, peer))
        finally:
            hub.peers.remove(peer)


async def _run_then_disconnect(peer: Peer, task: Callable[[], Awaitable[None]]) -> None:
    try:
        await task()
    except (ConnectionError, Replaced):
        pass
    except Exception:
        log.exception("a connection failed")
    peer.scope.cancel()


async def _answer_requests(hub: Hub, peer: Peer) -> None:
    while (line := await peer.reader.receive()) is not None:
        hub.heartbeat.beat()
        await peer.writer.send(frames.encode(await handlers.answer(hub, peer, line)))
    # A subscriber that has closed only its write side, as a script's pipe does, gets messages.
    peer.half_closed = True
    if peer.subscription and not peer.is_gone():
        await trio.sleep_forever()
