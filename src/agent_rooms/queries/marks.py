"""Which of a room's slots have which tags, as a number's bits for each block of slots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.tags import Selection, tags

# The newest slots, short of a block, are always read from their files.
BLOCK = 32


def blocks_of(slots: Iterable[int]) -> dict[int, int]:
    if isinstance(slots, range):  # A room with no holes, which may be very long.
        return {b: _mask(b, slots) for b in range(slots.start // BLOCK, -(-slots.stop // BLOCK))}
    blocks: dict[int, int] = defaultdict(int)
    for slot in slots:
        blocks[slot // BLOCK] |= 1 << slot % BLOCK
    return blocks


def slots_of(blocks: dict[int, int], *, newest_first: bool = False) -> Iterator[int]:
    for block in sorted(blocks, reverse=newest_first):
        bits = blocks[block]
        while bits:
            bit = (bits if newest_first else bits & -bits).bit_length() - 1
            bits ^= 1 << bit
            yield block * BLOCK + bit


def _mask(block: int, span: range) -> int:
    low, high = (min(max(end - block * BLOCK, 0), BLOCK) for end in (span.start, span.stop))
    return (1 << max(low, high)) - (1 << low)


class Marks:
    def __init__(self) -> None:
        self.bits: dict[str, dict[int, int]] = defaultdict(dict)

    def add(self, messages: Iterable[Message], only: set[str] | None = None) -> None:
        for message in messages:
            block, bit = divmod(message.seq or 0, BLOCK)
            for tag in tags(message) if only is None else tags(message) & only:
                self.bits[tag][block] = self.bits[tag].get(block, 0) | 1 << bit

    def pick(self, wanted: Selection, span: range) -> dict[int, int]:
        picked: dict[int, int] = {}
        for tag in wanted.any_of:
            picked |= {b: bits | picked.get(b, 0) for b, bits in self.bits[tag].items()}
        for tag in wanted.none_of:
            picked |= {b: picked[b] & ~bits for b, bits in self.bits[tag].items() if b in picked}
        first, last = span.start // BLOCK, span.stop // BLOCK
        for edge in picked.keys() & {first, last}:
            picked[edge] &= _mask(edge, span)
        return {block: bits for block, bits in picked.items() if first <= block <= last}
