"""The text that a model is shown about tasks."""

from collections.abc import Sequence

from agent_rooms.common import times
from agent_rooms.delivery.read_state import Pending
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import did_you_mean, is_user, label, seen_as
from agent_rooms.messages.quoting import (
    MAX_ATTACHED,
    MAX_PUSH,
    OUR_TAG,
    body,
    bounded,
    brief,
    heading,
)
from agent_rooms.tasks.standings import Standing, Standings
from agent_rooms.tasks.task import Task

_KEEP_TEXT = "To send your text as an ordinary message, leave task out."
_RESULTS_OF_A_SCRIPT = (
    "Its results wake nobody, since a script asked. An agent that wants them must give the task "
    "with send_message."
)
_MAX_LIST = 4_000
# The line that ends a wake-up names this many tasks.
_MAX_NAMED = 8

# Errors for a send that is refused.

AFTER_NEEDS_NEW = "Not sent: after queues a new task, so it needs task=new. Or leave after out."
ASSIGN_NEEDS_NAMES = (
    "Not sent: task=assign needs to, the agents that are to hold the task. They are given by name, "
    "and the asker is not one of them. To do the work yourself, cancel it with task=dropped."
)
ONLY_FOR_YOURSELF = "Not sent: to names nobody else. Name those who should act, or leave to out."


def assign_is_unclear(holder: str) -> str:
    return (
        f"Not sent: the text names {brief(holder, 70)}, who holds the task now, and others too. "
        "Give to, with exactly those who are to hold it."
    )


def not_shared(seq: int | None) -> str:
    return (
        f"Not sent: task {seq} is from before the room was shared, so other machines do not have "
        "it. Give it to an agent of this machine, or send the work as a new task with no after."
    )


def needs_reply_to(step: str) -> str:
    return f"Not sent: task={step} needs reply_to, the task's seq. {_KEEP_TEXT}"


def no_task(replied: Message) -> str:
    return f"Not sent: seq {replied.seq} is not a task.{_its_task(replied)} {_KEEP_TEXT}"


def cannot_come_after(seq: int, earlier: Message | None, *, is_dropped: bool) -> str:
    if is_dropped:
        cause = f"task {seq} was dropped, so nothing can follow it."
    else:
        cause = f"seq {seq} is not a task in this room.{_its_task(earlier) if earlier else ''}"
    return f"Not sent: {cause} Give after the seq of an earlier task, or leave it out."


def _its_task(message: Message) -> str:
    is_about_a_task = message.reply_to and (message.step or message.is_notice)
    return f" Its task is seq {message.reply_to}." if is_about_a_task else ""


def refused(task: Task, objection: str) -> str:
    return f"Not sent: task {task.message.seq} {objection}. Leave it. {_KEEP_TEXT}"


def for_nobody(unknown: str, near: Sequence[str]) -> str:
    meant = did_you_mean(f"@{name}" for name in near)
    return f"Not sent: @{unknown} is unknown.{meant} For a task that anyone may take, write @all."


def unknown_in_to(name: str, near: Sequence[str]) -> str:
    return (
        f"Not sent: to has {brief(name, 70)}, which is not the name of one agent here."
        f"{did_you_mean(near)} Correct it, and send again."
    )


def outside_the_conversation(name: str) -> str:
    return f"Not sent: {name} cannot see this direct conversation. Use a room that it is in."


def overtaken(task: Task, objection: str, step: Message) -> str:
    """Tell the loser of a race that its step was stored, but came too late to count."""
    return (
        f"Too late: task {task.message.seq} {objection}. Leave it. "
        f"Your text is stored as seq {step.seq}, and changes nothing."
    )


def dropped_meanwhile(step: Message) -> str:
    """Tell the sender of a queued task that the earlier one was dropped while it was being sent."""
    return f"Too late: task {step.after} has just been dropped, so task {step.seq} is dropped too."


# Notices about steps that crossed between machines. Other machines store them too, so they name a
# task by its text, and reply to it.


