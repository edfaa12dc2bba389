"""The permission prompts that wait for an answer. `session/approvals.py` has the protocol."""

import logging
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import Factory, define

from agent_rooms.clock import now
from agent_rooms.common import frames, times
from agent_rooms.common.convert import dump, load
from agent_rooms.common.errors import UserError
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.hub import hub_socket
from agent_rooms.session.approvals import TAKEN, Answer, Prompt, socket_path
from agent_rooms.store.base import Base, remove, to_json, token

log = logging.getLogger(__name__)

# How long a session may take to confirm an answer, in seconds.
_PATIENCE = 10
_CLOSED = "That prompt is no longer open, so your answer did nothing."


@define(eq=False)
class OpenPrompt:
    prompt: Prompt
    writer: LineWriter
    time: int = Factory(now)
    answer: Answer | None = None
    was_taken: bool = False
    # With several dialogs in one terminal, the session cannot tell which of them has closed.
    had_company: bool = False
    closed: trio.Event = Factory(trio.Event)


class Prompts:
    def __init__(self, base: Base, on_change: Callable[[], None]) -> None:
        self._base, self._on_change = base, on_change
        # By a random id.
        self.open: dict[str, OpenPrompt] = {}

    async def listen(self, task_status: trio.TaskStatus[None]) -> None:
        remove(path := socket_path(self._base))
        with trio.socket.from_stdlib_socket(hub_socket.listen(path)) as listener:
            task_status.started()
            await trio.serve_listeners(self._hold, [trio.SocketListener(listener)])

    async def _hold(self, stream: trio.SocketStream) -> None:
        reader, id = LineReader(stream.socket.fileno()), token()
        with suppress(UserError, OSError):
            prompt = load(Prompt, frames.decode(await reader.receive() or b""))
            held = self.open[id] = OpenPrompt(prompt, LineWriter(stream.socket.fileno()))
            own = [each for each in self.open.values() if each.prompt.agent == prompt.agent]
            for each in own:
                each.had_company |= len(own) > 1
            self._on_change()
            try:
                held.was_taken = await reader.receive() == TAKEN
                if held.was_taken:
                    await trio.to_thread.run_sync(self._record, id, held)
            finally:
                del self.open[id]
                held.closed.set()
                self._on_change()

    def _record(self, id: str, held: OpenPrompt) -> None:
        """Keep a record for the user to read. Nothing else reads it."""
        record = {"ts": times.iso(now()), "prompt": dump(held.prompt), "answer": dump(held.answer)}
        try:
            self._base.replace(self._base.web / "answers" / f"{now()}-{id}.json", to_json(record))
        except OSError as error:
            log.warning("cannot record the answer to a prompt of %s: %s", held.prompt.agent, error)

    def find(self, id: str) -> OpenPrompt:
        if id not in self.open:
            raise UserError(_CLOSED)
        return self.open[id]

    async def answer(self, id: str, answer: Answer) -> None:
        if (held := self.find(id)).answer:
            raise UserError("That prompt has already been answered.")
        held.answer = answer
        with trio.move_on_after(_PATIENCE):
            with suppress(OSError):
                await held.writer.send(frames.encode(dump(answer)))
            await held.closed.wait()
        if not held.closed.is_set():
            raise UserError(
                f"{held.prompt.agent} does not respond. It has not taken the answer yet."
            )
        if not held.was_taken:
            raise UserError(_CLOSED)
