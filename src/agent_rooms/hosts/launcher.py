"""The interface through which `start` and `up` launch a host."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from agent_rooms.hosts.arguments import Syntax
from agent_rooms.hosts.declared import DECLARED


class Launcher(ABC):
    """Builds the arguments that start or resume a conversation.

    `extra` are the user's arguments. `prompt` tells the model its name, on hosts whose server
    cannot read it from the environment, or cannot wake a session before its first turn.
    """

    program: str
    syntax: Syntax
    # The variables that choose where the host keeps its conversations.
    store_variables: tuple[str, ...] = ("HOME",)
    # The variables that the host overrides for an agent's commands.
    command_variables: ClassVar[Mapping[str, str]] = {}
    # If it `runs_in_a_daemon`, the variable that gives a command its session's id.
    session_variable = ""
    # True if the server never learns the conversation's id, so we must choose one.
    needs_an_id = False
    # True if the server needs `AGENT_ROOMS_RESUMED` to identify a resumed conversation.
    needs_resumed_id = False
    # A note for the user after a resume.
    after_resuming = ""
    # What to tell the user if a started agent cannot be woken. Empty if that is normal at first.
    why_not_woken = "`agent-rooms doctor` checks its set-up."

    @property
    def agent_variables(self) -> tuple[str, ...]:
        return DECLARED[self.program].agent_variables

    def runs_in_a_daemon(self) -> bool:
        """True if one process runs the sessions of every window, and outlives them.

        Our server then gets the first window's variables, so only git can set its space.
        """
        return False

    def missing_in(self, folder: str) -> str:
        """If `folder` is a worktree that lacks what `setup` gave the main folder, explain that."""
        return ""

    def is_conversation_gone(
        self, conversation: str, folder: str, environ: Mapping[str, str]
    ) -> bool:
        """True if a conversation is known to be gone. Not needed if the host then exits."""
        return False

    @abstractmethod
    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        """`conversation` is empty unless the host `needs_an_id`."""

    @abstractmethod
    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]: ...
