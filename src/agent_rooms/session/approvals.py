"""Offers a permission prompt to the web page, and waits for the user's answer.

`agent-rooms web --approvals` listens on `web/approvals.sock`. The hook of each prompt opens a
connection of its own, so an answer cannot reach another prompt:

1. The session sends a `Prompt`.
2. The page sends an `Answer`.
3. The session sends `TAKEN` if the host's dialog is still open.

The session hangs up once that dialog has closed, and the page then stops showing the prompt.

A prompt is offered only while the terminal shows it too. For a background subagent, the host opens
its dialog only after the hook has returned, and under `--print` it opens none. To hold such a hook
would hide the prompt from the terminal, the inbox and the alerts.
"""

from collections.abc import Callable
from pathlib import Path

import trio
from attrs import field, frozen

from agent_rooms.common import frames
from agent_rooms.common.convert import Data, dump, load
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.hub import hub_socket
from agent_rooms.store.base import Base

TAKEN = b"taken"
# No event reports that a dialog has closed, so the host's status is read this often.
_POLL_SECONDS = 0.1
# How long the host may take to report that it has opened one.
_OPENS_WITHIN = 2


@frozen
class Question:
    text: str
    # The description of each option, by its label.
    options: dict[str, str]
    allows_several: bool


@frozen(kw_only=True)
class Prompt:
    agent: str
    by_subagent: bool
    folder: str
    tool: str
    arguments: Data
    # If the tool only asks the user something, its questions.
    questions: tuple[Question, ...] = ()


@frozen
class Answer:
    allow: bool
    reason: str = ""
    # The answer to each question, by the question's text.
    answers: dict[str, str] = field(factory=dict)


def socket_path(base: Base) -> Path:
    return base.web / "approvals.sock"


async def ask(base: Base, prompt: Prompt, is_open: Callable[[], bool]) -> Answer | None:
    """Return None if no page takes approvals, or if the dialog closes before the page answers."""
    if (connection := hub_socket.connect(socket_path(base))) is None:
        return None
    with connection:
        send = LineWriter(connection.fileno()).send
        receive = LineReader(connection.fileno()).receive
        deadline = trio.current_time() + _OPENS_WITHIN
        while not is_open():
            if trio.current_time() > deadline:
                return None
            await trio.sleep(_POLL_SECONDS)
        await send(frames.encode(dump(prompt)))
        while is_open():
            with trio.move_on_after(_POLL_SECONDS):
                line = await receive()
                break
        else:
            return None
        if line is None or not is_open():
            return None
        answer = load(Answer, frames.decode(line))
        await send(TAKEN + b"\n")
        return answer
