"""Keeps the bridge connected to the NATS server, and exchanges presence over it.

A machine's presence lists the rooms that it shares and their members. `room.py` syncs the messages.

Any error, or a change to the link, ends the whole connection. The next one starts from the stream
and the files. A damaged file or a record in a newer format stops only its own room.
"""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms.bridge import links, nodes, records
from agent_rooms.bridge.damage import DamagedFile, has_damage
from agent_rooms.bridge.links import Health, Link, Machine
from agent_rooms.bridge.machines import PRESENCE_EVERY, just_read
from agent_rooms.bridge.nodes import Node
from agent_rooms.bridge.records import NewerFormat, Presence, check_ours, in_hex
from agent_rooms.bridge.room import SharedRoom
from agent_rooms.bridge.server import SUBJECTS, Reader, Server, TooLarge, open_server
from agent_rooms.clock import awake
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hub.hub_client import HubClient, open_hub_client
from agent_rooms.messages import history
from agent_rooms.messages.names import label
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock
from agent_rooms.tasks.remote import global_id

log = logging.getLogger(__name__)

# Seconds between polls for joins and activity, for which there are no events.
TICK = 1.0
# Seconds between writes of the health file, which show that the bridge is not frozen.
_HEALTH_EVERY = 5.0
# The range of the reconnect backoff, in seconds.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# A connection that lasts this many seconds resets the backoff.
_STABLE_AFTER = 15.0


def _presence_key(link: Link) -> str:
    return f"machine.{in_hex(link.machine)}"


@asynccontextmanager
async def _open_with_label(link: Link, known: Sequence[Node]) -> AsyncIterator[Server]:
    """Connect, and claim our label by storing a presence. Raise if another machine has it."""
    async with open_server(link, known) as server:
        if last := await server.get(subject=f"{SUBJECTS}.*.{in_hex(link.machine)}"):
            check_ours(link, last.data)
        check_ours(
            link, await server.create(_presence_key(link), records.encode(Presence(link.id)))
        )
        yield server


def _advice(link: Link, server: Server) -> str:
    wanted = max(link.replicas, 3 if len(server.discovered) >= 3 else 1)
    if server.replicas >= wanted:
        return ""
    return (
        f"The rooms are kept on {server.replicas} of the cluster's nodes, so losing one node can "
        f"stop them. Run agent-rooms connect again with --replicas {wanted}."
    )


async def check(base: Base, link: Link) -> str:
    """Raise unless the server is reachable and our label is available. Return any advice."""
    async with _open_with_label(link, nodes.known(base, link)) as server:
        return _advice(link, server)


async def join(base: Base, link: Link) -> tuple[str, tuple[Node, ...]]:
    """Check a new link, and set the server's replicas. Return any advice, and the nodes."""
    async with _open_with_label(link, nodes.known(base, link)) as server:
        await server.replicate(link.replicas)
        return _advice(link, server), server.discovered


async def leave(base: Base, link: Link) -> None:
    """Remove this machine's presence from the server."""
    async with _open_with_label(link, nodes.known(base, link)) as server:
        await server.put(_presence_key(link), None)


async def claim(base: Base, link: Link, room: str, seq: int, who: str) -> str:
    """Claim an open task for `who`, and return the holder that the server picks for everyone."""
    task = history.message(base, room, seq)
    if task is None:
        raise UserError("the task has been removed")
    key = f"task.{in_hex(room, global_id(task, link.machine))}"
    async with open_server(link, nodes.known(base, link)) as server:
        holder = await server.create(key, f"{who}@{link.machine}".encode())
    return records.rename(holder.decode(errors="replace"), link.machine, link.machine)


async def carry(base: Base, lock: FileLock) -> None:
    """Run the bridge until the link is removed, or the lock file is replaced or deleted."""
    async with open_hub_client(base) as hub:
        while (link := links.read(base)) and lock.is_in_place():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_Bridge(hub, link).run)
                while links.read(base) == link and lock.is_in_place():
                    await hub.folder_changed()
                nursery.cancel_scope.cancel()


