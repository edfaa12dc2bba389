"""This module words the line under a message, which says who owes it and how far it has got."""

from rich.text import Text

from agent_rooms import display
from agent_rooms.common.text import one_line
from agent_rooms.messages.message import Message
from agent_rooms.tui.snapshot import Snapshot

_STAGE_STYLES = {"kept": "yellow", "pushed": "dim", "seen": "green", "answered": "green"}


class Notes:
    """One room's notes. Each is worded only when it is asked for, since most are out of view."""

    def __init__(self, snapshot: Snapshot, room: str) -> None:
        self._snapshot = snapshot
        self._inbox_items = {item.at for item in snapshot.inbox_items if item.room == room}
        self._tasks = {t.message.at: t for t in snapshot.tasks if t.message.room == room}
        self._receipts = {m.at: found for m, found in snapshot.receipts.items() if m.room == room}

    def under(self, message: Message) -> Text | None:
        parts = []
        if message.at in self._inbox_items:
            parts.append(Text("needs you", "bold yellow"))
        if task := self._tasks.get(message.at):
            parts.append(display.holders(task, self._snapshot.standings) or Text("open", "magenta"))
        for receipt in self._receipts.get(message.at, ()):
            style = _STAGE_STYLES[receipt.stage]
            parts.append(Text(f"{one_line(receipt.name)}: {receipt.stage}", style))
        return Text(" · ").join(parts) if parts else None
