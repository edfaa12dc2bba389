"""What a session asks of `agent_rooms.bridge`, which it runs as a program and never imports."""

import logging
import os
import sys
from subprocess import DEVNULL, PIPE
from typing import NoReturn

import trio

from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import is_remote
from agent_rooms.store import links
from agent_rooms.store.base import Base, now
from agent_rooms.store.flock import FileLock

log = logging.getLogger(__name__)

# `-P` keeps a project's own modules, in the working folder, out of the bridge.
_PROGRAM = (sys.executable, "-P", "-m", "agent_rooms.bridge")
# A bridge outlives every fault of the network, so one that fails would only fail again.
_AFTER_FAILURE = 30


async def wait_for_lock(base: Base) -> FileLock | None:
    """Wait for the lock that makes its holder the bridge. Return None once there is no link."""
    while links.read(base):
        lock = links.bridge_lock(base)
        try:
            await trio.to_thread.run_sync(lock.acquire, abandon_on_cancel=True)
            if lock.is_in_place() and links.read(base):
                # The last bridge's health would make the next one look frozen while it starts.
                machines = links.read_health(base).machines
                starting = links.Health(pid=os.getpid(), at=now(), machines=machines)
                links.write_health(base, starting)
                return links.bridge_lock(base, os.dup(lock.fd))
        finally:
            lock.release()
    return None


async def keep_bridge(hub: HubClient) -> NoReturn:
    """While the folder has a link, be ready to run its bridge. Waiting costs a sleeping thread."""
    while True:
        try:
            while not links.read(hub.base):
                await hub.folder_changed()
            status = await _run_bridge(hub.base)
        except OSError as error:
            log.warning("cannot start the bridge: %s", error)
            status = 1
        if status > 0:
            await trio.sleep(_AFTER_FAILURE)


async def _run_bridge(base: Base) -> int:
    """The child inherits the lock, and ends when its stdin does: with us, however we end."""
    if (lock := await wait_for_lock(base)) is None:
        return 0
    try:
        child = await trio.lowlevel.open_process(
            (*_PROGRAM, base.path, "carry", str(lock.fd)),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            pass_fds=[lock.fd],
            start_new_session=True,
        )
    finally:
        lock.release()
    assert child.stdin
    async with child.stdin:
        return await child.wait()


async def holder_of(base: Base, task: Message, who: str) -> str:
    """Ask for an open task. If other machines have it too, their server says who gets it."""
    link = links.read(base)
    shared = link.rooms.get(task.room) if link else None
    if shared is None or (task.at <= shared and not is_remote(task.sender)):
        return who
    command = (*_PROGRAM, base.path, "claim", task.room, str(task.seq), who)
    done = await trio.run_process(command, capture_stdout=True, stderr=DEVNULL, check=False)
    answer = done.stdout.decode()
    if done.returncode:
        raise Refusal(
            f"Not sent: task {task.seq} is open on other machines too, and the link is down "
            f"({answer}). Leave it for now."
        )
    return answer
