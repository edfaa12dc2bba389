"""Whether an agent is alive, suspended or offline."""

import os

from agent_rooms.session import locks
from agent_rooms.session.views import State
from agent_rooms.store.base import Base


def state_of(base: Base, name: str, pid: int | None) -> State:
    """The lock decides whether it is alive. A PID may be reused, so it only detects suspension."""
    if not locks.is_held(base, name):
        return "offline"
    return "suspended" if pid and is_suspended(pid) else "alive"


def is_suspended(pid: int) -> bool:
    """Return True if a server or its host is stopped.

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
    """Return when a process began, in hundredths of a second since boot, or None if it ended."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Relative to boot, so that setting the clock does not change it.
        return round(100 * (process.create_time() - psutil.boot_time()))
    except (psutil.Error, ValueError, OverflowError):
        return None
