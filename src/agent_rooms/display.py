"""Terminal formatting of messages, agents and the inbox, for the commands and the chat screen.

Text from users and agents is shown literally, never interpreted as markup or escape codes.
"""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from zlib import crc32

from rich.console import Console
from rich.text import Text

from agent_rooms.common import times
from agent_rooms.common.text import fenced, lines, one_line
from agent_rooms.hosts.declared import REACHES
from agent_rooms.messages.heading import heading_of
from agent_rooms.messages.mentions import find_mentions
from agent_rooms.messages.message import CLOSE, STOP, Message
from agent_rooms.messages.names import HUMAN, label
from agent_rooms.messages.quoting import count
from agent_rooms.server.listings import doing, left_in_git
from agent_rooms.session.views import AgentView
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.usage.budget import dollars

# Mid-tones of the 256-colour palette, which read on dark and on light backgrounds.
_COLOURS = (33, 35, 37, 69, 71, 99, 134, 136, 166, 168, 172, 204)
STATE_STYLES = {"alive": "green", "suspended": "yellow", "offline": "dim"}
_QUOTE = "  | "
# What a wrapped line hangs under: a quotation's margin, or indentation and a message's number.
_LEAD = re.compile(r"  \| +| +(?:\[\d+\] )?")


def name_style(who: str) -> str:
    """A name has the same colour in every process."""
    return f"bold color({_COLOURS[crc32(who.encode()) % len(_COLOURS)]})"


def local_time(time: int) -> str:
    local = times.moment(time).astimezone()
    return f"{local:%H:%M:%S}" if local.date() == date.today() else f"{local:%Y-%m-%d %H:%M}"


def heading(message: Message, *, room: bool) -> Text:
    facts = heading_of(message)
    text = Text.assemble((f"{local_time(message.time)} ", "dim"))
    if room:
        text.append(f"{label(message.room, HUMAN)} ")
    text.append(f"[{facts.number}] ", "dim")
    text.append(one_line(facts.sender, 40), name_style(facts.sender))
    if facts.kind:
        text.append(f" ({one_line(facts.kind, 20)})", "dim")
    if facts.by_subagent:
        text.append(" (subagent)", "dim")
    if facts.relation:
        text.append(f" ({facts.relation})", "bold magenta" if message.step else "dim")
    if facts.brake == STOP:
        text.append(f" (chain stopped at depth {message.depth}: nobody was woken)", "bold red")
    elif facts.brake == CLOSE:
        text.append(f" (depth {message.depth})", "yellow")
    return text


def highlight_mentions(text: Text, mentioned: Sequence[str]) -> None:
    for mention in find_mentions(text.plain, mentioned):
        if mention.known:
            style = "bold reverse" if mention.name == HUMAN else name_style(mention.name)
            text.stylize(style, mention.start, mention.end)


def _body(message: Message) -> list[Text]:
    plain = lines(message.text)
    text = Text("\n".join(plain))
    highlight_mentions(text, message.mentions)
    styled = list(text.split("\n", allow_blank=True))
    for line, is_code in zip(styled, fenced(plain), strict=True):
        if is_code:
            line.stylize("cyan")
    return styled


def entry(message: Message, *, room: bool) -> Text:
    """Format a message. Later lines get a margin, so none can pose as another message."""
    margin = Text.assemble("\n", (_QUOTE, "dim"))
    return Text.assemble(heading(message, room=room), ": ", margin.join(_body(message)))


