"""The `budget` command limits what the agents may spend."""

import click
import trio

from agent_rooms.brakes import pauses
from agent_rooms.cli import common
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.rooms import admin
from agent_rooms.store.base import Base
from agent_rooms.usage import budget as budgets
from agent_rooms.usage import counting


# Unknown options are let through, so that a negative amount gets its own error.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="[AMOUNT]", nargs=-1)
@click.option("--remove", is_flag=True, help="Remove the budget.")
@common.json_option
def budget(words: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """AMOUNT is in US dollars at list prices, and counts from now. With none, show what is left.

    At 80% you are alerted. At 100% turns are ended, and nobody is woken until you set a new budget.
    """
    base = common.open_base()
    if words and remove:
        raise click.UsageError("Give AMOUNT or --remove, and not both.")
    counting.catch_up(base)
    notes = []
    if words or remove:
        usd = budgets.parse_amount(" ".join(words)) if words else None
        if common.sender_kind(0) != "human":
            raise UserError(
                "The budget limits the agents, so only you can change it, at a terminal."
            )
        notes = [note] if (note := trio.run(_replace, base, usd)) else []
    status = budgets.status(base)
    uncounted = budgets.uncounted(base, status.budget.since if status else now() - times.DAY)
    if as_json:
        common.write_json(
            {
                "budget_usd": status.budget.usd if status else None,
                "spent_usd": round(status.spent, 6) if status else None,
                "left_usd": round(status.left, 6) if status else None,
                "since": times.iso(status.budget.since) if status else None,
                "held": pauses.is_held_by_the_budget(base),
                "uncounted": uncounted,
            }
        )
        return
    common.write(
        budgets.in_words(status, now()) if status or not remove else "There is no budget now."
    )
    for line in (
        *notes,
        *(f"Not counted: {name}, since {why}." for name, why in uncounted.items()),
    ):
        common.write(one_line(line, 400))


async def _replace(base: Base, usd: float | None) -> str:
    async with open_hub_client(base) as hub:
        return await admin.set_budget(hub, usd)
