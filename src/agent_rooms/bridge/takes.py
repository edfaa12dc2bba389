"""Completes a take that the server granted, but that never became a message.

Taking an open task in a shared room has two steps: the server stores the taker's name under the
task's key, and then the taker sends `taken`. If the link drops or the taker dies in between, the
task looks open on every machine, while the server refuses it to everyone else.

So each bridge watches the keys. If one names a local taker, and the task is still open 5 seconds
later, the bridge sends `taken` in the taker's name, and notifies the taker.
"""

import logging
from typing import NoReturn

import trio

from agent_rooms.bridge import link_words
from agent_rooms.bridge.records import in_hex
from agent_rooms.bridge.server import Reader, StreamRecord
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import HUMAN, SCRIPT, parse_name
from agent_rooms.rooms import clearing
from agent_rooms.session import agent_records
from agent_rooms.store.base import token
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.remote import global_id
from agent_rooms.tasks.task import Task

log = logging.getLogger(__name__)

# Seconds for a taker to send its own message. It usually needs less than one.
GRACE = 5.0


def keys_of(room: str) -> str:
    return f"task.{in_hex(room)}.*"


async def keep_completing(hub: HubClient, reader: Reader, room: str, here: str) -> NoReturn:
    """Complete the takes of machine `here`. `reader` watches the keys of the room's tasks."""
    ours: dict[str, StreamRecord] = {}
    while True:
        entry = await reader.next()
        if entry.data.endswith(f"@{here}".encode()):
            ours[entry.subject.rpartition(".")[2]] = entry
        if not (entry.last and ours):
            continue
        age = (now() - max(each.time for each in ours.values())) / times.SECOND
        await trio.sleep(max(0, GRACE - max(0, age)))
        for task in await trio.to_thread.run_sync(task_lookup.unfinished, hub.base, room):
            claim = ours.get(in_hex(global_id(task.message, here)))
            if claim and task.state == "open":
                taker = claim.data.decode(errors="replace").partition("@")[0]
                try:
                    await _complete(hub, task, taker)
                except UserError as error:  # A key with a bad name must not end the connection.
                    log.warning("cannot complete the take of task %s: %s", task.message.seq, error)
        ours.clear()


async def _complete(hub: HubClient, task: Task, taker: str) -> None:
    asked = task.message
    agent_record = agent_records.read(hub.base, parse_name(taker, allow=(HUMAN, SCRIPT)))
    step = Draft(
        sender=taker,
        kind="agent" if agent_record else "human" if taker == HUMAN else "script",
        key=agent_record.key if agent_record else None,
        room=asked.room,
        text=link_words.TAKEN_LATE,
        id=token(),
        since=now(),
        mentions=(),
        reply_to=asked.seq,
    )
    await hub.send(step.as_step("taken"))
    text = link_words.late_take_notice(asked)
    await clearing.send_notice(hub, taker, text, "taken", asked.room, asked.seq)
    await hub.announce()  # Feeds skip an agent's own messages, so make it reread its tasks.
