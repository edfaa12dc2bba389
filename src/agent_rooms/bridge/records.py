"""The records that machines exchange, and the validation of incoming ones.

A record's *origin* is the machine that sent it, and a name without `@machine` is the origin's. The
room and the origin are only in the NATS subject. A global id is `<origin>:<at on the origin>`.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.bridge.links import Link, Machine
from agent_rooms.clock import now
from agent_rooms.common import frames, times
from agent_rooms.common.convert import RARE, Data, dump, load
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import check_text, one_line
from agent_rooms.delivery.waking import is_woken_by
from agent_rooms.hosts.declared import REACHES
from agent_rooms.hub.protocol import checked_extra
from agent_rooms.messages.message import CLOSE, MAX_AFTER, STOP, Message, SenderKind
from agent_rooms.messages.names import (
    ALL,
    HUMAN,
    RESERVED,
    SCRIPT,
    is_remote,
    is_room,
    parse_name,
)
from agent_rooms.session import agent_records, agent_states, roster
from agent_rooms.session.agent_state import MAX_LAST_WORDS, STUCK, ToolCall
from agent_rooms.session.views import AgentView, State
from agent_rooms.store.base import Base
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.remote import RemoteTask, RemoteWork, global_id
from agent_rooms.tasks.standings import Standings
from agent_rooms.tasks.task import Context

# The format of the records that we write. One without `v` is of format 1.
FORMAT = 2
# How far a record's `at` may be ahead of both our clock and its origin's. Only records past an
# origin's highest `at` are imported, so an absurd one would block all its later messages. The
# margin is wide because a room's `at` stays ahead after a fast clock has been corrected.
_MAX_LEAD = 365 * times.DAY
# This many mentions stay within the hub's limit, even with the longest names and labels.
_MAX_MENTIONS = 400
# A presence is kept small, because every send reads the presence of every machine.
_MAX_AGENTS = 200
_MAX_TASKS = 100
_REPORTED: dict[str, Literal["waiting", "held"]] = {"waiting": "waiting", "held": "held"}
_MAX_PRESENCE = 256 * 1024


class NewerFormat(UserError):
    """A record is in a format that this release cannot read. It must not be skipped."""


@frozen(kw_only=True)
class Record:
    """A message on the server. `after` is its origin's previous `at`, which reveals gaps."""

    v: int = 1
    machine: str
    at: int
    after: int = 0
    # The time of publishing. It makes the bytes differ each time that a message is published, which
    # matters because a cursor identifies its record by a digest.
    published: int = 0
    # When it was sent, on the origin's clock. The oldest records have only `at`.
    sent: int = 0
    sender: str = field(metadata={"key": "from"})
    kind: SenderKind
    text: str
    mentions: tuple[str, ...] = ()
    parent: str | None = None
    # The global id of the task that this one is queued behind. Its `seq` differs by machine.
    follows: str | None = None
    also_follows: tuple[str, ...] = field(default=(), metadata=RARE)
    depth: int = 0
    brake: str | None = None
    extra: Data = field(factory=dict)
    # For a task or a step, what its origin knew of the task. Format 1 lacks it.
    context: Context | None = field(default=None, metadata=RARE)

    @property
    def comes_after(self) -> tuple[str, ...]:
        return (self.follows, *self.also_follows)[:MAX_AFTER] if self.follows else ()

    def sent_by_our_clock(self, stored: int) -> int:
        """Return when the message was sent, given when the server `stored` it, both on our clock.

        Only a duration is taken from the origin, so the two clocks need not agree.
        """
        waited = max(0, self.published - (self.sent or self.at))
        return max(1, stored - waited)


@frozen(kw_only=True)
class Member:
    """An agent in a shared room, as published in a presence."""

    name: str
    state: State
    rooms: tuple[str, ...]
    listens: tuple[str, ...] = ()
    reach: str = "pull"
    activity: Literal["working", "idle", "blocked", "limited"] | None = None
    activity_ts: str | None = None
    activity_sure: bool = False
    work: RemoteWork | None = None


