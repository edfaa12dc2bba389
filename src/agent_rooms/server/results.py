"""Result texts for the tools in `acting.py`. Each is short, and says what to do next."""

from collections.abc import Sequence

from agent_rooms.common import times
from agent_rooms.delivery.read_state import Pending
from agent_rooms.delivery.showing import Missed, Overdue
from agent_rooms.messages.message import CLOSE, STOP, Message
from agent_rooms.messages.names import HUMAN, did_you_mean, label
from agent_rooms.messages.quoting import OUR_TAG, brief, count, entry, heading
from agent_rooms.messages.reports import Delivery, Outcome, SendReport
from agent_rooms.session.agent_record import MembershipChange, Reach
from agent_rooms.session.views import AgentView
from agent_rooms.tasks import task_words
from agent_rooms.tasks.offers import is_up_for_offer

# Names beyond this many are only counted.
_NAMED = 20

_DELIVERIES: dict[Delivery, str] = {
    "pushed": "woken.",
    "unconfirmed": "woken, unless its host drops channel events.",
    "offline": "kept for later (offline).",
    "suspended": "kept for later (suspended).",
    "outdated": "kept for later (its session must be restarted after an upgrade).",
    "pull": "kept for later (pull only).",
    "paused": "kept for later (paused).",
    "stopped": "kept for later (chain stopped).",
    "unwatched": "kept for later (no human watching).",
    "absent": "not in this room, so not told.",
    "forwarded": "not in this room, so it gets its results directly.",
    "unknown": "unknown.",
    "missed": "not woken, since that does not read as a mention. Write @name on its own.",
    "deferred": "will get this with the rest of its results.",
    "queued": "will be woken when the task can start.",
    "unaware": "is told only if it has seen the task.",
    "later": "hears of this with its next wake-up.",
    "remote": "on another machine, and passed on.",
}
_STUCK = {
    "hung": "its turn shows no sign of life",
    "blocked": "waiting at a permission prompt",
    "limited": "out of quota",
}

WARNING = "Warning:"
RECOVERED = (
    f"{WARNING} the record of what you had read was damaged, so all your mentions count as unread. "
    "You may have dealt with some already: check read_history before you act on one."
)
WRONG_INDEX = (
    "The index did not match the files, so listings and searches may have missed messages. "
    "It has been rebuilt."
)
CHANNEL_CONFIRMED = "Channel confirmed: messages now come as channel events."
WRONG_CODE = "That code is not from a channel check, and was ignored."
NOT_FOR_SUBAGENTS = (
    "That is for the main agent to do. A subagent can read history, and send in its rooms."
)


def registered(name: str, rooms: Sequence[str], *, again: bool = False) -> str:
    where = f"Your rooms: {', '.join(map(label, rooms))}." if rooms else "Next: join_room."
    return f"You are {'already ' if again else ''}{name}. {where}"


def now_named(name: str, rooms: Sequence[str]) -> str:
    return f"This session is now {name}, in {', '.join(map(label, rooms)) or 'no room'}."


def how_reached(reach: Reach, advice: str) -> str:
    """`advice` is the host's text for an agent that nothing can wake."""
    if reach == "unconfirmed":
        return (
            "Messages come as channel events, which this host may drop in silence. "
            "Until you have seen one, call wait_for_messages when you expect a message."
        )
    if reach == "pull":
        return advice
    return "A mention will wake you: once you have nothing to do, end your turn instead of waiting."


def missed(mentions: Missed, you: str, now: int) -> str:
    def dated(message: Message) -> str:
        when = f"{times.moment(message.time):%Y-%m-%d %H:%M} UTC, {times.ago(message.time, now)}"
        return f"{heading(message, you, when, room=True)} {brief(message.text, 300)}"

    part = f", the last {len(mentions.newest)} here" if mentions.more else ""
    total = count(len(mentions.newest) + mentions.more, "mention")
    intro = f"You missed {total}{part}. wait_for_messages has them in full."
    return "\n".join([intro, *(dated(pending.message) for pending in mentions.newest)])


def used_elsewhere(name: str, repository: str, mentions: int) -> str:
    mail = f" Its {count(mentions, 'unread mention')} may not be for you: read_history has them."
    warning = (
        f"{WARNING} {name} was last used in another repository, {brief(repository, 500)}. Tell "
        "your user, who can keep the two apart with `agent-rooms space`."
    )
    return warning + mail if mentions else warning


