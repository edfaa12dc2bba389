"""Which agents a message wakes. To wake an agent is to start a model turn, or to end its wait.

A message wakes a live member of its room, other than its sender, if all of these hold:

1. It mentions the agent or `@all`, or it is ordinary talk and the agent's `notify` in that room is
   `all`, the default (`is_woken_by`). `messages/addressing.py` decides the mentions at send time.
2. If it is a task or a step of one (`taken`, `assign`, `done`, `dropped`), its `Urgency` for that
   agent is `now`.
3. The room is not paused, and the message did not exceed the limit on a back-and-forth between
   agents. Otherwise it is held until a resume or, for that limit, a user's message (`backlog.py`).
4. It has not already been pushed to the agent, or shown in a tool's result (`read_state.py`).
5. The agent is in `wait_for_messages`, or its host can start a turn (`route.py`). After 20 pushes
   in a row with no tool call from the agent, only mentions are pushed (`outbox.py`).

So a plain reply wakes the author of the message that it answers, anyone named in its text, and
every member with `notify=all`. That author is not mentioned if the sender chose other names with
`to`, or if a holder replies to its own task and names a colleague. A reply that is a step, such as
`done`, is not talk, and wakes only those it mentions.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from attrs import frozen

from agent_rooms.messages.message import Message
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.offers import is_up_for_offer
from agent_rooms.tasks.task import FAILED, REQUEUED, Task, is_offered


def is_woken_by(record: AgentRecord, message: Message) -> bool:
    """Apply rule 1. Steps, notices and queued tasks are not talk. Imported history never wakes."""
    if message.is_history:
        return False
    is_talk = message.step in (None, "new") and not message.is_notice and not message.after
    return message.is_for(record.name) or (
        is_talk and record.position(message.room).notify == "all"
    )


# now       Wakes the agent. Everything not listed below.
# withheld  Waits: a queued task, an open task that has not been offered to the agent
#           (`tasks/offers.py`), or a result while its asker has more to come.
# deferred  Goes with the next wake-up: the loss of a task that the agent is not working on, or an
#           `assign` that changes nothing for it.
# obsolete  Never pushed: a task that the agent can no longer take, or the loss of one that it was
#           never shown.
Urgency = Literal["now", "withheld", "deferred", "obsolete"]


@frozen
class Recipient:
    """An agent, with the facts about it that are read only if a message's urgency needs them."""

    name: str
    is_working: Callable[[], bool] = lambda: True
    # The unfinished tasks that it has asked for.
    handed_out: Callable[[], Sequence[Task]] = list
    has_an_offer_of: Callable[[Task], bool] = lambda task: True
    was_pushed: Callable[[Message], bool] = lambda message: True

    def handed_out_since(self, task: Task) -> tuple[Task, ...]:
        given_at = task.given_by[self.name].at
        return tuple(each for each in self.handed_out() if each.message.at > given_at)


def urgency(message: Message, to: Recipient, book: TaskBook) -> Urgency:
    """Return when an agent should be told of a task or a step."""
    you = to.name
    if message.step == "new":
        task = book.tasks.get(message.seq)
        return _urgency_of_getting(task, to) if task and is_offered(message, you) else "now"
    before, task = book.before.get(message.seq), book.tasks.get(message.reply_to)
    if before is None or task is None:
        return "now"
    if message.step == REQUEUED:
        earlier = (each for each in book.givers(task, you) if each.at < message.at)
        # An earlier message that has yet to be pushed will give the task by itself.
        is_needed = you != task.asker and all(map(to.was_pushed, earlier))
        return _urgency_of_getting(task, to) if is_needed else "obsolete"
    if message.step == FAILED:
        is_final = message.extra.get("final") is True
        if you == task.asker and _was_accepted(message, task):
            return "now"  # It brings the result.
        if not task.unfinished or you not in (task.asker, *task.holders):
            return "obsolete"
        return "deferred" if is_final and you != task.asker else "now"
    held_before, holds_after = you in before.holders, you in before.after(message).holders
    if holds_after and not held_before:
        return _urgency_of_getting(task, to)
    if held_before and not holds_after:
        if not _was_shown(before, to):
            return "obsolete"
        is_at_work = to.is_working() or to.handed_out_since(before)
        return "now" if is_at_work and not before.has_failed_for_good(you) else "deferred"
    if message.step == "assign":
        # An `assign` that keeps the same holders is a note to them.
        assigned = set(message.mentions[: message.assigned])
        is_a_nudge = holds_after and assigned == set(before.holders)
        return "now" if is_a_nudge and not before.behind else "deferred"
    if message.step == "done" and you == task.asker:
        # A result that lost a race is not part of the task, so no later one would deliver it.
        counts = not before.objection_to(message)
        return "withheld" if counts and has_more_to_come(task, book) else "now"
    return "now"


