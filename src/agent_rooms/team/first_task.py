"""Gives the task of `start --task`: one task, held by all the agents that were started."""

from collections.abc import Sequence

from attrs import evolve

from agent_rooms.brakes import stops
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages import sending
from agent_rooms.messages.message import STOP, Draft, SenderKind
from agent_rooms.rooms import admin
from agent_rooms.server import results
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord, Origin
from agent_rooms.store.base import Base
from agent_rooms.team.plan import Plan


def room_for(base: Base, plans: Sequence[Plan], asker: AgentRecord | None) -> str:
    """Choose the room that has the most holders, and of those the first that has the asker."""
    rooms_of_each = []
    for plan in plans:
        record = agent_records.read(base, plan.name)
        rooms_of_each.append(plan.rooms or (record.rooms if record else ()))
    return max(
        (room for rooms in rooms_of_each for room in rooms),
        key=lambda room: (
            sum(room in rooms for rooms in rooms_of_each),
            asker is not None and room in asker.rooms,
        ),
        default="general",
    )


async def give(
    base: Base, plans: Sequence[Plan], text: str, kind: SenderKind, asker: AgentRecord | None
) -> str:
    """Send the task from `asker`, or else from the user or a script. Return what to print."""
    room, names = room_for(base, plans, asker), tuple(plan.name for plan in plans)
    draft = Draft(sender=kind, kind=kind, room=room, text=text, mentions=names).as_step("new")
    if asker:
        brake = STOP if room in stops.holding(base, asker) else None
        draft = evolve(draft, sender=asker.name, kind="agent", key=asker.key, brake=brake)
    for plan in plans:
        _make_known(base, plan)
    said = []
    async with open_hub_client(base) as hub:
        # Only a member is woken, by the task or by its result.
        for name in (*names, *([asker.name] if asker else [])):
            if (record := agent_records.read(base, name)) and room not in record.rooms:
                await admin.invite(hub, name, room)
                said.append(f"{name} has joined #{room}.")
        try:
            said.append(results.sent(await sending.send(hub, draft)))
        except UserError as error:
            raise UserError(f"The task was not given. {error}") from None
    return " ".join(said)


def _make_known(base: Base, plan: Plan) -> None:
    """Give a new agent that still waits at a dialog a record, so that the task is kept for it."""
    path = agent_records.path_of(base, plan.name)
    if not path.exists() and (lock := locks.try_lock(base, plan.name)):
        try:
            if not path.exists():
                record = AgentRecord(
                    name=plan.name,
                    pid=0,
                    rooms=(),
                    registered_at=times.iso(now()),
                    project=plan.folder,
                    origin=Origin(host=plan.launcher.program, folder=plan.folder),
                )
                agent_records.write(base, record)
        finally:
            lock.release()
