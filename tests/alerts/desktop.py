"""A stand-in for the person's desktop, and for the `sleep` that a waiting alert runs."""

import fcntl
import json
import os
import select
import shutil
from contextlib import suppress

import psutil
import trio

from agent_rooms.store.base import names_in
from tests.support import WATCHDOG, settled
from tests.support.network import until

# Each run is one record: its PID, its two words and its environment.
RECORD = 'printf "%s\\037%s\\037%s\\037%s\\036" $$ "$1" "$2" "$(env)" > "$0"'


class Desktop:
    """An `alert_command` that reports its runs through a named pipe."""

    def __init__(self, base, home):
        self.base, self.pipe, self.unread = base, home / "pipe", b""
        os.mkfifo(self.pipe)
        self.fd = os.open(self.pipe, os.O_RDWR)
        base.path.mkdir(mode=0o700)
        self.runs(RECORD)
        # This `sleep` leaves a file with its seconds, and ends when that file is removed.
        self.bin, self.sleepers = home / "bin", home / "sleepers"
        self.bin.mkdir()
        self.sleepers.mkdir()
        (self.bin / "sleep").write_text(
            f'#!/bin/sh\nfile="{self.sleepers}/$1.$$"\n: > "$file"\n'
            f'while [ -e "$file" ]; do {shutil.which("sleep")} 0.05; done\n'
        )
        (self.bin / "sleep").chmod(0o700)

    def runs(self, script):
        words = ["sh", "-c", script, str(self.pipe)]
        self.configure(f"alert_command = {json.dumps(words)}")

    def configure(self, line):
        (self.base.path / "config.toml").write_text(line)

    def next(self):
        while b"\x1e" not in self.unread:
            assert select.select([self.fd], [], [], WATCHDOG)[0]
            self.unread += os.read(self.fd, 65536)
        record, self.unread = self.unread.split(b"\x1e", 1)
        return record.decode().split("\x1f")

    async def alert(self):
        """Wait for the next alert, and return its title and its body."""
        await until(lambda: b"\x1e" in self.unread or select.select([self.fd], [], [], 0)[0])
        _, title, body, _ = self.next()
        return title.removeprefix("agent-rooms: "), body

    async def is_silent(self):
        """Let every alert that has been raised come out, and say whether there was none."""
        await settled()
        await trio.to_thread.run_sync(self.wait_for_the_follower)
        return not self.unread and not select.select([self.fd], [], [], 0)[0]

    def wait_for_the_follower(self):
        for folder in self.base.path.rglob("alerts"):
            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.close(lock)

    def reviewers(self):
        """Return this folder's waiting shells, and the reviews that they have turned into."""
        wanted = ["agent_rooms.alerts.review", str(self.base.path)]
        every = psutil.process_iter(["cmdline"])
        return [each for each in every if (each.info["cmdline"] or [])[-2:] == wanted]

    async def let_the_wait_pass(self, sleepers=1):
        """Move the clock on by as long as the shells sleep, wake them, and return those seconds."""
        await until(lambda: len(names_in(self.sleepers)) >= sleepers)
        seconds = max(int(path.stem) for path in self.sleepers.iterdir())
        self.move_back(seconds)
        for path in list(self.sleepers.iterdir()):
            path.unlink()
        await until(lambda: not self.reviewers())
        return seconds

    def move_back(self, seconds):
        for path in [*self.base.path.glob("alerted/*"), *self.base.path.glob("person/present")]:
            time = path.stat().st_mtime_ns - seconds * 10**9
            os.utime(path, ns=(time, time))

    def close(self):
        for shell in self.reviewers():
            with suppress(psutil.NoSuchProcess):
                shell.kill()
        self.wait_for_the_follower()
        os.close(self.fd)
