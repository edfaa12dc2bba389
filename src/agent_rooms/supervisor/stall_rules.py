"""When a stalled holder is reported, and to whom. `tasks/standings.py` defines "stalled".

An agent is unobservable if its host cannot tell us whether it is working.

    Cause            Its own session            Notice to the asker         Item in the user's inbox
    idle             reminds it at once         if still stalled after      as a fallback
                                                the reminder's turn
    idle and         reminds it only of tasks   never                       30 minutes after its
    unobservable     that it was never shown                                last sign of life
    interrupted      -                          never                       at once
    hung             -                          at once                     at once
    failed, limited  retries it, as `session/   30 s after the first        at the same time
                     failure.py` says           failure, or at once if
                                                waiting cannot help
    blocked          -                          never                       at once
    offline          -                          after 30 s (`due.py`)       as a fallback
    check            -                          the verdict is the notice   as a fallback
    gave_up          -                          the step is the notice      as a fallback
    open, not taken  -                          30 s after it was sent      as a fallback

An idle holder that cannot be woken gets no reminder, and is reported at once. In a cycle, every
member is reminded before any is reported.

Only a live agent on this machine gets notices. The *fallback* applies if the asker is a user, a
script or offline, if it is not working and either has had the notice or cannot be woken, or if the
disk is too full for a notice. For an offline holder it does not wait 30 s, but its alert does:
`due.py` says when an item is alerted. A holder that crashed and was not restarted is always listed.

A stall gets one reminder and one notice. It counts as a new stall once the holder gets a message
addressed to it (not a notice), is prompted by the user, or starts a new session. A hang, and a
failure that is not retried, are stalls of their own. A notice lists its stalls in `extra`, and that
is the only record that the asker was told.
"""

from hashlib import sha256
from typing import Literal

from attrs import frozen

from agent_rooms.common.times import SECOND
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, is_remote, is_user
from agent_rooms.session.agent_state import AgentState
from agent_rooms.tasks.standings import Standings, Why
from agent_rooms.tasks.task import Task

# Long enough for a session to be restarted, or for a transient fault to clear.
PATIENCE = 30 * SECOND
_FAILING = ("failed", "limited")
FOR_THE_ASKER_TO_DECIDE = ("check", "gave_up")


@frozen
class Stall:
    task: Task
    # `all`, for an open task that nobody takes.
    holder: str
    why: Why
    # The agents that it waits for in a cycle.
    on: tuple[str, ...]
    # The holder's `news_at`. While that stays the same, this is the same stall.
    episode: int
    # Sets it apart from an earlier stall in the same episode, which the asker could wait out.
    phase: str = ""

    @property
    def key(self) -> str:
        return f"{self.task.key}/{self.holder}{self.phase}"

    @property
    def digest(self) -> str:
        """A short form of `key`, under which a notice lists the stall."""
        return sha256(self.key.encode()).hexdigest()[:12]


def stalls(standings: Standings) -> list[Stall]:
    found = [
        Stall(task, holder, standing.why, standing.on, agent.news_at, phase_of(agent))
        for task in standings.facts.tasks
        for holder, standing in standings.of_task(task).items()
        if standing.why and (agent := standings.state_of(holder))
    ]
    undecided = (t for t in standings.facts.undecided if not standings.facts.is_held(t.message))
    return found + [
        Stall(task, step.author, "gave_up", (), step.at)
        for task in undecided
        for step in task.missing
    ]


def phase_of(agent: AgentState) -> str:
    if agent.doing == "hung":
        return f" hung {agent.since}"
    return " for good" if agent.doing in _FAILING and not _passes_by_itself(agent) else ""


def _passes_by_itself(agent: AgentState) -> bool:
    """Return True if a failing agent may recover with no help."""
    needs_the_user = agent.failure is not None and agent.failure.needs_the_user
    return (agent.is_being_retried or not agent.can_be_woken) and not needs_the_user


def _until_a_failure_counts(standings: Standings, agent: AgentState) -> int:
    waited = standings.facts.time.since(agent.since)
    return max(0, PATIENCE - waited) if _passes_by_itself(agent) else 0


def to_remind_of(standings: Standings, holder: str) -> list[Stall]:
    agent = standings.state_of(holder)
    if agent.is_unobservable or not agent.can_be_woken:
        return []
    owed = (t for t in standings.facts.tasks if holder in t.holders and t.key not in agent.reminded)
    return [
        Stall(task, holder, "idle", standing.on, agent.news_at)
        for task in owed
        if (standing := standings.standing(task, holder)).why == "idle"
    ]


def to_retry_for(standings: Standings, name: str, interrupted: Message | None) -> Message | None:
    """Return a message to retry an agent's failed turn for, unless a pause or stop holds them all.

    `interrupted` is the mention that we woke the agent for, if that began the failed turn.
    """
    agent = standings.state_of(name)
    if agent.doing not in _FAILING or not agent.is_being_retried:
        return None
    owed = (task for task in standings.facts.tasks if name in task.holders)
    reasons = [task.message for task in owed if standings.standing(task, name).why == agent.doing]
    for message in filter(None, [*standings.asked_of(name), interrupted]):
        if _may_wake(standings, name, message):
            reasons.append(message)
    return next(iter(reasons), None)


