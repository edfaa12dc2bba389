"""The sidebar: the inbox, rooms, agents and tasks. It never scrolls; sections share its height."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from typing import NamedTuple

from attrs import frozen
from rich.text import Text
from textual import events
from textual.widget import Widget

from agent_rooms import display, task_display
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.text import first_line, one_line
from agent_rooms.display import name
from agent_rooms.frontend.snapshot import OtherSpace, Snapshot, is_in
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, HUMAN, is_remote, label
from agent_rooms.session.views import AgentView
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.tasks import work_facts
from agent_rooms.tasks.standings import Standing
from agent_rooms.tasks.task import Task
from agent_rooms.tasks.task_words import why_in_words

# What a click opens. A string is a slash command to run.
Target = InboxItem | Message | OtherSpace | str

_MARKS = {"alive": "●", "suspended": "◐", "offline": "○"}
_HIGHLIGHT = "on grey27"
_INBOX = "needs you"
_HEADING_COMMANDS = {"agents": "/who", "tasks": "/tasks"}


@frozen
class SidebarRow:
    """One entry of a section, with a left-aligned and a right-aligned part.

    `detail` is a second line. Inbox items always show it, and other entries only if space remains.
    """

    left: Text
    right: Text
    target: Target
    detail: str = ""
    style: str = ""


class Entry(NamedTuple):
    """A row that is built only if shown. When space is short, the lowest ranks are kept."""

    rank: int
    build: Callable[[], SidebarRow]


class Sidebar(Widget):
    ALLOW_SELECT = False

    def __init__(self, go_to: Callable[[Target], None]) -> None:
        super().__init__()
        self._go_to = go_to
        self._sections: dict[str, list[Entry]] = {}

    def show(
        self,
        snapshot: Snapshot,
        room: str,
        item: InboxItem | None,
        with_unsent: Set[str],
        other_spaces: Sequence[OtherSpace],
    ) -> None:
        """Show a snapshot. `with_unsent` lists the other rooms that have unsent text."""
        sections = {
            _INBOX: _inbox_items(snapshot, item),
            "other spaces": _other_spaces(other_spaces),
            "rooms": _rooms(snapshot, room, with_unsent),
            "agents": _agents(snapshot, room),
            "tasks": _tasks(snapshot, room),
        }
        listed = {title: list(entries) for title, entries in sections.items()}
        self._sections = {title: entries for title, entries in listed.items() if entries}
        self.refresh()

    def render(self) -> Text:
        return Text("\n").join(text for text, _ in self._rows())

    def on_click(self, event: events.Click) -> None:
        for _, target in self._rows()[event.y : event.y + 1]:
            if target:
                self._go_to(target)

    def _rows(self) -> list[tuple[Text, Target | None]]:
        """Return the lines that fit the height, each with its click target.

        Space goes to headings first, then entries, then details, and last to gaps between sections.
        """
        sections, width = self._sections, self.size.width
        spare = self.size.height - len(sections)
        shares = _allocate_lines(spare, sections)
        spare -= sum(count * _min_lines(title) for title, count in shares.items())
        kept = {title: _lowest_ranked(sections[title], shares[title]) for title in sections}
        detail_lines = {title: _min_lines(title) - 1 for title in sections}
        for title in (_INBOX, "agents", "tasks"):
            wanted = sum(1 for entry in kept.get(title, ()) if entry.detail)
            if title in sections and wanted <= spare:
                detail_lines[title] += 1
                spare -= wanted
        has_room_for_gaps = spare >= len(sections) - 1

        rows: list[tuple[Text, Target | None]] = []
        for title, entries in sections.items():
            if rows and has_room_for_gaps:
                rows.append((Text(), None))
            heading = _heading(title, len(entries) - len(kept[title]), width)
            rows.append((heading, _HEADING_COMMANDS.get(title)))
            for entry in kept[title]:
                rows.append((_justify(entry.left, entry.right, width, entry.style), entry.target))
                for part in _wrap(entry.detail, detail_lines[title], width - 2):
                    detail = Text(f"  {part}", "" if title == _INBOX else "dim")
                    rows.append((_justify(detail, Text(), width, ""), entry.target))
        return rows


def _min_lines(title: str) -> int:
    return 2 if title == _INBOX else 1


def _wrap(text: str, count: int, width: int) -> list[str]:
    """Break text into at most `count` lines. The last has the remainder, and may be too long."""
    wrapped = textwrap.wrap(one_line(text, 300), max(1, width), break_on_hyphens=False)
    if not count or not wrapped:
        return []
    rest = one_line(text, 300).removeprefix(wrapped[0]).lstrip()
    return [one_line(text, 300)] if count == 1 else [wrapped[0], *_wrap(rest, count - 1, width)]


def _allocate_lines(lines: int, sections: dict[str, list[Entry]]) -> dict[str, int]:
    """Return how many entries each section may show, allocating the lines round-robin."""
    shares = dict.fromkeys(sections, 0)
    for turn in range(lines):
        for title, entries in sections.items():
            if turn < len(entries) and _min_lines(title) <= lines:
                shares[title] += 1
                lines -= _min_lines(title)
    return shares


def _lowest_ranked(entries: list[Entry], count: int) -> list[SidebarRow]:
    """Build the `count` lowest-ranked entries, in their original order."""
    by_rank = sorted(range(len(entries)), key=lambda index: entries[index].rank)
    return [entries[index].build() for index in sorted(by_rank[:count])]


def _heading(title: str, left_out: int, width: int) -> Text:
    more = f" +{left_out} more" if left_out else ""
    heading = Text.assemble((f"{title} ", "bold"), ("─" * width, "dim"))
    heading.truncate(width - len(more))
    return heading + Text(more, "dim")


def _justify(left: Text, right: Text, width: int, style: str) -> Text:
    """Left-align and right-align two parts. Truncate the left, so that a name hides no count."""
    gap = " " if right else ""
    left = Text.assemble(left)
    left.truncate(max(1, width - right.cell_len - len(gap)), overflow="ellipsis", pad=True)
    return Text.assemble(left, gap, right, style=style)


def _age(time: int) -> Text:
    return Text(times.ago(time, now()).removesuffix(" ago"), "dim")


def _gist(text: str) -> str:
    """Return a message's text on one line, without the mentions that it starts with."""
    return re.sub(r"^(@\S+ )+", "", one_line(text, 500))


