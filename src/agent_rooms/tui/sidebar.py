"""What needs the person, the rooms, the agents and the open tasks, fitted to the height."""

import re
from collections.abc import Callable, Iterator, Set
from itertools import count, islice

from attrs import frozen
from rich.text import Text
from textual import events
from textual.widget import Widget

from agent_rooms import display
from agent_rooms.core import times
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import HUMAN, is_remote, label
from agent_rooms.core.text import one_line
from agent_rooms.display import name
from agent_rooms.queries.needs import Need
from agent_rooms.store.base import now
from agent_rooms.tui.snapshot import Snapshot, is_in

# Where a click leads. A string is a command.
Target = Need | Message | str

_MARKS = {"alive": "●", "suspended": "◐", "offline": "○"}


@frozen
class SidebarRow:
    """Where rows are short, the lowest `rank` stays. A `detail` shows only if every entry fits."""

    left: Text
    right: Text
    target: Target
    detail: str = ""
    rank: int = 0
    style: str = ""


class Sidebar(Widget):
    ALLOW_SELECT = False

    def __init__(self, go: Callable[[Target], None]) -> None:
        super().__init__()
        self._go = go
        self._sections: dict[str, list[SidebarRow]] = {}

    def show(self, snapshot: Snapshot, room: str, need: Need | None, drafts: Set[str]) -> None:
        sections = {
            "needs you": _needs(snapshot, need),
            "rooms": _rooms(snapshot, room, drafts),
            "agents": _agents(snapshot, room),
            "tasks": _tasks(snapshot),
        }
        self._sections = {title: rows for title, e in sections.items() if (rows := list(e))}
        self.refresh()

    def render(self) -> Text:
        return Text("\n").join(text for text, _ in self._rows())

    def on_click(self, event: events.Click) -> None:
        for _, target in self._rows()[event.y : event.y + 1]:
            if target:
                self._go(target)

    def _rows(self) -> list[tuple[Text, Target | None]]:
        sections, width = self._sections, self.size.width
        spare = self.size.height - len(sections)
        # The sections take a row each in turn, until none is left.
        turns = (t for n in range(spare) for t, entries in sections.items() if n < len(entries))
        shares = list(islice(turns, max(0, spare)))
        spare -= len(shares)
        detailed = set()
        for title in ("agents", "needs you", "tasks"):
            if (wanted := sum(bool(e.detail) for e in sections.get(title, ()))) <= spare:
                detailed.add(title)
                spare -= wanted
        rows: list[tuple[Text, Target | None]] = []
        for title, entries in sections.items():
            ranked = sorted(zip((entry.rank for entry in entries), count()))
            kept = sorted(index for _, index in ranked[: shares.count(title)])
            more = f" +{len(entries) - len(kept)} more" * (len(kept) < len(entries))
            if rows and spare >= len(sections) - 1:
                rows.append((Text(), None))
            heading = Text.assemble((f"{title} ", "bold"), ("─" * width, "dim"))
            heading.truncate(width - len(more))
            opens = {"agents": "/who", "tasks": "/tasks"}.get(title)
            rows.append((heading + Text(more, "dim"), opens))
            for entry in (entries[index] for index in kept):
                rows.append((_spread(entry.left, entry.right, width, entry.style), entry.target))
                if entry.detail and title in detailed:
                    detail = Text(f"  {one_line(entry.detail)}", "dim")
                    rows.append((_spread(detail, Text(), width, ""), entry.target))
        return rows


def _spread(left: Text, right: Text, width: int, style: str) -> Text:
    """The left part is the one that is cut, so that a long name hides no count."""
    left = Text.assemble(left)
    left.truncate(max(1, width - right.cell_len - bool(right)), overflow="ellipsis", pad=True)
    return Text.assemble(left, " " * bool(right), right, style=style)


def _age(time: int) -> Text:
    return Text(times.ago(time, now()).removesuffix(" ago"), "dim")


def _gist(text: str) -> str:
    return re.sub(r"^(@\S+ )+", "", one_line(text))


def _needs(snapshot: Snapshot, current: Need | None) -> Iterator[SidebarRow]:
    for need in snapshot.needs:
        kind = (f"{need.kind} ", "red" if need.kind in ("blocked", "stopped") else "yellow")
        left, here = Text.assemble(kind, name(need.sender)), need == current
        yield SidebarRow(left, _age(need.time), need, _gist(need.text), -here, "on grey27" * here)


def _rooms(snapshot: Snapshot, current: str, drafts: Set[str]) -> Iterator[SidebarRow]:
    calling = {need.room for need in snapshot.needs}
    for room in snapshot.room_names(current, *drafts):
        unread, here = snapshot.unread.get(room, 0), room == current
        right = Text(" ").join(
            Text(mark, style)
            for mark, style, shown in (
                ("paused", "yellow", room in snapshot.rooms and snapshot.rooms[room].paused),
                ("draft", "dim", room in drafts),
                ("!", "bold yellow", room in calling),
                (f"({unread:,})", "bold", unread),
            )
            if shown
        )
        left = Text(label(room, HUMAN), "bold" if unread else "")
        rank = 0 if here else 1 if room in calling else 2 if unread else 3
        yield SidebarRow(left, right, f"/join {label(room)}", "", rank, "on grey27" * here)


def _agents(snapshot: Snapshot, room: str) -> Iterator[SidebarRow]:
    """The live agents, and the room's other members. Those of other rooms are dim."""
    for agent in snapshot.agents_for(room):
        if is_in(agent, room) or agent.state != "offline":
            mark = (f"{_MARKS[agent.state]} ", display.STATE_STYLES[agent.state])
            who = name(agent.name) if is_in(agent, room) else Text(one_line(agent.name), "dim")
            doing = (
                Text("stopped", "red") if room in agent.stops else display.activity(agent, now())
            )
            opens = "/who" if is_remote(agent.name) else f"/dm {agent.name}"
            yield SidebarRow(Text.assemble(mark, who), doing, opens, agent.status)


def _tasks(snapshot: Snapshot) -> Iterator[SidebarRow]:
    for task in snapshot.tasks:
        asked = task.message
        holders = Text(",").join(map(name, task.holders)) or Text("open", "yellow")
        yield SidebarRow(Text.assemble(holders, " ", _gist(asked.text)), _age(asked.time), asked)
