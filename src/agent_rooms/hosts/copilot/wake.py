"""Copilot CLI is woken by `agent-rooms wait` in the background, on its default settings."""

from collections.abc import Mapping
from pathlib import Path

import trio

from agent_rooms.common.convert import Data
from agent_rooms.hosts import session_log
from agent_rooms.hosts.background_wait import BackgroundWaitHost
from agent_rooms.hosts.copilot import rows
from agent_rooms.session.host import Host, HostReport
from agent_rooms.usage.requests import Reading


def config_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("COPILOT_HOME") or f"{environ.get('HOME', '')}/.copilot")


class Copilot(BackgroundWaitHost):
    program = "copilot"
    in_the_background = 'mode="async"'
    is_polled = True
    reports_usage = True
    longest_wait = Host.default_wait

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self.session = environ.get("COPILOT_AGENT_SESSION_ID", "")
        log = config_folder(environ) / "session-state" / self.session / "events.jsonl"
        self._log = str(log) if self.session else ""
        self._turns = session_log.Turns(rows.report_after)

    def called(self, meta: Data) -> str:
        self._turns.expected = "usage"
        return ""

    async def ask_activity(self) -> HostReport | None:
        return await trio.to_thread.run_sync(self._turns.report, self._log)

    async def read_usage(self, position: Data) -> Reading:
        return await trio.to_thread.run_sync(
            session_log.read_usage,
            position,
            self._log,
            self.session,
            self._turns.expected,
            rows.request_in,
            self._turns.began,
        )


HOST = Copilot
