"""This module runs `alert_command`, and merges the alerts that come close together.

Each alert is a note in `alerts/`. Whoever gets that folder's lock starts the command at once, and
leaves the lock to a follower: this module, run as a program. The follower ends a command that
hangs, merges the notes that others leave meanwhile into the next run, and exits when there are
none. So a sender never waits, and may exit straight after its send.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agent_rooms.core.errors import explain
from agent_rooms.core.text import one_line
from agent_rooms.store.base import Base, names_in, now, remove, token
from agent_rooms.store.flock import FileLock
from agent_rooms.store.log import log_to

log = logging.getLogger(__name__)

# The seconds from one run to the next: about as long as a desktop shows an alert.
GAP = 5.0
# The seconds that a run may take: enough for a request to a phone service on a slow network.
DEADLINE = 20.0
# How many notes a merged alert quotes. It counts the rest.
_QUOTED = 10

NOT_STARTED = "alert_command could not be started: %s"


def alert(base: Base, command: Sequence[str], alerts: Sequence[tuple[str, str]]) -> None:
    """Leave a note for each title and body. Unless a follower is at work, run the command."""
    folder = base.path / "alerts"
    notes = [folder / f"{now()}-{number:06}-{token()}" for number in range(len(alerts))]
    for note, (title, body) in zip(notes, alerts, strict=True):
        base.replace(note, f"{one_line(title)}\n{one_line(body, 600)}".encode(), durable=False)
    lock = FileLock(folder, os.open(folder, os.O_RDONLY))
    try:
        if lock.try_acquire():
            pid = _run(base, command)
            words = [str(word) for word in (base.path, lock.fd, pid, GAP, DEADLINE, *command)]
            start_detached([sys.executable, "-P", "-m", __name__, *words], lock.fd)
    except (OSError, ValueError):
        for note in notes:
            remove(note)
        raise
    finally:
        lock.release()


def _notes(base: Base) -> list[Path]:
    folder = base.path / "alerts"
    return [folder / name for name in sorted(names_in(folder)) if name[0].isdecimal()]


def _run(base: Base, command: Sequence[str]) -> int:
    """Start the command on every note there is, and return its PID, or 0 if there is none."""
    notes = _notes(base)
    if not notes:
        return 0
    quoted = [note.read_text("utf-8", "replace").partition("\n") for note in notes[:_QUOTED]]
    title = quoted[0][0] if len(notes) == 1 else f"{len(notes)} messages need you"
    lines = [body for _, _, body in quoted]
    if len(notes) > _QUOTED:
        lines.append(f"And {len(notes) - _QUOTED} more. Run: agent-rooms inbox")
    pid = start_detached([*command, f"agent-rooms: {title}", "\n".join(lines)])
    for note in notes:
        remove(note)
    return pid


def start_detached(
    words: Sequence[str], *inherited_fds: int, stdin: int = subprocess.DEVNULL
) -> int:
    """Start a program in a session of its own, without waiting for it, and return its PID.

    It gets neither our stdio nor the variables that would let it post to our host.
    """
    child = subprocess.Popen(
        words,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={
            name: value
            for name, value in os.environ.items()
            if not name.startswith("CLAUDE_CODE_MESSAGING_")
        },
        pass_fds=inherited_fds,
        start_new_session=True,
    )

    def reap() -> None:
        if status := child.wait():
            log.warning("an alert failed: %s ended with status %d", words[0], status)

    threading.Thread(target=reap, daemon=True).start()
    return child.pid


def _follow(
    base: Base, lock: FileLock, pid: int, gap: float, deadline: float, command: Sequence[str]
) -> None:
    """Do the follower's job: wait out each run, and start another while notes keep coming."""
    while True:
        time.sleep(gap)
        _wait_or_kill(pid, deadline - gap)
        # Unlock before checking for notes. Whoever leaves one after the check then finds the lock
        # free and runs the command itself, so no note is stranded.
        lock.unlock()
        if not _notes(base) or not lock.try_acquire():
            return
        try:
            pid = _run(base, command)
        except OSError as error:  # The notes stay, and go with the next alert.
            log.warning(NOT_STARTED, explain(error))
            return


def _wait_or_kill(pid: int, seconds: float) -> None:
    """Wait up to `seconds` for a run to end, and otherwise kill its whole process group.

    This polls, because the first run is the sender's child and not ours.
    """
    import psutil  # It is slow to import, and only the follower needs it.

    end = time.monotonic() + seconds
    with suppress(psutil.Error, ProcessLookupError):
        while pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > end:
                log.warning("alert_command was still running, and has been ended")
                os.killpg(pid, signal.SIGKILL)
                return
            time.sleep(0.05)


if __name__ == "__main__":
    folder, fd, pid, gap, deadline, *command = sys.argv[1:]
    log_to(Base(Path(folder)).log)
    inherited = FileLock(Path(folder, "alerts"), int(fd))
    _follow(Base(Path(folder)), inherited, int(pid), float(gap), float(deadline), command)
