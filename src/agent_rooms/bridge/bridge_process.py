"""Runs `agent_rooms.bridge` as a subprocess, so that sessions and the TUI never import NATS."""

import logging
import os
import sys
from subprocess import DEVNULL, PIPE
from typing import NoReturn

import trio

from agent_rooms.bridge import links
from agent_rooms.clock import awake
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import is_remote
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock

log = logging.getLogger(__name__)

# `-P` keeps a project's own modules, in the working folder, out of the bridge.
_PROGRAM = (sys.executable, "-P", "-m", "agent_rooms.bridge")
# Seconds before restarting a failed bridge. A bridge survives network errors, so whatever ended
# this one would probably end the next one too.
_AFTER_FAILURE = 30


async def wait_for_lock(base: Base) -> FileLock | None:
    """Wait for the bridge's lock, blocking one thread. Return None once there is no link."""
    while links.read(base):
        lock = links.bridge_lock(base)
        try:
            await trio.to_thread.run_sync(lock.acquire, abandon_on_cancel=True)
            if lock.is_in_place() and links.read(base):
                # The last bridge's health would make the next one look frozen while it starts.
                machines = links.read_health(base).machines
                starting = links.Health(pid=os.getpid(), awake=awake(), machines=machines)
                links.write_health(base, starting)
                return links.bridge_lock(base, os.dup(lock.fd))
        finally:
            lock.release()
    return None


async def keep_bridge(hub: HubClient) -> NoReturn:
    """Run the bridge process whenever the folder has a link and no other process is running it."""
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
    """Run the bridge process, which inherits the lock, and return its exit status.

    It exits when its stdin closes, so it cannot outlive this process, even after a kill.
    """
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
    """Claim an open task for `who`, and return the name of its holder.

    The NATS server decides if other machines have the task too. If its reply is lost, `takes.py`
    completes the take later.
    """
    link = links.read(base)
    shared_since = link.rooms.get(task.room) if link else None
    if shared_since is None:
        return who
    never_left_this_machine = task.at <= shared_since and not is_remote(task.sender)
    if never_left_this_machine:
        return who
    command = (*_PROGRAM, base.path, "claim", task.room, str(task.seq), who)
    done = await trio.run_process(command, capture_stdout=True, stderr=DEVNULL, check=False)
    answer = done.stdout.decode()
    if done.returncode:
        raise UserError(
            f"Not sent: task {task.seq} is open on other machines too, and the link is down "
            f"({answer}). Leave it for now. If the server did give it to you, you will be told "
            "when the link is back."
        )
    return answer
