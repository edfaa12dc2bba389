"""The chaos run's checker: acknowledgements against deliveries against files.

It knows nothing of the product's code. It makes two allowances, both for resets. A message in
flight during one may be deleted before it is seen, or stored again afterwards. A message deleted
before a lagging member got it is not owed to that member.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from attrs import Factory, define, frozen


@define
class Send:
    room: str
    sender: str
    began: float
    acknowledged: bool = False
    met_reset: bool = False


@frozen
class Copy:
    """A message's file. `deleted` is when the first reset after it was written began."""

    at: int
    deleted: float | None


@define
class Life:
    """One server process, from the moment it was in all rooms. Pushes are (text, arrival)."""

    name: str
    joined: float
    pushes: list[tuple[str, float]] = Factory(list)
    survived: bool = False


@define
class Record:
    sends: dict[str, Send] = Factory(dict)
    files: dict[str, list[Copy]] = Factory(lambda: defaultdict(list))
    lives: list[Life] = Factory(list)


def judge(record: Record) -> tuple[Counter, Counter]:
    """Return counts of faults, which must all be 0, and counts of what else was seen."""
    faults = Counter(
        dict.fromkeys(("unstored", "stored twice", "lost", "repeated", "reordered"), 0)
    )
    seen = Counter()
    rooms = defaultdict(list)
    for text, send in record.sends.items():
        copies = record.files.get(text, [])
        seen["acknowledged"] += send.acknowledged
        if send.met_reset:
            seen["in flight during a reset"] += 1
            continue
        faults["unstored"] += send.acknowledged and not copies
        faults["stored twice"] += len(copies) > 1
        if copies:
            rooms[send.room].append(text)
    for texts in rooms.values():
        texts.sort(key=lambda text: record.files[text][0].at)
        position = {text: index for index, text in enumerate(texts)}
        for life in record.lives:
            _judge_life(record, life, texts, position, faults, seen)
    for life in record.lives:
        seen["delivered"] += len(life.pushes)
        faults["repeated"] += len(life.pushes) - len({text for text, _ in life.pushes})
    return faults, seen


def repeats(record: Record) -> Iterator[str]:
    """Describe each push that a member got more than once."""
    for life in record.lives:
        for text, times in Counter(text for text, _ in life.pushes).items():
            if times > 1:
                arrivals = [arrived for pushed, arrived in life.pushes if pushed == text]
                stored = record.sends.get(text), record.files.get(text)
                yield f"{life.name} got {text[:200]!r} at {arrivals}: {stored}"


def _judge_life(record, life, texts, position, faults, seen):
    order = [position[text] for text, _ in life.pushes if text in position]
    faults["reordered"] += sum(first > second for first, second in pairwise(order))
    arrivals = dict(life.pushes)
    # A member that was killed is owed only what came before its last push.
    owed = texts if life.survived else texts[: max(order, default=-1) + 1]
    overtaken = float("inf")  # When the first of the later messages arrived.
    for text in reversed(owed):
        send, deleted = record.sends[text], record.files[text][0].deleted
        if text in arrivals:
            overtaken = min(overtaken, arrivals[text])
        elif send.acknowledged and send.began > life.joined and send.sender != life.name:
            if deleted is not None and deleted < overtaken:
                seen["deleted before a lagging member got it"] += 1
            else:
                faults["lost"] += 1