def _was_accepted(verdict: Message, task: Task) -> bool:
    failed = {each.seq for each in task.failed_in(verdict)}
    return any(result.seq in failed for result in task.results)


def _was_shown(task: Task, to: Recipient) -> bool:
    """Return False if a holder cannot know that it holds a task."""
    if any(step.author == to.name for step, _ in task.steps):
        return True
    giver = task.given_by[to.name]
    return not task.behind and to.was_pushed(giver if giver.is_for(to.name) else task.message)


def has_more_to_come(task: Task, book: TaskBook) -> bool:
    """Return True if a task from this asker in the same queue can end without the asker's help."""
    own = [each for each in book.queue_of(task) if each.asker == task.asker]
    undecided = [each for each in own if each.needs_its_asker]
    stuck = {t.key for each in undecided for t in (each, *book.waiting_for(each))}
    return any(each.unfinished and each.key not in stuck for each in own)


def _urgency_of_getting(task: Task, to: Recipient) -> Urgency:
    if task.objection(to.name, "taken"):
        return "obsolete"
    is_for_another = is_up_for_offer(task) and not to.has_an_offer_of(task)
    return "withheld" if task.behind or is_for_another else "now"


@frozen
class FormerHolder:
    """Where an earlier holder of a task worked. Each field but `name` may be empty."""

    name: str
    folder: str
    branch: str


@frozen
class TaskNews:
    urgency: Urgency = "now"
    # The task's current state, if this message gives or offers it to the agent.
    given: Task | None = None
    # What else the agent needs to start it: the task's message, its thread, and earlier results.
    attached: tuple[Message, ...] = ()
    former_holders: tuple[FormerHolder, ...] = ()
    # The command of the check that its work will have to pass.
    check: str = ""
    # The task, if this message takes it from the agent, and those that the agent has handed out.
    lost: Task | None = None
    handed_out: tuple[Task, ...] = ()
    # The agent's own queued tasks that this message has dropped.
    dropped: tuple[Task, ...] = ()
    # The agent's own task, if it must decide on a missing part, and the tasks that wait for that.
    undecided: Task | None = None
    waiting: tuple[Task, ...] = ()
    # The results of the agent's own task that were accepted although their check failed.
    accepted: tuple[Message, ...] = ()
    # For a failed check on this machine: the end of its output, and the path of all of it.
    output: str = ""
    log: str = ""


NO_NEWS = TaskNews()


def news_for(message: Message, to: Recipient, book: TaskBook) -> TaskNews:
    """Return what a task or a step means for an agent. `stored_backlog.py` adds the rest."""
    you, when = to.name, urgency(message, to, book)
    task = book.tasks.get(message.seq if message.step == "new" else message.reply_to)
    if task is None:
        return TaskNews(when)
    if message.step == FAILED:
        submitted = tuple(task.failed_in(message)) if you == task.asker else ()
        if _was_accepted(message, task):
            return TaskNews(when, accepted=submitted)
        return TaskNews(when, attached=submitted)
    if message.step == REQUEUED and when == "obsolete":
        return TaskNews(when)
    before = book.before.get(message.seq)
    held_before = before is not None and you in before.holders
    holds_after = before is not None and you in before.after(message).holders
    if is_offered(message, you) or message.step == REQUEUED or (holds_after and not held_before):
        start = [task.message] if task.behind else to_start_from(task, book)
        return TaskNews(when, given=task, attached=tuple(m for m in start if m != message))
    if message.step == "assign" and you in message.mentions[: message.assigned] and not holds_after:
        return TaskNews("obsolete", given=task)  # It raced a result or a later `assign`.
    if before and held_before and not holds_after:
        if when == "obsolete":
            return TaskNews(when)
        return TaskNews(when, lost=task, handed_out=to.handed_out_since(before))
    if you == task.asker and task.missing and message in (*task.missing, task.ended_by):
        return TaskNews(when, undecided=task, waiting=tuple(book.waiting_for(task)))
    if you == task.asker and (accepted := task.new_to_its_asker(message)):
        return TaskNews(when, accepted=tuple(accepted))
    later = book.later(task) if task.state == "dropped" else []
    dropped = (each for each in later if each.ended_by == message)
    return TaskNews(when, dropped=tuple(each for each in dropped if each.asker == you))


def to_start_from(task: Task, book: TaskBook) -> list[Message]:
    """Return a task's message, then how each of its predecessors ended, the nearest first."""
    endings = (
        step
        for each in book.earlier(task)
        for step in (*each.results, *each.given_up, each.ended_by)
        if step and (step.step == "done" or step.has_new_rules)
    )
    return [task.message, *dict.fromkeys(endings)]