def stopped_with_earlier(task: Task) -> str:
    return (
        "This task is dropped, because a task that it comes after was dropped meanwhile. "
        f"Do no more on it. The task: {brief(task.message.text, 300)}"
    )


def lost_to_a_crossed_step(task: Task) -> str:
    what = "gave it to someone else" if task.unfinished else f"ended it as {task.state}"
    return (
        f"You no longer owe this task: a step on another machine {what}. "
        f"Do no more on it. The task: {brief(task.message.text, 300)}"
    )


# What a sender is told.


def after_send(task: Task, message: Message, followers: Sequence[Task]) -> str:
    """Describe a task after the sender's own step, and the effect on queued tasks."""
    seq, holders = task.message.seq, ", ".join(task.holders)
    if message.step == "new":
        held = f"It is a task for {holders}" if holders else "It is open to the first taker"
        queued = f", once task {task.behind} is done" if task.behind else ""
        if message.kind == "script":
            return f"{held}{queued}. {_RESULTS_OF_A_SCRIPT}"
        return f"{held}{queued}. Results come to you together, when the last is in."
    if message.step == "taken" and task.behind:
        return (
            f"Task {seq} will be yours once task {task.behind} is done. Do not start before that."
        )
    if message.step == "taken":
        return f"Task {seq} is {_yours(task, message.author)}. Finish with task=done."
    state = f"waits for {holders}" if holders else f"is {task.state}"
    if message.step == "dropped" and task.state == "done":
        state = "has ended, without your part"
    return " ".join(
        [f"Task {seq} {state}.", *(_what_became_of(each, message.author) for each in followers)]
    )


def after_warning(earlier: Task, you: str) -> str:
    """Return a warning if `after` probably names the wrong task, or else ""."""
    seq = earlier.message.seq
    if not earlier.unfinished:
        return f"Task {seq} is done already, so this one starts now."
    if you in earlier.holders:
        return f"You hold task {seq} yourself, so this one starts only after your own task=done."
    return ""


def _what_became_of(follower: Task, you: str) -> str:
    which = f"Task {follower.message.seq}, which was queued behind it,"
    if not follower.unfinished:
        return f"{which} is dropped too."
    holders = ", ".join("you" if name == you else name for name in follower.holders)
    return f"{which} now goes to {holders or 'the first taker'}."


def _yours(task: Task, you: str) -> str:
    others = [holder for holder in task.holders if holder != you]
    return f"yours in part, beside {brief(', '.join(others))}" if others else "yours"


def still_owed(task: Message) -> str:
    return f"If that was your result, task {task.seq} still needs task=done."


def meant_to_assign(task: Task) -> str:
    seq, holders = task.message.seq, ", ".join(task.holders) or "whoever takes it"
    return (
        f"That is a second task: task {seq} is still owed by {holders}. To move a task to others, "
        f"use task=assign with reply_to={seq} and to. To cancel either, use task=dropped."
    )


def left_with_the_old_name(name: str, tasks: Sequence[Task], now: int) -> list[str]:
    if not tasks:
        return []
    intro = (
        f"These tasks stay with the name {name}. Take it again to end them or get their results:"
    )
    lines = (_line(task, name, now, _owed_by(task)) for task in tasks)
    return [bounded([intro, *lines], _MAX_LIST)]


# Lines added to a pushed message.


def about(pending: Pending, you: str, now: int) -> list[str]:
    """Return the lines that follow a message which gives the agent a task, or takes one away."""
    news = pending.news
    if news.given and news.urgency == "obsolete":
        return [f"{OUR_TAG} This task has since ended, or gone to another. Leave it."]
    if news.given:
        return [*attached(news.attached, you, now), _how_to_finish(news.given, you)]
    if news.lost:
        lines = [f"{OUR_TAG} You no longer owe task {news.lost.message.seq}. Do no more on it."]
        if news.handed_out:
            intro = "Since you got it you have handed out these. Cancel with task=dropped any that "
            others = (_line(task, you, now, _owed_by(task)) for task in news.handed_out)
            lines.append(bounded([f"{intro}are no longer needed:", *others], _MAX_LIST))
        return lines
    return [f"{OUR_TAG} {_what_became_of(follower, you)}" for follower in news.dropped]


