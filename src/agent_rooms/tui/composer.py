"""The input box. Enter sends, but a pasted newline does not."""

import re
from collections.abc import Callable, Sequence

from textual import events
from textual.widgets import TextArea

from agent_rooms.common.text import escape_controls


class Composer(TextArea):
    """A text box with Tab completion, and Up and Down to recall sent lines.

    It always has the focus, so it passes each key to `intercept`, which returns True if it handled
    it. That is a direct call, not a Textual message, so that keys typed ahead go to the room that
    Enter has just opened.

    `choices` takes the text before the cursor, and returns its last word and the completions.
    """

    def __init__(
        self,
        intercept: Callable[[str], bool],
        choices: Callable[[str], tuple[str, Sequence[str]]],
    ) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = False
        self._intercept = intercept
        self._choices = choices
        # The text before the cursor after the last Tab, and the choices, current first.
        self._cycle: tuple[str, list[str]] = ("", [])
        self._sent: list[str] = []
        # How far back Up has gone, and what was being typed before it.
        self._steps_back = 0
        self._typed_before_recall = ""

    def completions(self) -> Sequence[str]:
        return self._choices(self._left_of_cursor())[1]

    def take(self) -> str:
        """Empty the box and return its text, which Up can then recall."""
        text, self._steps_back = self.text, 0
        self._sent = [*(old for old in self._sent[-200:] if old != text), text]
        self.clear()
        return text

    def swap(self, text: str) -> str:
        """Put `text` in the box, and return the unsent text that it replaces."""
        unsent = self._typed_before_recall if self._is_recalled() else self.text
        self._steps_back = 0
        self._put(text)
        return unsent

    async def on_key(self, event: events.Key) -> None:
        if self._intercept(event.key):
            pass
        elif event.key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.insert("\n")
        elif event.key == "tab":
            self._complete()
        elif event.key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(1)
        elif event.key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(-1)
        elif not event.is_printable and (bound := self.app.active_bindings.get(event.key)):
            # Run the key's binding now. If the event were left to bubble up, a Backspace would be
            # overtaken by the letters typed after it.
            await self.app.run_action(bound.binding.action, bound.node)
        else:
            return
        event.prevent_default()
        event.stop()

    def on_paste(self, event: events.Paste) -> None:
        event.text = escape_controls(
            re.sub(r"\r\n?", "\n", event.text)
        )  # Terminals paste line ends as CR.

    def _put(self, text: str) -> None:
        self.load_text(text)
        self.move_cursor(self.document.end)

    def _is_recalled(self) -> bool:
        """Return True if the box holds a recalled, unedited message."""
        return bool(self._steps_back) and self.text == self._sent[-self._steps_back]

    def _recall(self, step: int) -> None:
        """Show the next older sent message if `step` is 1, or the next newer one if it is -1."""
        if not self._is_recalled():  # Once it is edited, a recalled message is new unsent text.
            self._steps_back, self._typed_before_recall = 0, self.text
        if 0 <= self._steps_back + step <= len(self._sent):
            self._steps_back += step
            self._put(
                self._sent[-self._steps_back] if self._steps_back else self._typed_before_recall
            )

    def _left_of_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def _complete(self) -> None:
        """Complete the word before the cursor, or on a repeated Tab go on to the next choice."""
        left, (last, choices) = self._left_of_cursor(), self._cycle
        if left == last and choices:
            word, choices = f"{choices[0]} ", choices[1:] + choices[:1]
        else:
            word, fresh = self._choices(left)
            choices = list(fresh)
        if choices:
            row, column = self.cursor_location
            self.replace(f"{choices[0]} ", (row, column - len(word)), (row, column))
            self._cycle = self._left_of_cursor(), choices
