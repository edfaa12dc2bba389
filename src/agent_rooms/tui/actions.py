"""Runs the user's commands and describes their results. It draws nothing."""

from collections.abc import Sequence
from itertools import islice

import trio
from rich.text import Text

from agent_rooms import display, task_display
from agent_rooms.bridge import machines
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line, query_words, searchable
from agent_rooms.frontend import controls
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.names import HUMAN, label
from agent_rooms.rooms import admin, pins
from agent_rooms.session import roster
from agent_rooms.store.base import Base
from agent_rooms.tasks import task_tree, tree_lookup
from agent_rooms.tasks.task import Step
from agent_rooms.tui import commands
from agent_rooms.tui.body import Body
from agent_rooms.tui.commands import Line

# The rows of a listing, each with the message that selecting it opens.
Rows = Sequence[tuple[Text, Message | None]]

_MAX_SEARCH_HITS = 100
# The commands that send a message, and the task step of each. "" is a plain message.
_STEPS: dict[str, Step | None] = {
    "": None,
    "dm": None,
    "reply": None,
    "task": "new",
    "done": "done",
    "drop": "dropped",
    "after": "new",
    "assign": "assign",
    "to": None,
}


def draft_of(room: str, line: Line) -> Draft | None:
    """Return the message that a line would send, or None if it sends nothing."""
    if line.command not in _STEPS:
        return None
    step = _STEPS[line.command]
    draft = controls.users_draft(room, line.text, step, line.seq, line.names, line.seqs)
    return draft if draft.text else None


async def run_admin_command(hub: HubClient, room: str, line: Line) -> str:
    match line.command:
        case "invite":
            return await admin.invite(hub, line.name, line.room or label(room))
        case "kick":
            return await admin.kick(hub, line.name, line.room or label(room))
        case "notify":
            return await admin.notify(hub, line.level, line.name or None, label(room))
        case "pin":
            return await trio.to_thread.run_sync(admin.pin, hub.base, room, line.text)
        case "unpin":
            return await trio.to_thread.run_sync(admin.unpin, hub.base, room)
        case "pause" if line.now:
            return await controls.pause_now(hub, room)
    return await controls.set_paused(hub, room, line.command == "pause")


def pin_rows(base: Base, room: str, width: int) -> Rows:
    if not (pin := pins.read(base, room)):
        raise UserError(f"{label(room, HUMAN)} has no pin. Set one with /pin TEXT.")
    body = Body(pin.text, (), max(8, width))
    return [(body.draw(row), None) for row in body.rows]


async def pause_or_resume_all(hub: HubClient) -> str:
    """Toggle the global pause. The state is read here because toggles can queue up."""
    return await controls.set_paused(hub, None, not controls.is_all_paused(hub.base))


async def listing(base: Base, snapshot: Snapshot, line: Line, width: int) -> Rows:
    """Return the rows for `/who`, `/tasks`, `/search` or `/help`."""
    rows = await trio.to_thread.run_sync(
        _listing, base, snapshot, line, width, abandon_on_cancel=True
    )
    if not rows:
        empty = {"who": "No agents yet.", "tasks": "No open tasks."}
        raise UserError(empty.get(line.command, "No message matches."))
    return rows


def _listing(base: Base, snapshot: Snapshot, line: Line, width: int) -> Rows:
    match line.command:
        case "who":
            agents = [*roster.agents_with_unanswered(base), *machines.remote_agents(base)]
            facts = (Text(one_line(fact)) for fact in machines.summary(base))
            return [(text, None) for text in (*display.agent_lines(agents, now()), *facts)]
        case "tasks":
            return _task_rows(base, snapshot, width)
        case "search":
            found = islice(history.search(base, base.room_names(), line.text), _MAX_SEARCH_HITS)
            return [(_hit(message, line.text), message) for message in found]
    usages = {commands.usage(word): what for word, (_, what) in commands.COMMANDS.items()}
    helps = (commands.KEYS | usages).items()
    return [(Text.assemble((f"{typed:22}", "bold"), what), None) for typed, what in helps]


def _task_rows(base: Base, snapshot: Snapshot, width: int) -> Rows:
    tasks, rows = snapshot.tasks_and_undecided, []
    known = tree_lookup.read(base, tasks, now(), back_to=now() - tree_lookup.RECENT)
    for depth, node in task_tree.outline(known, (task_tree.place_of(t.message) for t in tasks)):
        indent = task_display.indentation(depth)
        lines = task_display.task_lines(node, snapshot.standings, now())
        parts = (p for line in lines for p in display.wrapped(line, max(20, width - len(indent))))
        rows.append((Text("\n").join(Text.assemble(indent, p) for p in parts), node.task.message))
    return rows


def _hit(message: Message, query: str) -> Text:
    """Format a search result: its heading, and its text from just before the first query word."""
    start = max(0, searchable(message.text).find(query_words(query)[0]) - 25)
    excerpt = one_line(" ".join(message.text.split())[start:], 300)
    text = Text(f"…{excerpt}" if start else excerpt)
    text.highlight_words(query.split(), "bold underline", case_sensitive=False)
    return Text.assemble(display.heading(message, room=True), "\n  ", text)
