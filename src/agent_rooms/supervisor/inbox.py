"""The user's inbox. Its items are recomputed from the files each time, so none goes stale."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.brakes import pauses, stops
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.convert import RARE, Data, dump
from agent_rooms.common.text import ending, one_line
from agent_rooms.delivery.waking import has_more_to_come
from agent_rooms.messages import history
from agent_rooms.messages.mentions import has_a_question
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import (
    ALL,
    HUMAN,
    SCRIPT,
    is_remote,
    is_user,
    parse_room,
    seen_as,
    visible_to,
)
from agent_rooms.messages.tags import NOTICE, RESULT_FOR_THE_USER, STOPPED, USER, Selection
from agent_rooms.server.listings import attach_command, start_command
from agent_rooms.session import activity, agent_records
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.agent_state import AgentState
from agent_rooms.store import damage, index
from agent_rooms.store.base import Base
from agent_rooms.supervisor import forwarding, stall_rules, stall_words, user_state
from agent_rooms.supervisor.stall_rules import PATIENCE
from agent_rooms.tasks import task_lookup, task_words, work_facts
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.standings import Standings, Why
from agent_rooms.tasks.task import ENDING_STEPS
from agent_rooms.usage import budget

ItemKind = Literal[
    "question", "task", "result", "abandoned", "stopped", "hung", "blocked", "limited",
    "failed", "outdated", "damaged", "budget",
]  # fmt: skip
_NOT_IN_JSON = ("key", "alert_delay", "work", "gave_up", "is_retried")


@frozen(kw_only=True)
class InboxItem:
    """`room`, `seq` and `at` are those of the item's message. An item about an agent has none."""

    kind: ItemKind
    sender: str = field(metadata={"key": "from"})
    room: str | None = None
    seq: int | None = None
    at: int = 0
    text: str
    time: int
    command: str
    why: Why | None = field(default=None, metadata=RARE)
    # Items with the same key share one alert and one dismissal.
    key: str = ""
    # How long its alert waits, because it often clears by itself.
    alert_delay: int = 0
    # The git facts of a result, in one line.
    work: str = ""
    # Whether a result is a holder's reason for giving up, and whether a holder is being retried.
    gave_up: bool = False
    is_retried: bool = False

    @property
    def word(self) -> str:
        """What the user is shown in place of `kind`."""
        if self.kind != "abandoned":
            return self.kind
        if self.why in stall_rules.FOR_THE_ASKER_TO_DECIDE:
            return "undecided"
        return "retrying" if self.is_retried else "stalled"

    @property
    def cause(self) -> str:
        """What the user is shown in place of `why`."""
        why = "gave_up" if self.gave_up else self.why
        return task_words.why_in_words(why) if why else ""

    @property
    def is_a_message(self) -> bool:
        """Whether `text` is a message's own. Otherwise each of its lines is one fact."""
        return self.kind in ("question", "task", "result", "stopped")

    @property
    def gist(self) -> str:
        """The text in one line. A long question keeps its end, where the question usually is."""
        return ending(self.text, 300) if self.kind == "question" else one_line(self.text, 800)

    def as_data(self) -> Data:
        shown = {name: v for name, v in dump(self).items() if name not in _NOT_IN_JSON}
        return shown | {"ts": times.iso(self.time)}


def inbox_items(base: Base, standings: Standings | None = None) -> list[InboxItem]:
    """List what needs the user, oldest first."""
    standings = standings or read_standings(base)
    stalls = _not_dismissed(base, _stalls(standings))
    found = [*_tasks(standings), *_stopped(base), *stalls, *_stuck_agents(base, standings, stalls)]
    found += _crashed_askers(standings, stalls)
    rooms = base.room_names()
    for room, work in zip(rooms, index.open_work_in(base, rooms), strict=True):
        found += (
            *_mentions(base, room, work),
            *_undeliverable_results(base, standings, room, work),
        )
    if (status := budget.status(base)) and status.is_spent:
        found.append(about_the_budget(base, status))
    found += _damaged(base)  # Last, since the reads above may find damage.
    return sorted(_not_dismissed(base, found), key=lambda item: (item.time, item.at))


def questions(base: Base, work: OpenWork) -> list[Message]:
    """List agents' open questions to the user in one room, except results of the user's tasks."""
    return [m for m in work.awaited_from(HUMAN) if not _is_result(base, m)]


