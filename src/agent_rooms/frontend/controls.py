"""The user's sends and pauses, and the lines that say what they did."""

from collections.abc import Sequence

from rich.text import Text

from agent_rooms import display
from agent_rooms.brakes import pauses
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import HUMAN, label, split_list
from agent_rooms.messages.reports import SendReport
from agent_rooms.rooms import admin
from agent_rooms.server import results
from agent_rooms.store.base import Base
from agent_rooms.tasks.offers import is_up_for_offer
from agent_rooms.usage import budget


def users_draft(
    room: str,
    text: str,
    step: str | None,
    reply_to: int | None,
    names: str,
    after: Sequence[int] = (),
) -> Draft:
    """Make a message from the user. To drop or assign a task, they need not write a text."""
    default_text = {"dropped": "Dropped.", "assign": f"Assigned to {', '.join(split_list(names))}."}
    return Draft(
        sender=HUMAN,
        kind="human",
        room=room,
        text=text if text.strip() else default_text.get(step or "", ""),
        reply_to=reply_to,
        mentions=(names,) if names else None,
    ).as_step(step, after)


def describe_wakes(report: SendReport) -> Text:
    names = Text(", ").join(map(display.name, report.woken))
    if report.lifts:
        return Text.assemble("lifts the stop", ", and wakes " if names else "", names)
    wakes = Text.assemble("wakes ", names) if names else Text("wakes nobody", "yellow")
    if report.message.extra.get("reopens"):
        return Text.assemble(f"reopens task {report.message.reply_to}, and ", wakes)
    if report.message.step == "new" and report.task and is_up_for_offer(report.task):
        then = " first" if names else " until an agent is free" * (not report.paused)
        return Text.assemble("open task: ", wakes, then)
    return wakes


def describe_warnings(report: SendReport) -> str:
    """Warn about a new room, agents that the message may not reach, and the link's state."""
    warnings = []
    if report.created_the_room:
        warnings.append(f"The room is new.{report.room_suggestion}")
    warnings += [results.outcome(outcome) for outcome in report.outcomes if not outcome.is_plain]
    unconfirmed = [o.name for o in report.outcomes if o.is_plain and o.delivery != "pushed"]
    if unconfirmed:
        warnings.append(f"Unconfirmed channel: {', '.join(unconfirmed)}.")
    return " ".join(filter(None, [*warnings, report.link]))


def describe_sent(report: SendReport) -> str:
    woken = ", ".join(report.woken) or "nobody"
    return f"Sent as [{report.message.seq}], waking {woken}. {describe_warnings(report)}"


def is_all_paused(base: Base) -> bool:
    """Return True for a global pause. Pausing each room would leave new rooms running."""
    return pauses.EVERYWHERE in pauses.paused(base)


async def set_paused(hub: HubClient, room: str | None, paused: bool) -> str:
    await admin.set_paused(hub, room, paused)
    where = label(room, HUMAN) if room else "all rooms"
    if not paused and pauses.is_held_by_the_budget(hub.base):
        return budget.STILL_HELD
    return f"Paused {where}: nobody is woken." if paused else f"Resumed {where}."


async def pause_now(hub: HubClient, room: str | None) -> str:
    where = label(room, HUMAN) if room else "all rooms"
    return f"Paused {where}. {await admin.pause_now(hub, room)}"