def to_go_on_with(standings: Standings, name: str, mention: Message | None) -> Message | None:
    """Return the `mention` whose turn an agent's last session did not finish, if it may wake it.

    A task needs no such wake-up: its holder is reminded of it, unless it has ended meanwhile.
    """
    if mention is None or mention.step in ("new", "assign"):
        return None
    return mention if _may_wake(standings, name, mention) else None


def _may_wake(standings: Standings, name: str, message: Message) -> bool:
    return standings.is_present(name, message) and not standings.facts.is_held(message)


def needs_a_notice(standings: Standings, stall: Stall) -> bool:
    """Return True if a stall's asker has yet to be told. `time_left` says when that is due."""
    return (
        _can_get_notices(standings, stall.task)
        and stall.why != "blocked"
        and not _is_unobservable(standings, stall)
        and not _was_told(standings, stall)
    )


def time_left(standings: Standings, stall: Stall) -> int | None:
    """Return the time until a stall may be reported, or None while a reminder is due.

    The files do not record when an agent went offline, so the caller must add that delay.
    """
    if stall.holder == ALL:
        return max(0, PATIENCE - standings.facts.time.since(stall.task.message.time))
    if stall.why in _FAILING:
        return _until_a_failure_counts(standings, standings.state_of(stall.holder))
    # Reminding anyone in a cycle may unblock all of it.
    cycle = standings.cycle_of(stall.holder) if stall.why == "idle" else ()
    return None if any(to_remind_of(standings, name) for name in cycle) else 0


def for_the_user(standings: Standings) -> list[Stall]:
    """Return the stalls that the user's inbox lists."""
    due = (stall for stall in stalls(standings) if time_left(standings, stall) == 0)
    return [stall for stall in due if _is_for_the_user(standings, stall)]


def why_stuck(
    standings: Standings, name: str
) -> Literal["hung", "blocked", "failed", "limited"] | None:
    """Return why the inbox should list an agent, whether or not it holds a task."""
    match (agent := standings.state_of(name)).doing:
        case "hung" | "blocked" as why:
            return why
        case "failed" | "limited" as why if not _until_a_failure_counts(standings, agent):
            return why
    return None


def crashed_askers(standings: Standings) -> list[Task]:
    """Return the first unfinished task of each asker that crashed and was not restarted."""
    crashed = (t for t in standings.facts.tasks if standings.state_of(t.asker).not_restarted)
    return list({task.asker: task for task in reversed(list(crashed))}.values())


def why_undeliverable(standings: Standings, asker: str) -> Why | None:
    """Return why a result cannot be delivered to an asker, or None if it can."""
    agent = standings.state_of(asker)
    if agent.doing == "offline":
        return "offline"
    is_idle = agent.doing == "idle" and not agent.works
    return "idle" if is_idle and not agent.can_be_woken else None


def _is_for_the_user(standings: Standings, stall: Stall) -> bool:
    asker, asked = stall.task.asker, stall.task.message
    has_no_local_holder = is_remote(stall.holder) or stall.holder == ALL
    if is_remote(asker) and has_no_local_holder:
        return False  # Both ends are on other machines, whose users will see it.
    if stall.why == "blocked":
        return has_no_local_holder  # A blocked local agent has an inbox item of its own.
    if stall.why in ("hung", *_FAILING) or _is_unobservable(standings, stall):
        return True
    if standings.facts.is_disk_full or standings.state_of(stall.holder).not_restarted:
        return True
    agent = standings.state_of(asker)
    if is_remote(asker):
        return is_user(asker) or agent.doing == "offline"
    if asked.kind != "agent" or agent.doing == "offline" or asked.at < agent.moved:
        return True
    return not agent.works and (not agent.can_be_woken or _was_told(standings, stall))


def _is_unobservable(standings: Standings, stall: Stall) -> bool:
    return stall.why == "idle" and standings.state_of(stall.holder).is_unobservable


def _can_get_notices(standings: Standings, task: Task) -> bool:
    asker = standings.state_of(task.asker)
    is_an_agent_here = task.message.kind == "agent" and not is_remote(task.asker)
    return is_an_agent_here and asker.doing != "offline" and task.message.at > asker.moved


def _was_told(standings: Standings, stall: Stall) -> bool:
    if stall.why in FOR_THE_ASKER_TO_DECIDE:
        return True
    listed = (
        notice.extra.get("stalls") for notice in standings.facts.notices_to(stall.task.message)
    )
    episodes = (each.get(stall.digest) for each in listed if isinstance(each, dict))
    return any(isinstance(episode, int) and episode >= stall.episode for episode in episodes)
