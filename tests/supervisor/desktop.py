"""A stand-in for the user's desktop."""

import json
import os
import select

from tests.support import WATCHDOG, settled, supervising
from tests.support.network import until
from tests.support.turns import tick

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

    def has_an_alert(self):
        return b"\x1e" in self.unread or bool(select.select([self.fd], [], [], 0)[0])

    async def alert(self):
        """Wait for the next alert, and return its title and its body."""
        await self.is_silent()
        await until(self.has_an_alert)
        _, title, body, _ = self.next()
        return title.removeprefix("agent-rooms: "), body

    async def is_silent(self):
        """Let any alert that is due come out, and return True if there was none."""
        await self.until_idle()
        await tick(seconds=5)  # That is the gap between two alerts.
        await self.until_idle()
        return not self.has_an_alert()

    async def until_idle(self):
        await settled()
        running = supervising.current.running.values()
        await until(lambda: not any(each.alerter.is_running for each in running))