def open_messages(base: Base, room: str, work: OpenWork) -> list[Message]:
    """List a room's open questions and unread results that are in the user's inbox."""
    items = _not_dismissed(base, _mentions(base, room, work))
    found = (
        history.message(base, room, item.seq) for item in sorted(items, key=lambda item: item.at)
    )
    return [message for message in found if message]


def _not_dismissed(base: Base, found: Iterable[InboxItem]) -> list[InboxItem]:
    dismissed = cache(lambda room: user_state.dismissed(base, room))

    def is_dismissed(item: InboxItem) -> bool:
        if not item.room or item.kind == "stopped" or item.at not in dismissed(item.room):
            return False
        return user_state.covers(base, item.room, item.at, item.key)

    return [item for item in found if not is_dismissed(item)]


def _command(verb: str, room: str, *more: object) -> str:
    typed = f"#{room}" if room.startswith("-") else seen_as(room, HUMAN)
    return f"agent-rooms {verb} {shlex.join([typed, *map(str, more)])}"


@lru_cache(maxsize=4096)  # The chat screen asks for the same items after every message.
def _about(message: Message, kind: ItemKind, *reply: str) -> InboxItem:
    """Make the item for a message. `reply` is the end of the `send` command that answers it."""
    room = message.room
    if reply and visible_to(room, HUMAN):  # The user cannot write between two agents.
        command = _command("send", room, "--reply-to", message.seq, *reply)
    else:
        command = _command("inbox --dismiss", room, message.seq)
    return InboxItem(
        kind=kind,
        sender=message.sender,
        room=room,
        seq=message.seq,
        at=message.at,
        text=message.text,
        time=message.time,
        command=command,
        key=user_state.key_of(kind, message),
        work=work_facts.with_its_verdict(message),
        gave_up=kind == "result" and message.step == "dropped" and message.kind == "agent",
    )


def _is_result(base: Base, message: Message) -> bool:
    asked = history.message(base, message.room, message.reply_to) if message.step else None
    return asked is not None and asked.author == HUMAN


def _mentions(base: Base, room: str, work: OpenWork) -> Iterator[InboxItem]:
    """Yield a room's questions and results. A result with a question stays after it is read."""
    results = _unread_results(base, room, work.last_result) if work.last_result else {}
    for message in work.awaited_from(HUMAN):
        if message.is_notice:
            yield _about_a_notice(message)
        elif not _is_result(base, message):
            yield _about(message, "question", "ANSWER")
        elif has_a_question(message.text):
            results[message.seq] = message
    yield from (_about(message, "result") for message in results.values())


def _about_a_notice(notice: Message) -> InboxItem:
    """Make the item for a notice. There is nobody to answer, so its command dismisses it."""
    first, _, rest = notice.text.partition("\n")
    more = f" To read the rest, run: {_command('history', notice.room)}" if rest else ""
    return evolve(_about(notice, "question"), text=first + more)


def _unread_results(base: Base, room: str, last: Message) -> dict[int | None, Message]:
    """Return the results that the user has neither read nor replied to, by `seq`."""
    if (position := user_state.read_up_to(base, room)) >= last.at:
        return {}
    steps = index.select(base, room, Selection((RESULT_FOR_THE_USER,)), position)
    results = {step.seq: step for step in steps if _is_result(base, step)}
    if results:
        oldest = min(step.at for step in results.values())
        for reply in index.select(base, room, Selection((USER,)), oldest):
            if reply.author == HUMAN:  # A user on another machine cannot read it for them.
                results.pop(reply.reply_to, None)
    return results


def _tasks(standings: Standings) -> Iterator[InboxItem]:
    for task in standings.facts.tasks:
        if HUMAN in task.holders and not task.behind:
            yield _about(task.message, "task", "--task", "done", "RESULT")


def _stuck_key(name: str, agent: AgentState) -> str:
    """Return the key for a hung or failing agent, which is the same through all its retries."""
    return f"stuck {name} {agent.since}{stall_rules.phase_of(agent)}"


