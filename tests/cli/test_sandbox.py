"""A command that an agent's sandbox stops names the host's setting."""

import errno
import os

import pytest

from agent_rooms.cli import main
from agent_rooms.common.errors import UserError

CLAUDE, CODEX = "CLAUDE_CODE_CHILD_SESSION", "CODEX_THREAD_ID"
TMUX = UserError("tmux could not do new-session: error connecting to s (Operation not permitted)")


def denied(number):
    return OSError(number, os.strerror(number), "/base")


@pytest.mark.parametrize(
    ("variable", "error", "setting"),
    [
        (CLAUDE, denied(errno.EROFS), "sandbox.excludedCommands"),
        (CLAUDE, denied(errno.EACCES), "sandbox.excludedCommands"),
        (CLAUDE, TMUX, "sandbox.excludedCommands"),
        (CODEX, denied(errno.EPERM), "sandbox_mode"),
        (CLAUDE, denied(errno.ENOSPC), None),
        ("NO_AGENT", denied(errno.EACCES), None),
    ],
)
def test_the_error_names_the_cause_and_the_setting(monkeypatch, capsys, variable, error, setting):
    def fail(*arguments, **options):
        raise error

    statuses = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {variable: "1"})
        patch.setattr(os, "_exit", statuses.append)
        patch.setattr(main.signal, "signal", lambda *arguments: None)
        patch.setattr(main.program, "main", fail)
        main.run([])
    said = capsys.readouterr().err
    assert (statuses, said.count("\n")) == ([1], 1)
    assert said.count("likely cause is a sandbox") == bool(setting)
    assert setting in said if setting else "sandbox" not in said
