"""How often a crashed agent is restarted before the user must look at it."""

from collections.abc import Collection, Mapping, Sequence

from attrs import frozen

from agent_rooms.common.awake_time import AwakeTime
from agent_rooms.common.times import MINUTE

MAX_RECENT, RECENT = 3, 10 * MINUTE
MAX_FOR_A_TASK = 10


@frozen
class Restart:
    at: int
    # The keys of the unfinished tasks that the agent held or had asked for.
    tasks: tuple[str, ...] = ()


def limit_reached(history: Sequence[Restart], tasks: Mapping[str, str], time: AwakeTime) -> str:
    """Return why there must be no further restart, or "". `tasks` maps keys to names."""
    if sum(time.since(each.at) < RECENT for each in history) >= MAX_RECENT:
        return f"It has been restarted {MAX_RECENT} times in {RECENT // MINUTE} minutes."
    for key, name in tasks.items():
        if sum(key in each.tasks for each in history) >= MAX_FOR_A_TASK:
            return f"It has been restarted {MAX_FOR_A_TASK} times during {name}."
    return ""


def with_restart(
    history: Sequence[Restart], tasks: Collection[str], time: AwakeTime
) -> tuple[Restart, ...]:
    """Add a restart, and forget those that can no longer count towards a limit."""
    kept = (r for r in history if time.since(r.at) < RECENT or any(t in tasks for t in r.tasks))
    return (*kept, Restart(time.now, tuple(tasks)))
