"""This module defines `Launcher`, which is all that `start` and `up` know of a host."""

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Launcher(ABC):
    """Builds the arguments that start a host, or bring one of its conversations back.

    `theirs` are the user's own arguments. `prompt` tells the model its name, and is for a host
    whose server cannot take that from the environment, or wake a session that has never spoken.
    """

    program: str
    # Whether its server gets the launch's `AGENT_ROOMS_SPACE`. If not, only git can name a space.
    passes_the_space = True
    # Whether its server never learns the conversation's id, so that we must choose one.
    needs_an_id = False
    # What the person should know after a conversation has been brought back.
    after_resuming = ""

    @abstractmethod
    def new(self, theirs: Sequence[str], prompt: str, conversation: str) -> list[str]:
        """`conversation` is empty unless the host `needs_an_id`."""

    @abstractmethod
    def resume(self, theirs: Sequence[str], prompt: str, conversation: str) -> list[str]: ...
