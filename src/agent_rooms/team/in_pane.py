"""The program that tmux runs in an agent's pane. It is the host's parent, and restarts it.

The environment may hold API keys. In tmux's command line `ps` would show them, and in tmux's own
environment every later window would inherit them. So `start` sends a `Launch` through a FIFO that
only the user can open, and the environment is then kept only in this process's memory.

The host runs as a shell would run it: in its own process group, in the terminal's foreground. When
it exits or the pane is closed, what is left of that group is ended. After a crash, `restarting.py`
decides what happens, and prints the next `Launch` if there is one.

This file runs as a script in any environment of tmux, so it imports only the standard library.
"""

import atexit
import errno
import marshal
import os
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

# tmux sets these for each pane. The rest of its environment may be another project's.
TMUX_VARIABLES = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")
# If `start` is killed before it sends anything, the pane's program ends after this long.
_WAIT_SECONDS = 120
# How long the host's processes get to exit after each signal.
_GRACE_SECONDS = 2
_REQUESTS_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
# We take the terminal back from the background, and nobody could continue us after Ctrl-Z.
_IGNORED = (signal.SIGTSTP, signal.SIGTTOU)


class Launch(NamedTuple):
    folder: str
    command: Sequence[str]
    # These are added to the variables of the pane's previous launch.
    variables: Mapping[str, str]
    # The command to run after a crash. The host's return code is appended.
    after_crash: Sequence[str]

    def encode(self) -> bytes:
        # As bytes, a value arrives unchanged even if the pane has another locale.
        raw = os.fsencode
        variables = {raw(name): raw(value) for name, value in self.variables.items()}
        commands = [list(map(raw, words)) for words in (self.command, self.after_crash)]
        return marshal.dumps((raw(self.folder), variables, *commands))


def command(fifo: str) -> list[str]:
    """Return the command for tmux to run. `-I` makes Python ignore tmux's `PYTHON*` variables."""
    return [sys.executable, "-I", "-S", __file__, fifo]


def try_send(fifo: str, launch: Launch) -> bool:
    """Tell the pane what to run. Return False if its program has not opened the FIFO yet."""
    try:
        with open(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            os.set_blocking(pipe.fileno(), True)
            pipe.write(launch.encode())
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.EPIPE):
            return False
        raise
    return True


def is_crash(code: int) -> bool:
    """`code` is an exit status, or minus the number of the signal that ended the process."""
    return code != 0 and not any(code in (-each, 128 + each) for each in _REQUESTS_TO_END)


def _become_host(folder: bytes, words: list[bytes], environment: dict[bytes, bytes]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.tcsetpgrp(0, os.getpid())
        # Python itself ignores the last two. The host would inherit that.
        for number in (*_REQUESTS_TO_END, *_IGNORED, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)
        os.chdir(folder)
        os.execve(words[0], words, environment | {b"PWD": folder})
    except OSError as error:
        os.write(2, os.fsencode(f"{os.fsdecode(error.filename or words[0])}: {error.strerror}\n"))
    finally:
        os._exit(127)


def _run_host(folder: bytes, words: list[bytes], environment: dict[bytes, bytes]) -> int:
    """Return the host's return code, once its whole process group has ended."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _REQUESTS_TO_END)
    if not (host := os.fork()):
        _become_host(folder, words, environment)
    with suppress(OSError):
        os.setpgid(host, host)  # The host does this too, but perhaps not before we signal it.
    signals = [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL]
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)
        while os.WIFSTOPPED(status := os.waitpid(host, os.WUNTRACED)[1]):
            # The pane has no shell in which to type `fg`, so undo Ctrl-Z, as tmux itself would.
            with suppress(OSError):
                os.tcsetpgrp(0, host)
                os.killpg(host, signal.SIGCONT)
        signals.remove(signal.SIGHUP)
        return os.waitstatus_to_exitcode(status)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _REQUESTS_TO_END)
        _end_group(host, signals)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _REQUESTS_TO_END)


def _end_group(leader: int, signals: Sequence[int]) -> None:
    """Send each signal in turn, until the process group is empty."""
    with suppress(ProcessLookupError, PermissionError):
        for number in signals:
            os.killpg(leader, number)
            os.killpg(leader, signal.SIGCONT)
            # After SIGKILL only zombies are left, and their new parent may never reap them.
            deadline = time.monotonic() + (0.1 if number == signal.SIGKILL else _GRACE_SECONDS)
            while time.monotonic() < deadline:
                with suppress(ChildProcessError):
                    os.waitpid(leader, os.WNOHANG)
                os.killpg(leader, 0)
                time.sleep(0.01)


def _exit(number: int, frame: object) -> None:
    for each in _REQUESTS_TO_END:
        signal.signal(each, signal.SIG_IGN)  # A second signal must not cut the clean-up short.
    sys.exit(128 + number)


def _main(fifo: str) -> int:
    signal.alarm(_WAIT_SECONDS)
    with open(fifo, "rb") as pipe:
        launch = pipe.read()
    signal.alarm(0)
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    for number in _REQUESTS_TO_END:
        signal.signal(number, _exit)
    own = map(os.fsencode, TMUX_VARIABLES)
    environment = {name: os.environb[name] for name in own if name in os.environb}
    modes, code, restarter = termios.tcgetattr(0), 0, None
    while launch:
        folder, variables, words, after_crash = marshal.loads(launch)
        environment |= variables
        termios.tcflush(0, termios.TCIFLUSH)  # Keys typed at the old host must not answer the new.
        code = _run_host(folder, words, environment)
        if restarter:  # It may still be watching the host that has just ended.
            restarter.kill()
            restarter.wait()
        if not is_crash(code):
            break
        os.tcsetpgrp(0, os.getpgrp())
        termios.tcsetattr(0, termios.TCSANOW, modes)
        for stream in (0, 1, 2):
            os.set_blocking(stream, True)
        restarter = subprocess.Popen(
            [*after_crash, str(code)], stdout=subprocess.PIPE, env=environment
        )
        atexit.register(restarter.kill)
        assert restarter.stdout
        with restarter.stdout as answer:
            launch = answer.read()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
