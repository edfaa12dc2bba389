"""Terminal formatting of tasks: the listing, its summary, and one task in full.

As in `display.py`, text from users and agents is never interpreted.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.text import Text

from agent_rooms import display
from agent_rooms.common import times
from agent_rooms.common.text import escape_controls, first_line
from agent_rooms.display import name
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, is_user
from agent_rooms.messages.quoting import count
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.tasks import work_facts
from agent_rooms.tasks.standings import Standing, Standings
from agent_rooms.tasks.task import CHECKING, FAILED, Task
from agent_rooms.tasks.task_tree import Node
from agent_rooms.tasks.task_words import standing_in_words
from agent_rooms.usage.budget import dollars

_STANDING_STYLES = {
    "checking": "cyan",
    "queued": "dim",
    "working": "green",
    "waiting": "cyan",
    "held": "yellow",
    "stalled": "bold red",
}
_STATE_STYLES = {
    "open": "yellow",
    "unfinished": "cyan",
    "queued": "dim",
    "done": "green",
    "incomplete": "yellow",
    "dropped": "red",
}
# A listing shows this much of a request or a result: two lines at 80 columns.
_GIST = 130
_INDENT = "    "
# Deeper subtasks are indented no further, so that there is room left for their text.
_MAX_DEPTH = 6


def standing(holder: Standing) -> Text:
    return Text(standing_in_words(holder), _STANDING_STYLES[holder.standing])


def holders(task: Task, standings: Standings) -> Text:
    by_holder = standings.of_task(task)
    if ALL in by_holder:
        return Text("nobody is taking it", _STANDING_STYLES["stalled"])
    each = (
        name(who) if is_user(who) else Text.assemble(name(who), " (", standing(how), ")")
        for who, how in by_holder.items()
    )
    return Text.assemble("owed by ", Text(", ").join(each)) if by_holder else Text()


def indentation(depth: int) -> str:
    return _INDENT * min(depth, _MAX_DEPTH)


def listing(outline: Iterable[tuple[int, Node]], standings: Standings, now: int) -> Iterator[Text]:
    """Yield the lines of `task_tree.outline`, with a blank line between two trees."""
    for number, (depth, node) in enumerate(outline):
        if number and not depth:
            yield Text()
        yield from display.fitted(task_lines(node, standings, now), indentation(depth))


def task_lines(node: Node, standings: Standings, now: int) -> list[Text]:
    task = node.task
    steps = (line for step, what in outcomes(task) for line in _step_lines(step, what))
    request = display.quoted(task.message.text, _GIST)
    return [_title(node, now), request, *steps, *status_lines(task, standings)]


def _title(node: Node, now: int) -> Text:
    asked, state = node.task.message, state_of(node.task)
    after = f", after {_numbers(asked.after)}" if asked.after else ""
    return Text.assemble(
        display.where(asked.room, asked.seq),
        (state, _STATE_STYLES[state]),
        ", ".join(spent(node)),
        ("; from ", "dim"),
        name(asked.sender),
        (f", {times.ago(asked.time, now)}{after}", "dim"),
    )


def state_of(task: Task) -> str:
    if task.behind:
        return "queued"
    if task.state == "done" and task.missing:
        return "incomplete"
    return "unfinished" if task.state == "taken" else task.state


def spent(node: Node) -> Iterator[str]:
    """Yield what a task has used up, to follow its state in the title."""
    if (length := node.duration) is not None and not node.task.behind:
        rounded = length - length % times.MINUTE if length >= times.MINUTE else length
        word = "for" if node.task.unfinished else "in" if node.task.is_complete else "after"
        yield f" {word} {times.exact_span(rounded)}"
        if node.cost_usd is not None:
            yield dollars(node.cost_usd)


def _numbers(seqs: Iterable[int]) -> str:
    return ", ".join(map(str, seqs))


def latest_results(task: Task) -> list[Message]:
    """Return each author's last result. An earlier one was sent back."""
    return list({result.author: result for result in task.results}.values())


def outcomes(task: Task) -> list[tuple[Message, str]]:
    """Return the steps that say how a task has turned out so far, each with a note on it."""
    found = {
        r.seq: (r, " (sent back)" if r.author in task.holders else "") for r in latest_results(task)
    }
    for holder in task.holders:
        if submitted := task.last_submitted(holder):
            note = " (being checked)" if task.checking(holder) else " (failed its check)"
            found[submitted.seq] = submitted, note
    found |= {step.seq: (step, " gave up") for step in task.given_up}
    if (end := task.ended_by) and end.reply_to != task.message.seq:
        found[end.seq] = end, f" dropped task {end.reply_to}"
    elif end and end.step == "dropped":
        found.setdefault(end.seq, (end, " cancelled it"))
    elif end and end.ids_in("accepts"):
        found.setdefault(end.seq, (end, " accepted it"))
    return sorted(found.values(), key=lambda pair: pair[0].at)


