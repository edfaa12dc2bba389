"""The supervisor's files, and starting its process on demand.

supervisor/lock        Locked by the running supervisor. Contains its pid and start time.
supervisor/wanted      Touched before work is stored. The supervisor then stays for at least 10 s
                       (`LINGER`), so it cannot exit between the touch and the work.
supervisor/time.json   Its latest reading of the clocks, which is also its heartbeat.
supervised             Exists while work is open. Live sessions then keep a supervisor running.
                       It is in the base folder itself, which every session watches.
alerted/<hash>.done    Marks an alert as raised or skipped, or a result as forwarded.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from agent_rooms import clock
from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import DAY, SECOND
from agent_rooms.hosts.declared import SESSION_VARIABLES
from agent_rooms.session.liveness import start_of
from agent_rooms.store.base import (
    Base,
    make_folder,
    names_in,
    read_cached,
    read_value,
    remove,
    to_json,
)
from agent_rooms.store.flock import FileLock

log = logging.getLogger(__name__)

LINGER = 10 * SECOND
# `-P` keeps a project's own modules, in the working folder, out of the supervisor.
PROGRAM = (sys.executable, "-P", "-m", "agent_rooms.supervisor")
# The supervisor outlives the session that starts it, and runs `alert_command`. So it gets only what
# that needs to reach a desktop or a network, and never a session's tokens or API keys.
_ALLOWED_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|PATH|TMPDIR|TZ|LANG|LANGUAGE|LC_\w+|PYTHON(PATH|WARNINGS)|XDG_\w+"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|AGENT_ROOMS_\w+"
)


def _path(base: Base, name: str) -> Path:
    return base.path / "supervisor" / name


def _touch(base: Base, path: Path) -> None:
    def touch() -> None:
        make_folder(path.parent)
        path.touch(0o600)

    base.retry_if_disk_full(touch)


def want(base: Base) -> None:
    """Make sure that a supervisor runs, and will see what is stored in the next few seconds."""
    try:
        _touch(base, _path(base, "wanted"))
        set_open(base, True)
    except OSError as error:
        log.warning("cannot ask for the supervisor: %s", error)
    start(base)


def wanted_at(base: Base) -> int:
    """Return a number that changes with each `want`."""
    return _changed_at(base, "wanted")


def _changed_at(base: Base, name: str) -> int:
    try:
        return os.stat(f"{base.path}/supervisor/{name}").st_mtime_ns
    except OSError:
        return 0


def is_open(base: Base) -> bool:
    return os.access(base.supervised, os.F_OK)


def set_open(base: Base, has_open_work: bool) -> None:
    if not has_open_work:
        remove(base.supervised)
    elif not is_open(base):
        _touch(base, base.supervised)


def open_lock(base: Base, fd: int | None = None) -> FileLock:
    return FileLock(_path(base, "lock"), fd)


def start(base: Base) -> None:
    """Start a supervisor unless one is running. It inherits the lock, so there is never a gap."""
    try:
        base.retry_if_disk_full(lambda: make_folder(_path(base, "lock").parent))
        lock = base.retry_if_disk_full(lambda: open_lock(base))
        try:
            if lock.try_acquire():
                spawn(base, lock)
        finally:
            lock.release()
    except OSError as error:
        log.warning("cannot start the supervisor: %s", error)


def environment() -> dict[str, str]:
    allowed = set(filter(_ALLOWED_VARIABLES.fullmatch, os.environ)) - SESSION_VARIABLES
    return {name: os.environ[name] for name in allowed}


def working_folder() -> Path:
    """The supervisor must not stay in a project's folder, which could then not be unmounted."""
    return Path.home() if Path.home().is_dir() else Path("/")


def spawn(base: Base, lock: FileLock) -> None:
    child = subprocess.Popen(
        (*PROGRAM, base.path, str(lock.fd)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment(),
        pass_fds=[lock.fd],
        start_new_session=True,
    )
    threading.Thread(target=child.wait, daemon=True).start()
    # The start time guards against pid reuse.
    owner = f"{child.pid} {start_of(child.pid)}".ljust(40).encode()
    base.retry_if_disk_full(lambda: os.pwrite(lock.fd, owner, 0))


def pid(base: Base) -> int | None:
    with suppress(OSError, ValueError):
        number, started = map(int, _path(base, "lock").read_bytes().split())
        if start_of(number) == started:
            return number
    return None


def kill(base: Base) -> None:
    if running := pid(base):
        with suppress(ProcessLookupError):
            os.kill(running, signal.SIGKILL)


def last_beat(base: Base) -> AwakeTime | None:
    with suppress(UserError):
        return read_cached(f"{base.path}/supervisor/time.json", _parse)
    return None


def _parse(path: str) -> AwakeTime | None:
    return read_value(AwakeTime, path)


def signs_of_life(base: Base) -> list[int]:
    """Return a value that changes with each heartbeat, and with each new supervisor."""
    return [_changed_at(base, name) for name in ("time.json", "lock")]


def awake_time(base: Base) -> AwakeTime:
    """Read both clocks, with the recorded clock jumps and any since the last heartbeat."""
    last, now, awake = last_beat(base), clock.now(), clock.awake()
    return last.later(now, awake) if last else AwakeTime(now, awake)


def beat(base: Base) -> None:
    base.overwrite(_path(base, "time.json"), to_json(awake_time(base)))


def _done_name(key: str) -> str:
    return f"{sha256(key.encode()).hexdigest()[:32]}.done"


def is_done(base: Base, key: str) -> bool:
    return os.access(base.path / "alerted" / _done_name(key), os.F_OK)


def mark_done(base: Base, key: str) -> None:
    _touch(base, base.path / "alerted" / _done_name(key))


def forget_all_but(base: Base, keys: Collection[str]) -> None:
    """Remove other marks once they are a day old. Until then, their item may come back."""
    folder = base.path / "alerted"
    for name in set(names_in(folder)).difference(map(_done_name, keys)):
        with suppress(FileNotFoundError):
            if (folder / name).stat().st_mtime_ns // 1000 < clock.now() - DAY:
                remove(folder / name)