@frozen(kw_only=True)
class Receipt:
    """What a machine has imported of one room, so that each origin can tell what it missed."""

    # For each origin, the highest `at` imported.
    highest: dict[str, int] = field(factory=dict)
    # For each origin, the missing ranges, as `(after, until)` with `after < at <= until`.
    gaps: dict[str, tuple[tuple[int, ...], ...]] = field(factory=dict)
    # How long the room has been shared. Unlike a time, this means the same on every clock.
    shared_for: int = 0


@frozen
class Presence:
    """A machine's id, its shared rooms and their members."""

    machine: str
    rooms: tuple[str, ...] = ()
    agents: tuple[Member, ...] = ()
    receipts: dict[str, Receipt] = field(factory=dict)


def encode(value: object) -> bytes:
    return frames.encode(dump(value))


def in_hex(*names: str) -> str:
    """Encode names for a subject or a key, which allow only a few ASCII characters."""
    return ".".join(name.encode().hex() for name in names)


def origin_of(subject: str) -> str:
    """Return the machine label at the end of a subject or a key."""
    part = subject.rpartition(".")[2]
    with suppress(ValueError):
        if in_hex(name := parse_name(bytes.fromhex(part).decode(), allow=RESERVED)) == part:
            return name
    raise UserError("its subject names no machine")


def owner(data: bytes) -> object:
    """Return the machine id in a record or a presence."""
    with suppress(UserError):
        return frames.decode(data).get("machine")
    return None


def check_ours(link: Link, data: bytes) -> None:
    if owner(data) != link.id:
        raise UserError(f"the label {link.machine} is in use by another machine; choose another")


def is_imported(message: Message) -> bool:
    return is_remote(message.sender)


def without_local_fields(extra: Data) -> Data:
    """Drop the fields of `extra` that each machine computes for itself."""
    local = ("after", "beside", "sent", "history", "context")
    return {key: value for key, value in extra.items() if key not in local}


def rename(name: str, origin: str, here: str) -> str:
    """Translate a name from the form that `origin` uses to the form used `here`."""
    short, _, machine = name.partition("@")
    short, machine = (parse_name(part, allow=RESERVED) for part in (short, machine or origin))
    return short if machine == here or short in (ALL, SCRIPT) else f"{short}@{machine}"


def renamed(names: Iterable[str], origin: str, here: str) -> tuple[str, ...]:
    """Apply `rename` to each name, dropping duplicates and invalid names."""
    found = []
    for name in names:
        with suppress(UserError):  # A script may put any word in `mentions`.
            found.append(rename(name, origin, here))
    return tuple(dict.fromkeys(found))[:_MAX_MENTIONS]


def read_record(data: bytes, now: int) -> Record:
    """Parse a record, with the hub's checks, so that an import that fails later can be retried."""
    fields = frames.decode(data)
    if type(version := fields.get("v")) is int and version > FORMAT:
        raise NewerFormat(
            f"a record on the server is of a newer format than {FORMAT}, the newest that this "
            "release reads; upgrade agent-rooms on this machine, and restart its sessions"
        )
    record = load(Record, fields)
    check_text(record.text)
    special = () if record.kind == "agent" else (record.kind,)
    if parse_name(record.sender, allow=special) != record.sender:
        raise UserError("from is not a name")
    if record.kind == "human" and record.sender != HUMAN:
        raise UserError("kind is human, but from is not")
    latest = min(max(now, record.published) + _MAX_LEAD, times.END_OF_TIME)
    if not 0 <= record.after < record.at < latest:
        raise UserError(
            "its time is negative, out of order, or more than a year ahead of the clock"
        )
    if not 0 <= record.depth < 10**9 or record.brake not in (None, CLOSE, STOP):
        raise UserError("depth or brake is out of range")
    checked_extra(record.extra)
    return record


