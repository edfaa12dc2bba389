"""This module words what a model is told about tasks."""

from collections.abc import Mapping, Sequence

from agent_rooms.core import times
from agent_rooms.core.attention.attention import Pending
from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import HUMAN, did_you_mean, label, parties, seen_as
from agent_rooms.core.words.quoting import OUR_TAG, bounded, brief
from agent_rooms.core.work.tasks import Task, is_offered, task_from

_KEEP_TEXT = "To send your text as an ordinary message, leave task out."
_WHY = {
    "left": "has gone offline",
    "out": "is not in the room",
    "silent": "has ended its turn without a word",
}


def needs_reply_to(step: str) -> str:
    return f"Not sent: task={step} needs reply_to, the task's seq. {_KEEP_TEXT}"


def no_task(replied: Message) -> str:
    meant = f" Its task is seq {replied.reply_to}." if replied.step else ""
    return f"Not sent: seq {replied.seq} is not a task.{meant} {_KEEP_TEXT}"


def refused(task: Task, objection: str) -> str:
    return f"Not sent: task {task.message.seq} {objection}. Leave it. {_KEEP_TEXT}"


def for_nobody(unknown: str, near: Sequence[str]) -> str:
    """Refuse a task that mentions an unknown name."""
    meant = did_you_mean(f"@{name}" for name in near)
    return f"Not sent: @{unknown} is unknown.{meant} For a task that anyone may take, write @all."


def overtaken(task: Task, objection: str, step: Message) -> str:
    """Tell the loser of a race that its step was stored, but came too late to count."""
    return (
        f"Too late: task {task.message.seq} {objection}. Leave it. "
        f"Your text is stored as seq {step.seq}, and changes nothing."
    )


def after_send(task: Task, step: str) -> str:
    """Say how a task stands after the sender's own step."""
    holders = ", ".join(task.holders)
    if step == "new":
        held = f"It is a task for {holders}" if holders else "It is open to the first taker"
        return f"{held}. Results come to you together, when the last is in."
    if step == "taken":
        return f"Task {task.message.seq} is yours. Finish with task=done."
    state = f"waits for {holders}" if holders else f"is {task.state}"
    if step == "dropped" and task.state == "done":
        state = "has ended, without your part"
    return f"Task {task.message.seq} {state}."


def how_to_finish(pending: Pending, you: str) -> list[str]:
    """Return a line on what to do next, if the message opens a task that was offered to `you`."""
    if not is_offered(message := pending.message, you):
        return []
    if pending.moot:
        return [f"{OUR_TAG} This task has since ended, or gone to another. Leave it."]
    holders = task_from(message).holders
    where = f'room="{seen_as(message.room, you)}", reply_to={message.seq}'
    whose = "This task is yours" if holders else "This task is open: to take it, send task=taken"
    if others := [holder for holder in holders if holder != you]:
        whose += f" in part, beside {brief(', '.join(others))}"
    return [f"{OUR_TAG} {whose}. End it with task=done and the result, or task=dropped ({where})."]


def _line(task: Task, you: str | None, now: int, state: str) -> str:
    asked = task.message
    who = f"{brief(asked.sender, 70)} ({times.ago(asked.time, now)}; {state})"
    return f"[{label(asked.room, you)} {asked.seq}] {who}: {brief(asked.text, 300)}"


def listing(tasks: Sequence[Task], doing: Mapping[str, str], you: str | None, now: int) -> str:
    """Word the result of `list_tasks`. `doing` says what each live agent is doing."""

    def state(task: Task) -> str:
        holders = ", ".join(
            f"{brief(name, 70)} [{doing.get(name, 'offline')}]" for name in task.holders
        )
        return f"{task.state}, owed by {holders}" if holders else task.state

    return bounded([_line(task, you, now, state(task)) for task in tasks]) or "No open tasks."


def owed(tasks: Sequence[Task], you: str, now: int) -> str:
    intro = f"{OUR_TAG} You owe these tasks. End each with task=done or dropped, and its reply_to:"
    return bounded([intro, *(_line(task, you, now, "yours") for task in tasks)], 4_000)


def reminder(tasks: Sequence[Task], you: str, now: int) -> str:
    """Remind an agent of the tasks that it has not spoken of, as its turn ends."""
    return f"{owed(tasks, you, now)}\nOnly send_message reaches the asker. Not finished? Say so."


def notice(asked: Message, holder: str, why: str) -> str:
    """Word the notice that tells an asker why `holder` has not ended a task.

    In a room, the notice is a reply to the task and calls it "this", because the task's `seq` is
    not the same on every machine.
    """
    where = label(asked.room, asked.author)
    which = f"task {asked.seq} in {where}" if parties(asked.room) else "this"
    if why == "cleared":
        return f"{holder} has cleared {where}, which ends your task: {brief(asked.text)}"
    advice = (
        " Its result will still wake you if it comes. To hand the work out again, first cancel "
        "with task=dropped and the task's seq as reply_to."
    )
    said = f"{holder} {_WHY[why]}, and still owes {which}."
    return said if asked.author == HUMAN else said + advice


def overview(tasks: Sequence[Task], you: str, now: int) -> list[str]:
    """List the tasks that an agent owes, and then those that it waits for."""
    mine = [task for task in tasks if you in task.holders]
    others = [
        _line(task, you, now, f"owed by {brief(', '.join(task.holders)) or 'nobody yet'}")
        for task in tasks
        if task not in mine
    ]
    parts = [owed(mine, you, now)] if mine else []
    if others:
        parts.append(bounded([f"{OUR_TAG} You wait for these tasks:", *others], 4_000))
    return parts


def still_owed(task: Message) -> str:
    return f"If that was your result, task {task.seq} still needs task=done."
