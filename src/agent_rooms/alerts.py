"""Running `alert_command` when the person is needed and is not looking.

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

from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.messages.message import STOP, Message
from agent_rooms.core.messages.names import HUMAN, label
from agent_rooms.core.text import one_line
from agent_rooms.settings import settings_of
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

_NOT_STARTED = "alert_command could not be started: %s"


def consider(base: Base, message: Message, watched: bool) -> bool:
    """Alert the person if a message that has just been stored calls for it. Returns whether so."""
    if message.brake != STOP and (watched or HUMAN not in message.mentions):
        return False
    try:
        if command := settings_of(base.path).alert_command:
            _alert(base, command, message)
    except (Refusal, OSError, ValueError) as error:
        log.warning(_NOT_STARTED, str(error) if isinstance(error, ValueError) else explain(error))
        return False
    return bool(command)


def _alert(base: Base, command: Sequence[str], message: Message) -> None:
    # The title and the body start with our own words, so neither can pass for an option.
    title = "A chain was stopped" if message.brake == STOP else f"{message.sender} needs you"
    body = f"[{label(message.room, HUMAN)} {message.seq}] {message.sender}: {message.text}"
    note = base.path / "alerts" / f"{now()}-{token()}"
    base.replace(note, f"{one_line(title)}\n{one_line(body, 300)}".encode())
    lock = FileLock(note.parent, os.open(note.parent, os.O_RDONLY))
    try:
        if lock.try_acquire():
            pid = _run(base, command)
            words = [str(word) for word in (base.path, lock.fd, pid, GAP, DEADLINE, *command)]
            _start([sys.executable, "-P", "-m", __name__, *words], lock.fd)
    except (OSError, ValueError):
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
    pid = _start([*command, f"agent-rooms: {title}", "\n".join(lines)])
    for note in notes:
        remove(note)
    return pid


def _start(words: Sequence[str], *keep: int) -> int:
    """In a session of its own, with neither our stdio nor the means to post to our host."""
    child = subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={k: v for k, v in os.environ.items() if not k.startswith("CLAUDE_CODE_MESSAGING_")},
        pass_fds=keep,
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
    while True:
        time.sleep(gap)
        _see_out(pid, deadline - gap)
        # Let go before looking: a note left after the look finds the lock free.
        lock.unlock()
        if not _notes(base) or not lock.try_acquire():
            return None
        try:
            pid = _run(base, command)
        except OSError as error:  # The notes stay, and go with the next alert.
            return log.warning(_NOT_STARTED, explain(error))


def _see_out(pid: int, seconds: float) -> None:
    """Wait for a run, which may be the sender's child and not ours, or else end all of it."""
    import psutil  # Slow to import, and no sender gets here.

    end = time.monotonic() + seconds
    with suppress(psutil.Error, ProcessLookupError):
        while pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > end:
                log.warning("alert_command was still running, and has been ended")
                return os.killpg(pid, signal.SIGKILL)
            time.sleep(0.05)
    return None


if __name__ == "__main__":
    folder, fd, pid, gap, deadline, *command = sys.argv[1:]
    log_to(Base(Path(folder)).log)
    inherited = FileLock(Path(folder, "alerts"), int(fd))
    _follow(Base(Path(folder)), inherited, int(pid), float(gap), float(deadline), command)
