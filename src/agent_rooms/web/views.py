"""Renders a view as a list of parts, each with a key, so that only changed parts need be sent."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from attrs import frozen
from jinja2 import DictLoader, Environment, StrictUndefined

from agent_rooms import display, task_display
from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import first_line
from agent_rooms.frontend import controls
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.messages import history
from agent_rooms.messages.heading import heading_of
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN, label, parse_room, visible_to
from agent_rooms.messages.quoting import count
from agent_rooms.session import roster
from agent_rooms.store.base import Base
from agent_rooms.supervisor import unread
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.tasks import task_lookup, task_tree, tree_lookup, work_facts
from agent_rooms.tasks.task import Task
from agent_rooms.usage import budget
from agent_rooms.usage.task_costs import holders_ever
from agent_rooms.web import markup, timeline
from agent_rooms.web.prompts import OpenPrompt

# How many messages, inbox items or tasks are shown at first. A link shows the next ones.
PAGE = 30


@frozen(kw_only=True)
class Scene:
    """What one browser asks to see, and what it is drawn from."""

    base: Base
    snapshot: Snapshot
    problem: str
    prompts: Mapping[str, OpenPrompt]
    may_answer: bool
    view: str
    room: str
    # In a room, the `seq` to show messages before. In a list, how many entries to skip.
    position: int
    opened_at: int


def room_link(room: str, before: int = 0) -> str:
    return f"#room/{before}/{quote(room, safe='')}"


# The templates are read now, since an upgrade may replace them while this process runs.
_files = (Path(__file__).parent / "templates").iterdir()
_templates = Environment(
    loader=DictLoader({file.stem: file.read_text("utf-8") for file in _files}),
    autoescape=True,
    finalize=markup.visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "markdown": markup.markdown,
    "exact": markup.exact,
    "styled": markup.styled,
    "label": lambda room: label(room, HUMAN),
    "ago": lambda time: times.ago(time, now()),
    "iso": times.iso,
    "as_json": partial(json.dumps, indent=2, ensure_ascii=False),
    "first_line": first_line,
    "counted": count,
    "dollars": budget.dollars,
}
_templates.globals |= {
    "display": display,
    "task_display": task_display,
    "work_facts": work_facts,
    "heading_of": heading_of,
    "room_link": room_link,
    "can_write_in": lambda room: visible_to(room, HUMAN),
    "PAGE": PAGE,
}


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(scene: Scene) -> tuple[dict[str, str], Data]:
    """Return the HTML of each part, in order, and the counts for the navigation bar."""
    parts: dict[str, str] = {}

    def part(*key: object, caller: Callable[[], str]) -> str:
        parts[" ".join(map(str, key))] = caller().strip()
        return ""

    base, snapshot, name = scene.base, scene.snapshot, scene.view
    try:
        if name not in _VIEWS:
            raise UserError("There is no such page.")
        own = _VIEWS[name](scene)
    except (UserError, OSError) as error:
        name, own = "error", {"why": explain(error)}
    _templates.get_template(name).render(
        own,
        part=part,
        scene=scene,
        snapshot=snapshot,
        now=now(),
        is_all_paused=controls.is_all_paused(base),
        is_over_budget=pauses.is_held_by_the_budget(base),
    )
    waiting = len(_not_prompts(scene)) + len(scene.prompts)
    return parts, {"inbox": waiting, "rooms": sum(snapshot.unread.values())}


def _not_prompts(scene: Scene) -> list[InboxItem]:
    """List the inbox items, without those that are shown as prompts to answer."""
    asking = {held.prompt.agent for held in scene.prompts.values()}
    items = scene.snapshot.inbox_items
    return [i for i in items if not (i.sender in asking and "blocked" in (i.kind, i.why))]


def _inbox(scene: Scene) -> Data:
    items = _not_prompts(scene)
    shown = items[scene.position :][:PAGE]
    known = {task.message: task for task in scene.snapshot.tasks_and_undecided}
    tasks = [_task_of(scene.base, item, known) for item in shown]
    return {"items": list(zip(shown, tasks, strict=True)), "total": len(items)}


def _task_of(base: Base, item: InboxItem, known: Mapping[Message, Task]) -> Task | None:
    if not item.room or item.kind not in ("task", "result", "abandoned"):
        return None
    message = history.message(base, item.room, item.seq)
    if message and message.step != "new":
        message = history.message(base, item.room, message.reply_to)
    if message is None or message.step != "new":
        return None
    return known.get(message) or task_lookup.task_of(base, message)


def _rooms(scene: Scene) -> Data:
    rooms = sorted(scene.snapshot.rooms.values(), key=lambda v: v.last_ts or "", reverse=True)
    shown = rooms[scene.position :][:PAGE]
    newest = [history.message(scene.base, view.room, view.last_seq) for view in shown]
    return {"rooms": list(zip(shown, newest, strict=True)), "total": len(rooms)}


def _room(scene: Scene) -> Data:
    base = scene.base
    room = roster.existing_room(base, parse_room(scene.room, HUMAN))
    # A new message must not push out one that is being read.
    new = () if scene.position else history.after(base, room, scene.opened_at)
    size = PAGE + len(list(islice(new, history.MAX_COUNT)))
    page = history.read_page(base, room, size, scene.position or None, None)
    first_unread = next(unread.messages(base, room), None)
    return {
        "room": room,
        "page": page,
        "first_unread": first_unread,
        # Reaching the end must not mark messages as read that were never on the page.
        "shows_all_unread": first_unread in page.messages,
        "is_paused": room in pauses.paused(base),
    }


def _tasks(scene: Scene) -> Data:
    base, time = scene.base, now()
    since = time - tree_lookup.RECENT
    ended = task_lookup.ended_since(base, base.room_names(), since)
    tasks = list({t.key: t for t in (*scene.snapshot.tasks_and_undecided, *ended)}.values())
    known = tree_lookup.read(base, tasks, time, back_to=since)
    places = [task_tree.place_of(task.message) for task in tasks]
    outline = list(task_tree.outline(known, places))
    nodes = [known[place] for place in places if place in known]
    costs = [node.cost_usd for node in nodes if holders_ever(node.task)]
    shown = _newest_tree_first(outline)[scene.position :][:PAGE]
    return {
        "outline": shown,
        "total": len(outline),
        "summary": task_display.summary(tasks, costs, scene.snapshot.inbox_items),
        "timeline": timeline.lay_out((node for _, node in shown), since, time),
    }


def _newest_tree_first(
    outline: Sequence[tuple[int, task_tree.Node]],
) -> list[tuple[int, task_tree.Node]]:
    trees: list[list[tuple[int, task_tree.Node]]] = []
    for depth, node in outline:
        if not depth:
            trees.append([])
        trees[-1].append((depth, node))
    return [row for tree in reversed(trees) for row in tree]


def _agents(scene: Scene) -> Data:
    status = budget.status(scene.base)
    agents = sorted(scene.snapshot.agents, key=lambda a: (a.state == "offline", not a.stuck))
    return {
        "agents": agents[scene.position :][:PAGE],
        "total": len(agents),
        "budget": status,
        "budget_in_words": budget.in_words(status, now()),
        "uncounted": budget.uncounted(scene.base, status.budget.since) if status else {},
    }


_VIEWS = {"inbox": _inbox, "rooms": _rooms, "room": _room, "tasks": _tasks, "agents": _agents}
