"""Reading a host's screen: quoting it, and telling that the host waits for the user."""

import re
from collections.abc import Sequence

# A dialog counts only after this long, since a resumed conversation may quote one.
DIALOG_SECONDS = 3
# A screen that says nothing familiar counts as a dialog once it has not changed for this long.
# On a busy machine, a host that is still starting has shown the same screen for over 15 s.
STILL_SECONDS = 60
# Dialogs are told by their form, since their questions change with each release of a host: a key to
# press, a yes or no, a selected choice in a numbered list, or a question on the last line.
_DIALOG = re.compile(
    r"\b(enter|return)\b\W+to (confirm|continue|select|accept|proceed)|\bpress (enter|any key)\b"
    r"|[(\[]y(es)?/no?[)\]]|^\W*[❯›●>] ?\d\. \w|[?:]\Z",
    re.IGNORECASE | re.MULTILINE,
)
_LAST_LINES = 12


def _last_words(screen: Sequence[str]) -> list[str]:
    # One border of a dialog is as wide as the window, and would crowd out the words.
    lines = [line for line in screen if re.search(r"\w", line)]
    return [line for line in lines if not line.startswith("Pane is dead")][-_LAST_LINES:]


def quote(screen: Sequence[str]) -> str:
    shown = " ".join(" / ".join(_last_words(screen)).split())
    return f"Its screen says: {shown[-900:]}" if shown else "Its screen is empty."


class DialogWatch:
    """Follows the screen of a host that has no name yet. Times are in seconds."""

    def __init__(self) -> None:
        self._shown, self._since = "", 0.0

    def is_waiting(self, screen: Sequence[str], now: float) -> bool:
        # Only the telling words must stay, because some dialogs have an animation.
        dialog = _DIALOG.search("\n".join(_last_words(screen)))
        shown = dialog[0] if dialog else "\n".join(screen)
        if shown != self._shown:
            self._shown, self._since = shown, now
        return bool(shown) and now - self._since >= (DIALOG_SECONDS if dialog else STILL_SECONDS)
