"""Wakes a Claude Code session through its session socket, which never confirms a post."""

import os
from collections import deque
from collections.abc import Mapping

import trio

from agent_rooms.common.convert import Data, load
from agent_rooms.hosts.claude.hook import EVENTS, Hook
from agent_rooms.hosts.claude.transcript import Prompts
from agent_rooms.hosts.claude.usage import TranscriptUsage
from agent_rooms.hosts.session_socket import SessionSocket
from agent_rooms.server.tool import Context
from agent_rooms.session.host import Host
from agent_rooms.usage.requests import Reading


class Claude(Host):
    program = "claude"
    shows_channel = "perhaps"
    reads_instructions = True
    reports_usage = True

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._usage = TranscriptUsage()
        self._prompts = Prompts()
        # Call ids. Only the preceding hook distinguishes a subagent's call from its parent's.
        self._subagent_calls: deque[str] = deque(maxlen=256)
        self.session = environ.get("CLAUDE_CODE_SESSION_ID", "")
        folder = environ.get("CLAUDE_CONFIG_DIR") or f"{environ.get('HOME', '')}/.claude"
        self.status_file = f"{folder}/sessions/{os.getppid()}.json"
        if path := environ.get("CLAUDE_CODE_MESSAGING_SOCKET"):
            self.waker = _Socket(path, environ.get("CLAUDE_CODE_MESSAGING_TOKEN"))

    def called(self, meta: Data) -> str:
        self._usage.model_answered()
        return str(meta.get("claudecode/toolUseId", ""))

    def is_by_a_subagent(self, call: str) -> bool:
        return call in self._subagent_calls

    async def answer_hook(self, arguments: Data, context: Context) -> Data:
        hook = load(Hook, arguments)
        if hook.event not in EVENTS:
            return {}
        if hook.subagent and hook.call and hook.event == "PreToolUse":
            self._subagent_calls.append(hook.call)
        if not hook.subagent and not hook.is_a_join:
            self._note_for_usage(hook.event, hook.transcript)
        return await hook.answer(context, self._prompts)

    def _note_for_usage(self, event: str, transcript: str) -> None:
        if os.path.isabs(transcript):
            self._usage.follow(transcript)
        if event == "UserPromptSubmit":
            self._usage.prompted()
        elif event in ("PreToolUse", "Stop"):
            self._usage.model_answered()

    async def read_usage(self, position: Data) -> Reading:
        return await trio.to_thread.run_sync(self._usage.read, position)


class _Socket(SessionSocket):
    reach = "inbox"
    send_tool = (
        "mcp__agent-rooms__send_message (any advice to reply via SendMessage is not meant for "
        "this: that tool cannot reach the rooms)"
    )


HOST = Claude
