"""Shows one room's messages. Only visible lines are drawn, so a burst of messages is cheap.

The transcript holds a range of messages, and loads another page when either end comes into view.

It also advances the user's read position, but only while the user is present, and only from the
first unread message. So leaving the screen open, or jumping to a question, marks nothing as read.
"""

import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, islice

from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from agent_rooms import task_display
from agent_rooms.common.text import one_line
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.store.base import Base
from agent_rooms.supervisor import unread, user_state
from agent_rooms.tui.entry import Entry, LazyRow

PAGE = 100
# How many messages stay loaded while following. Scrolling up reloads older ones.
KEPT = 500
# The user counts as present for this long after a key or a click.
PRESENT_SECONDS = 10
_STAGE_STYLES = {"kept": "yellow", "pushed": "dim", "seen": "green", "answered": "green"}


class Notes:
    """The line under a message that shows its holders and receipts. Built on demand."""

    def __init__(self, snapshot: Snapshot, room: str) -> None:
        self._snapshot = snapshot
        self._inbox_items = {item.at for item in snapshot.inbox_items if item.room == room}
        self._tasks = {
            t.message.at: t for t in snapshot.tasks_and_undecided if t.message.room == room
        }
        self._receipts = {m.at: found for m, found in snapshot.receipts.items() if m.room == room}

    def under(self, message: Message) -> Text | None:
        parts = []
        if message.at in self._inbox_items:
            parts.append(Text("needs you", "bold yellow"))
        if task := self._tasks.get(message.at):
            if task.unfinished:
                owed = task_display.holders(task, self._snapshot.standings)
                parts.append(owed or Text("queued" if task.behind else "open", "magenta"))
            parts += (Text(f"{one_line(step.sender)} gave up", "yellow") for step in task.missing)
        for receipt in self._receipts.get(message.at, ()):
            style = _STAGE_STYLES[receipt.stage]
            parts.append(Text(f"{one_line(receipt.name)}: {receipt.stage}", style))
        return Text(" · ").join(parts) if parts else None


