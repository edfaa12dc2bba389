"""`down` and `up` when something is in their way."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from agent_rooms.session.liveness import start_of
from agent_rooms.team import started
from tests.support import SCRIPT


def run_patched(desk, patch, *arguments):
    """Run a command after some Python that changes the program."""
    code = f"{patch}\nimport runpy; runpy.run_module('agent_rooms', run_name='__main__')"
    how = {"env": desk.shell.environment(**desk.variables), "cwd": desk.shop, "text": True}
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **how)


NO_SPACE = """
import errno
from agent_rooms.store.base import Base
from agent_rooms.team import ending
def refuse(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")
Base.replace = refuse
"""


@pytest.mark.stress
def test_down_ends_every_agent_on_a_full_disk(desk, small_disk):
    for name, host in (("api", "claude"), ("reviewer", "codex"), ("web", "claude")):
        desk.run("start", name, "--host", host)
    with suppress(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert desk.run("down") == "Ended api.\nEnded reviewer.\nEnded web.\n"
    (small_disk / "filler").unlink()
    assert (desk.live(), desk.windows()) == ([], [])


def test_down_ends_every_agent_though_nothing_can_be_recorded(desk):
    desk.run("start", "api")
    desk.run("start", "web")
    done = run_patched(desk, NO_SPACE, "down")
    assert (done.returncode, done.stdout) == (0, "Ended api.\nEnded web.\n")
    assert (desk.live(), desk.windows()) == ([], [])


def test_down_fails_if_a_server_lives_on(desk):
    desk.run("start", "reviewer", "--host", "codex")
    impatient = "ending.wait_until_free.__defaults__ = (0,)"
    done = run_patched(desk, NO_SPACE + impatient, "down")
    assert (done.returncode, done.stdout, desk.windows()) == (1, "", [])
    assert "reviewer was not ended" in done.stderr and "No space left" in done.stderr


def test_down_fails_with_the_cause_if_tmux_cannot_be_reached(desk):
    desk.run("start", "api")
    assert "api was not ended. tmux is not on PATH." in desk.refusal("down", PATH="/nowhere")
    socket = started.read(desk.base, "api").pane.socket
    os.rename(socket, f"{socket}.moved")
    try:
        for names in ((), ("api",)):
            assert "api was not ended. tmux could not" in desk.refusal("down", *names)
    finally:
        os.rename(f"{socket}.moved", socket)
    assert desk.run("down") == "Ended api.\n"
    assert desk.run("down").startswith("No agent")


@pytest.mark.stress
def test_up_starts_everyone_though_its_reader_has_gone(desk):
    desk.run("start", "api")
    desk.run("start", "web")
    desk.run("down")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        how = {"env": desk.shell.environment(**desk.variables), "cwd": desk.shop}
        assert subprocess.run([SCRIPT, "up"], stdout=gone, **how).returncode == 0
    assert desk.live() == ["api", "web"]


@pytest.mark.stress
def test_down_ends_a_host_that_ignores_signals(desk):
    (desk.home / "stubborn").touch()
    desk.run("start", "api")
    assert desk.run("down") == "Ended api.\n"
    assert start_of(desk.launches()[0]["pid"]) is None
