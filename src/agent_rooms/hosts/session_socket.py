"""Wakes a session through a socket that its host listens on, and which never confirms a post."""

import os

import trio

from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.session.agent_record import Reach


class SessionSocket:
    reach: Reach
    send_tool: str
    confirms = False

    def __init__(self, path: str, token: str | None) -> None:
        self._path = path
        self._token = token

    def envelope(self) -> Data:
        """Return the fields that the host needs in each line, besides the usual ones."""
        return {}

    async def check(self) -> None:
        os.stat(self._path)

    async def post(self, text: str) -> None:
        lines: list[Data] = [{"type": "auth", "token": self._token}] if self._token else []
        lines.append({"type": "user", "message": {"role": "user", "content": text}})
        encoded = b"".join(frames.encode(self.envelope() | line) for line in lines)
        try:
            async with await trio.open_unix_socket(self._path) as stream:
                await stream.send_all(encoded)
        except trio.BrokenResourceError as error:
            raise ConnectionError("the session socket closed") from error
