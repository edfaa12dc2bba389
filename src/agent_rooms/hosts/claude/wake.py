"""Wakes a Claude Code session through its session socket, which never confirms a post."""

import os
from collections.abc import Mapping

import trio

from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.hosts.claude.usage import TranscriptUsage
from agent_rooms.session.agent_record import Reach
from agent_rooms.session.host import Host
from agent_rooms.usage.requests import Reading


class Claude(Host):
    program = "claude"
    reads_instructions = True
    reports_usage = True

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._usage = TranscriptUsage()
        self.session = environ.get("CLAUDE_CODE_SESSION_ID", "")
        folder = environ.get("CLAUDE_CONFIG_DIR") or f"{environ.get('HOME', '')}/.claude"
        self.status_file = f"{folder}/sessions/{os.getppid()}.json"
        if path := environ.get("CLAUDE_CODE_MESSAGING_SOCKET"):
            self.waker = SessionSocket(path, environ.get("CLAUDE_CODE_MESSAGING_TOKEN"))

    def called(self, meta: Data) -> str:
        self._usage.model_answered()
        return str(meta.get("claudecode/toolUseId", ""))

    def hooked(self, event: str, transcript: str) -> None:
        if os.path.isabs(transcript):
            self._usage.follow(transcript)
        if event == "UserPromptSubmit":
            self._usage.prompted()
        elif event in ("PreToolUse", "Stop"):
            self._usage.model_answered()

    async def read_usage(self, position: Data) -> Reading:
        return await trio.to_thread.run_sync(self._usage.read, position)


class SessionSocket:
    reach: Reach = "inbox"
    confirms = False
    send_tool = (
        "mcp__agent-rooms__send_message (any advice to reply via SendMessage is not meant for "
        "this: that tool cannot reach the rooms)"
    )

    def __init__(self, path: str, token: str | None) -> None:
        self._path = path
        self._hello = frames.encode({"type": "auth", "token": token}) if token else b""

    async def check(self) -> None:
        os.stat(self._path)

    async def post(self, text: str) -> None:
        post = frames.encode({"type": "user", "message": {"role": "user", "content": text}})
        try:
            async with await trio.open_unix_socket(self._path) as stream:
                await stream.send_all(self._hello + post)
        except trio.BrokenResourceError as error:
            raise ConnectionError("the session socket closed") from error
