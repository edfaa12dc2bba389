"""Wrappers around tmux commands. Nothing is ever typed into a pane.

The user's paths go to tmux only as a command's arguments, which it passes on unchanged unless one
ends in a semicolon. No start folder is passed, because tmux would expand `#(…)` in it.
"""

import os
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve, frozen

from agent_rooms.common import programs
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import lines
from agent_rooms.session.liveness import start_of
from agent_rooms.store.base import token
from agent_rooms.team.started import NO_PANE, Pane

_MARK = "@agent-rooms"
_ANSWER_SECONDS = 10
# A tmux server keeps the environment of the command that started it, and gives it to every later
# window. So tmux gets only what it needs to find its socket and its configuration, and to run the
# user's shell, editor and clipboard commands.
_GIVEN_TO_TMUX = re.compile(
    r"HOME|PATH|USER|LOGNAME|SHELL|EDITOR|VISUAL|TZ|TMPDIR|LD_LIBRARY_PATH|LOCALE_ARCHIVE"
    r"|LANG|LANGUAGE|LC_(ALL|CTYPE|COLLATE|MESSAGES|TIME)|TERM|TERMINFO(_DIRS)?"
    r"|TMUX(_PANE|_TMPDIR)?|XDG_\w+_(HOME|DIRS?)"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS"
)


@frozen
class PaneState:
    pid: int
    is_dead: bool
    mark: str


def is_installed() -> bool:
    return shutil.which("tmux") is not None


def current_socket() -> str:
    return os.environ.get("TMUX", "").rsplit(",", 2)[0]


def is_current(pane: Pane) -> bool:
    return (pane.socket, pane.id) == (current_socket(), os.environ.get("TMUX_PANE"))


def _run(socket: str, *words: str, then: Sequence[Sequence[str]] = ()) -> str:
    """Run a tmux command, and `then` others before tmux does anything else."""
    command = ["tmux", "-u", *(["-S", socket] if socket else [])]
    for number, each in enumerate((words, *then)):
        command += [";"] if number else []
        command += (f"{word[:-1]}\\;" if word.endswith(";") else word for word in each)
    return programs.run(
        *command,
        failure=f"tmux could not do {words[0]}",
        timeout=_ANSWER_SECONDS,
        cwd="/",
        env={k: v for k, v in os.environ.items() if _GIVEN_TO_TMUX.fullmatch(k)},
    )


def open_window(name: str, command: Sequence[str], project: str) -> Pane:
    """Run a command in a new window, whose pane stays if the command ends, until `close_on_exit`.

    The window goes into the current session, or else into a detached one that is named after the
    project.
    """
    socket, where = current_socket(), ["new-window"]
    keep: list[list[str]] = []
    if not socket:
        session = "agent-rooms-" + re.sub(r"[^\w-]+", "-", os.path.basename(project))
        where = ["new-session", "-s", session, "-x", "160", "-y", "48"]
        # The user's configuration may end a detached session at once, or the whole server.
        keep = [
            ["set-option", "-t", f"={session}:", "destroy-unattached", "off"],
            ["set-option", "-s", "exit-unattached", "off"],
        ]
        with suppress(UserError):
            _run(socket, "has-session", "-t", f"={session}")
            where, keep = ["new-window", "-t", f"={session}:"], []
    # Run `sleep` until `remain-on-exit` is set, or a failing command would close the pane.
    described = ["-d", "-n", name, "-P", "-F", "#{pane_id} #{socket_path}"]
    made = _run(socket, *where, *described, "sleep", "60", then=keep)
    pane_id, _, socket = made.rstrip("\n").partition(" ")
    pane = Pane(socket=socket, id=pane_id, pid=0, mark=token())
    try:
        _run(socket, "set-option", "-p", "-t", pane_id, "remain-on-exit", "on")
        _run(socket, "set-option", "-p", "-t", pane_id, _MARK, pane.mark)
        _run(socket, "respawn-pane", "-k", "-t", pane_id, "--", *command)
        return evolve(
            pane, pid=int(_run(socket, "display-message", "-p", "-t", pane_id, "#{pane_pid}"))
        )
    except BaseException:
        with suppress(UserError):
            _run(socket, "kill-pane", "-t", pane_id)
        raise


def close_on_exit(pane: Pane) -> None:
    _run(pane.socket, "set-option", "-p", "-u", "-t", pane.id, "remain-on-exit")


def state_of(socket: str, pane_id: str) -> PaneState | None:
    with suppress(UserError):
        fields = f"#{{pane_id}} #{{pane_pid}} #{{pane_dead}} #{{{_MARK}}}"
        for line in _run(socket, "list-panes", "-a", "-F", fields).splitlines():
            match line.split(" "):
                case [found, pid, dead, mark] if found == pane_id:
                    return PaneState(int(pid), dead == "1", mark)
    return None


def check(socket: str) -> None:
    """Raise `UserError` with the cause if the tmux server at `socket` cannot be reached."""
    _run(socket, "list-sessions")


def _state_if_ours(pane: Pane) -> PaneState | None:
    state = None if pane == NO_PANE else state_of(pane.socket, pane.id)
    return state if state and (state.mark, state.pid) == (pane.mark, pane.pid) else None


def is_running(pane: Pane) -> bool:
    """Return True if the pane exists and still runs the command that it was given."""
    state = _state_if_ours(pane)
    return state is not None and not state.is_dead


def close(pane: Pane) -> None:
    """Close a pane, which sends SIGHUP to its command, unless its id has been reused."""
    if _state_if_ours(pane):
        _run(pane.socket, "kill-pane", "-t", pane.id)


def wait_until_closed(pane: Pane) -> bool:
    """Wait for a closed pane's program to exit, which ends the host first. False on timeout."""
    deadline = time.monotonic() + _ANSWER_SECONDS
    while start_of(pane.pid) is not None:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def screen(pane: Pane, *, history: int = 0) -> list[str]:
    """Return the lines that a pane shows, after as many as `history` that have scrolled off."""
    with suppress(UserError):
        shown = _run(pane.socket, "capture-pane", "-p", "-J", "-S", str(-history), "-t", pane.id)
        return [line.strip() for line in lines(shown) if line.strip()]
    return []


def attach_argv(socket: str, pane_id: str) -> list[str]:
    """Return the command that shows a pane in this terminal."""
    verb = "switch-client" if socket == current_socket() else "attach-session"
    return ["tmux", "-S", socket, verb, "-t", pane_id]
