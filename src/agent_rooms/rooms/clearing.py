"""Emptying a room, and notifying the askers of the tasks that this ends."""

import logging
from contextlib import ExitStack

import trio
from attrs import evolve

from agent_rooms.bridge import cancelling, machines
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages.message import CLEARED, Draft, Message
from agent_rooms.messages.names import SCRIPT, is_remote, parse_room
from agent_rooms.rooms import removal
from agent_rooms.session import agent_records
from agent_rooms.store import index
from agent_rooms.store.base import Base, token
from agent_rooms.supervisor import stall_words
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.task import Task

log = logging.getLogger(__name__)


async def empty_room(hub: HubClient, room: str, by: str, kind: removal.Kind) -> removal.Plan:
    """Move a room's messages to the archive, for `clear_room` or `archive`.

    Askers are notified first. If the process is then killed, they get a spurious notice, which is
    better than waiting for a task that no longer exists.
    """
    base = hub.base
    found = await trio.to_thread.run_sync(removal.snapshot, base, room)
    with ExitStack() as lock, trio.CancelScope(shield=True):
        ended: list[Task] = []
        if machines.is_shared(base, room):  # Before the lock, which blocks replies.
            first = await trio.to_thread.run_sync(removal.plan, base, found, kind)
            if await cancelling.cancel_elsewhere(hub, room, first.ended):
                ended = first.ended
                found = await trio.to_thread.run_sync(removal.snapshot, base, room)
        await trio.to_thread.run_sync(lock.enter_context, removal.locked(base, room))
        plan = await trio.to_thread.run_sync(removal.plan, base, found, kind)
        plan = evolve(plan, ended=list({task.key: task for task in ended + plan.ended}.values()))
        for asker, text in await trio.to_thread.run_sync(_removal_notices, base, plan, by):
            # Direct conversations are not shared with other machines.
            if not await send_notice(hub, asker, text, CLEARED, room if is_remote(asker) else None):
                raise UserError(
                    f"Nothing was removed, because {asker} could not be told. See {base.log}."
                )
        await trio.to_thread.run_sync(removal.execute, base, plan)
    await trio.to_thread.run_sync(index.forget, base)
    return plan


def _removal_notices(base: Base, plan: removal.Plan, by: str) -> list[tuple[str, str]]:
    """Return (asker, text) for each asker whose tasks end, or whose unread results are removed."""
    room, notices = plan.room, []
    tasks = [task for task in plan.ended if task.message.kind != "script"]
    results: dict[str, list[Message]] = {task.asker: [] for task in tasks}
    for record in agent_records.read_all(base):
        if record.is_or_was_in(room):
            due = task_lookup.undelivered_results(plan.work, record)
            results[record.name] = [m for m in due if m not in plan.staying]
    for asker, due in results.items():
        own = [task for task in tasks if task.asker == asker]
        # `by` already learns which tasks ended from the command's or the tool's result.
        if due or (own and asker != by):
            notices.append((asker, stall_words.removed(room, asker, by, own, due)))
    return notices


async def send_notice(
    hub: HubClient,
    to: str,
    text: str,
    why: str,
    room: str | None = None,
    reply_to: int | None = None,
) -> bool:
    """Send a notice, as a direct message unless `room` is given. Return True if it was stored."""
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
        await hub.send(notice)
    except (UserError, OSError) as problem:
        log.warning("cannot send a notice to %s: %s", to, problem)
        return False
    return True
