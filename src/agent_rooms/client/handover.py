"""Seeing that an asker gets its results, or hears that its task has gone, when the room fails it.

Whoever empties the room, takes the asker out of it, or stores a result that the asker cannot see,
writes to the asker directly. That is a stored message, so it waits for an asker that is offline.
"""

import logging
from contextlib import ExitStack

import trio

from agent_rooms.client import alerting
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import CLEARED, Draft, Message
from agent_rooms.core.messages.names import HUMAN, SCRIPT, is_name, is_remote, parse_room
from agent_rooms.core.words import stall_words
from agent_rooms.core.work.standings import has_more_to_come
from agent_rooms.core.work.tasks import ENDING_STEPS
from agent_rooms.queries import history, index, removal, task_lookup
from agent_rooms.store import badges
from agent_rooms.store.base import Base, now, token

log = logging.getLogger(__name__)


async def empty_room(hub: HubClient, room: str, by: str, kind: removal.Kind) -> removal.Plan:
    """Move a room's messages to the archive, for `clear_room` or `archive`.

    Askers are told before anything is moved. If the process is killed in between, they have had a
    notice too many, and are not left waiting for a task that has gone.
    """
    base = hub.base
    found = await trio.to_thread.run_sync(removal.snapshot, base, room)
    with ExitStack() as lock, trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(lock.enter_context, removal.locked(base, room))
        plan = await trio.to_thread.run_sync(removal.plan, base, found, kind)
        for asker, text in await trio.to_thread.run_sync(_removal_notices, base, plan, by):
            # Nothing direct reaches another machine.
            await send_notice(hub, asker, text, CLEARED, room if is_remote(asker) else None)
        await trio.to_thread.run_sync(removal.carry_out, base, plan)
    await trio.to_thread.run_sync(index.forget, base)
    return plan


def _removal_notices(base: Base, plan: removal.Plan, by: str) -> list[tuple[str, str]]:
    """Word a notice for each asker whose tasks end, or who could no longer get its results."""
    room, notices = plan.room, []
    tasks = [task for task in plan.ended if task.message.kind != "script"]
    results: dict[str, list[Message]] = {task.asker: [] for task in tasks}
    for badge in badges.read_all(base):
        if badge.is_or_was_in(room):
            due = task_lookup.undelivered_results(plan.work, badge)
            results[badge.name] = [
                m for m in due if plan.kind == "archive" or m not in plan.staying
            ]
    for asker, due in results.items():
        own = [task for task in tasks if task.asker == asker]
        # Whoever empties the room is told which tasks ended by the command or the tool.
        if due or (own and asker != by):
            notices.append((asker, stall_words.removed(room, asker, by, own, due)))
    return notices


async def forward_on_leaving(hub: HubClient, room: str, asker: Badge) -> None:
    """Forward the complete results that an agent has yet to get. `asker` is from before it left."""

    def complete_results() -> list[Message]:
        results = task_lookup.undelivered_results(index.open_work(hub.base, room), asker)
        return [each for each in results if _results_with(hub.base, each)]

    if results := await trio.to_thread.run_sync(complete_results):
        text = stall_words.forwarded(room, asker.name, results)
        await send_notice(hub, asker.name, text, "forwarded")


async def forward_to_absent_asker(hub: HubClient, step: Message) -> None:
    """Tell askers that have left the room of a step that completes or drops their tasks."""
    asked = history.message(hub.base, step.room, step.reply_to)
    if step.step not in ENDING_STEPS or not asked or asked.step != "new":
        return
    found = (badges.read(hub.base, name) for name in step.mentions if is_name(name))
    for asker in [badge.name for badge in found if badge and not badge.is_in(step.room)]:
        if text := await trio.to_thread.run_sync(_to_forward, hub.base, asked, step, asker):
            await send_notice(hub, asker, text, "forwarded")


def _to_forward(base: Base, asked: Message, step: Message, asker: str) -> str:
    if asker == asked.author and asked.kind == "agent":
        results = _results_with(base, step)
        return stall_words.forwarded(step.room, asker, results) if results else ""
    book = task_lookup.book_of(base, asked)
    own = (task for task in book.later(book.tasks[asked.seq]) if task.asker == asker)
    dropped = [task for task in own if task.ended_by == step]
    return stall_words.dropped_with(step, asker, dropped) if dropped else ""


def _results_with(base: Base, step: Message) -> list[Message]:
    """Return what the asker is due along with a step, or nothing while more is to come."""
    asked = history.message(base, step.room, step.reply_to)
    if asked is None or asked.step != "new":
        return []
    book = task_lookup.book_of(base, asked)
    task = book.tasks[asked.seq]
    if step.step == "done" and has_more_to_come(task, book):
        return []
    own = (each for each in book.queue_of(task) if each.asker == task.asker)
    return list(dict.fromkeys([*(result for each in own for result in each.results), step]))


async def send_notice(
    hub: HubClient,
    to: str,
    text: str,
    why: str,
    room: str | None = None,
    reply_to: int | None = None,
) -> bool:
    """Send a notice, directly unless a `room` is given, and say whether it was stored."""
    notice = Draft(
        sender=SCRIPT,
        room=room or parse_room(f"@{to}", SCRIPT),
        text=text,
        id=token(),
        since=now(),
        mentions=(to,),
        reply_to=reply_to,
        extra={"notice": why},
    )
    try:
        stored, is_watched = await hub.send(notice)
    except (Refusal, OSError) as problem:
        log.warning("cannot send a notice to %s: %s", to, problem)
        return False
    if to == HUMAN:
        await alerting.alert_of(hub.base, stored, is_watched)
    return True
