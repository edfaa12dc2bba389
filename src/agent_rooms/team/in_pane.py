"""The program that tmux runs in an agent's pane. It receives the host's command, and runs it.

The environment may hold API keys. In tmux's command line `ps` would show them, and in tmux's own
environment every later window would inherit them. So `start` sends the folder, the command and the
environment through a FIFO that only the user can open, and whose content never reaches the disk.

This file runs as a script in any environment of tmux, so it imports only the standard library.
"""

import errno
import marshal
import os
import signal
import sys
from collections.abc import Mapping, Sequence

# tmux sets these for each pane. The rest of its environment may be another project's.
TMUX_VARIABLES = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")
# If `start` is killed before it sends anything, the pane's program ends after this long.
_WAIT_SECONDS = 120


def command(fifo: str) -> list[str]:
    """Return the command for tmux to run. `-I` makes Python ignore tmux's `PYTHON*` variables."""
    return [sys.executable, "-I", "-S", __file__, fifo]


def try_send(fifo: str, folder: str, words: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Tell the pane what to run. Return False if its program has not opened the FIFO yet."""
    # As bytes, a value arrives unchanged even if the pane has another locale.
    variables = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
    content = marshal.dumps((os.fsencode(folder), list(map(os.fsencode, words)), variables))
    try:
        with open(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            os.set_blocking(pipe.fileno(), True)
            pipe.write(content)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.EPIPE):
            return False
        raise
    return True


def _main(fifo: str) -> None:
    signal.alarm(_WAIT_SECONDS)
    with open(fifo, "rb") as pipe:
        folder, words, environment = marshal.loads(pipe.read())
    signal.alarm(0)
    own = map(os.fsencode, TMUX_VARIABLES)
    environment |= {name: os.environb[name] for name in own if name in os.environb}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores them, which the host would inherit.
    try:
        os.chdir(folder)
        os.execve(words[0], words, environment | {b"PWD": folder})
    except OSError as error:
        sys.exit(f"{os.fsdecode(error.filename)}: {error.strerror}")


if __name__ == "__main__":
    _main(sys.argv[1])
