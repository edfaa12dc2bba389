"""Reads from the files the `Facts` that `standings.py` needs.

The files can change during the read, so the order errs towards "working": each agent's record,
then its activity, and only then the messages. A message that arrives meanwhile counts as about to
be pushed, whether or not it has been.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, partial

from attrs import evolve

from agent_rooms.brakes import pauses, stops
from agent_rooms.bridge import links, machines
from agent_rooms.delivery.stored_backlog import is_due_a_push, rooms_of, rooms_with_its_tasks
from agent_rooms.delivery.waking import is_woken_by
from agent_rooms.messages import history
from agent_rooms.messages.answers import asks
from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import ALL, SCRIPT, is_name, is_remote, is_user, parse_room, parties
from agent_rooms.messages.tags import NOTICE, Selection, by
from agent_rooms.messages.unanswered import Which
from agent_rooms.session import agent_records, agent_states, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.agent_state import AgentState
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision, user_state
from agent_rooms.tasks import offering
from agent_rooms.tasks.open_work import OpenWork
from agent_rooms.tasks.remote import global_id
from agent_rooms.tasks.standings import Facts, Request, Standing, Standings, request_in
from agent_rooms.tasks.task import Task

# A remote holder's machine reports a new task within this time (60 s).
_REPORTED_WITHIN = 2 * machines.PRESENCE_EVERY


def read_standings(
    base: Base,
    own: tuple[AgentRecord, AgentState] | None = None,
    *,
    rooms_of_live_agents: bool = False,
) -> Standings:
    """Read the standings of every room, or only of the rooms of live agents.

    A session passes its `own` agent, since its state in memory is newer than the files.
    """
    offers = offering.read(base)  # First, so that an agent with an offer is seen to be working.
    live = {record.name: record for record in agent_records.read_live(base)}
    time = supervision.awake_time(base)
    agents = {name: agent_states.of_live_agent(base, live[name], time=time) for name in live}
    if own:
        live[own[0].name], agents[own[0].name] = own
    rooms = base.room_names()
    if rooms_of_live_agents:
        theirs = {room for each in live.values() for room in (*each.rooms, *each.former_rooms)}
        rooms = [room for room in rooms if room in theirs or live.keys() & parties(room)]
    works = dict(zip(rooms, index.open_work_in(base, rooms), strict=True))
    tasks = _by_age(task for work in works.values() for task in work.tasks)
    mentions = list(_mentions(base, works, tasks, live))
    for name, agent in agents.items():
        # With no task left, all that matters is whether a result can be delivered.
        if tasks or not agent.can_be_woken:
            agents[name] = _unless_due_a_push(base, live[name], agent)
    mentions += _answered_only_to_the_room(base, tasks, live, agents)
    agents |= _offline_agents(base, tasks, agents)
    undecided = [task for work in works.values() for task in work.book.undecided()]
    facts = evolve(_facts(base, live, agents, tasks), mentions=mentions, undecided=undecided)
    return Standings(_with_other_machines(base, evolve(facts, offers=offers)))


def read_own_standings(base: Base, record: AgentRecord, state: AgentState) -> Standings:
    """Read enough to know one agent's standing in the tasks that it holds.

    Other agents matter only if it has asked something of them. Otherwise they are not read, or a
    team whose turns end together would take time in proportion to the square of its size.
    """
    name, rooms = record.name, rooms_with_its_tasks(base, record)
    works = index.open_work_in(base, rooms)
    held = _by_age(task for work in works for task in work.tasks if name in task.holders)
    if held:
        since = min(task.given_by[name].at for task in held)
        own = partial(index.select, base, wanted=Selection((by(name),)), newest_first=True)
        said = (message for room in rooms for message in own(room, after=since))
        if any(message.step == "new" or any(_requests_in(base, message)) for message in said):
            return read_standings(base, (record, state), rooms_of_live_agents=True)
        state = _unless_due_a_push(base, record, state)
    return Standings(_facts(base, {name: record}, {name: state}, held))


def _by_age(tasks: Iterable[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: task.message.at)


def _unless_due_a_push(base: Base, record: AgentRecord, agent: AgentState) -> AgentState:
    may_be_idle = agent.doing in ("idle", "failed", "limited") or agent.is_unobservable
    can_be_woken = agent.can_be_woken or locks.reach_of(base, record) == "wait"
    if may_be_idle and can_be_woken and is_due_a_push(base, record):
        return evolve(agent, doing="working", is_unobservable=False)
    return agent


def _facts(
    base: Base, live: dict[str, AgentRecord], agents: dict[str, AgentState], tasks: list[Task]
) -> Facts:
    paused = cache(lambda room: pauses.is_paused(base, room))
    dismissed = cache(lambda room: user_state.dismissed(base, room))

    def is_held(message: Message) -> bool:
        is_stopped = message.brake == STOP and stops.lifted(base, message.room, 0) < message.at
        return is_stopped or paused(message.room)

    def is_dismissed(message: Message) -> bool:
        if message.at not in dismissed(message.room):
            return False
        # The user may have dismissed a stall of this task before becoming its holder.
        key = user_state.key_of("task", message)
        return message.step != "new" or user_state.covers(base, message.room, message.at, key)

    def is_new_to(name: str, message: Message) -> bool:
        if (record := live.get(name)) is None:
            return False
        position = record.position(message.room)
        is_for_it = message.at > max(position.joined, record.moved)
        return is_for_it and not position.has("pushed", message, name)

    return Facts(
        is_new_to=is_new_to,
        time=supervision.awake_time(base),
        notices_to=cache(partial(_stall_notices, base)),
        tasks=tasks,
        mentions=(),
        agents=agents,
        is_held=is_held,
        is_dismissed=is_dismissed,
        is_disk_full=base.is_full(),
    )


def _stall_notices(base: Base, asked: Message) -> list[Message]:
    """List the notices that may have told a task's asker of it, in its room or directly."""
    # Times in two rooms cannot be compared, since the clock may have been set back.
    rooms = {asked.room: asked.at, parse_room(f"@{asked.author}", SCRIPT): 0}
    found = (index.select(base, room, Selection((NOTICE,)), at) for room, at in rooms.items())
    return [notice for notices in found for notice in notices if asked.author in notice.mentions]


