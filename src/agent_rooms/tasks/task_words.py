"""The text that a model is shown about tasks."""

from collections.abc import Mapping, Sequence

from agent_rooms.checks import check_words
from agent_rooms.common import times
from agent_rooms.common.text import first_line
from agent_rooms.delivery.read_state import Pending
from agent_rooms.delivery.waking import FormerHolder, TaskNews
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, did_you_mean, is_user, label, seen_as
from agent_rooms.messages.quoting import (
    MAX_ATTACHED,
    MAX_PUSH,
    OUR_TAG,
    body,
    bounded,
    brief,
    entry,
    heading,
)
from agent_rooms.tasks import work_facts
from agent_rooms.tasks.standings import Standing, Standings, Why
from agent_rooms.tasks.task import CHECKING, FAILED, Task

_KEEP_TEXT = "To send your text as an ordinary message, leave task out."
_RESULTS_OF_A_SCRIPT = (
    "Its results wake nobody, since a script asked. An agent that wants them must give the task "
    "with send_message."
)
_DECIDE = (
    "Decide with reply_to: give it to someone (task=assign and to), accept it as it is "
    "(task=done), or cancel it and the tasks after it (task=dropped)."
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


def comes_after_a_dropped_task(task: Task, dropped: Task) -> str:
    return (
        f"Not sent: task {task.message.seq} comes after task {dropped.message.seq}, which was "
        "dropped. Reopen that one with task=assign, or send the work as a new task."
    )


def has_just_ended(task: Task, ending: Message, you: str, now: int) -> str:
    return (
        f"Not sent: task {task.message.seq} has just ended, as below. To reopen it all the same, "
        f"send this again.\n{entry(ending, you, now)}"
    )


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
    return (
        f"Too late: a task that it comes after has been dropped, so task {step.seq} is dropped too."
    )


# Notices about steps that crossed between machines. Other machines store them too, so they name a
# task by its text, and reply to it.


def stopped_with_earlier(task: Task) -> str:
    return (
        "This task is dropped, because a task that it comes after was dropped meanwhile. "
        f"Do no more on it. The task: {brief(task.message.text, 300)}"
    )


def queued_again(task: Task) -> str:
    return (
        "Stop work on this task for now: a task that it comes after was reopened meanwhile. You "
        f"will be woken when that one is done. The task: {brief(task.message.text, 300)}"
    )


REQUEUED_TEXT = "A task that this one comes after was reopened, so this one was queued again."


def lost_to_a_crossed_step(task: Task) -> str:
    what = "gave it to someone else" if task.unfinished else f"ended it as {task.state}"
    return (
        f"You no longer owe this task: a step on another machine {what}. "
        f"Do no more on it. The task: {brief(task.message.text, 300)}"
    )


# What a sender is told.


def after_send(task: Task, message: Message, followers: Sequence[Task]) -> str:
    """Describe a task after the sender's own step, and the effect on later tasks."""
    seq, holders = task.message.seq, ", ".join(task.holders)
    if message.step == "new":
        return _after_giving(task)
    if message.step == CHECKING:
        return check_words.being_checked(seq)
    if message.step == "taken" and task.behind:
        return f"Task {seq} will be yours once {_are_done(task)}. Do not start before that."
    if message.step == "taken":
        return f"Task {seq} is {_yours(task, message.author)}. Finish with task=done."
    state = f"waits for {holders}" if holders else f"is {task.state}"
    if message.step == "dropped" and task.state == "done":
        state = "has ended, without your part"
    if message.extra.get("reopens"):
        later = (_after_reopening(each) for each in followers)
        return " ".join([f"Task {seq} is reopened, and {state}.", *later])
    return " ".join(
        [f"Task {seq} {state}.", *(_what_became_of(each, message.author) for each in followers)]
    )


def _after_giving(task: Task) -> str:
    holders = ", ".join(task.holders)
    held = f"It is a task for {holders}" if holders else "It is open to the first taker"
    queued = f", once {_are_done(task)}" if task.behind else ""
    if task.message.kind == "script":
        results = _RESULTS_OF_A_SCRIPT
    elif task.message.tied_to != task.message.after:
        results = "You get the results of this turn's open tasks together, when the last is in."
    elif task.message.after:
        results = "You get its result together with those of your earlier tasks that it needs."
    elif len(task.holders) > 1:
        results = "You get their results together, when the last is in."
    else:
        results = "You get its result when it is done."
    return f"{held}{queued}. {results}"


def numbered(seqs: Sequence[int | None]) -> str:
    """Return, for example, `task 4` or `tasks 4, 7`."""
    return f"{'task' if len(seqs) == 1 else 'tasks'} {', '.join(map(str, seqs))}"


def _are_done(task: Task) -> str:
    return f"{numbered(task.behind)} {'is' if len(task.behind) == 1 else 'are'} done"


def to_the_absent(absent: Sequence[str], free: Sequence[str], seq: int | None) -> str:
    """Warn that a task went to agents who are offline or not in the room."""
    who = f"{brief(', '.join(absent))} {'is' if len(absent) == 1 else 'are'}"
    remedy = f"Free now: {brief(', '.join(free))}." if free else "Nobody else is free now."
    moving = f" To move it, use task=assign with reply_to={seq} and to." if free else ""
    return f"{who} not here, and will not start on this task before coming back. {remedy}{moving}"


NOBODY_IS_FREE = "Nobody is free now. It is offered to the first agent that is."


def after_warning(earlier: Sequence[Task], task: Task, you: str) -> list[str]:
    """Return a warning for each task that `after` probably names by mistake."""
    warnings = []
    for each in earlier:
        seq = each.message.seq
        if each.is_complete and not task.behind:
            warnings.append(f"Task {seq} is done already, so this one starts now.")
        elif each.needs_its_asker and each.missing:
            warnings.append(f"Task {seq} lacks a part that was given up. {_DECIDE}")
        elif you in each.holders:
            warnings.append(
                f"You hold task {seq} yourself, so this one starts only after your own task=done."
            )
    return warnings


def _after_reopening(follower: Task) -> str:
    what = "waits for it again" if follower.behind else "had started, and goes on"
    return f"Task {follower.message.seq} {what}."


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
        before = [*map(_former_holder, news.former_holders)]
        before += [check_words.to_pass(news.check)] if news.check else []
        return [*attached(news.attached, you, now), *before, _how_to_finish(news.given, you)]
    if news.accepted:
        intro = f"{OUR_TAG} This result was accepted, although its check failed:"
        return [bounded([intro, *(entry(each, you, now) for each in news.accepted)], MAX_ATTACHED)]
    if pending.message.step == FAILED and news.urgency != "obsolete":
        return _after_a_failed_check(pending.message, news, you, now)
    if news.undecided and news.waiting:
        return [f"{OUR_TAG} {_missing_part(news.undecided, news.waiting)}"]
    if news.lost:
        lines = [f"{OUR_TAG} You no longer owe task {news.lost.message.seq}. Do no more on it."]
        if news.handed_out:
            intro = "Since you got it you have handed out these. Cancel with task=dropped any that "
            others = (_line(task, you, now, _owed_by(task)) for task in news.handed_out)
            lines.append(bounded([f"{intro}are no longer needed:", *others], _MAX_LIST))
        return lines
    return [f"{OUR_TAG} {_what_became_of(follower, you)}" for follower in news.dropped]


def _former_holder(holder: FormerHolder) -> str:
    folder = f" in {brief(holder.folder, 500)}" if holder.folder else ""
    branch = f", on the branch {brief(holder.branch)}" if holder.branch else ""
    look = " Look there for work that you can use." if folder or branch else ""
    return f"{OUR_TAG} {brief(holder.name, 70)} had this task before{folder}{branch}.{look}"


def _missing_part(task: Task, waiting: Sequence[Task]) -> str:
    queued = numbered([each.message.seq for each in waiting[:_MAX_NAMED]])
    names = brief(", ".join(step.author for step in task.missing))
    cause = f"Task {task.message.seq} lacks the part of {names}, which keeps {queued} queued."
    if task.needs_its_asker:
        return f"{cause} {_DECIDE}"
    return (
        f"{cause} Give that part to someone with task=assign, reply_to and to. "
        f"{brief(', '.join(task.holders))} will keep their own."
    )


def _after_a_failed_check(verdict: Message, news: TaskNews, you: str, now: int) -> list[str]:
    is_the_holder = verdict.mentions[:1] == (you,)
    if is_the_holder and verdict.extra.get("final"):
        return [f"{OUR_TAG} The asker of task {verdict.reply_to} has been told, and will decide."]
    lines = [entry(submitted, you, now) for submitted in news.attached]
    if news.log:
        intro = f"The end of its output, all of which is in {brief(news.log, 500)}:"
        lines.append(f"{OUR_TAG} {intro}\n  | {body(news.output)}")
    if not is_the_holder:
        return [*lines, f"{OUR_TAG} Task {verdict.reply_to} is not done. {_DECIDE}"]
    where = f'room="{seen_as(verdict.room, you)}", reply_to={verdict.reply_to}'
    return [*lines, f"{OUR_TAG} Fix it, and send task=done with your result again ({where})."]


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
    where = f'room="{seen_as(task.message.room, you)}", reply_to={seq}'
    if not task.holders:
        return (
            f"{OUR_TAG} This task is open. To do it, first send task=taken ({where}), and end it "
            "with task=done. To leave it to another agent, end your turn."
        )
    return (
        f"{OUR_TAG} This task is {_yours(task, you)}. End it with task=done and the result, or "
        f"with task=dropped if you give it up ({where})."
    )


# Lists of tasks.


def standing_in_words(standing: Standing) -> str:
    if standing.why:
        return f"stalled: {why_in_words(standing.why)}"
    names = ("an open task" if name == ALL else name for name in standing.on)
    return f"waiting on {brief(', '.join(names))}" if standing.on else standing.standing


def why_in_words(why: Why) -> str:
    return {"check": "check failed", "gave_up": "gave up"}.get(why, why)


def given_up(task: Task) -> list[str]:
    """Name each holder that gave up its part, with the first line of its reason."""
    return [
        f"{brief(step.author, 70)} gave up: {brief(first_line(step.text))}"
        for step in task.given_up
    ]


def listing(tasks: Sequence[Task], standings: Standings, you: str | None, now: int) -> str:
    """Format the result of `list_tasks`."""

    def holder(task: Task, name: str) -> str:
        standing = (
            "your user" if is_user(name) else standing_in_words(standings.standing(task, name))
        )
        return f"{brief(name, 70)} [{standing}]"

    def state(task: Task) -> str:
        holders = ", ".join(holder(task, name) for name in task.holders)
        queued = f", after {', '.join(map(str, task.behind))}" if task.behind else ""
        return f"{task.state}{queued}, owed by {holders}" if holders else f"{task.state}{queued}"

    return bounded([_line(task, you, now, state(task)) for task in tasks]) or "No open tasks."


def still_open(offered_to: Mapping[Task, str], you: str, now: int) -> list[str]:
    def state(name: str) -> str:
        return (
            "offered to you"
            if name == you
            else f"leave it to {brief(name, 70)}"
            if name
            else "open"
        )

    if not offered_to:
        return []
    intro = f"{OUR_TAG} These tasks are still open."
    if you in offered_to.values():
        intro += " To do the one that is offered to you, first send task=taken with its reply_to:"
    in_order = sorted(offered_to, key=lambda task: offered_to[task] != you)
    lines = (_line(task, you, now, state(offered_to[task])) for task in in_order)
    return [bounded([intro, *lines], _MAX_LIST)]


def fits_in_a_list(task: Task) -> bool:
    """Return True if a task's line in a list shows all that its holder needs."""
    return brief(task.message.text, 300) == task.message.text and not task.message.after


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
    mine = [task for task in tasks if task.is_owed_by(you)]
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
    results = (
        f"{brief(result.author, 70)} is done: {brief(facts)}"
        for result in task.results
        if (facts := work_facts.in_one_line(result))
    )
    first = f"[{label(asked.room, you)} {asked.seq}] {who}: {brief(asked.text, 300)}"
    return "\n  ".join([first, *[*results, *given_up(task)][-_MAX_NAMED:]])