def _stalls(standings: Standings) -> Iterator[InboxItem]:
    for stall in stall_rules.for_the_user(standings):
        if stall.why in stall_rules.FOR_THE_ASKER_TO_DECIDE:
            yield _undecided(stall)
            continue
        agent = standings.state_of(stall.holder)
        item = _about(stall.task.message, "abandoned", "--task", "dropped", "REASON")
        key = f"stalled {stall.key} {stall.why} {stall.episode}"
        if stall.why in ("hung", "failed", "limited"):
            key = _stuck_key(stall.holder, agent)
        command = _command_to_reach(standings, stall.holder) or item.command
        if stall.why == "offline" and agent.doing != "offline":
            command = item.command  # It is alive, and has only left the room.
        delay = PATIENCE if stall.why in ("offline", "blocked") and not agent.not_restarted else 0
        if agent.was_interrupted:  # The user is probably typing its next prompt.
            delay = user_state.WATCHING_LASTS
        yield evolve(
            item,
            sender=stall.holder,
            why=stall.why,
            text=_with_cause(item.text, agent, standings),
            command="agent-rooms status" if agent.link_problem else command,
            key=key,
            alert_delay=delay,
            is_retried=stall.why in ("failed", "limited") and agent.is_being_retried,
        )


def _undecided(stall: stall_rules.Stall) -> InboxItem:
    item = _about(stall.task.message, "abandoned", "--task", "assign", "--to", "NAME", "NOTE")
    submitted = stall.task.last_submitted(stall.holder)
    step = submitted or next((s for s in stall.task.missing if s.author == stall.holder), None)
    return evolve(
        item,
        sender=stall.holder,
        why=stall.why,
        text="\n".join([one_line(item.text, 150), *stall_words.undecided(stall)]),
        work=work_facts.in_one_line(step) if step else "",
        key=f"undecided {stall.key} {submitted.at if submitted else stall.episode}",
    )


def _with_cause(text: str, agent: AgentState, standings: Standings) -> str:
    causes = stall_words.for_the_user(agent, standings.facts)
    return "\n".join([one_line(text, 150 if causes else 330), *causes])


def _crashed_askers(standings: Standings, stalls: list[InboxItem]) -> Iterator[InboxItem]:
    listed = {item.sender for item in stalls}
    for task in stall_rules.crashed_askers(standings):
        if task.asker not in listed:
            agent = standings.state_of(task.asker)
            yield evolve(
                _about(task.message, "abandoned"),
                sender=task.asker,
                why="offline",
                text=_with_cause(task.message.text, agent, standings),
                command=_command_to_reach(standings, task.asker) or start_command(task.asker),
                key=f"crashed {task.asker} {agent.since}",
            )


def _command_to_reach(standings: Standings, name: str) -> str | None:
    """Return the command that attaches to or restarts an agent, if it is on this machine."""
    if name == ALL or is_remote(name):
        return None
    agent = standings.state_of(name)
    has_no_window = agent.doing == "offline" and not agent.restart_is_waiting
    return start_command(name) if has_no_window else attach_command(name)


def _undeliverable_results(
    base: Base, standings: Standings, room: str, work: OpenWork
) -> Iterator[InboxItem]:
    """Yield an item for each asker whose results are complete, but cannot be delivered."""
    for name in work.awaiting:
        steps = [m for m in work.awaited_from(name) if m.step in ENDING_STEPS]
        why = stall_rules.why_undeliverable(standings, name)
        if not steps or not why or is_user(name) or is_remote(name):
            continue
        agent_record = agent_records.read(base, name)
        if agent_record and _has_yet_to_get(base, work, agent_record, steps[-1]):
            asked = history.message(base, room, steps[-1].reply_to)
            book = task_lookup.book_of(base, asked) if asked else None
            if not (asked and book and has_more_to_come(book.tasks[asked.seq], book)):
                item = _about(steps[-1], "abandoned")
                command = _command_to_reach(standings, name) or item.command
                yield evolve(
                    item,
                    sender=name,
                    why=why,
                    text=stall_words.undeliverable(steps[-1], name),
                    command=command,
                    alert_delay=PATIENCE if why == "offline" else 0,
                )


def _has_yet_to_get(base: Base, work: OpenWork, asker: AgentRecord, result: Message) -> bool:
    if asker.is_in(result.room):
        return result in task_lookup.undelivered_results(work, asker)
    # It has left the room, so the result was forwarded to it in a notice.
    room = parse_room(f"@{asker.name}", SCRIPT)
    notice_id = forwarding.notice_id([forwarding.key_of(asker.name, result)])
    notices = index.select(base, room, Selection((NOTICE,)))
    forwarded = (notice for notice in notices if notice.id == notice_id)
    return any(not asker.position(room).has("pushed", each, asker.name) for each in forwarded)


