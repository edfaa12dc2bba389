"""Lays out a message's text in rows of a given width.

Layout adds spaces, to indent a wrapped line or align a table, and removes nothing. It needs only
the plain text. Styles are slower, so they are computed when a row is first drawn.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise

from attrs import frozen
from rich.cells import cell_len, chop_cells
from rich.text import Span, Text

from agent_rooms import display
from agent_rooms.common.text import lines
from agent_rooms.tui import markup

# The indentation of a line of code, which in a diff comes after a sign.
_INDENTATION = re.compile(r"[-+]? *")


@frozen
class Row:
    """Slices of one source line. Each part is (padding, start, end)."""

    line: int
    parts: Sequence[tuple[str, int, int]]
    continues_code: bool = False


class Body:
    def __init__(self, text: str, mentions: Sequence[str], width: int) -> None:
        self._lines = [line.expandtabs(4) for line in lines(text)]
        self._mentions = mentions
        self.rows: list[Row] = []
        kinds = markup.kinds_of(self._lines)
        for kind, run in groupby(range(len(kinds)), key=kinds.__getitem__):
            block = {number: self._lines[number] for number in run}
            if kind == "table" and (aligned := _aligned(block, width)):
                self.rows += aligned
                continue
            for number, line in block.items():
                self.rows += _wrapped(number, line, width, is_code=kind == "code")

    def draw(self, row: Row) -> Text:
        line, offset, drawn = self._lines[row.line], self._offsets[row.line], Text()
        first, last = offset + row.parts[0][1], offset + row.parts[-1][2]
        spans = [
            span.move(-offset) for span in self._spans if span.start < last and span.end > first
        ]
        for filler, start, end in row.parts:
            part = Text(line[start:end])
            for span in spans:
                part.stylize(span.style, max(0, span.start - start), max(0, span.end - start))
            drawn.append(filler, "dim").append_text(part)
        return drawn

    @cached_property
    def _offsets(self) -> list[int]:
        """The offset of each line in the whole text, which the spans refer to."""
        return [0, *accumulate(len(line) + 1 for line in self._lines)]

    @cached_property
    def _spans(self) -> list[Span]:
        text = markup.styled(self._lines)
        display.highlight_mentions(text, self._mentions)
        return text.spans


def _wrapped(number: int, line: str, width: int, *, is_code: bool) -> Iterator[Row]:
    """Wrap a line at spaces, with a hanging indent for code and list items."""
    lead = (_INDENTATION if is_code else markup.LEAD).match(line)
    indent = lead.end() if lead else 0
    hanging = " " * min(indent, width * 2 // 3)
    start, filler = 0, ""
    while True:
        end = start + _fitting(line, start, width - len(filler))
        if end < len(line) and (space := line.rfind(" ", max(start, indent) + 1, end + 1)) > 0:
            end = space + 1
        yield Row(number, [(filler, start, end)], continues_code=is_code and start > 0)
        if end >= len(line):
            return
        start, filler = end, hanging


def _fitting(line: str, start: int, width: int) -> int:
    """Count the characters from `start` that fit into `width` columns."""
    ahead = line[start : start + 2 * width]
    if ahead.isascii():
        return min(width, len(ahead))
    # A text of nothing but combining marks has no width, and is chopped into no pieces.
    return max(1, len(next(iter(chop_cells(ahead, width)), ahead)))


def _aligned(table: dict[int, str], width: int) -> list[Row]:
    """Align a table's columns. Return [] if it would not fit, or its cell counts differ."""
    if any(len(line) > width for line in table.values()):
        return []
    # A cell runs from its bar up to the next one.
    cells = {
        number: list(pairwise([0, *(bar.start() for bar in markup.BAR.finditer(line)), len(line)]))
        for number, line in table.items()
    }
    if len({len(row) for row in cells.values()}) > 1:
        return []
    sizes = {n: [cell_len(table[n][start:end]) for start, end in cells[n]] for n in table}
    widest = [max(column) for column in zip(*sizes.values(), strict=True)]
    if sum(widest) > width:
        return []
    rows = []
    for number, line in table.items():
        parts, filler = [], ""
        for (start, end), size, wanted in zip(cells[number], sizes[number], widest, strict=True):
            parts.append((filler, start, end))
            filler = ("-" if line[start:end].endswith("--") else " ") * (wanted - size)
        rows.append(Row(number, parts))
    return rows
