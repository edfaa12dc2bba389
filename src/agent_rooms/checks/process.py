"""Runs a check's command in a process group that never outlives its time, or this process."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path

import trio

from agent_rooms.checks.logs import Log
from agent_rooms.checks.setting import Check
from agent_rooms.common import times
from agent_rooms.hosts.declared import SESSION_VARIABLES
from agent_rooms.store.base import Base, make_folder
from agent_rooms.store.flock import FileLock

AT_ONCE = 3
# Seconds between SIGTERM and SIGKILL, in which a `docker run` can stop its container.
_GRACE = 3
# The first shell leaves a process in the group that waits on our pipe, and kills the group when the
# pipe closes. That happens even if we are killed. The command itself gets no stdin. It gets its
# stdout again as descriptor 9, which its children keep even if their output is redirected.
_GUARDED = (
    "exec 3<&0 </dev/null; ( (trap '' TERM; read _ <&3; "
    f"kill -s TERM 0; sleep {_GRACE}; kill -s KILL 0) >/dev/null 2>&1 & ); "
    'exec /bin/sh -c "$0" 3<&- 9>&1'
)


@asynccontextmanager
async def turn_to_run(base: Base, worktree: str) -> AsyncIterator[None]:
    """Wait until no other check runs in this worktree, and fewer than `AT_ONCE` in all."""
    folder = base.checks / "locks"
    own = folder / sha256(os.fsencode(worktree)).hexdigest()[:24]
    async with _one_of([own]), _one_of([folder / str(n) for n in range(AT_ONCE)]):
        yield


@asynccontextmanager
async def _one_of(paths: list[Path]) -> AsyncIterator[None]:
    make_folder(paths[0].parent)
    locks = list(map(FileLock, paths))
    try:
        while not any(lock.try_acquire() for lock in locks):
            await trio.sleep(0.2)
        yield
    finally:
        for lock in locks:
            lock.release()


async def run(check: Check, folder: str, environ: Mapping[str, str], log: Log) -> str:
    """Return why the check failed, phrased to follow "it", or "" if it passed."""
    child = await trio.lowlevel.open_process(
        ["/bin/sh", "-c", _GUARDED, check.command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env={name: value for name, value in environ.items() if name not in SESSION_VARIABLES},
        start_new_session=True,
    )
    assert child.stdin and child.stdout
    async with child.stdin, child.stdout as output:
        try:
            with trio.move_on_after(check.timeout / times.SECOND) as timeout:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_copy, output, log)
                    await child.wait()
                    nursery.cancel_scope.cancel()
        finally:
            await _end_group(child, output, log)
    if timeout.cancelled_caught:
        return f"did not finish within {times.exact_span(check.timeout)}"
    if (status := child.returncode or 0) < 0:
        return f"was killed by signal {-status}"
    return f"ended with status {status}" if status else ""


async def _copy(output: trio.abc.ReceiveStream, log: Log) -> None:
    async for chunk in output:
        log.add(bytes(chunk))


async def _end_group(child: trio.Process, output: trio.abc.ReceiveStream, log: Log) -> None:
    """The guard process keeps the group alive until the SIGKILL, so its id cannot be reused."""
    _signal_group(child, signal.SIGTERM)
    try:
        # The pipe closes when the last process has ended, unless a daemon holds it open.
        with trio.move_on_after(_GRACE, shield=True):
            await _copy(output, log)
            await child.wait()
    finally:
        _signal_group(child, signal.SIGKILL)
    with trio.move_on_after(_GRACE, shield=True):
        await child.wait()


def _signal_group(child: trio.Process, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)
