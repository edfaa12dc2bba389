"""Turns one message into transcript rows.

Message text is indented by two columns, so it cannot imitate a heading or a margin symbol.
"""

from collections.abc import Callable
from functools import cached_property, partial

from rich.console import Console
from rich.text import Text

from agent_rooms import display
from agent_rooms.common.text import lines, one_line
from agent_rooms.messages import history
from agent_rooms.messages.heading import heading_of
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base
from agent_rooms.tasks.task import CHECKING
from agent_rooms.tui.body import Body, Row

# A row is a function that draws it, since most rows are never scrolled into view.
LazyRow = Callable[[], Text]

# A message is folded if it has more rows than this and would take up most of the view.
_FOLD_ABOVE_ROWS = 10
# Only this much of a folded message is laid out, so that a page of huge messages opens quickly.
_OPENING_CHARACTERS = 3_000


class Entry:
    """A message laid out for one width."""

    def __init__(self, base: Base, message: Message, console: Console, width: int) -> None:
        self._base, self._message, self._console, self._width = base, message, console, width
        # A result that awaits its check is folded too, since the verdict repeats its text.
        self._is_brief = heading_of(message).is_notice or message.step == CHECKING
        self._text_width = max(8, width - 2)
        self._is_huge = len(message.text) > _OPENING_CHARACTERS
        self._opening = Body(message.text[:_OPENING_CHARACTERS], message.mentions, self._text_width)

    def can_fold(self, height: int) -> bool:
        return self._is_brief or self._is_huge or len(self._opening.rows) > _max_rows(height)

    def rows(self, height: int, *, unfolded: bool) -> list[LazyRow]:
        """Return the rows for a view of `height` rows. A folded notice takes one row."""
        if unfolded or not self.can_fold(height):
            return [*self._heading, *_rows_of(self._whole, len(self._whole.rows))]
        if self._is_brief:
            return [self._one_row]
        shown = _rows_of(self._opening, _max_rows(height) - 4)
        more = f"{len(self._opening.rows) - len(shown):,} more lines"
        if self._is_huge:
            more = f"{len(self._message.text):,} characters in all"
        return [*self._heading, *shown, *self.annotation("▸ ", Text(f"{more} (Ctrl-O)", "dim"))]

    def annotation(self, sign: str, line: Text) -> list[LazyRow]:
        """Wrap text added by the screen, with `sign` in the margin of its first row."""
        rows = line.wrap(self._console, self._text_width)
        return [_with_margin("  " if number else sign, row).copy for number, row in enumerate(rows)]

    @cached_property
    def _whole(self) -> Body:
        if not self._is_huge:
            return self._opening
        return Body(self._message.text, self._message.mentions, self._text_width)

    @cached_property
    def _heading(self) -> list[LazyRow]:
        wrapped = display.heading(self._message, room=False).wrap(self._console, self._width)
        rows: list[LazyRow] = [row.copy for row in wrapped]
        return [*rows, self._quotation] if self._message.reply_to else rows

    def _quotation(self) -> Text:
        parent = history.message(self._base, self._message.room, self._message.reply_to)
        quoted = f"{parent.sender}: {_first_line(parent)}" if parent else "It is no longer here."
        return self._truncate(_with_margin("╭ ", Text(one_line(quoted, 400), "dim italic")))

    def _one_row(self) -> Text:
        message, gist = self._message, _first_line(self._message)
        if message.step == CHECKING:
            gist = f"checking {one_line(message.sender, 40)}'s task {message.reply_to}: {gist}"
        when = display.local_time(message.time)
        return self._truncate(Text.assemble((f"{when} · {gist}", "dim")))

    def _truncate(self, line: Text) -> Text:
        line.truncate(self._width, overflow="ellipsis")
        return line


def _rows_of(body: Body, count: int) -> list[LazyRow]:
    def draw(row: Row) -> Text:
        return _with_margin("↪ " if row.continues_code else "  ", body.draw(row))

    return [partial(draw, row) for row in body.rows[:count]]


def _max_rows(height: int) -> int:
    return max(_FOLD_ABOVE_ROWS, (height - 2) * 2 // 3)


def _with_margin(sign: str, line: Text) -> Text:
    return Text.assemble((sign, "dim"), line)


def _first_line(message: Message) -> str:
    return one_line(lines(message.text.strip())[0], 400)
