"""Identifies, connects to and replaces the socket at `hub.sock`. `election.py` decides when.

The socket is never unlinked: a successor renames its own over it.
"""

import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from attrs import frozen

from agent_rooms.common.errors import SANDBOX_ERRORS, UserError
from agent_rooms.hub import heartbeat
from agent_rooms.store.base import Base, make_folder, remove, token

# A socket's inode and `mtime_ns`. The inode alone is reused too soon.
SocketId = tuple[int, int]

# The longest socket address on macOS. Linux allows four bytes more.
_MAX_ADDRESS = 103
# The error from connecting to a socket whose backlog is full. On macOS a dead hub gives the same
# error, so only the heartbeat tells the two apart.
_BACKLOG_FULL = ConnectionRefusedError if sys.platform == "darwin" else BlockingIOError


class BacklogFull(UserError):
    """The hub is working, but its listen backlog is full."""


def identify(path: Path) -> SocketId | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns


@frozen
class HubSocket:
    """A listening socket that this process put at `hub.sock`. It may since have been replaced."""

    path: Path
    identity: SocketId | None
    listener: socket.socket

    def is_mine(self) -> bool:
        return identify(self.path) == self.identity


def take_over(base: Base, expected: SocketId | None) -> HubSocket | None:
    """Put a new socket at `hub.sock`, unless the one there is no longer `expected`."""
    make_folder(base.tmp)
    temporary = base.tmp / f"s-{token()[:8]}"
    with ExitStack() as undo:
        try:
            listener = undo.enter_context(listen(temporary))
            identity = identify(temporary)
            if identify(base.socket) != expected:
                return None
            os.rename(temporary, base.socket)
        except FileNotFoundError:
            return None  # The folder is being deleted.
        finally:
            remove(temporary)
        undo.pop_all()
    return HubSocket(base.socket, identity, listener)


def listen(path: Path) -> socket.socket:
    with ExitStack() as undo:
        listener = undo.enter_context(_new_socket())
        with _short_address(path) as address:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        path.chmod(0o600)
        undo.pop_all()
    return listener


@contextmanager
def explain_sandbox_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in SANDBOX_ERRORS:
            raise
        raise UserError(
            f"Cannot use {path} ({error.strerror}). The likely cause is a sandbox that forbids "
            f"that socket, or writing to {path.parent}."
        ) from None


def connect(path: Path) -> socket.socket | None:
    """Return a connection, or None if no hub listens. Raise `BacklogFull` if a live hub is full."""
    with explain_sandbox_errors(path), ExitStack() as undo:
        connection = undo.enter_context(_new_socket())
        try:
            with _short_address(path) as address:
                connection.connect(address)
        except PermissionError:
            raise
        except _BACKLOG_FULL:
            beat = heartbeat.last_beat(heartbeat.path_of(Base(path.parent), identify(path)))
            if abs(time.time() - beat) < heartbeat.DEADLINE:
                raise BacklogFull("The hub is too busy to take a connection.") from None
            return None
        except OSError:
            return None
        if not is_own_user(connection):
            raise UserError(f"{path} is served by another user.")
        undo.pop_all()
    return connection


def is_own_user(connection: socket.socket) -> bool:
    if sys.platform == "darwin":
        # SOL_LOCAL and LOCAL_PEERCRED give a 76-byte xucred: a version, then the uid.
        credentials = connection.getsockopt(0, 1, 76)
    else:
        # A ucred: the pid, then the uid.
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    uid: int = struct.unpack_from("II", credentials)[1]
    return uid == os.geteuid()


def _new_socket() -> socket.socket:
    new = socket.socket(socket.AF_UNIX)
    new.setblocking(False)
    return new


@contextmanager
def _short_address(path: Path) -> Iterator[str]:
    """Yield `path`, or a symlinked path to it if it is too long for a socket address."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS:
        yield str(path)
        return
    with TemporaryDirectory(prefix="agent-rooms-", dir="/tmp") as private:
        os.symlink(path.parent, f"{private}/d")
        yield f"{private}/d/{path.name}"
