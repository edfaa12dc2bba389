"""The text of reminders, retries, and the notices that tell an asker what became of a task.

A notice's first line must make sense alone, since the chat screen shows only that.
"""

from collections.abc import Sequence

from agent_rooms.common import times
from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.text import MAX_TEXT, ending, first_line, one_line, shorten
from agent_rooms.messages.heading import heading_of
from agent_rooms.messages.mentions import has_a_question
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, HUMAN, is_remote, label, parties
from agent_rooms.messages.quoting import OUR_TAG, bounded, brief, count, short_entry
from agent_rooms.server.listings import start_command
from agent_rooms.session.agent_state import AgentState
from agent_rooms.session.failure import Failure
from agent_rooms.supervisor.stall_rules import Stall
from agent_rooms.tasks import task_words
from agent_rooms.tasks.standings import Facts, Standings
from agent_rooms.tasks.task import Task

_MAX_NAMED = 20
_MAX_RESULT = 8_000
_BUDGET = MAX_TEXT - 1_000


def reminder(stalls: Sequence[Stall], you: str, now: int) -> list[str]:
    lines = [task_words.owed([stall.task for stall in stalls], you, now)]
    if cycle := dict.fromkeys(name for stall in stalls for name in stall.on):
        lines.append(f"You and {brief(', '.join(cycle))} are only waiting for each other.")
    lines.append(
        "Nothing else is going to wake you, so go on with the work now. If you need something "
        "first, ask whoever has it with send_message and @name, and then end your turn. If you "
        "just stop, the asker is told."
    )
    return lines


def retry(failure: Failure | None) -> str:
    kind = brief(failure.kind if failure else "", 60)
    return f"{OUR_TAG} Your last turn failed ({kind}). Go on from where you stopped."


SESSION_ENDED = (
    f"{OUR_TAG} Your last session ended abruptly, so your last command may have half run. "
    "Check what it did before you repeat it."
)


def cut_off(mention: Message, you: str, now: int) -> list[str]:
    intro = f"{OUR_TAG} Your turn about this message did not finish. Do what is left, if anything:"
    return [intro, short_entry(mention, you, now, 2_000)]


def trouble(agent: AgentState, time: AwakeTime) -> str:
    """Describe why an agent is hung or failing, phrased to follow its name, or else return ""."""
    if agent.doing == "hung":
        silence = f"has shown no sign of life for {times.span(time.since(agent.since))}"
        if (call := agent.call) is None:
            return f"{silence}, in no tool call"
        age, named = times.span(time.since(call.since)), filter(None, (call.tool, call.argument))
        return f"{silence}, in a call that began {age} ago ({': '.join(named)})"
    if agent.doing not in ("failed", "limited"):
        return ""
    failure = agent.failure
    what = "is out of quota" if agent.doing == "limited" else "failed in its last turn"
    if failure and failure.resets_at > time.now:
        until = times.on_the_clock(failure.resets_at, time.now)
        what += f" until {until}" if agent.doing == "limited" else f", and waits until {until}"
    return f"{what} ({failure})" if failure else what


def cause(stall: Stall, standings: Standings) -> str:
    """Describe the cause of a stall, phrased to follow the holder's name."""
    agent = standings.state_of(stall.holder)
    if agent.link_problem:
        return f"may be at work, but {link_is_down(agent.link_problem)}"
    if agent.restart_is_waiting:
        return "has crashed, and its restart waits for the user"
    if agent.not_restarted:
        return "has crashed, and is not being restarted"
    if stall.why == "offline":
        is_gone = agent.doing == "offline" or stall.task.message.at < agent.moved
        return "has gone offline" if is_gone else "is not in the room"
    if why := brief(trouble(agent, standings.facts.time), 800):
        return (
            why if agent.doing == "hung" else f"{why}, {retrying(agent, standings.facts.time.now)}"
        )
    if stall.why == "blocked":
        return "waits for the user at its terminal"
    questions = (m for m in standings.asked_of(stall.task.asker) if m.author == stall.holder)
    if question := next(questions, None):
        return f"waits for your answer to {label(question.room, stall.task.asker)} {question.seq}"
    return f"only waits for {', '.join(stall.on)}, in a cycle" if stall.on else "has stopped"


def retrying(agent: AgentState, now: int) -> str:
    if not agent.is_being_retried:
        return "will not be retried"
    if _waits_for_a_reset(agent, now):
        return "is retried after that"
    is_slow = agent.failure is not None and agent.failure.needs_the_user
    return "is retried every 30 minutes" if is_slow else "is being woken to try again"


def _waits_for_a_reset(agent: AgentState, now: int) -> bool:
    return agent.failure is not None and agent.failure.resets_at > now


def for_the_user(agent: AgentState, facts: Facts) -> list[str]:
    """Return what an inbox item says about a stalled agent, with one fact in each line."""
    lines = []
    if agent.link_problem:
        lines.append(f"It may be at work, but {link_is_down(agent.link_problem)}.")
    elif why := trouble(agent, facts.time):
        lines.append(
            f"It {why}."
            if agent.doing == "hung"
            else f"It {why}, and {retrying(agent, facts.time.now)}."
        )
    elif agent.not_restarted:
        lines.append(one_line(agent.not_restarted, 700))
    elif agent.was_interrupted:
        lines.append("You interrupted its turn, and it waits for your next prompt.")
    elif agent.last_words:
        lines.append(f"Its last words: {agent.last_words}")
    return [*lines, "The disk is full, so no message can be sent."] if facts.is_disk_full else lines