def _stopped(base: Base) -> Iterator[InboxItem]:
    """Yield one item per room, since one `resume` lifts all of a room's stops."""
    stopped = {
        room: b.name for b in agent_records.read_stopped(base) for room in stops.holding(base, b)
    }
    for room, name in stopped.items():
        stop = next(index.select(base, room, Selection((STOPPED,)), newest_first=True), None)
        yield InboxItem(
            kind="stopped",
            sender=stop.sender if stop else name,
            room=room,
            seq=stop.seq if stop else None,
            at=stop.at if stop else 0,
            text=stop.text if stop else "Its messages have been cleared.",
            time=stop.time if stop else now(),
            command=_command("resume", room),
            key=f"stopped {room} {stops.lifted(base, room, 0)}",
        )


def _stuck_agents(base: Base, standings: Standings, stalls: list[InboxItem]) -> Iterator[InboxItem]:
    """Yield stuck and outdated agents, unless a stall already reports the cause."""
    listed = {item.sender for item in stalls if item.why in ("hung", "failed", "limited")}
    for agent_record in agent_records.read_live(base):
        name = agent_record.name
        where = f", in {agent_record.project}" if agent_record.project else ""
        agent, kind = standings.state_of(name), stall_rules.why_stuck(standings, name)
        if agent_record.needs_restart:
            yield _outdated(agent_record, where)
        if kind is None or name in listed or agent_record.needs_restart:
            continue
        record = activity.read(base, name, agent_record.pid)
        doing, key = agent.reported, f"blocked {name} {agent.since}"
        if kind != "blocked":
            text = f"It {stall_words.trouble(agent, standings.facts.time)}{where}."
            key = _stuck_key(name, agent)
        elif doing and doing.state == "blocked":
            waits = "Waits" if doing.sure else "May still wait"
            text = f"{waits} at a dialog in its own terminal{where}."
            if record.asks:
                text = f"{record.asks}\n{waits} at its own terminal{where}."
        elif standings.is_needed(name):
            text = f"Is suspended{where}. Bring it back with fg."
        else:
            continue
        yield InboxItem(
            kind=kind,
            sender=name,
            text=text,
            time=agent.since,
            command=attach_command(name),
            key=key,
            alert_delay=PATIENCE if kind == "blocked" else 0,
        )


def about_the_budget(base: Base, status: budget.Status) -> InboxItem:
    """Make the item for a budget. The inbox lists a spent one, and a low one is only alerted."""
    return InboxItem(
        kind="budget",
        sender=SCRIPT,
        text=budget.in_words(status, now()),
        time=pauses.ending_turns(base).get(pauses.BUDGET) or now(),
        command="agent-rooms budget AMOUNT",
        key=f"budget {status.budget.since} {status.is_spent}",
    )


def _outdated(agent_record: AgentRecord, where: str) -> InboxItem:
    return InboxItem(
        kind="outdated",
        sender=agent_record.name,
        text=f"Runs agent-rooms {agent_record.version}{where}, and can neither send nor be woken. "
        "Restart its session and resume the conversation. Its mentions and tasks are kept.",
        time=times.from_iso(agent_record.registered_at),
        command=attach_command(agent_record.name),
        key=f"outdated {agent_record.name} {agent_record.pid}",
    )


def _damaged(base: Base) -> Iterator[InboxItem]:
    def about(path: Path, text: str, command: str) -> Iterator[InboxItem]:
        with suppress(FileNotFoundError):
            time = path.lstat().st_ctime_ns // 1000
            key = f"damaged {path} {time}"
            yield InboxItem(
                kind="damaged", sender=SCRIPT, text=text, time=time, command=command, key=key
            )

    for path, why in damage.reported(base):
        name = path.relative_to(base.path)
        if path.parent == base.agents:
            text = f"{name} cannot be read ({why}). Its agent's next session recovers from that."
            yield from about(path, text, start_command(path.stem))
        else:
            text = f"{name} cannot be read ({why}). Repair it to have it delivered, or delete it."
            yield from about(path, text, "agent-rooms doctor")
    for path in damage.saved_agent_records(base):
        text = (
            f"The file of {path.name.partition('.')[0]} was damaged, and has been moved aside. Its "
            "rooms were worked out from the messages, and all its mentions count as unread."
        )
        yield from about(path, text, f"rm {shlex.quote(str(path))}")
