"""`budget.json`: how much this space's agents on this machine may spend, from when it was set.

Once that is spent, a pause of its own holds every room and ends running turns (`brakes/pauses.py`).
The session that finds the budget spent sets that pause, so that its very next hook ends the turn.
The supervisor does the same, in case that session was killed, and raises the alerts.
"""

import re

from attrs import frozen

from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line, unaccented
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base, read_cached, read_value, to_json
from agent_rooms.usage import records
from agent_rooms.usage.records import UsageRecord

WARN_AT = 0.8
_REMEDY = "To go on, set a new budget, or run budget --remove."
STILL_HELD = f"The budget is spent, so nobody is woken. {_REMEDY}"
_AMOUNT = re.compile(r"(?:US)?\$? ?(\d{1,9}(?:\.\d*)?|\.\d+) ?(?:\$|USD|dollars?)?", re.IGNORECASE)


@frozen
class Budget:
    usd: float
    since: int


@frozen
class Status:
    budget: Budget
    spent: float

    @property
    def left(self) -> float:
        return max(0, self.budget.usd - self.spent)

    @property
    def is_low(self) -> bool:
        return self.spent >= round(WARN_AT * self.budget.usd, 9)

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.budget.usd


def parse_amount(typed: str) -> float:
    """Read US dollars, as in `20`, `$20` or `20.50`."""
    text, shown = unaccented(typed).strip(), one_line(typed, 40)
    if re.fullmatch(r"\$? ?[-−] ?\$?[\d.,]+", text):
        raise UserError(f"A budget must be more than zero, and {shown} is negative.")
    # Much of the world writes a thousand as 1.000, and a half as 0,5.
    if re.search(r"\d,\d", text) or re.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*", text):
        raise UserError(
            f"{shown} could mean two amounts. Write no thousands separator, and cents as in 20.50."
        )
    if not (found := _AMOUNT.fullmatch(text)):
        raise UserError(f'"{shown}" is not an amount of US dollars. Write 20 or 20.50.')
    if not (usd := float(found[1])):
        raise UserError(
            "A budget must be more than zero. If you typed a $, your shell may have taken it and a "
            "digit for a variable, so leave it out. To stop the agents, use pause --now."
        )
    return usd


def dollars(usd: float) -> str:
    """Format an amount to the cent, or more finely if it would otherwise show as zero."""
    return f"${max(usd, 0.0001):.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def in_words(current: Status | None, now: int) -> str:
    if current is None:
        return "There is no budget. Set one with: agent-rooms budget AMOUNT"
    if not current.budget.usd:
        return f"budget.json is damaged, so every agent is stopped. {_REMEDY}"
    limit, spent = dollars(current.budget.usd), dollars(current.spent)
    since = f"set {times.ago(current.budget.since, now)}"
    if current.is_spent:
        stopped = f"so every agent is stopped. {_REMEDY}"
        return f"The budget of {limit}, {since}, is spent ({spent}), {stopped}"
    left = dollars(current.left)
    return f"{left} is left of the budget of {limit}, {since}. Spent: {spent}, at list prices."


def read(base: Base) -> Budget | None:
    """A damaged budget counts as spent, since the user meant there to be a limit."""
    try:
        return read_cached(f"{base.path}/budget.json", _parse)
    except UserError:
        return Budget(0, 0)


def _parse(path: str) -> Budget | None:
    return read_value(Budget, path)


def status(base: Base, own: tuple[str, UsageRecord] | None = None) -> Status | None:
    """A session passes its `own` record, which a full disk may have kept it from writing."""
    if (budget := read(base)) is None:
        return None
    every = dict(records.read_all(base)) | dict([own] if own else [])
    spent = sum(each.budget_usd for each in every.values() if each.budget_since == budget.since)
    return Status(budget, round(spent, 9))


def replace(base: Base, usd: float | None) -> bool:
    """Set or remove the budget, and lift its hold. Return True if there was one."""
    if usd is None:
        base.delete(base.path / "budget.json")
    else:
        content = to_json(Budget(usd, now()))
        base.retry_if_disk_full(lambda: base.replace(base.path / "budget.json", content))
    return pauses.lift_budget_hold(base)


def enforce(base: Base, current: Status | None) -> bool:
    """Make the hold agree with the budget. Return True if that changed anything."""
    is_held = pauses.is_held_by_the_budget(base)
    if current and current.is_spent and not is_held:
        pauses.pause(base, pauses.BUDGET, ends_turns=True)
        if read(base) != current.budget:  # The user has replaced it meanwhile.
            pauses.lift_budget_hold(base)
        return True
    # A hold that is newer than the budget stays, even if a record that led to it is not on disk.
    budget, held_at = read(base), pauses.ending_turns(base).get(pauses.BUDGET, 0)
    is_stale = budget is None or (held_at < budget.since and not (current and current.is_spent))
    return is_held and is_stale and pauses.lift_budget_hold(base)


def uncounted(base: Base, since: int) -> dict[str, str]:
    """Return the agents whose spending since a time is not all counted, each with the reason."""
    found = {}
    every = dict(records.read_all(base))
    live = {agent.name: agent for agent in agent_records.read_live(base)}
    for name, record in every.items():
        is_recent = name in live or agent_records.last_active(base, name) >= since
        if is_recent and (why := record.why_unknown(since)):
            found[name] = why
    lacking = (name for name in live if name not in every)
    return found | dict.fromkeys(lacking, records.NOT_REPORTED)