def _preview(item: InboxItem) -> str:
    """Return the text to show for an inbox item. For a question, that is its last `?` sentence."""
    sentences = re.split(r"\n|(?<=[.!?]) ", item.text) if item.kind == "question" else []
    questions = [
        sentence for sentence in sentences if sentence.rstrip("*_) \r").endswith(("?", "？"))
    ]
    cause = f"{item.cause}: " if item.gave_up or item.word == "undecided" else ""
    return cause + _gist(questions[-1] if questions else item.gist)


def _other_spaces(spaces: Sequence[OtherSpace]) -> Iterator[Entry]:
    def row(space: OtherSpace) -> SidebarRow:
        count = Text(f"! {space.item_count}", "bold yellow")
        return SidebarRow(Text(one_line(space.name)), count, space)

    return (Entry(0, partial(row, space)) for space in spaces)


def _inbox_items(snapshot: Snapshot, current: InboxItem | None) -> Iterator[Entry]:
    def row(item: InboxItem) -> SidebarRow:
        kind = (f"{item.word} ", "red" if item.kind in ("blocked", "stopped") else "yellow")
        left, style = Text.assemble(kind, name(item.sender)), _HIGHLIGHT if item == current else ""
        return SidebarRow(left, _age(item.time), item, _preview(item), style)

    for item in snapshot.inbox_items:
        yield Entry(-1 if item == current else 0, partial(row, item))


