"""What is done about a stalled holder. There is no daemon, so each step falls to someone's server.

    idle              Its own server reminds it. If it is still stalled after that turn, the
                      asker's server tells the asker.
    failed, limited   Its own server wakes it to try again. After 30 s the asker is told, and the
                      person's inbox lists it.
    blocked           Only the person can help, and their inbox has a row for the agent itself.
    offline           The asker is told, once its server has seen the holder gone for 30 s.

The person gets a row when nobody else can be told, or when the asker has been told and has left it
stalled. An agent that we cannot see into is only ever listed for the person, and wakes nobody.
"""

from typing import Literal

from attrs import frozen

from agent_rooms.core.messages.message import Message
from agent_rooms.core.messages.names import ALL, is_person, is_remote
from agent_rooms.core.times import SECOND
from agent_rooms.core.work.standings import Board, Why
from agent_rooms.core.work.tasks import Task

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


def stalls(board: Board) -> list[Stall]:
    return [
        Stall(task, holder, standing.why, standing.on, board.situation(holder).news_at)
        for task in board.facts.tasks
        for holder, standing in board.standings(task).items()
        if standing.why
    ]


def to_remind_of(board: Board, holder: str) -> list[Stall]:
    """Return the stalls of which `holder` should be reminded now."""
    agent = board.situation(holder)
    if agent.is_out_of_sight or not agent.can_be_woken:
        return []
    owed = (t for t in board.facts.tasks if holder in t.holders and t.key not in agent.reminded)
    return [
        Stall(task, holder, "idle", standing.on, agent.news_at)
        for task in owed
        if (standing := board.standing(task, holder)).why == "idle"
    ]


def to_retry_for(board: Board, name: str, interrupted: Message | None) -> Message | None:
    """Return a reason to wake an agent whose turn has failed, if it has one that nothing holds.

    `interrupted` is the mention that the failed turn was to deal with, if we had woken it for one.
    """
    agent = board.situation(name)
    if agent.doing not in ("failed", "limited") or not agent.is_being_retried:
        return None
    owed = (task for task in board.facts.tasks if name in task.holders)
    reasons = [task.message for task in owed if board.standing(task, name).why == agent.doing]
    for message in filter(None, [*board.asked_of(name), interrupted]):
        if board.is_present(name, message) and not board.facts.is_held(message):
            reasons.append(message)
    return next(iter(reasons), None)


def to_tell(board: Board, asker: str) -> list[Stall]:
    """Return the stalls of `asker`'s tasks that it has yet to hear of. `is_ripe` says when."""
    agent = board.situation(asker)
    return [
        stall
        for stall in stalls(board)
        if stall.task.asker == asker
        and stall.task.message.at > agent.moved
        and stall.why != "blocked"
        and not _is_only_listed(board, stall)
        and not _was_told(board, stall)
    ]


def is_ripe(board: Board, stall: Stall, now: int) -> bool:
    """Say whether all has been tried that comes before telling anyone.

    The files do not say when an agent went offline, so that wait is left to the caller.
    """
    if stall.holder == ALL:
        return now - stall.task.message.at >= PATIENCE
    if stall.why in ("failed", "limited"):
        return now - board.situation(stall.holder).since >= PATIENCE
    if stall.why == "idle":
        # Reminding anyone in a circle may set the whole of it moving again.
        return not any(to_remind_of(board, name) for name in board.circle_of(stall.holder))
    return True


def for_the_person(board: Board) -> list[Stall]:
    """Return the stalls that the person's inbox lists."""
    ripe = (stall for stall in stalls(board) if is_ripe(board, stall, board.facts.now))
    return [stall for stall in ripe if _falls_to_the_person(board, stall)]


def why_stuck(board: Board, name: str) -> Literal["blocked", "failed", "limited"] | None:
    """Say why the inbox should list an agent itself, whether or not it holds a task."""
    agent = board.situation(name)
    if agent.doing == "blocked":
        return "blocked"
    if agent.doing in ("failed", "limited") and board.facts.now - agent.since >= PATIENCE:
        return "failed" if agent.doing == "failed" else "limited"
    return None


def why_out_of_reach(board: Board, asker: str) -> Why | None:
    """Say why nothing would get a result to an asker, if that is so."""
    agent = board.situation(asker)
    if agent.doing == "offline":
        return "offline"
    is_asleep = agent.doing == "idle" and not agent.works
    return "idle" if is_asleep and not agent.can_be_woken else None


def _falls_to_the_person(board: Board, stall: Stall) -> bool:
    asker, asked = stall.task.asker, stall.task.message
    has_no_local_holder = is_remote(stall.holder) or stall.holder == ALL
    if is_remote(asker) and has_no_local_holder:
        return False  # Both ends are on other machines, whose people will see it.
    if stall.why == "blocked":
        return has_no_local_holder  # An agent that is blocked here has a row of its own.
    if stall.why in ("failed", "limited") or _is_only_listed(board, stall):
        return True
    agent = board.situation(asker)
    if is_remote(asker):
        return is_person(asker) or agent.doing == "offline"
    if asked.kind != "agent" or agent.doing == "offline" or asked.at < agent.moved:
        return True
    return not agent.works and (not agent.can_be_woken or _was_told(board, stall))


def _is_only_listed(board: Board, stall: Stall) -> bool:
    return stall.why == "idle" and board.situation(stall.holder).is_out_of_sight


def _was_told(board: Board, stall: Stall) -> bool:
    told = board.situation(stall.task.asker).told
    return told.get(stall.key, -1) >= stall.episode
