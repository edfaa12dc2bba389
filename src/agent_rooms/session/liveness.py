"""This module finds out whether an agent is alive, suspended or offline."""

import os

from agent_rooms.session import locks
from agent_rooms.session.views import State
from agent_rooms.store.base import Base


def state_of(base: Base, name: str, pid: int | None) -> State:
    """Say whether an agent is alive, suspended or offline.

    The name's lock decides whether it lives. A PID proves nothing, since it may have been used
    again, so it only tells a suspended agent from one that is running.
    """
    if not locks.is_held(base, name):
        return "offline"
    return "suspended" if pid and is_suspended(pid) else "alive"


def is_suspended(pid: int) -> bool:
    """Say whether a server or its host is stopped.

    Servers ignore Ctrl-Z, so it shows only in the host: the server's parent or, behind a wrapper
    such as `uvx`, a further ancestor in the same job.
    """
    import psutil  # It is slow to import, and most commands never get here.

    try:
        job = os.getpgid(pid)
        while pid > 1:
            process = psutil.Process(pid)
            with process.oneshot():
                if process.status() == psutil.STATUS_STOPPED:
                    return True
                if os.getpgid(pid) != job:
                    break
                pid = process.ppid()
    except (psutil.Error, OSError, OverflowError):
        pass
    return False


def start_of(pid: int) -> int | None:
    """Return when a process began, or None if it has ended.

    The time is in hundredths of a second after the boot.
    """
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Counted from the boot, it stays the same when the clock is set.
        return round(100 * (process.create_time() - psutil.boot_time()))
    except (psutil.Error, ValueError, OverflowError):
        return None