def _explain_first(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return explain(error) if isinstance(error, UserError | OSError) else str(error)


class _Bridge:
    def __init__(self, hub: HubClient, link: Link) -> None:
        self._link = link
        self._hub = hub
        self._base = hub.base
        self._health = evolve(
            links.read_health(hub.base), pid=os.getpid(), problem=Health().problem
        )
        self._rooms: dict[str, SharedRoom] = {}
        # For each room, the `at` after which the next connection must republish.
        self._again_after: dict[str, int] = {}

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_recording_health)
            await self._keep_connecting()

    def _record_health(self, problem: str | None = None) -> None:
        """Write the health file. `problem` is "" if the link is up, or None for no change."""
        if problem is not None and problem != self._health.problem:
            log.info("the link is %s", f"down: {problem}" if problem else "up")
            self._health = evolve(self._health, problem=problem)
        try:
            if self._base.link.exists():  # Do not recreate a deleted folder.
                links.write_health(self._base, evolve(self._health, awake=awake()))
        except OSError as error:
            log.warning("cannot record the bridge's health: %s", explain(error))

    async def _keep_recording_health(self) -> NoReturn:
        while True:
            self._record_health()
            await trio.sleep(_HEALTH_EVERY)

    async def _keep_connecting(self) -> NoReturn:
        pause, failures = _FIRST_PAUSE, 0
        while True:
            began = trio.current_time()
            try:
                await self._connect(failures)
            except* (UserError, OSError) as group:
                self._record_health(_explain_first(group))
            lasted = trio.current_time() - began > _STABLE_AFTER
            failures = 0 if lasted else failures + 1
            pause = _FIRST_PAUSE if lasted else min(1.5 * pause, _LONGEST_PAUSE)
            await trio.sleep(pause)

    async def _connect(self, failures: int) -> None:
        """Sync presence and every shared room over one connection.

        Each failure puts another node first, because a node that is cut off from its cluster still
        accepts clients.
        """
        known = nodes.known(self._base, self._link)
        first = failures % len(known)
        async with (
            _open_with_label(self._link, known[first:] + known[:first]) as server,
            trio.open_nursery() as nursery,
        ):
            advice = _advice(self._link, server)
            self._health, self._rooms = evolve(self._health, advice=advice, stopped={}), {}
            nursery.start_soon(self._remember_nodes, server)
            for room in self._link.rooms:
                await nursery.start(self._sync_room, server, room)
            self._again_after.clear()
            nursery.start_soon(self._publish_presence, server)
            presences = await server.watch("machine.*")
            self._record_health("")
            await self._receive_presence(presences)
            nursery.cancel_scope.cancel()

    async def _sync_room(
        self, server: Server, room: str, task_status: trio.TaskStatus[None]
    ) -> None:
        """Sync one room. A damaged file or a newer format stops only this room."""
        met_damage = False
        try:
            async with trio.open_nursery() as nursery:
                shared = SharedRoom(self._hub, server, self._link, room)
                await nursery.start(shared.run, self._again_after.get(room))
                self._rooms[room] = shared
                task_status.started()
        except* (NewerFormat, DamagedFile) as group:
            met_damage = group.subgroup(DamagedFile) is not None
            why = _explain_first(group)
            log.warning("stopped carrying %s: %s", label(room), why)
            self._health = evolve(self._health, stopped=self._health.stopped | {room: why})
            self._record_health()
            if self._rooms.pop(room, None) is None:
                task_status.started()
        if met_damage:
            while has_damage(self._base, room):
                await trio.sleep(TICK)
            # Force a reconnect, which restarts the room.
            raise UserError(f"a file of {label(room)} has been repaired")

    async def _remember_nodes(self, server: Server) -> NoReturn:
        """Store announced nodes. Keep those that drop out: one may be the first to come back."""
        seen: dict[Node, None] = {}
        while True:
            if any(node not in seen for node in server.discovered):
                seen |= dict.fromkeys(server.discovered)
                nodes.remember(self._base, self._link, tuple(seen))
            await trio.sleep(TICK)

    async def _publish_presence(self, server: Server) -> NoReturn:
        """Publish our presence when it changes, and at least every `PRESENCE_EVERY`.

        Receipts change with every import, so only a new gap in one counts as a change.
        """
        published, published_at = None, 0
        while True:
            presence = await trio.to_thread.run_sync(records.describe, self._base, self._link)
            receipts = {room: shared.receipt() for room, shared in self._rooms.items()}
            news = presence, [receipt.gaps for receipt in receipts.values()]
            if news != published or awake() - published_at > PRESENCE_EVERY:
                await self._put_presence(server, evolve(presence, receipts=receipts))
                published, published_at = news, awake()
            await trio.sleep(TICK)

    async def _put_presence(self, server: Server, presence: Presence) -> None:
        try:
            await server.put(_presence_key(self._link), records.encode(presence))
        except TooLarge as error:
            log.warning("other machines are not told of our agents: %s", error)
            await server.put(_presence_key(self._link), records.encode(evolve(presence, agents=())))

    async def _receive_presence(self, reader: Reader) -> None:
        """Copy the other machines' presence to the health file, and act on their receipts.

        Return if a room must be republished, which needs a new connection.
        """
        machines: dict[str, Machine] = {}
        earlier = dict(self._health.machines)
        while True:
            entry, receipts = await reader.next(), {}
            try:
                origin = records.origin_of(entry.subject)
                machines.pop(origin, None)
                if entry.data and records.owner(entry.data) != self._link.id:
                    presence, here = records.read_presence(entry.data), self._link.machine
                    machine = records.as_machine(presence, origin, entry.time, here)
                    machines[origin] = earlier[origin] = just_read(machine, earlier.get(origin))
                    receipts = presence.receipts
            except UserError as error:
                log.warning("skipped a machine's presence: %s", error)
            for room, receipt in receipts.items():
                shared = self._rooms.get(room)
                after = await shared.check_receipt(origin, receipt, entry.time) if shared else None
                if after is not None:
                    self._again_after[room] = min(after, self._again_after.get(room, after))
            if entry.last:
                self._health = evolve(self._health, machines=dict(machines))
                self._record_health()
                if self._again_after:
                    return
