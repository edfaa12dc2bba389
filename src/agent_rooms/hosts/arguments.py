"""Finding the user's arguments for a host that must not be repeated at every launch.

`start` stores the arguments, and passes them again on each `up` and restart. A prompt would be run
again, and a flag that chooses a conversation could bring the agent back in another agent's.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import field, frozen

Kind = Literal["setting", "prompt", "conversation"]

# A word such as "- be brief" is text, though it starts with a dash.
_FLAG = re.compile(r"--?[a-zA-Z][^\s=]*(=.*)?", re.DOTALL)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@frozen(kw_only=True)
class Syntax:
    """A host's flags, each group separated by spaces.

    A flag that is in neither `switches` nor `lists` may take one value, so that one which a later
    release of the host adds is never refused.
    """

    # Flags that take no value, and flags that take every word up to the next flag.
    switches: frozenset[str] = field(default="", converter=_words)
    lists: frozenset[str] = field(default="", converter=_words)
    # Flags and subcommands that choose a conversation, and flags that give a prompt.
    conversation: frozenset[str] = field(default="", converter=_words)
    prompt: frozenset[str] = field(default="", converter=_words)
    # Whether a bare word may be the folder to work in.
    takes_a_folder: bool = False
    # Whether a word such as `-xt` is one flag, and not `-x` with `-t`.
    has_short_words: bool = False

    def split(self, arguments: Sequence[str]) -> Iterator[tuple[Kind, list[str]]]:
        """Yield each flag with its values, and each bare word."""
        rest = list(arguments)
        while rest:
            words = [word := rest.pop(0)]
            if word == "--":
                yield "prompt", [word, *rest]
                return
            if _FLAG.fullmatch(word):
                flags, has_value = self._flags_in(word)
                while rest and not has_value and flags[-1] not in self.switches:
                    if rest[0] == "--" or _FLAG.fullmatch(rest[0]):
                        break
                    words.append(rest.pop(0))
                    has_value = flags[-1] not in self.lists
                is_prompt = not self.prompt.isdisjoint(flags)
            else:
                flags, is_prompt = [word], not (self.takes_a_folder and os.path.isdir(word))
            if not self.conversation.isdisjoint(flags):
                yield "conversation", words
            else:
                yield "prompt" if is_prompt else "setting", words

    def settings_in(self, arguments: Sequence[str]) -> tuple[str, ...]:
        groups = (words for kind, words in self.split(arguments) if kind == "setting")
        return tuple(word for words in groups for word in words)

    def _flags_in(self, word: str) -> tuple[list[str], bool]:
        """Return the flags in a word such as `-yc`, and whether it includes a value."""
        if word.startswith("--") or self.has_short_words:
            return [word.partition("=")[0]], "=" in word
        flags = []
        for letter in word[1:]:
            flags.append(f"-{letter}")
            if flags[-1] not in self.switches:
                break
        return flags, len(flags) < len(word) - 1