def attached(messages: Sequence[Message], you: str, now: int) -> list[str]:
    """Quote the earlier messages that a holder needs, up to `MAX_ATTACHED`."""
    if not messages:
        return []
    quoted = [
        f"{heading(m, you, times.ago(m.time, now), room=True)} {body(m.text, MAX_PUSH)}"
        for m in messages
    ]
    intro = f"{OUR_TAG} To start from (read_history has the same in full):"
    return [bounded([intro, *quoted], MAX_ATTACHED)]


def _how_to_finish(task: Task, you: str) -> str:
    seq = task.message.seq
    whose = f"This task is {_yours(task, you)}"
    if not task.holders:
        whose = "This task is open: to take it, send task=taken"
    where = f'room="{seen_as(task.message.room, you)}", reply_to={seq}'
    return (
        f"{OUR_TAG} {whose}. End it with task=done and the result, or with task=dropped if you "
        f"give it up ({where})."
    )


# Lists of tasks.


def standing_in_words(standing: Standing) -> str:
    if standing.why:
        return f"stalled: {standing.why}"
    return f"waiting on {brief(', '.join(standing.on))}" if standing.on else standing.standing


def listing(tasks: Sequence[Task], standings: Standings, you: str | None, now: int) -> str:
    """Format the result of `list_tasks`."""

    def holder(task: Task, name: str) -> str:
        standing = (
            "your user" if is_user(name) else standing_in_words(standings.standing(task, name))
        )
        return f"{brief(name, 70)} [{standing}]"

    def state(task: Task) -> str:
        holders = ", ".join(holder(task, name) for name in task.holders)
        queued = f", after {task.behind}" if task.behind else ""
        return f"{task.state}{queued}, owed by {holders}" if holders else f"{task.state}{queued}"

    return bounded([_line(task, you, now, state(task)) for task in tasks]) or "No open tasks."


def owed(tasks: Sequence[Task], you: str, now: int) -> str:
    intro = f"{OUR_TAG} You owe these tasks. End each with task=done or dropped, and its reply_to:"
    lines = (_line(task, you, now, _yours(task, you)) for task in tasks)
    return bounded([intro, *lines], _MAX_LIST)


def owed_in_one_line(tasks: Sequence[Task], you: str) -> str:
    if not tasks:
        return ""
    named = ", ".join(
        f"{label(task.message.room, you)} task {task.message.seq} for {brief(task.asker, 70)}"
        for task in tasks[:_MAX_NAMED]
    )
    more = f", and {len(tasks) - _MAX_NAMED} more" if len(tasks) > _MAX_NAMED else ""
    return f"{OUR_TAG} You still owe: {named}{more}."


def overview(tasks: Sequence[Task], you: str, now: int) -> list[str]:
    """List the tasks that an agent owes, and then those that it waits for."""
    mine = [task for task in tasks if you in task.holders and not task.behind]
    asked = [_line(task, you, now, _owed_by(task)) for task in tasks if task.asker == you]
    parts = [owed(mine, you, now)] if mine else []
    if asked:
        parts.append(bounded([f"{OUR_TAG} You wait for these tasks:", *asked], _MAX_LIST))
    return parts


def _owed_by(task: Task) -> str:
    return f"owed by {brief(', '.join(task.holders)) or 'nobody yet'}"


def _line(task: Task, you: str | None, now: int, state: str) -> str:
    asked = task.message
    who = f"{brief(asked.sender, 70)} ({times.ago(asked.time, now)}; {state})"
    return f"[{label(asked.room, you)} {asked.seq}] {who}: {brief(asked.text, 300)}"
