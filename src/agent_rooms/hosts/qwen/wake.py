"""Wakes Qwen Code through its session socket. A busy session takes a post after its turn."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import trio

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.hosts import jsonc, session_log
from agent_rooms.hosts.files import read, read_json
from agent_rooms.hosts.qwen import rows
from agent_rooms.hosts.session_socket import SessionSocket
from agent_rooms.session.host import Host, HostReport
from agent_rooms.usage.requests import Reading


def config_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("QWEN_HOME") or f"{environ.get('HOME', '')}/.qwen").expanduser()


def why_posts_are_dropped(environ: Mapping[str, str]) -> str:
    """Name the setting, of the user or the project, that keeps a post from reaching the model."""
    for path in (config_folder(environ) / "settings.json", Path(".qwen/settings.json")):
        with suppress(OSError, ValueError):
            match jsonc.parse(read(path).decode()):
                case {"agents": {"crossSessionMessaging": False}}:
                    return f"agents.crossSessionMessaging is false in {path}"
                case {"agents": {"crossSessionInbound": policy}} if policy != "accept":
                    return f'agents.crossSessionInbound is "{policy}" in {path}'
    return ""


class Qwen(SessionSocket, Host):
    program = reach = "qwen"
    send_tool = "mcp__agent-rooms__send_message (your own send_message cannot reach the rooms)"
    shows_channel = "no"
    reads_instructions = False  # They are missing from a first turn that a post begins.
    is_polled = True
    reports_usage = True
    patience = 590.0  # Qwen Code gives up on a call at 600 s.
    longest_wait = 570.0

    def __init__(self, environ: Mapping[str, str]) -> None:
        socket = environ.get("QWEN_CODE_MESSAGING_SOCKET", "")
        super().__init__(socket, environ.get("QWEN_CODE_MESSAGING_TOKEN"))
        self.waker = self if socket else None
        self.session = environ.get("QWEN_CODE_SESSION_ID", "")
        self._environ = environ
        # The socket and the session's record are both named after the host's pid.
        pid = Path(socket).stem.partition("-")[0]
        self._record = config_folder(environ) / "sessions" / f"{pid}.json"
        self._turns = session_log.Turns(rows.report_after)

    def _current_session(self) -> str:
        """`/clear` and `/resume` keep the server, and change the session's id."""
        with suppress(UserError, OSError):
            return str(read_json(self._record).get("sessionId") or self.session)
        return self.session

    def called(self, meta: Data) -> str:
        self.session = self._current_session()
        self._turns.expected = "usage"
        return ""

    def envelope(self) -> Data:
        return {"msgV": 1, "msgId": str(uuid4())}

    async def check(self) -> None:
        """The host would drop these posts in silence."""
        await super().check()
        if why := why_posts_are_dropped(self._environ):
            raise UserError(why)
        if not self._record.exists() and any(self._record.parent.glob(f"{self._record.stem}-*")):
            raise UserError("a session that an editor drives takes no posts")

    async def post(self, text: str) -> None:
        await self.check()
        await super().post(text)
        self._turns.posted()

    def _log(self) -> tuple[str, str]:
        """Return the path of the current conversation's log, and its id."""
        session = self._current_session()
        folder = self._environ.get("QWEN_CODE_PROJECT_DIR")
        return f"{folder}/chats/{session}.jsonl" if folder else "", session

    async def ask_activity(self) -> HostReport | None:
        return await trio.to_thread.run_sync(self._turns.report, self._log()[0])

    async def read_usage(self, position: Data) -> Reading:
        path, session = self._log()
        return await trio.to_thread.run_sync(
            session_log.read_usage,
            position,
            path,
            session,
            self._turns.expected if session == self.session else "nothing",
            rows.request_in,
            self._turns.began,
        )


HOST = Qwen
