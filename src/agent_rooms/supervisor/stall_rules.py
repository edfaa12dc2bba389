"""What is done about a stalled holder.

    idle              Its own session reminds it. If it is still stalled after that turn, the
                      supervisor tells the asker.
    failed, limited   Its own session wakes it to try again. After 30 s the asker is told, and the
                      person's inbox lists it.
    blocked           Only the person can help, and their inbox has a row for the agent itself.
    offline           The asker is told, once the supervisor has seen the holder gone for 30 s.

The person gets a row when nobody else can be told, or when the asker has been told and has left it
stalled. An agent that we cannot see into is only ever listed for the person, and wakes nobody.

A notice lists the stalls that it reports, so the notices are the only record of who has been told.
"""

from hashlib import sha256
from typing import Literal

from attrs import frozen

from agent_rooms.common.times import SECOND
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, is_remote, is_user
from agent_rooms.tasks.standings import Standings, Why
from agent_rooms.tasks.task import Task

# Long enough for a session to be restarted, or for a passing fault to pass.
PATIENCE = 30 * SECOND


@frozen
class Stall:
    task: Task
    # `all`, for an open task that nobody takes.
    holder: str
    why: Why
    # Those that it waits for in a circle.
    on: tuple[str, ...]
    # The holder's `news_at`. While that stays the same, this is the same stall.
    episode: int

    @property
    def key(self) -> str:
        return f"{self.task.key}/{self.holder}"

    @property
    def digest(self) -> str:
        """Return a short form of `key`, by which a notice lists it."""
        return sha256(self.key.encode()).hexdigest()[:12]


def stalls(standings: Standings) -> list[Stall]:
    return [
        Stall(task, holder, standing.why, standing.on, standings.state_of(holder).news_at)
        for task in standings.facts.tasks
        for holder, standing in standings.of_task(task).items()
        if standing.why
    ]


def to_remind_of(standings: Standings, holder: str) -> list[Stall]:
    """Return the stalls of which `holder` should be reminded now."""
    agent = standings.state_of(holder)
    if agent.is_out_of_sight or not agent.can_be_woken:
        return []
    owed = (t for t in standings.facts.tasks if holder in t.holders and t.key not in agent.reminded)
    return [
        Stall(task, holder, "idle", standing.on, agent.news_at)
        for task in owed
        if (standing := standings.standing(task, holder)).why == "idle"
    ]


def to_retry_for(standings: Standings, name: str, interrupted: Message | None) -> Message | None:
    """Return a reason to wake an agent whose turn has failed, if it has one that nothing holds.

    `interrupted` is the mention that the failed turn was to deal with, if we had woken it for one.
    """
    agent = standings.state_of(name)
    if agent.doing not in ("failed", "limited") or not agent.is_being_retried:
        return None
    owed = (task for task in standings.facts.tasks if name in task.holders)
    reasons = [task.message for task in owed if standings.standing(task, name).why == agent.doing]
    for message in filter(None, [*standings.asked_of(name), interrupted]):
        if standings.is_present(name, message) and not standings.facts.is_held(message):
            reasons.append(message)
    return next(iter(reasons), None)


def to_tell(standings: Standings) -> list[Stall]:
    """Return the stalls that a live asker has yet to hear of. `time_left` says when it should."""
    return [
        stall
        for stall in stalls(standings)
        if _can_get_notices(standings, stall.task)
        and stall.why != "blocked"
        and not _is_only_listed(standings, stall)
        and not _was_told(standings, stall)
    ]


def time_left(standings: Standings, stall: Stall) -> int | None:
    """Return how long it is until a stall may be reported, or None while a reminder is due.

    The files do not say when an agent went offline, so that wait is left to the caller.
    """
    if stall.holder == ALL:
        return max(0, PATIENCE - standings.facts.time.since(stall.task.message.at))
    if stall.why in ("failed", "limited"):
        return max(0, PATIENCE - standings.facts.time.since(standings.state_of(stall.holder).since))
    # Reminding anyone in a circle may set the whole of it moving again.
    circle = standings.circle_of(stall.holder) if stall.why == "idle" else ()
    return None if any(to_remind_of(standings, name) for name in circle) else 0


def for_the_user(standings: Standings) -> list[Stall]:
    """Return the stalls that the person's inbox lists."""
    due = (stall for stall in stalls(standings) if time_left(standings, stall) == 0)
    return [stall for stall in due if _falls_to_the_user(standings, stall)]


def why_stuck(standings: Standings, name: str) -> Literal["blocked", "failed", "limited"] | None:
    """Say why the inbox should list an agent itself, whether or not it holds a task."""
    agent = standings.state_of(name)
    if agent.doing == "blocked":
        return "blocked"
    if agent.doing in ("failed", "limited") and standings.facts.time.since(agent.since) >= PATIENCE:
        return "failed" if agent.doing == "failed" else "limited"
    return None


def why_out_of_reach(standings: Standings, asker: str) -> Why | None:
    """Say why nothing would get a result to an asker, if that is so."""
    agent = standings.state_of(asker)
    if agent.doing == "offline":
        return "offline"
    is_asleep = agent.doing == "idle" and not agent.works
    return "idle" if is_asleep and not agent.can_be_woken else None


def _falls_to_the_user(standings: Standings, stall: Stall) -> bool:
    asker, asked = stall.task.asker, stall.task.message
    has_no_local_holder = is_remote(stall.holder) or stall.holder == ALL
    if is_remote(asker) and has_no_local_holder:
        return False  # Both ends are on other machines, whose people will see it.
    if stall.why == "blocked":
        return has_no_local_holder  # An agent that is blocked here has a row of its own.
    if stall.why in ("failed", "limited") or _is_only_listed(standings, stall):
        return True
    agent = standings.state_of(asker)
    if is_remote(asker):
        return is_user(asker) or agent.doing == "offline"
    if asked.kind != "agent" or agent.doing == "offline" or asked.at < agent.moved:
        return True
    return not agent.works and (not agent.can_be_woken or _was_told(standings, stall))


def _is_only_listed(standings: Standings, stall: Stall) -> bool:
    return stall.why == "idle" and standings.state_of(stall.holder).is_out_of_sight


def _can_get_notices(standings: Standings, task: Task) -> bool:
    asker = standings.state_of(task.asker)
    is_an_agent_here = task.message.kind == "agent" and not is_remote(task.asker)
    return is_an_agent_here and asker.doing != "offline" and task.message.at > asker.moved


def _was_told(standings: Standings, stall: Stall) -> bool:
    listed = (
        notice.extra.get("stalls") for notice in standings.facts.notices_to(stall.task.message)
    )
    episodes = (each.get(stall.digest) for each in listed if isinstance(each, dict))
    return any(isinstance(episode, int) and episode >= stall.episode for episode in episodes)
