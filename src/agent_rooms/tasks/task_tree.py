"""Which task led to which, and how long each took. Both follow from replaying the steps.

An agent's task is a *subtask* of the task that it replies to. Failing that, it is a subtask of the
task that its asker held when it sent it, in any room. Of several, that is the one that the asker
was given last. A queued task is not held yet. A task from a user or a script has no parent.

A parent is always older than its subtask, so the tasks form trees.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import define, field, frozen

from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages.message import Message
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.task import Task

# A task's room and `seq`.
Place = tuple[str, int | None]


@define
class Holding:
    """A stretch of `at` in which one name held one task."""

    name: str
    place: Place
    since: int
    until: int = END_OF_TIME


@frozen
class Node:
    task: Task
    parent: Place | None
    # How long it has been neither queued nor ended, or None if it has never left the queue.
    duration: int | None
    holdings: Sequence[Holding] = field(default=(), eq=False)
    # In US dollars, or None if it is unknown. `tree_lookup.py` fills it in.
    cost_usd: float | None = None


@define
class _Progress:
    holdings: dict[str, Holding] = field(factory=dict)
    history: list[Holding] = field(factory=list)
    # The time at which it last became possible to work on it, if it still is.
    active_since: int | None = None
    spent: int | None = None

    def duration(self, now: int) -> int | None:
        if self.active_since is None:
            return self.spent
        return (self.spent or 0) + max(0, now - self.active_since)


def place_of(message: Message) -> Place:
    return message.room, message.seq


def nodes(rooms: Iterable[Sequence[Message]], now: int) -> dict[Place, Node]:
    """Return a node for every task. Each of `rooms` is one room's tasks and steps, in order."""
    tasks: dict[Place, Task] = {}
    progress: dict[Place, _Progress] = {}
    by_holder: dict[str, list[Holding]] = {}
    for messages in rooms:
        for message, task in _replay(messages):
            tasks[place := place_of(task.message)] = task
            state = progress.setdefault(place, _Progress())
            is_active = task.unfinished and not task.behind
            state.spent = state.duration(message.time)
            state.active_since = message.time if is_active else None
            holders = task.holders if is_active else ()
            for name in state.holdings.keys() - holders:
                state.holdings.pop(name).until = message.at
            for name in (name for name in holders if name not in state.holdings):
                state.holdings[name] = Holding(name, place, message.at)
                state.history.append(state.holdings[name])
                by_holder.setdefault(name, []).append(state.holdings[name])
    held = _held_when_asking(tasks.values(), by_holder)

    def parent(asked: Message) -> Place | None:
        replied = tasks.get((asked.room, asked.reply_to))
        if replied and replied.message.at < asked.at:
            return place_of(replied.message)
        return held.get(place_of(asked))

    return {
        place: Node(
            task,
            parent(task.message) if task.message.kind == "agent" else None,
            progress[place].duration(now),
            progress[place].history,
        )
        for place, task in tasks.items()
    }


def _replay(messages: Sequence[Message]) -> Iterator[tuple[Message, Task]]:
    """Yield each message with every task that it changed, in its new state."""
    book = TaskBook()
    for message in messages:
        before = None if message.step == "new" else book.tasks.get(message.reply_to)
        later = book.later(before) if before else []
        book.add(message)
        if message.step == "new":
            yield message, book.tasks[message.seq]
        for old in (before, *later) if before else ():
            if (new := book.tasks[old.message.seq]) is not old:
                yield message, new


def _held_when_asking(
    tasks: Iterable[Task], by_holder: Mapping[str, list[Holding]]
) -> dict[Place, Place]:
    """Return, for each task, the newest one that its asker held when it sent it."""
    to_come = {
        name: sorted(holdings, key=lambda holding: holding.since)[::-1]
        for name, holdings in by_holder.items()
    }
    begun: dict[str, list[Holding]] = {name: [] for name in by_holder}
    found = {}
    for asked in sorted((task.message for task in tasks), key=lambda message: message.at):
        waiting, stack = to_come.get(asked.author, []), begun.get(asked.author, [])
        while waiting and waiting[-1].since < asked.at:
            stack.append(waiting.pop())
        while stack and stack[-1].until <= asked.at:
            stack.pop()
        if stack:
            found[place_of(asked)] = stack[-1].place
    return found


def with_ancestors(known: Mapping[Place, Node], places: Iterable[Place]) -> set[Place]:
    found = set(to_visit := [place for place in places if place in known])
    for place in to_visit:
        if (parent := known[place].parent) and parent not in found:
            found.add(parent)
            to_visit.append(parent)
    return found


def outline(known: Mapping[Place, Node], places: Iterable[Place]) -> Iterator[tuple[int, Node]]:
    """Yield these tasks and their ancestors with their depths, each before its subtasks."""
    shown = (known[place] for place in with_ancestors(known, places))
    children: dict[Place | None, list[Node]] = {}
    for node in sorted(shown, key=lambda node: node.task.message.at, reverse=True):
        children.setdefault(node.parent, []).append(node)
    stack = [(0, node) for node in children.get(None, ())]
    while stack:
        yield (top := stack.pop())
        depth, node = top
        stack += ((depth + 1, child) for child in children.get(place_of(node.task.message), ()))