def _rooms(snapshot: Snapshot, current: str, with_unsent: Set[str]) -> Iterator[Entry]:
    with_items = {item.room for item in snapshot.inbox_items}

    def row(room: str, unread: int) -> SidebarRow:
        right = Text(" ").join(
            Text(mark, style)
            for mark, style, shown in (
                ("paused", "yellow", room in snapshot.rooms and snapshot.rooms[room].paused),
                ("draft", "dim", room in with_unsent),
                ("!", "bold yellow", room in with_items),
                (f"({unread:,})", "bold", unread),
            )
            if shown
        )
        left = Text(label(room, HUMAN), "bold" if unread else "")
        style = _HIGHLIGHT if room == current else ""
        return SidebarRow(left, right, f"/join {label(room)}", style=style)

    for room in snapshot.room_names(current, *with_unsent):
        unread = snapshot.unread.get(room, 0)
        if room == current:
            rank = 0
        elif room in with_items:
            rank = 1
        else:
            rank = 2 if unread else 3
        yield Entry(rank, partial(row, room, unread))


def _agents(snapshot: Snapshot, room: str) -> Iterator[Entry]:
    """Yield a row for each live agent and each member of the room. Non-members are dim."""

    def row(agent: AgentView) -> SidebarRow:
        mark = (f"{_MARKS[agent.state]} ", display.STATE_STYLES[agent.state])
        who = name(agent.name) if is_in(agent, room) else Text(one_line(agent.name), "dim")
        doing = Text("stopped", "red") if room in agent.stops else display.activity(agent, now())
        opens = "/who" if is_remote(agent.name) else f"/dm {agent.name}"
        return SidebarRow(Text.assemble(mark, who), doing, opens, agent.status)

    for agent in snapshot.agents_for(room):
        if is_in(agent, room) or agent.state != "offline":
            yield Entry(0, partial(row, agent))


def _tasks(snapshot: Snapshot, room: str) -> Iterator[Entry]:
    """Yield a row for each part of each task. Those that hold it up have priority for space."""

    def row(task: Task, who: Text | str, word: Text, detail: str = "") -> SidebarRow:
        asked = task.message
        # A `seq` is unique only within its room.
        where = ("" if asked.room == room else f" {label(asked.room, HUMAN)}", "dim")
        left = Text.assemble((f"{asked.seq} ", "dim"), who, where)
        return SidebarRow(left, word, asked, detail or _gist(asked.text))

    def queued(task: Task) -> Text:
        more = ",…" if task.behind[3:] else ""
        return Text(f"after {','.join(map(str, task.behind[:3]))}{more}", "dim")

    def holders_row(task: Task, holder: str, standing: Standing) -> SidebarRow:
        said = why_in_words(standing.why) if standing.why else standing.standing
        word = queued(task) if task.behind else Text(said, task_display.standing(standing).style)
        if holder == HUMAN:
            you = Text.assemble(("you", "bold yellow"))
            return row(task, you, word if task.behind else Text())
        submitted = task.last_submitted(holder)
        work = work_facts.in_one_line(submitted) if submitted else ""
        return row(task, "nobody" if holder == ALL else name(holder), word, work)

    def ended_row(task: Task, step: Message) -> SidebarRow:
        if step.step == "dropped":
            return row(task, name(step.sender), Text("gave up", "yellow"), first_line(step.text))
        work = work_facts.with_its_verdict(step)
        return row(task, name(step.sender), Text("done", "green"), work or first_line(step.text))

    for task in snapshot.tasks_and_undecided:
        standings = snapshot.standings.of_task(task)
        if task.unfinished and not standings:
            state = queued(task) if task.behind else Text("open", "yellow")
            yield Entry(1, partial(row, task, "anyone", state))
        for holder, standing in standings.items():
            yield Entry(0 if standing.why else 1, partial(holders_row, task, holder, standing))
        for step in task.missing:
            yield Entry(0, partial(ended_row, task, step))
        for result in task_display.latest_results(task):
            if result.author not in task.holders:
                yield Entry(2, partial(ended_row, task, result))