def undecided(stall: Stall) -> list[str]:
    """Tell the user what an asker has left undecided, with one fact in each line."""
    if stall.why == "check":
        cause = "Its check has failed three times."
    else:
        reason = next(step for step in stall.task.missing if step.author == stall.holder)
        cause = f"It gave up its part, so the tasks after it wait: {first_line(reason.text)}"
    return [
        cause,
        "Assign it, accept it as it is with --task done, or cancel it with --task dropped.",
    ]


def undeliverable(result: Message, asker: str) -> str:
    return f"{asker} has not got this result from {result.sender}:\n{one_line(result.text, 330)}"


def link_is_down(why: str) -> str:
    return f"this machine's link to it is down ({one_line(why)})"


def notice(stalls: Sequence[Stall], standings: Standings, asker: str) -> str:
    """Return one notice for all of an asker's stalls, with a sentence for each holder."""
    by_cause: dict[tuple[str, str], list[Task]] = {}
    for stall in stalls:
        by_cause.setdefault((stall.holder, cause(stall, standings)), []).append(stall.task)
    causes, last_words = [], []
    for (holder, why), tasks in by_cause.items():
        if holder == ALL:
            causes.append(f"Nobody has taken {_which(tasks, asker)}, and all who could are idle.")
            continue
        causes.append(f"{holder} {why}, and still owes {_which(tasks, asker)}.")
        if words := standings.state_of(holder).last_words:
            last_words.append(f"The last words of {holder}: {words}")
    # Nobody else could see a task in a direct conversation.
    can_move = not all(parties(stall.task.message.room) for stall in stalls)
    moving = "give the task to others (task=assign, with reply_to and to), " if can_move else ""
    # A mention would only fail again, or wait behind the call that hangs.
    now = standings.facts.time.now
    is_useless = (s.phase or _waits_for_a_reset(standings.state_of(s.holder), now) for s in stalls)
    mentioning = "" if all(is_useless) else "mention the holder, "
    advice = (
        "A result will still wake you if it comes. "
        f"You can wait, {mentioning}{moving}or cancel it (task=dropped)."
    )
    gone = dict.fromkeys(
        s.holder for s in stalls if standings.state_of(s.holder).doing == "offline"
    )
    restarts = [
        f"To bring {holder} back with its conversation, run in your shell: {start_command(holder)}"
        for holder in gone
        if holder != ALL and not is_remote(holder)
    ]
    return bounded([shorten(" ".join(causes), 8_000), *last_words, advice, *restarts], _BUDGET)


CUT_SHORT = "Your user has paused the rooms, which ends this turn. You will be woken to go on."
BUDGET_SPENT = "Your user's budget is spent, which ends this turn. You will be woken to go on."


def cut_short(name: str) -> str:
    return (
        f"A pause has cut the turn of {name} short.\n"
        "Your user has now resumed. Go on from where you stopped, unless they have said otherwise."
    )


def is_back(holder: str) -> str:
    return f"{OUR_TAG} {brief(holder, 70)} is back, and still has your task."


def removed(
    room: str, asker: str, by: str, ended: Sequence[Task], results: Sequence[Message]
) -> str:
    """Tell an asker that a room was emptied, and include its undelivered results."""
    where = label(room, asker)
    lines = [f"Your user has archived {where}" if by == HUMAN else f"{by} has cleared {where}"]
    if len(ended) == 1:
        lines[0] += f", which ends your task: {one_line(ended[0].message.text)}"
    elif ended:
        lines[0] += f", which ends {count(len(ended), 'task')} of yours."
        lines += (f"Task {task.message.seq}: {one_line(task.message.text)}" for task in ended)
    else:
        lines[0] += ", before you got these results."
    if any(len(result.text) > _MAX_RESULT for result in results) or len(results) > 3:
        lines.append(f"For every result in full, run: agent-rooms history --archived -- {room}")
    return bounded([*lines, *map(_result, results)], _BUDGET)


def in_the_inbox(message: Message) -> str:
    where = f"{label(message.room, HUMAN)} {message.seq} from {one_line(message.sender)}"
    if message.step and not has_a_question(message.text):
        return f"the unread result {where}: {brief(message.text, 150)}"
    return f"the open question {where}: {brief(ending(message.text, 150))}"


def forwarded(room: str, asker: str, results: Sequence[Message]) -> str:
    intro = f"{asker} is not in {label(room)}, so the results of its tasks there come here."
    return bounded([intro, *map(_result, results)], _BUDGET)


def dropped_with(step: Message, asker: str, queued: Sequence[Task]) -> str:
    which = _which(queued, asker)
    return f"Task {step.reply_to} was dropped, and with it your queued {which}.\n{_result(step)}"


def _result(step: Message) -> str:
    about = f" ({brief(heading_of(step).relation)})" if step.step else ""
    return f"{step.sender}{about}: {shorten(step.text, _MAX_RESULT)}"


def _which(tasks: Sequence[Task], asker: str) -> str:
    """Name tasks as in `task 4 in #general`, or `tasks 4, 7 in #general and task 1 in @api`."""
    by_room: dict[str, list[str]] = {}
    for task in tasks[:_MAX_NAMED]:
        by_room.setdefault(label(task.message.room, asker), []).append(str(task.message.seq))
    parts = [
        f"{'task' if len(seqs) == 1 else 'tasks'} {', '.join(seqs)} in {room}"
        for room, seqs in by_room.items()
    ]
    if len(tasks) > _MAX_NAMED:
        parts.append(f"{len(tasks) - _MAX_NAMED} more")
    return " and ".join(parts)