def _last_asked(facts: Facts, name: str) -> int:
    """Return when an agent was last given or offered a task, or mentioned, or else 0."""
    asked = [task.given_by[name].at for task in facts.tasks if name in task.holders]
    asked += (task.message.at for task in facts.tasks if task.state == "open")
    asked += (request.message.at for request in facts.mentions if request.of == name)
    return max(asked, default=0)


def _requests_in(base: Base, message: Message, names: Iterable[str] | None = None) -> list[Request]:
    replied = history.message(base, message.room, message.reply_to)
    names = message.mentions if names is None else names
    return list(filter(None, (request_in(message, name, replied) for name in names)))


def _mentions(
    base: Base, works: dict[str, OpenWork], tasks: Sequence[Task], live: dict[str, AgentRecord]
) -> Iterator[Request]:
    """Yield the unanswered mentions that could explain why a live holder is idle."""
    given = (by.at for t in tasks for n, by in t.given_by.items() if n in live or is_remote(n))
    if (oldest := min(given, default=None)) is None:
        return
    remote = {name for task in tasks for name in task.holders if is_remote(name)}
    remote.update(machines.remote_work(base) if links.read(base) else ())
    members = defaultdict(list)
    for record in live.values():
        for room in {*record.rooms, *record.former_rooms}:
            members[room].append(record.name)
    for room, work in works.items():
        found = [(m, name) for name in work.awaiting for m in work.awaited_from(name)]
        if authors := [*members[room], *filter(live.__contains__, parties(room)), *sorted(remote)]:
            for each in index.unanswered(base, room, Which(by=authors, since=oldest)):
                if message := history.message(base, room, each.seq):
                    found.append((message, each.name))
        for message, name in found:
            is_live = message.author in live or is_remote(message.author)
            if message.at > oldest and is_live and message.kind == "agent":
                names = _yet_to_speak(base, message, live) if name == ALL else [name]
                yield from _requests_in(base, message, names)


