import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agent_rooms.session import locks
from tests.support import WATCHDOG


class Desk:
    """A repository, stand-ins for the hosts, and a tmux server that only this test uses."""

    def __init__(self, shell):
        self.shell, self.home, self.base = shell, shell.home, shell.base
        self.bin = self.home / "bin"
        self.bin.mkdir()
        for program in ("tmux", "git", "env", "sleep", "sh"):
            (self.bin / program).symlink_to(shutil.which(program))
        stand_in = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))])
        for host in ("claude", "codex", "gemini"):
            (self.bin / host).write_text(f'#!/bin/sh\nexec {stand_in} {host} "$@"\n')
            (self.bin / host).chmod(0o700)
        self.variables = {"PATH": str(self.bin), "TMUX_TMPDIR": str(self.home), "SHELL": "/bin/sh"}
        self.shop = self.repository("my shop #(touch pwned);")

    def repository(self, name):
        folder = (self.home / name).resolve()
        folder.mkdir()
        self.program("git", "-C", folder, "init", "-q", "-b", "main")
        author = ("-c", "user.name=t", "-c", "user.email=t@example.org")
        self.program("git", "-C", folder, *author, "commit", "-q", "--allow-empty", "-m", "first")
        return folder

    def program(self, *words, check=True):
        environment = self.shell.environment(**self.variables)
        return subprocess.run(
            words, env=environment, capture_output=True, text=True, check=check
        ).stdout

    def attempt(self, *arguments, cwd=None, **more):
        return self.shell.run(*arguments, cwd=cwd or self.shop, **self.variables | more)

    def run(self, *arguments, **how):
        done = self.attempt(*arguments, **how)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *arguments, **how):
        done = self.attempt(*arguments, **how)
        assert done.returncode in (1, 2), done.stdout
        return done.stderr

    def rows(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def live(self):
        return [agent["name"] for agent in self.rows("who") if agent["state"] == "alive"]

    def windows(self):
        return self.program("tmux", "list-windows", "-a", "-F", "#W", check=False).split()

    def launches(self):
        return [json.loads(line) for line in (self.home / "launches").read_text().splitlines()]

    def until(self, holds):
        """Nothing reports that a lock was taken or freed, so this asks until `holds` is true."""
        deadline = time.monotonic() + WATCHDOG
        while not holds():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def until_held(self, name, is_held=True):
        record = self.base.agents / f"{name}.json"
        self.until(lambda: locks.is_held(self.base, name) == is_held and record.exists())


@pytest.fixture
def desk(shell):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    desk = Desk(shell)
    yield desk
    desk.program(shutil.which("tmux"), "kill-server", check=False)
    for daemon in desk.home.glob("daemon-*"):
        os.kill(int(daemon.name.removeprefix("daemon-")), signal.SIGKILL)
    # A server that is still ending would put a deleted folder back. Each holds this lock.
    with open(desk.home / "running", "a") as running:
        fcntl.flock(running, fcntl.LOCK_EX)


@pytest.fixture
def git(desk, monkeypatch):
    settings = '[user]\nname = t\nemail = t@example.org\n[protocol "file"]\nallow = always\n'
    (desk.home / ".gitconfig").write_text(settings)
    desk.variables["PATH"] += ":/usr/bin:/bin"  # `git submodule` is a shell script.
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in desk.shell.environment(**desk.variables).items():
        monkeypatch.setenv(name, value)
    return lambda *words: desk.program("git", "-C", desk.shop, *words)


@pytest.fixture
def small_disk(desk):
    desk.base.path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "tmpfs", desk.base.path]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted")
    yield desk.base.path
    subprocess.run(["umount", "--lazy", desk.base.path], check=True)