def _step_lines(step: Message, note: str) -> Iterator[Text]:
    number = f"  [{step.seq}] "
    gist = first_line(step.text, _GIST)
    yield Text.assemble((number, "dim"), name(step.sender), (note, "yellow"), f": {gist}")
    if work := work_facts.with_its_verdict(step):
        yield Text.assemble(" " * len(number), display.work(work))


def status_lines(task: Task, standings: Standings) -> Iterator[Text]:
    """Yield the lines on its setbacks, and on what it waits for."""
    failures = sum(step.step == FAILED for step, _ in task.steps)
    setbacks = [
        f"the check failed {_how_often(failures)}" if failures else "",
        f"sent back {_how_often(task.round)}" if task.round else "",
    ]
    if any(setbacks):
        yield Text(f"  {', '.join(filter(None, setbacks))}", "yellow")
    waits = [owed] if (owed := holders(task, standings)) else []
    if task.behind and task.behind != task.message.after:
        waits.append(Text(f"still waits for {_numbers(task.behind)}"))
    if task in standings.facts.undecided:
        waits.append(Text(f"later tasks wait until {task.asker} decides", "red"))
    if waits:
        yield Text.assemble("  ", Text("; ").join(waits))


def _how_often(number: int) -> str:
    return {1: "once", 2: "twice"}.get(number, f"{number:,} times")


def _is_checked(task: Task) -> bool:
    verdicts = {work_facts.facts_of(result).get("check") for result in latest_results(task)}
    return verdicts == {"passed"}


def _total_cost(costs: Sequence[float | None]) -> str:
    if not any(known := [usd for usd in costs if usd is not None]):
        return ""
    unknown = len(costs) - len(known)
    rest = f", and an unknown amount for {count(unknown, 'task')}" if unknown else ""
    return f"They cost {dollars(sum(known))} at list prices{rest}. "


def summary(
    tasks: Sequence[Task], costs: Sequence[float | None], items: Sequence[InboxItem]
) -> Text:
    done = [task for task in tasks if state_of(task) == "done"]
    states = Counter("unfinished" if task.unfinished else state_of(task) for task in tasks)
    parts = [f"{len(done):,} done ({sum(map(_is_checked, done)):,} checked)" if done else "0 done"]
    parts += (f"{states[s]:,} {s}" for s in ("incomplete", "dropped", "unfinished") if states[s])
    needs = ", ".join(
        count(number, word) if word in ("question", "task", "result") else f"{number:,} {word}"
        for word, number in Counter(item.word for item in items).items()
    )
    inbox = (f"In your inbox: {needs}.", "bold yellow") if items else "Nothing needs you."
    return Text.assemble((f"{', '.join(parts)}. ", "bold"), _total_cost(costs), inbox)


def in_full(
    node: Node,
    related: Mapping[str, Sequence[Node]],
    thread: Sequence[Message],
    logs: Mapping[Message, str],
    standings: Standings,
    now: int,
) -> Iterator[Text]:
    """Yield one task's lines. `related` has other tasks by title, and `logs` paths by verdict."""
    yield from display.fitted([_title(node, now), *status_lines(node.task, standings), Text()])
    yield from _whole_message(node.task.message)
    for title, others in related.items():
        if others:
            yield from (Text(), Text(f"{title}:", "bold"))
        for other in others:
            lines = [_title(other, now), display.quoted(other.task.message.text, _GIST)]
            yield from display.fitted(lines, "  ")
    passed = {
        (step.author, step.text): step
        for step in thread
        if step.step == "done" and "check" in step.extra
    }
    for message in thread:
        yield Text()
        verdict = passed.get((message.author, message.text))
        if message.step == CHECKING and verdict and verdict.at > message.at:
            yield from display.fitted([display.heading(message, room=False)])
            yield Text(f"  The same text as [{verdict.seq}].", "dim")
            continue
        yield from _whole_message(message)
        if message.step == "done" and work_facts.is_unchecked(message):
            yield Text("  This result was not checked.", "yellow")
        if path := logs.get(message):
            yield Text(f"  Its log: {escape_controls(path)}", "cyan")  # Unwrapped, for copying.


def _whole_message(message: Message) -> Iterator[Text]:
    return display.fitted([display.heading(message, room=False), *display.quoted_body(message)])