def describe(base: Base, link: Link) -> Presence:
    """Build our presence, live agents first. It omits other rooms, paths and statuses."""
    members, standings = [], read_standings(base, rooms_of_live_agents=True)
    shared = (task for task in standings.facts.tasks if task.message.room in link.rooms)
    holders = {name for task in shared for name in task.holders}
    for agent in sorted(roster.agents(base), key=lambda agent: agent.state == "offline"):
        rooms = [room for room in agent.rooms if room in link.rooms]
        # A holder that has left the room is included, or its asker could not tell a new stall.
        if is_remote(agent.name) or not (rooms or agent.name in holders):
            continue
        if agent_record := agent_records.read(base, agent.name):
            # An agent listens in a room if a message there that mentions nobody would wake it.
            talk = (Message(sender=SCRIPT, room=room, text="", ts="") for room in rooms)
            listens = [message.room for message in talk if is_woken_by(agent_record, message)]
            with suppress(UserError):
                member = load(Member, dump(agent) | {"rooms": rooms, "listens": listens})
                members.append(evolve(member, work=_work_of(base, agent.name, standings, link)))
    return Presence(link.id, tuple(sorted(link.rooms)), tuple(members[:_MAX_AGENTS]))


def _work_of(base: Base, name: str, standings: Standings, link: Link) -> RemoteWork:
    """Report an agent's work. Its last words and error go only while it stalls a shared task.

    A tool call's argument never goes, since a command may hold a secret.
    """
    # The standings lack an offline agent whose rooms have no live member.
    agent = standings.facts.agents.get(name) or agent_states.of_offline_agent(base, name)
    tasks, is_stalled = [], False
    for task in standings.facts.tasks:
        if name in task.holders and task.message.room in link.rooms:
            standing = standings.standing(task, name)
            is_stalled |= standing.standing == "stalled"
            tasks.append(
                RemoteTask(
                    room=task.message.room,
                    id=global_id(task.message, link.machine),
                    standing=_REPORTED.get(standing.standing),
                    on=standing.on,
                    reminded=task.key in agent.reminded,
                )
            )
    failure = agent.failure
    return RemoteWork(
        doing=agent.doing,
        since=agent.since,
        is_unobservable=agent.is_unobservable,
        is_presumed_working=agent.is_presumed_working,
        can_be_woken=agent.can_be_woken,
        is_being_retried=agent.is_being_retried,
        news_at=agent.news_at,
        last_words=agent.last_words if is_stalled else "",
        was_interrupted=agent.was_interrupted,
        failure=evolve(failure, text="") if failure and not is_stalled else failure,
        call=evolve(agent.call, argument="") if agent.call else None,
        waits_for=tuple(standings.waits_for(name)),
        tasks=tuple(tasks[:_MAX_TASKS]),
    )


def _translate_work(work: RemoteWork, origin: str, here: str) -> RemoteWork:
    return evolve(
        work,
        since=min(max(work.since, 0), now()),
        last_words=one_line(work.last_words, MAX_LAST_WORDS),
        call=ToolCall(one_line(work.call.tool, 100), "", work.call.since) if work.call else None,
        not_restarted="",
        waits_for=renamed(work.waits_for, origin, here),
        tasks=tuple(evolve(t, on=renamed(t.on, origin, here)) for t in work.tasks[:_MAX_TASKS]),
    )


def read_presence(data: bytes) -> Presence:
    if len(data) > _MAX_PRESENCE:
        raise UserError("it is too large")
    return load(Presence, frames.decode(data))


def as_machine(presence: Presence, origin: str, heard: int, here: str) -> Machine:
    """Validate another machine's presence, and translate its names."""
    agents, work, listeners = [], {}, defaultdict[str, tuple[str, ...]](tuple)
    for member in presence.agents[:_MAX_AGENTS]:
        try:
            since = times.iso(times.from_iso(member.activity_ts)) if member.activity_ts else None
        except (ValueError, OverflowError):
            raise UserError("activity_ts is not a time") from None
        reported = member.work.doing if member.work else None, member.activity
        stuck = next((doing for doing in reported if doing in STUCK), None)
        view = AgentView(
            name=f"{parse_name(member.name)}@{origin}",
            state=member.state,
            rooms=_rooms(member.rooms),
            reach=member.reach if member.reach in REACHES else "pull",
            activity=member.activity if since else None,
            activity_ts=since,
            activity_sure=member.activity_sure,
            stuck=stuck if member.state == "alive" and since else None,
        )
        agents.append(view)
        if member.work:
            work[view.name] = _translate_work(member.work, origin, here)
        for room in _rooms(member.listens):
            listeners[room] += (view.name,)
    return Machine(heard, _rooms(presence.rooms), tuple(agents), dict(listeners), work)


def _rooms(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(is_room, names))
