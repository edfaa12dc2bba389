"""Shows the output of `/who`, `/tasks`, `/search` and `/help` in place of the transcript."""

from rich.text import Text
from textual.widgets import OptionList

from agent_rooms.common.text import one_line
from agent_rooms.tui.actions import Rows

# Key -> (method for a selectable list, method for a read-only list).
_KEYS = {
    "up": ("action_cursor_up", "scroll_up"),
    "down": ("action_cursor_down", "scroll_down"),
    "pageup": ("action_page_up", "scroll_page_up"),
    "pagedown": ("action_page_down", "scroll_page_down"),
    "enter": ("action_select", "action_select"),
}


class Listing(OptionList, can_focus=False):
    rows: Rows = ()

    def show(self, title: str, rows: Rows) -> None:
        """Show `rows` under a title, or close the list if there are none."""
        choosable = bool(rows and rows[0][1])
        self.rows, self.border_title = rows, Text(one_line(title))
        self.border_subtitle = "Enter goes there · Esc closes" if choosable else "Esc closes"
        self.set_options(text for text, _ in rows)
        self.highlighted = 0 if choosable else None
        self.screen.set_class(bool(rows), "listing")

    def act_on_key(self, key: str) -> bool:
        """Return True if the list is open and handled the key."""
        if not self.rows or key not in _KEYS:
            return False
        when_choosing, when_reading = _KEYS[key]
        method = when_reading if self.highlighted is None else when_choosing
        getattr(self, method)()
        return True
