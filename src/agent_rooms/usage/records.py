"""`usage/<name>.json`: what one agent has spent.

The totals and the position in the host's own data are replaced together, so a kill counts nothing
twice. The file outlives its agent, since the budget and the cost of its tasks still need it.
"""

from collections.abc import Iterator
from contextlib import suppress

from attrs import evolve, field, frozen

from agent_rooms.clock import now
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import is_name
from agent_rooms.store.base import Base, names_in, read_cached, read_value, to_json
from agent_rooms.usage.requests import Tokens

# Beyond twice this many tasks, the oldest move to `usage/older/<name>.<number>.json`.
_RECENT_TASKS = 40
NOT_REPORTED = "its host does not report usage"


@frozen
class Spent:
    usd: float = 0.0
    # False if some of it could not be read, or has no price.
    is_known: bool = True

    def plus(self, usd: float | None) -> "Spent":
        return Spent(self.usd + (usd or 0), self.is_known and usd is not None)


@frozen(kw_only=True)
class UsageRecord:
    # When counting began. What the agent spent on a task that was older is not known.
    began: int
    tokens: Tokens = field(factory=Tokens)
    spent: Spent = Spent()
    # Why usage cannot be read at present.
    problem: str = ""
    # The conversation that has that problem.
    problem_in: str = ""
    # The time of the newest request that was counted.
    counted_until: int = 0
    # The same for its last conversations, which may go on under another name.
    conversations: dict[str, int] = field(factory=dict)
    # The same for an earlier agent of this name. No request up to then is counted again.
    forgotten_until: int = 0
    # Whether its session was still expecting rows. If it has ended, `catch_up` reads those.
    is_open: bool = False
    # Why some tokens were never counted, and between which times.
    loss: str = ""
    lost_from: int = 0
    lost_at: int = 0
    # The last model that had no price, and when it was used.
    unpriced: str = ""
    unpriced_at: int = 0
    # What counts towards the budget that was set at `budget_since`.
    budget_since: int = 0
    budget_usd: float = 0.0
    # By the task's key, and how many files under `older/` have more.
    tasks: dict[str, Spent] = field(factory=dict)
    older_files: int = 0
    # By the host's program.
    positions: dict[str, Data] = field(factory=dict)

    @property
    def known_tokens(self) -> Tokens | None:
        return None if self.problem or self.loss else self.tokens

    @property
    def known_cost(self) -> float | None:
        return round(self.spent.usd, 6) if self.known_tokens and self.spent.is_known else None

    def has_a_gap(self, after: int, until: int) -> bool:
        """Return True if some usage between two times may not have been counted."""
        is_lost = after <= self.lost_at and self.lost_from < until
        return is_lost or (bool(self.problem) and self.counted_until < until)

    def with_a_loss(self, why: str, now: int) -> "UsageRecord":
        lost_from = self.lost_from if self.lost_at else self.counted_until
        return evolve(self, loss=why, lost_from=lost_from, lost_at=now)

    def why_unknown(self, since: int) -> str:
        """Return why some of what it has spent since a time is not counted, or else ""."""
        if why := (self.lost_at >= since and self.loss) or self.problem:
            return why
        is_unpriced = self.unpriced and self.unpriced_at >= since
        return f"the model {self.unpriced} has no known price" if is_unpriced else ""


@frozen
class _Older:
    tasks: dict[str, Spent]


def read(base: Base, name: str) -> UsageRecord | None:
    try:
        return read_cached(f"{base.usage}/{name}.json", _parse)
    except UserError:
        return UsageRecord(began=now(), loss=f"usage/{name}.json was damaged", lost_at=now())


def _parse(path: str) -> UsageRecord | None:
    return read_value(UsageRecord, path)


def read_all(base: Base) -> Iterator[tuple[str, UsageRecord]]:
    for name in (file.removesuffix(".json") for file in names_in(base.usage) if "." in file):
        if is_name(name) and (record := read(base, name)):
            yield name, record


def write(base: Base, name: str, record: UsageRecord) -> UsageRecord:
    """Return the record as it was stored."""
    if len(tasks := list(record.tasks.items())) > 2 * _RECENT_TASKS:
        older = to_json(_Older(dict(tasks[:-_RECENT_TASKS])))
        base.replace(
            base.usage / "older" / f"{name}.{record.older_files}.json", older, durable=False
        )
        record = evolve(
            record, tasks=dict(tasks[-_RECENT_TASKS:]), older_files=record.older_files + 1
        )
    base.overwrite(base.usage / f"{name}.json", to_json(record))
    return record


def by_task(base: Base, name: str, record: UsageRecord) -> dict[str, Spent] | None:
    """Return what an agent has spent on each task, or None if a file of that is lost."""
    found = dict(record.tasks)
    for number in range(record.older_files):
        older = None
        with suppress(UserError):
            older = read_value(_Older, base.usage / "older" / f"{name}.{number}.json")
        if older is None:
            return None
        for key, spent in older.tasks.items():
            found[key] = found.get(key, Spent()).plus(spent.usd if spent.is_known else None)
    return found


def forget_totals(base: Base, name: str) -> None:
    """Make a later agent of this name start from zero."""
    if record := read(base, name):
        if record.problem:  # The cost of its tasks must stay unknown.
            record = record.with_a_loss(record.problem, now())
        fresh = evolve(record, tokens=Tokens(), spent=Spent(), problem="", loss="", positions={})
        write(base, name, evolve(fresh, forgotten_until=record.counted_until))