def _answered_only_to_the_room(
    base: Base, tasks: Sequence[Task], live: dict[str, AgentRecord], agents: dict[str, AgentState]
) -> Iterator[Request]:
    """Yield idle holders' questions to agents that have since posted only to the whole room.

    Such a post counts as an answer, but may be about something else. So the holder keeps waiting
    until the end of the turn in which it was posted.
    """
    in_a_turn = {
        n for n, agent in agents.items() if agent.reported and agent.reported.state == "working"
    }
    holders = {name for task in tasks for name in task.holders if name in live}
    for holder in (name for name in holders if in_a_turn and agents[name].doing == "idle"):
        record = live[holder]
        first_given = min(task.given_by[holder].at for task in tasks if holder in task.holders)
        since = max(agents[holder].news_at, first_given)
        own = (m for room in rooms_of(base, record) for m in _said(base, room, holder, since))
        for question in (message for message in own if not message.step):
            for name in (n for n in in_a_turn.intersection(question.mentions) if asks(question, n)):
                posts = _said(base, question.room, name, question.at)
                is_that_turn = bool(posts) and agents[name].since <= posts[0].at
                if is_that_turn and not any(is_woken_by(record, post) for post in posts):
                    yield Request(question, name, "remark")


def _said(base: Base, room: str, name: str, after: int) -> list[Message]:
    return list(index.select(base, room, Selection((by(name),)), after))


def _yet_to_speak(base: Base, to_all: Message, live: dict[str, AgentRecord]) -> list[str]:
    """List the live members that have posted nothing since a message to `@all`."""
    members = (name for name, record in live.items() if to_all.room in record.rooms)
    return [
        name
        for name in members
        if name not in (to_all.author, *to_all.answered)
        and not any(index.select(base, to_all.room, Selection((by(name),)), to_all.at))
    ]


def _offline_agents(
    base: Base, tasks: Iterable[Task], live: dict[str, AgentState]
) -> dict[str, AgentState]:
    names = {name for task in tasks for name in (task.asker, *task.holders) if name not in live}
    local = (name for name in names if is_name(name) and not is_user(name))
    return {name: agent_states.of_offline_agent(base, name) for name in local}


def _with_other_machines(base: Base, facts: Facts) -> Facts:
    if (link := links.read(base)) is None:
        return facts
    keys = {(t.message.room, global_id(t.message, link.machine)): t.key for t in facts.tasks}
    all_work, agents = machines.remote_work(base), dict(facts.agents)
    reported: dict[tuple[str, str], Standing] = {}
    for view in machines.remote_agents(base):
        name, work = view.name, all_work.get(view.name)
        told = [
            (keys[t.room, t.id], t) for t in (work.tasks if work else ()) if (t.room, t.id) in keys
        ]
        reminded = [key for key, task in told if task.reminded]
        reminded += _unreported_tasks(facts, name, {key for key, _ in told})
        agents[name] = agent_states.of_remote_agent(
            view, work, reminded, facts.time.since(_last_asked(facts, name))
        )
        reported |= {(name, key): Standing(t.standing, t.on) for key, t in told if t.standing}
    for name in all_work.keys() - agents.keys():  # It is in none of the rooms that we share.
        agents[name] = AgentState(doing="offline", news_at=all_work[name].news_at)
    waits = {name: work.waits_for for name, work in all_work.items()}
    if why := machines.link_problem(base):
        unreachable = (
            name for name in agents if is_remote(name) and agents[name].doing == "offline"
        )
        agents |= {name: evolve(agents[name], link_problem=why) for name in unreachable}
    return evolve(facts, agents=agents, reported=reported, reported_waits=waits)


def _unreported_tasks(facts: Facts, holder: str, reported: Container[str]) -> list[str]:
    """List the keys of a remote holder's tasks that its own machine does not know it holds.

    That happens after a race, or if the room was cleared there. Its session will never remind it of
    these tasks, so they count as reminded. Otherwise the asker would never be told.
    """
    given = ((task.key, task.given_by[holder]) for task in facts.tasks if holder in task.holders)
    return [
        key
        for key, message in given
        if key not in reported and facts.time.since(message.at) > _REPORTED_WITHIN
    ]