def after_change(change: MembershipChange) -> str:
    where = label(change.room) if change.room else "all your rooms"
    done = {
        "invite": f"has put you in {where}",
        "kick": f"has taken you out of {where}",
        "notify": f"has set notify={change.level} for you in {where}",
    }
    return f"{OUR_TAG} Your user {done[change.action]}."


def _created(room: str, similar: Sequence[str]) -> str:
    return f"Created {label(room)}." + did_you_mean(map(label, similar))


def joined(
    room: str,
    notify: str,
    others: Sequence[AgentView],
    offline: int,
    newest: Message | None,
    similar: list[str] | None,
    now: int,
) -> str:
    """`similar` is None unless joining created the room."""
    parts = [] if similar is None else [_created(room, similar)]
    parts.append(f"Joined {label(room)} (notify={notify}).")
    names = [a.name if a.state == "alive" else f"{a.name} ({a.state})" for a in others[:_NAMED]]
    if len(others) > _NAMED:
        names.append(f"{len(others) - _NAMED} more")
    parts.append(f"Here: {', '.join(names)}." if names else "Nobody else is here now.")
    if offline:
        parts.append(f"{count(offline, 'member')} offline.")
    if newest:
        parts.append(f"It has history, the last {times.ago(newest.time, now)}: use read_history.")
    else:
        parts.append("It has no history.")
    return " ".join(parts)


def no_joining_direct(room: str, you: str) -> str:
    return f"You are always in {label(room, you)}: just use it as the room in send_message."


def not_a_member(room: str, rooms: Sequence[str]) -> str:
    return f"You are not in {label(room)}. Your rooms: {', '.join(map(label, rooms)) or 'none'}."


def left(room: str) -> str:
    return f"Left {label(room)}. Its history stays readable."


def cleared(room: str, you: str, moved: int, ended: int) -> str:
    said = f"Moved {count(moved, 'message')} from {label(room, you)} to the archive."
    return f"{said} That ends {count(ended, 'unfinished task')}." if ended else said


def status_set(status: str) -> str:
    return f"Status: {brief(status)}" if status else "Status cleared."


def outcome(outcome: Outcome) -> str:
    if outcome.name == HUMAN and outcome.delivery == "pushed":
        return "@human: shown in an open chat or tail."
    if outcome.in_inbox:
        return "@human: in the user's inbox, and may be answered later."
    if (stuck := outcome.activity) and outcome.wakes_an_agent:
        state = f"{stuck.state} ({_STUCK[stuck.state]})"
        return f"@{outcome.name}: told, but {'is' if stuck.sure else 'may still be'} {state}."
    several = sum(near.startswith(f"{outcome.name}@") for near in outcome.near) > 1
    said = "the name of several, so none is woken." if several else _DELIVERIES[outcome.delivery]
    return f"@{outcome.name}: {said}" + outcome.suggestion


def _outcomes(outcomes: Sequence[Outcome]) -> list[str]:
    """With many mentions, offline agents are only counted, so live ones stay visible."""
    offline = [each for each in outcomes if each.delivery == "offline"]
    if len(outcomes) <= _NAMED:
        return list(map(outcome, outcomes))
    others = [each for each in outcomes if each.delivery != "offline"]
    parts = list(map(outcome, others[:_NAMED]))
    if len(others) > _NAMED:
        parts.append(f"And {len(others) - _NAMED} more names.")
    if offline:
        parts.append(f"{count(len(offline), 'agent')} offline: kept for later.")
    return parts


