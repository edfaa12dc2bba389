"""The mentions that agents have not answered in one room, other than tasks and their steps.

An agent that has gone never answers, so these only grow. The index keeps them as rows, and a reader
loads just the rows that it needs (`Which`), without opening their messages.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

from agent_rooms.messages.answers import Answered, asks
from agent_rooms.messages.message import Message


class Unanswered(NamedTuple):
    name: str
    seq: int
    at: int
    author: str
    sender: str
    ts: str
    # False for a reply that mentions the agent only by replying to it.
    is_asked_by_name: bool
    brake: str | None

    @classmethod
    def of(cls, message: Message, name: str) -> "Unanswered":
        seq, author = message.seq or 0, message.author
        is_asked = asks(message, name)
        return cls(
            name, seq, message.at, author, message.sender, message.ts, is_asked, message.brake
        )


class Which(NamedTuple):
    """Selects the mentions that match any of these."""

    # All the mentions of these names.
    of: Collection[str] = ()
    # The mentions that these names wrote after `since`.
    by: Collection[str] = ()
    since: int = 0
    # These mentions, by name and `seq`.
    exactly: Collection[tuple[str, int | None]] = ()


class UnansweredMentions:
    def __init__(self) -> None:
        self._by_name: dict[str, dict[int | None, Unanswered]] = defaultdict(dict)
        # So that a message need not be compared with a long backlog: the `seq` of each mention, by
        # its name and its author, and by its name and "" if that was not asked by name.
        self._seqs: dict[tuple[str, str], list[int]] = defaultdict(list)
        # What `take_changes` will return.
        self._added: set[Unanswered] = set()
        self._answered: list[Unanswered] = []

    def __iter__(self) -> Iterator[Unanswered]:
        return (mention for each in self._by_name.values() for mention in each.values())

    def restore(self, mentions: Iterable[Unanswered]) -> None:
        for mention in mentions:
            self._by_name[mention.name][mention.seq] = mention
            self._seqs[mention.name, mention.author].append(mention.seq)
            if not mention.is_asked_by_name:
                self._seqs[mention.name, ""].append(mention.seq)

    def add(self, mention: Unanswered) -> None:
        self.restore([mention])
        self._added.add(mention)

    def get(self, name: str, seq: int | None) -> Unanswered | None:
        return self._by_name.get(name, {}).get(seq)

    def settle(self, name: str, answered: Answered) -> None:
        """Remove the mentions of `name` that one of its messages has answered."""
        if not (awaited := self._by_name.get(name)):
            return
        seqs = [answered.seq, *(awaited if answered.everything else ())]
        for author in (*answered.authors, "") if answered.remarks else answered.authors:
            seqs += self._seqs.pop((name, author), ())
        for mention in filter(None, (awaited.pop(seq, None) for seq in seqs)):
            if mention in self._added:
                self._added.remove(mention)
            else:
                self._answered.append(mention)

    def take_changes(self) -> tuple[set[Unanswered], list[Unanswered]]:
        """Return what has been added, and what has been answered, since the last call."""
        changes = self._added, self._answered
        self._added, self._answered = set(), []
        return changes

    def select(self, which: Which) -> list[Unanswered]:
        """Return the selected mentions, oldest first."""
        found = {m for name in which.of for m in self._by_name.get(name, {}).values()}
        found.update(filter(None, starmap(self.get, which.exactly)))
        if authors := set(which.by):
            found.update(m for m in self if m.author in authors and m.at > which.since)
        return sorted(found, key=_order)


def _order(mention: Unanswered) -> tuple[int, str]:
    return mention.at, mention.name
