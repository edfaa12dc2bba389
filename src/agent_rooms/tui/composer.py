"""Where the person types. Enter sends; a paste never does."""

import re
from collections.abc import Sequence

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from agent_rooms.core.names import fold
from agent_rooms.core.text import inert

_TYPING_A_NAME = re.compile(r"(?<![A-Za-z0-9])@([^\s@]*)$")


class Composer(TextArea):
    class Submitted(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self) -> None:
        super().__init__(highlight_cursor_line=False)
        self.names: Sequence[str] = ()
        # What Tab last put in, and the names that it goes on to.
        self._cycle: tuple[str, list[str]] = ("", [])

    def completions(self) -> list[str]:
        typed = _TYPING_A_NAME.search(self._left_of_cursor())
        return [name for name in self.names if name.startswith(fold(typed[1]))] if typed else []

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            if self.text.strip():
                self.post_message(self.Submitted(self.text))
                self.clear()
        elif event.key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.insert("\n")
        elif event.key == "tab":
            self._complete()
        else:
            return
        event.prevent_default()
        event.stop()

    def on_paste(self, event: events.Paste) -> None:
        event.text = inert(re.sub(r"\r\n?", "\n", event.text))  # Terminals paste line ends as CR.

    def _left_of_cursor(self) -> str:
        row, column = self.cursor_location
        return self.document.get_line(row)[:column]

    def _complete(self) -> None:
        left = self._left_of_cursor()
        last, names = self._cycle
        if left != last or not names:
            names = self.completions()
        if names:
            start = (self.cursor_location[0], left.rindex("@") + 1)
            self.replace(f"{names[0]} ", start, self.cursor_location)
            self._cycle = self._left_of_cursor(), names[1:] + names[:1]