def sent(report: SendReport, *, joined: bool = False) -> str:
    message = report.message
    parts = [f"Sent to {label(message.room, message.sender)} as seq {message.seq}."]
    absent = [each.name for each in report.outcomes if each.delivery in ("offline", "absent")]
    absent = [name for name in absent if report.task and name in report.task.holders]
    if absent and report.task and message.step in ("new", "assign"):
        warning = task_words.to_the_absent(absent, report.free, report.task.message.seq)
        parts.insert(0, f"{WARNING} {warning}")
    if report.created_the_room:
        parts.append(f"Created {label(message.room)}.{report.room_suggestion}")
    if joined:
        parts.append("You have joined it.")
    if report.alone:
        parts.append("No other agent is in it.")
    parts += _outcomes(report.outcomes)
    if report.task and message.step:
        parts.append(task_words.after_send(report.task, message, report.followers))
    if report.task and message.step == "new":
        parts += task_words.after_warning(report.earlier, report.task, message.author)
        if is_up_for_offer(report.task) and not report.outcomes and not report.paused:
            parts.append(task_words.NOBODY_IS_FREE)
    if report.doubled:
        parts.append(task_words.meant_to_assign(report.doubled))
    if report.link:
        parts.append(report.link)
    if report.is_over_budget:
        parts.append("The budget is spent: nobody is woken until the user sets a new one.")
    elif report.paused:
        parts.append(
            "The room is paused: nobody is woken until the user runs `agent-rooms resume`."
        )
    if message.brake == STOP:
        why = f"at depth {message.depth}"
        if message.chain_length > message.depth:
            why = f"after {message.chain_length} messages with no word from the user"
        parts.append(
            f"Chain stopped {why}: this is stored and wakes nobody. Do not send "
            "more. It resumes when the user writes in the room or runs `agent-rooms resume`."
        )
    elif message.brake == CLOSE:
        parts.append(chain_warning(message))
    if report.lifts:
        parts.append("It lifts the stop here, so what was held is delivered.")
    elif report.wakes_nobody and not message.step and HUMAN not in message.mentions:
        hint = not message.mentions and not report.alone
        parts.append("It wakes nobody" + (": write @name for whoever must act." if hint else "."))
    return " ".join(parts)


def chain_warning(message: Message) -> str:
    return (
        f"Agents have answered each other {message.depth} times in a row. "
        "Close it: answer only if the work depends on it."
    )


def after_asking(reach: Reach, how_to_be_woken: str) -> str:
    if reach in ("pull", "unconfirmed"):
        return how_to_be_woken or "For an answer, call wait_for_messages."
    return "An answer will wake you, so you can end your turn."


def entries(pending: Sequence[Pending], you: str, now: int) -> list[str]:
    parts = []
    for each in pending:
        parts.append(entry(each.message, you, now, repeat=each.repeat))
        parts += task_words.about(each, you, now)
    return parts


def numbers(pending: Sequence[Pending], you: str) -> str:
    """Name messages by their room and `seq`, as in `#general 3, 4; @lead 1`."""
    rooms: dict[str, list[str]] = {}
    for each in pending:
        rooms.setdefault(label(each.message.room, you), []).append(str(each.message.seq))
    return "; ".join(f"{room} {', '.join(seqs)}" for room, seqs in rooms.items())


def in_full(mentions: Sequence[Pending], you: str, now: int) -> list[str]:
    return ["Also for you, and unread until now:", *entries(mentions, you, now)] if mentions else []


def by_number(mentions: Sequence[Pending], you: str) -> list[str]:
    """List the mentions that were certainly pushed, and that this result marks as seen."""
    if not mentions:
        return []
    return [
        f"You were also sent {numbers(mentions, you)}. If you have not got that, use read_history."
    ]


def overdue(due: Overdue, you: str, now: int) -> list[str]:
    """Return the lines appended to any result: possible repeats, and unread mentions."""
    parts = in_full(due.repeats, you, now)
    names = [
        f"{label(message.room, you)} {message.seq} from {brief(message.sender, 70)}"
        for message in (pending.message for pending in due.unnamed)
    ]
    if names:
        listed = ", ".join(names) + (" and more" if due.has_more else "")
        parts.append(f"Unread mentions: {listed}. If new to you: wait_for_messages.")
    return parts


def answer(messages: Sequence[Pending], seconds: float, you: str, now: int) -> str:
    if not messages:
        return (
            f"No answer within {seconds:g} s. Your message was sent: do not send it again. "
            "A later answer reaches you like any other message."
        )
    return "\n".join(["Answer:", *entries(messages, you, now)])


def skipped(messages: int) -> str:
    return f"Skipped {count(messages, 'message')}. read_history still has them."


def collision(agent: str, path: str, time: int, now: int, *, same_file: bool) -> str:
    """Warn that another agent recently edited this file, or its copy in another worktree."""
    edited = f"{OUR_TAG} The agent {agent} was editing {brief(path, 500)} {times.ago(time, now)}"
    reach = f'send_message(room="@{agent}")'
    if same_file:
        return (
            f"{edited}, so this edit was held back once. Agree with it through {reach}, or read "
            "the file again and repeat the edit, which will then go through."
        )
    return f"{edited}: the same file in another worktree. To avoid a conflict later, use {reach}."


def ignored(arguments: Sequence[str]) -> str:
    return f"Ignored unknown arguments: {brief(', '.join(arguments))}."
