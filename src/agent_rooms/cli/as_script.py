"""Explains what a `send` failed to do because it came from `script`, and not from the user.

A user who sends over `ssh HOST COMMAND` has no terminal, and looks like any script. So `send` works
out what the same command would have done at a terminal, and speaks up only if that differs.
"""

from collections.abc import Iterator
from contextlib import suppress

from attrs import evolve, frozen

from agent_rooms.brakes import stops
from agent_rooms.cli import common
from agent_rooms.common.errors import UserError
from agent_rooms.messages import addressing
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.answers import answers
from agent_rooms.messages.mentions import has_a_question
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import HUMAN, label, parse_room
from agent_rooms.session import agent_records
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.tasks.task import ENDING_STEPS


def cause_and_remedy() -> str:
    if common.run_by_agent():
        return (
            "The sender is script, because a coding agent ran this command. "
            "Only the user can send as human, from a terminal of their own."
        )
    return (
        "The sender is script, because there is no terminal. "
        "To send as yourself, run it at a terminal, or with ssh -t."
    )


@frozen
class ScriptSend:
    base: Base
    draft: Draft
    # As typed, since `@api` is a different room for each sender.
    typed_room: str
    # True if `--as` signs it, which suggests a real script. Only its replies are then checked.
    is_signed: bool

    def would_the_user_succeed(self) -> bool:
        """Return True if a refused reply would have been accepted at a terminal."""
        return bool(self.draft.reply_to) and self._as_the_user() is not None

    def what_stays(self) -> str:
        """After a send, say what the user's message would have cleared, or return ""."""
        with suppress(UserError, OSError):  # The message is stored, so nothing here may fail.
            if (found := self._as_the_user()) and (left := list(self._not_cleared(*found))):
                return f"Sent as script, so {', and '.join(left)}. {cause_and_remedy()}"
        return ""

    def _as_the_user(self) -> tuple[Draft, Address] | None:
        if self.draft.kind != "script" or (self.is_signed and not self.draft.reply_to):
            return None
        with suppress(UserError):
            room = parse_room(self.typed_room, HUMAN)
            if not self.is_signed or room == self.draft.room:
                draft = evolve(self.draft, sender=HUMAN, kind="human", room=room)
                return draft, addressing.address(self.base, draft, force=True)
        return None

    def _not_cleared(self, draft: Draft, to: Address) -> Iterator[str]:
        room = label(draft.room, HUMAN)
        if seqs := self._inbox_messages(draft, to):
            numbers = ", ".join(map(str, seqs))
            subject = f"messages {numbers}" if seqs[1:] else f"message {numbers}"
            yield f"{subject} of {room} {'stay' if seqs[1:] else 'stays'} in the user's inbox"
        # In the same room the script's step was accepted, or else the send was refused.
        if to.task and draft.step in (*ENDING_STEPS, "assign") and draft.room != self.draft.room:
            yield f"task {draft.reply_to} of {room} is unchanged"
        stopped = () if self.is_signed else agent_records.read_stopped(self.base)
        if any(draft.room in stops.holding(self.base, record) for record in stopped):
            yield f"the chain in {room} stays stopped"

    def _inbox_messages(self, draft: Draft, to: Address) -> list[int | None]:
        """List the `seq` of each question or result that the user's draft would have settled."""
        if not to.mentions and not to.replied:
            return []  # This keeps a plain post from reading the index.
        from agent_rooms.supervisor import inbox

        work = index.open_work(self.base, draft.room)
        # A result that asks nothing is settled only by a reply to it.
        questions = inbox.questions(self.base, work)
        questions += (m for m in work.awaited_from(HUMAN) if has_a_question(m.text))
        message = evolve(draft, mentions=to.mentions).stamp(seq=0, after=0, now=0)
        author = to.replied.author if to.replied and to.replied in questions else None
        return [
            item.seq
            for item in inbox.open_messages(self.base, draft.room, work)
            if item == to.replied or (item in questions and answers(message, item, author))
        ]