def table(titles: Sequence[str], rows: Iterable[Sequence[Text | str]]) -> list[Text]:
    """Lay out rows in aligned columns. They are never cut or wrapped, so `grep` sees whole rows."""
    cells = [[Text(title, "dim") for title in titles]]
    cells += [[Text.assemble(cell or "-") for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    shown = []
    for *leading, last in cells:
        padded = [
            cell + " " * (width - cell.cell_len + 2)
            for cell, width in zip(leading, widths[:-1], strict=True)
        ]
        shown.append(Text.assemble(*padded, last))
    return shown


def name(who: str) -> Text:
    return Text.assemble((one_line(who, 70), name_style(who)))


def activity(view: AgentView, now: int) -> Text:
    return Text.assemble((doing(view, now), "bold red" if view.stuck else STATE_STYLES[view.state]))


def _status(view: AgentView, now: int) -> str:
    age = f" ({times.ago(times.from_iso(view.status_ts), now)})" if view.status_ts else ""
    return one_line(view.status) + age


def _reach(view: AgentView) -> str:
    return "" if view.state == "offline" else REACHES.get(view.reach, "")


def _command_if_needed(view: AgentView) -> str:
    """Return the command to attach to or restart an agent that is stuck or not running."""
    return one_line(view.command or "") if view.state != "alive" or view.stuck else ""


def _cause(view: AgentView) -> str:
    return one_line(view.cause or "", 300) if view.stuck else ""


def _tokens(view: AgentView) -> str:
    total = view.tokens.total if view.tokens else 0
    return f"{total / 1e6:,.1f}M" if total >= 1e6 else f"{total:,}" if total else ""


def spending(view: AgentView) -> list[str]:
    return [f"{_tokens(view)} tokens", _cost(view)] if _tokens(view) else []


def _cost(view: AgentView) -> str:
    """A question mark shows tokens that have no price."""
    if not _tokens(view):
        return ""
    return "$?" if view.cost_usd is None else dollars(view.cost_usd)


def agent_table(views: Sequence[AgentView], now: int) -> list[Text]:
    titles = ("NAME", "STATE", "REACHED BY", "ROOMS", "UNANSWERED", "PROJECT", "STATUS")
    rows: list[list[Text | str]] = [
        [
            name(view.name),
            Text(view.state, STATE_STYLES[view.state]),
            _reach(view),
            " ".join(map(label, view.rooms)),
            str(view.unattended_count or ""),
            one_line(view.project),
            _status(view, now),
            activity(view, now) if view.state == "alive" and view.activity else "",
            one_line(view.branch or ""),
            str(view.wakes or ""),
            str(view.wakes_mentioned) if view.wakes else "",
            _command_if_needed(view),
        ]
        for view in views
    ]
    rare = {
        "TOKENS": [_tokens(view) for view in views],
        "COST": [_cost(view) for view in views],
        "UNMERGED": [str(view.unmerged or "") for view in views],
        "UNCOMMITTED": [str(view.uncommitted or "") for view in views],
        "CAUSE": list(map(_cause, views)),
    }
    rare = {title: cells for title, cells in rare.items() if any(cells)}
    rows = [[*row, *more] for row, *more in zip(rows, *rare.values(), strict=True)]
    return table((*titles, "ACTIVITY", "BRANCH", "WAKES", "MENTIONED", "COMMAND", *rare), rows)


def agent_lines(views: Iterable[AgentView], now: int) -> list[Text]:
    """Like `agent_table`, for a narrow screen."""
    shown = []
    for view in sorted(views, key=lambda view: view.state == "offline"):
        rooms = " ".join(map(label, view.rooms))
        shown.append(Text.assemble(name(view.name), "  ", activity(view, now), "  ", rooms))
        if cause := _cause(view):
            shown.append(Text(f"  {cause}", "red"))
        if view.status:
            shown.append(Text(f"  {_status(view, now)}"))
        wakes = f"{count(view.wakes, 'wake')}, {view.wakes_mentioned} by a mention"
        counts = [
            f"{view.unattended_count:,} unanswered" if view.unattended_count else "",
            wakes if view.wakes else "",
            *spending(view),
            _reach(view),
        ]
        work = [one_line(view.branch or ""), *left_in_git(view.unmerged, view.uncommitted)]
        for facts in (counts, [*work, one_line(view.project)]):
            if any(facts):
                shown.append(Text(f"  {' · '.join(filter(None, facts))}", "dim"))
        if command := _command_if_needed(view):
            shown.append(Text(f"  {command}", "cyan"))
    return shown


def where(room: str | None, seq: int | None) -> str:
    return f"{one_line(label(room, HUMAN))} [{seq or '-'}] " if room else ""


def work(facts: str) -> Text:
    """Colour a line of git facts."""
    text = Text.assemble((facts, "dim"))
    text.highlight_regex(r"check passed$", "not dim green")
    text.highlight_regex(r"[\d,]+ uncommitted files?|not checked$", "not dim yellow")
    text.highlight_regex(r"check failed$", "not dim red")
    return text


def item_lines(item: InboxItem, now: int) -> list[Text]:
    kind = (f"{item.word} ", "bold red" if item.kind in ("hung", "blocked", "stopped") else "bold")
    age = (f", {times.ago(item.time, now)}", "dim")
    why = f" ({item.cause})" if item.cause else ""
    title = Text.assemble(kind, where(item.room, item.seq), name(item.sender), why, age)
    parts = [item.gist] if item.is_a_message else item.text.split("\n")
    facts = [Text.assemble("  ", work(item.work))] if item.work else []
    return [title, *map(quoted, parts), *facts, Text(f"  {one_line(item.command, 1000)}", "cyan")]


def quoted(text: str, limit: int = 700) -> Text:
    return Text.assemble((_QUOTE, "dim"), one_line(text, limit))


def quoted_body(message: Message) -> list[Text]:
    return [Text.assemble((_QUOTE, "dim"), line) for line in _body(message)]


def fitted(shown: Iterable[Text], indent: str = "") -> Iterator[Text]:
    """Yield the lines, wrapped if they go to a terminal. A wrapped quotation keeps its margin."""
    width = max(20, shutil.get_terminal_size().columns - len(indent))
    for line in shown:
        if not sys.stdout.isatty():
            yield Text.assemble(indent, line)
        else:
            yield from (Text.assemble(indent, part) for part in wrapped(line, width))


def wrapped(line: Text, width: int) -> Iterator[Text]:
    line = line.copy()
    line.expand_tabs(4)
    if line.cell_len <= width:
        yield line
        return
    lead = found.end() if (found := _LEAD.match(line.plain)) else 0
    lead = lead if lead <= width // 2 else 0
    is_quoted = line.plain.startswith(_QUOTE)
    margin = (_QUOTE if is_quoted else "").ljust(max(lead, len(_QUOTE)))
    for number, part in enumerate(line[lead:].wrap(Console(), width - len(margin))):
        part.rstrip()
        yield Text.assemble((margin, "dim") if number else line[:lead], part)
