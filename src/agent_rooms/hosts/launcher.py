"""This module defines `Launcher`, which is all that `start` and `up` know of a host."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence


class Launcher(ABC):
    """Builds the arguments that start a host, or bring one of its conversations back.

    `extra` are the user's own arguments. `prompt` tells the model its name, and is for a host
    whose server cannot take that from the environment, or wake a session that has never spoken.
    """

    program: str
    # Whether its server never learns the conversation's id, so that we must choose one.
    needs_an_id = False
    # Whether its server needs `AGENT_ROOMS_RESUMED` to know which conversation has come back.
    is_told_what_it_resumes = False
    # What the person should know after a conversation has been brought back.
    after_resuming = ""

    def passes_the_space(self) -> bool:
        """Say whether its server gets `AGENT_ROOMS_SPACE`. If not, only git can name a space."""
        return True

    def has_lost(self, conversation: str, folder: str, environ: Mapping[str, str]) -> bool:
        """Say whether a conversation is known to be gone. A host that exits then need not say."""
        return False

    @abstractmethod
    def new(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]:
        """`conversation` is empty unless the host `needs_an_id`."""

    @abstractmethod
    def resume(self, extra: Sequence[str], prompt: str, conversation: str) -> list[str]: ...
