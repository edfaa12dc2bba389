"""Seeing that an asker gets its results, or hears that its task has gone, when the room fails it.

Whoever empties the room, takes the asker out of it, or stores a result that the asker cannot see,
writes to the asker directly. That is a stored message, so it waits for an asker that is offline.
"""

import logging
from collections.abc import Sequence

import trio
from attrs import frozen

from agent_rooms.client import alerting
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import CLEARED, Draft, Message
from agent_rooms.core.messages.names import HUMAN, SCRIPT, is_name, is_remote, parse_room
from agent_rooms.core.words import stall_words
from agent_rooms.core.work.open_work import OpenWork
from agent_rooms.core.work.standings import has_more_to_come
from agent_rooms.core.work.tasks import ENDING_STEPS, Task
from agent_rooms.queries import history, index, needs, task_lookup
from agent_rooms.store import badges
from agent_rooms.store.base import Base, now, token

log = logging.getLogger(__name__)


@frozen
class Loss:
    """What one asker would lose with a room's messages."""

    asker: str
    tasks: list[Task]
    # The results that it has yet to get. For the person, also the questions that await them.
    results: list[Message]


def losses(base: Base, room: str, work: OpenWork) -> list[Loss]:
    """Say what each asker has at stake in a room's open `work`. Call it before any removal."""
    tasks = [task for task in work.tasks if task.message.kind != "script"]
    results = {
        badge.name: task_lookup.undelivered_results(work, badge)
        for badge in badges.read_all(base)
        if badge.is_or_was_in(room)
    }
    results[HUMAN] = needs.at_stake(base, room, work)
    askers = dict.fromkeys([*(task.asker for task in tasks), *filter(results.get, results)])
    return [
        Loss(asker, [task for task in tasks if task.asker == asker], results.get(asker, []))
        for asker in askers
    ]


async def tell_of_removal(hub: HubClient, room: str, by: str, lost: Sequence[Loss]) -> None:
    for loss in lost:
        # Whoever emptied the room has been told which tasks ended. If that is an agent, it still
        # needs its results. If it is the person, the command has named those too.
        if loss.asker != by or (loss.results and by != HUMAN):
            text = stall_words.removed(room, loss.asker, by, loss.tasks, loss.results)
            # Nothing direct reaches another machine.
            where = room if is_remote(loss.asker) else None
            await send_notice(hub, loss.asker, text, CLEARED, where)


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