class Transcript(ScrollView, can_focus=False):
    def __init__(self, base: Base, room: str) -> None:
        super().__init__()
        self.messages: list[Message] = []
        # Whether the view stays at the bottom as messages arrive.
        self.following = True
        # When the user last used the keyboard or the mouse.
        self.touched = time.monotonic()
        self._base, self._room = base, room
        # The `seq` before which the next older page is read, or None if there is nothing older.
        self._older_before: int | None = None
        self._reaches_newest = True
        # The red "new" line stays above this message while the user reads on.
        self._first_new: Message | None = None
        self._notes: Notes | None = None
        # The note under each of `messages`, as they were last laid out.
        self._notes_shown: list[Text | None] = []
        self._unfolded: set[int] = set()
        # The messages laid out for the width of `_area`, by `at`.
        self._entries: dict[int, Entry] = {}
        self._area = Size()
        self._lines: list[LazyRow] = []
        # The lines drawn since the last layout, by index.
        self._drawn: dict[int, Strip] = {}
        # The index in `_lines` at which each message starts, followed by the number of lines.
        self._starts = [0]
        # Where the view is when it is not `following`: the `at` of its top message, and how many of
        # that message's lines are scrolled off. None in place of the count centres the message.
        self._top: tuple[int, int | None] = (0, 0)
        self._is_laying_out = False

    def open(self, room: str, target: Message | None) -> None:
        """Show a room at `target`, or else where its unread messages begin."""
        self._room, self._notes, self._unfolded = room, None, {target.at} if target else set()
        self._first_new = self._first_unread()
        # A long room that the user has never read opens at its end, not at its first message.
        is_long = history.read_page(self._base, room, PAGE, None, None).before is not None
        is_history = is_long and not user_state.read_up_to(self._base, room)
        self._show(target or (None if is_history else self._first_new))

    def go_to_unread(self) -> None:
        self._first_new = self._first_unread() or self._first_new
        self._show(self._first_new)

    def go_to_newest(self, *, all_read: bool) -> None:
        if all_read:
            self._first_new = None
            self._save_position(history.head(self._base, self._room))
        self._show(None)

    def page(self, direction: int) -> None:
        y = self.scroll_y + direction * max(1, self._area.height - 2)
        self.scroll_to(y=y, animate=False, immediate=True, force=True)

    def add(self, messages: Sequence[Message]) -> None:
        if not (self._is_watched() and self.following):
            self._first_new = self._first_unread()
        newest = self.messages[-1].at if self.messages and self.messages[-1].seq else 0
        if self._reaches_newest:
            self.messages += [message for message in messages if message.at > newest]
        if self.following and len(self.messages) > KEPT:
            del self.messages[:-KEPT]
            self._older_before = self.messages[0].seq
        elif len(self.messages) > 2 * KEPT:  # Load the rest when the user scrolls to it.
            self._reaches_newest = False
        self._lay_out()

    def annotate(self, notes: Notes) -> None:
        """Show the notes, and reload if a clear or prune removed the oldest loaded message."""
        self._notes = notes
        oldest = self.messages[0].seq if self.messages else None
        if oldest and not history.message(self._base, self._room, oldest):
            self._show(None)
        elif self._current_notes() != self._notes_shown:
            self._lay_out()
        else:
            self.mark_read()

    def fold_or_unfold(self, messages: Sequence[Message]) -> None:
        """Unfold the long ones among `messages`, or fold them if they are all unfolded already."""
        long = {m.at for m in messages if self._entries[m.at].can_fold(self._area.height)}
        self._unfolded = self._unfolded - long if long <= self._unfolded else self._unfolded | long
        self._lay_out()

    def in_view(self) -> list[Message]:
        if not self.size.height or len(self._starts) != len(self.messages) + 1:
            return []
        top = self.scroll_offset.y
        return self.messages[
            self._index_at_line(top) : self._index_at_line(top + self.size.height - 1) + 1
        ]

    def mark_read(self) -> None:
        """Mark the visible messages as read, and show which keys lead to the others.

        Nothing is marked if the user is away, or if there are unread messages above the view.
        """
        view, first = self.in_view(), self._first_unread()
        has_unread_above = first and view and first.at < view[0].at
        if first and view and not has_unread_above and self._is_watched():
            self._save_position(view[-1].at)
        hints = []
        if has_unread_above:
            hints.append("↑ unread: Home")
        if not self.following:
            hints.append("↓ newest: End")
        if (subtitle := " · ".join(hints)) != self.border_subtitle:  # Setting it draws every line.
            self.border_subtitle = subtitle

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and self.in_view():
            self.following = False
            self.fold_or_unfold(
                [self.messages[self._index_at_line(self.scroll_offset.y + offset.y)]]
            )

    def on_resize(self) -> None:
        self._lay_out()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if not self._is_laying_out and self.size.height:
            self._settle()

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        if index not in self._drawn and index < len(self._lines):
            self._drawn[index] = Strip(self._lines[index]().render(self.app.console))
        line = self._drawn.get(index, Strip([]))
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _is_watched(self) -> bool:
        return time.monotonic() - self.touched < PRESENT_SECONDS and bool(self.size.height)

    def _first_unread(self) -> Message | None:
        return next(unread.messages(self._base, self._room), None)

    def _save_position(self, at: int) -> None:
        with suppress(OSError):  # A full disk must not crash the screen.
            user_state.mark_read(self._base, self._room, at)

    def _show(self, target: Message | None) -> None:
        """Load the page around `target` and centre it, or with no target follow the newest."""
        before = target.seq + PAGE // 2 if target and target.seq else None
        page = history.read_page(self._base, self._room, PAGE, before, None)
        self._older_before, self._reaches_newest = page.before, page.reaches_newest
        self.messages, self._entries, self._starts = list(page.messages), {}, [0]
        self.following, self._top = target is None, (target.at if target else 0, None)
        self._lay_out()

    def _index_at_line(self, line: int) -> int:
        return max(0, min(bisect_right(self._starts, line), len(self.messages)) - 1)

    def _settle(self) -> None:
        """Record the scroll position, and load another page if it is at either end."""
        y = round(self.scroll_y)
        self.following = y >= self.max_scroll_y and self._reaches_newest
        if view := self.in_view():
            self._top = view[0].at, y - self._starts[self._index_at_line(y)]
        self.mark_read()
        if view and y >= self.max_scroll_y and not self._reaches_newest:
            newer = list(islice(history.after(self._base, self._room, self.messages[-1].at), PAGE))
            self.messages, self._reaches_newest = self.messages + newer, len(newer) < PAGE
            self._lay_out()
        elif y <= 0 and self._older_before is not None and not self.following:
            page = history.read_page(self._base, self._room, PAGE, self._older_before, None)
            self._older_before, self.messages[:0] = page.before, page.messages
            self._lay_out()

    def _lay_out(self) -> None:
        """Turn the messages into lines, preserving the scroll position."""
        area = self.scrollable_content_region.size
        if not area.width:  # The transcript is not on the screen yet, or a listing hides it.
            return
        reusable = self._entries if area.width == self._area.width else {}
        self._area = area
        self._entries = {
            m.at: reusable.get(m.at) or Entry(self._base, m, self.app.console, area.width)
            for m in self.messages
        }
        self._notes_shown = self._current_notes()
        blocks = list(map(self._block, self.messages, self._notes_shown))
        self._lines, self._drawn = [line for block in blocks for line in block], {}
        self._starts = [0, *accumulate(map(len, blocks))]
        at, offset = self._top
        index = next((i for i, message in enumerate(self.messages) if message.at >= at), 0)
        size = len(blocks[index]) if blocks else 0
        centred = -(max(0, area.height - size) // 2)
        offset = centred if offset is None else min(offset, size - 1)
        self._is_laying_out = True
        self.virtual_size = Size(area.width, len(self._lines))
        y = self.max_scroll_y if self.following else self._starts[index] + offset
        self.scroll_to(y=y, animate=False, immediate=True, force=True)
        self._is_laying_out = False
        self._settle()
        self.refresh()

    def _current_notes(self) -> list[Text | None]:
        return [self._notes.under(message) if self._notes else None for message in self.messages]

    def _block(self, message: Message, note: Text | None) -> list[LazyRow]:
        """Return a message's lines, with its "new" divider and its note."""
        entry = self._entries[message.at]
        rows = entry.rows(self._area.height, unfolded=message.at in self._unfolded)
        if self._first_new and message.at == self._first_new.at:
            rows.insert(0, Text.assemble((" new ".center(self._area.width, "─"), "red")).copy)
        if note:
            rows += entry.annotation("↳ ", note)
        return rows
