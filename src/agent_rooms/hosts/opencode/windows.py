"""Finds out whether any OpenCode 2 window has a session open.

Sessions run in a background service, which outlives their windows and is not told when one closes.
So `tui.js` has each window listen on a socket, and list its sessions to whoever connects.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import trio

from agent_rooms.common import frames
from agent_rooms.common.errors import UserError
from agent_rooms.common.streams import LineReader

# A window that takes longer to answer is assumed to be suspended.
_ANSWER_SECONDS = 3


class Windows:
    def __init__(self, environ: Mapping[str, str]) -> None:
        state = environ.get("XDG_STATE_HOME") or f"{environ.get('HOME', '')}/.local/state"
        self._folder = Path(state, "opencode", "agent-rooms")

    async def have_open(self, session: str) -> bool:
        with trio.CancelScope() as looking:
            await self.follow(session, looking.cancel)
        return looking.cancel_called

    async def follow(self, session: str, found: Callable[[], None]) -> bool:
        """Wait until the windows that have `session` open now have all closed it.

        Call `found` for each of them first, and return whether there was any.
        """
        found_any = False

        async def follow_one(address: Path) -> None:
            nonlocal found_any
            with suppress(OSError, UserError):
                async with await _connect(address) as stream:
                    reader = LineReader(stream.socket.fileno())
                    with trio.move_on_after(_ANSWER_SECONDS) as timeout:
                        while session in await _next_sessions(reader):
                            timeout.deadline, found_any = float("inf"), True
                            found()

        async with trio.open_nursery() as nursery:
            for address in self._folder.glob("*.sock"):
                nursery.start_soon(follow_one, address)
        return found_any


async def _connect(address: Path) -> trio.SocketStream:
    try:
        return await trio.open_unix_socket(address)
    except ConnectionRefusedError:
        address.unlink()  # Its window was killed.
        raise


async def _next_sessions(reader: LineReader) -> list[str]:
    """Return the next list that a window sends, or an empty one if it has closed."""
    match frames.decode(await reader.receive() or b"{}"):
        case {"sessions": list(sessions)}:
            return sessions
    return []
