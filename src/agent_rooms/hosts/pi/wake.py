"""Wakes pi through the socket of our extension, and reads its usage from the session's file."""

import math
from collections.abc import Mapping

import trio

from agent_rooms.clock import now
from agent_rooms.common.convert import Data
from agent_rooms.hosts import http_status, session_log
from agent_rooms.hosts.plugin_socket import PluginHost
from agent_rooms.session.failure import Failure
from agent_rooms.usage.requests import Reading, Request, Tokens
from agent_rooms.usage.requests import token_count as count


class Pi(PluginHost):
    program = "pi"
    reports_usage = True
    send_tool = "mcp__agent_rooms__send_message"

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        # Without our extension, these would be those of the agent that started this pi.
        self.session = environ.get("PI_SESSION_ID", "") if self.waker else ""
        self._log = environ.get("PI_SESSION_FILE", "") if self.waker else ""
        self._expected: session_log.Expected = "nothing"
        self._began = now()

    def called(self, meta: Data) -> str:
        self._expected = "usage"
        return ""

    def failure_of(self, error: Data) -> Failure:
        return http_status.failure_of("error", str(error.get("text", "")))

    async def read_usage(self, position: Data) -> Reading:
        return await trio.to_thread.run_sync(
            session_log.read_usage,
            position,
            self._log,
            self.session,
            self._expected,
            _request_in,
            self._began,
        )


def _request_in(row: Data) -> Request | None:
    """A message has its usage inside it. A row such as a compaction has its own."""
    owner = row.get("message", row)
    if not (usage := owner.get("usage")):
        return None
    if owner.get("stopReason") in ("error", "aborted") and not usage.get("totalTokens"):
        return None
    cost = float(usage["cost"]["total"])
    return Request(
        time=session_log.time_of(row),
        model=str(owner.get("model", "")),
        provider=str(owner.get("provider", "")),
        tokens=Tokens(
            *(count(usage[key]) for key in ("input", "output", "cacheRead", "cacheWrite"))
        ),
        cache_write_1h=count(usage.get("cacheWrite1h")),
        cost=cost if 0 < cost < math.inf else None,  # It is 0 if pi has no price.
    )


HOST = Pi
