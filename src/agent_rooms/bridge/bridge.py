"""The bridge: one connection after another, each of which starts from the stream and the files.

Any fault ends the whole connection, and so does a change to the link. Nothing is carried over.
"""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms.bridge import records
from agent_rooms.bridge.records import Presence, in_hex
from agent_rooms.bridge.room import SharedRoom, check_ours
from agent_rooms.bridge.server import SUBJECTS, Reader, Server, open_server
from agent_rooms.client.hub_client import HubClient, open_hub_client
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.queries import history
from agent_rooms.queries.machines import PRESENCE_EVERY
from agent_rooms.store import links
from agent_rooms.store.base import Base, now
from agent_rooms.store.flock import FileLock
from agent_rooms.store.links import Health, Link, Machine

log = logging.getLogger(__name__)

# Joins and activity are announced to nobody, so the bridge looks this often, in seconds.
TICK = 1.0
_BEAT = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


def _key(link: Link) -> str:
    return f"machine.{in_hex(link.machine)}"


@asynccontextmanager
async def _as_ourselves(link: Link) -> AsyncIterator[Server]:
    """A connection on which our label is ours. A machine's presence is its claim to one."""
    async with open_server(link) as server:
        if last := await server.get(subject=f"{SUBJECTS}.*.{in_hex(link.machine)}"):
            check_ours(link, last.data)
        check_ours(link, await server.create(_key(link), records.encode(Presence(link.id))))
        yield server


async def check(link: Link) -> None:
    async with _as_ourselves(link):
        pass


async def leave(link: Link) -> None:
    async with _as_ourselves(link) as server:
        await server.put(_key(link), None)


async def claim(base: Base, link: Link, room: str, seq: int, who: str) -> str:
    """Who holds an open task, now that `who` has asked for it. The server picks one for all."""
    task = history.message(base, room, seq)
    if task is None:
        raise Refusal("the task has been removed")
    key = f"task.{in_hex(room, records.global_id(task, link.machine))}"
    async with open_server(link) as server:
        holder = await server.create(key, f"{who}@{link.machine}".encode())
    return records.rename(holder.decode(errors="replace"), link.machine, link.machine)


async def carry(base: Base, lock: FileLock) -> None:
    """Be the folder's bridge, until it has no link or `lock` is no longer its lock."""
    async with open_hub_client(base) as hub:
        while (link := links.read(base)) and lock.is_in_place():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_Bridge(hub, link).run)
                while links.read(base) == link and lock.is_in_place():
                    await hub.folder_changed()
                nursery.cancel_scope.cancel()


class _Bridge:
    def __init__(self, hub: HubClient, link: Link) -> None:
        self._link = link
        self._hub = hub
        self._base = hub.base
        self._health = evolve(
            links.read_health(hub.base), pid=os.getpid(), problem=Health().problem
        )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._beat)
            await self._keep_connecting()

    def _note(self, problem: str | None = None) -> None:
        if problem is not None and problem != self._health.problem:
            log.info("the link is %s", f"down: {problem}" if problem else "up")
            self._health = evolve(self._health, problem=problem)
        try:
            if self._base.link.exists():  # A folder that is being deleted stays deleted.
                links.write_health(self._base, evolve(self._health, at=now()))
        except OSError as error:
            log.warning("cannot record the bridge's health: %s", explain(error))

    async def _beat(self) -> NoReturn:
        while True:
            self._note()
            await trio.sleep(_BEAT)

    async def _keep_connecting(self) -> NoReturn:
        pause = _FIRST_PAUSE
        while True:
            began = trio.current_time()
            try:
                await self._connect()
            except* (Refusal, OSError) as faults:
                first = faults.exceptions[0]
                self._note(explain(first) if isinstance(first, Refusal | OSError) else str(first))
            lasted = trio.current_time() - began > 3 * _LONGEST_PAUSE
            pause = _FIRST_PAUSE if lasted else min(1.5 * pause, _LONGEST_PAUSE)
            await trio.sleep(pause)

    async def _connect(self) -> None:
        async with _as_ourselves(self._link) as server, trio.open_nursery() as nursery:
            nursery.start_soon(self._tell_presence, server)
            nursery.start_soon(self._hear_presence, await server.watch("machine.*"))
            for room in self._link.rooms:
                await SharedRoom(self._hub, server, self._link, room).start(nursery)
            self._note("")

    async def _tell_presence(self, server: Server) -> NoReturn:
        told, when = None, 0
        while True:
            presence = await trio.to_thread.run_sync(records.describe, self._base, self._link)
            if presence != told or abs(now() - when) > PRESENCE_EVERY:
                await server.put(_key(self._link), records.encode(presence))
                told, when = presence, now()
            await trio.sleep(TICK)

    async def _hear_presence(self, reader: Reader) -> NoReturn:
        machines: dict[str, Machine] = {}
        while True:
            entry = await reader.next()
            try:
                origin = records.origin_of(entry.subject)
                machines.pop(origin, None)
                if entry.data and records.owner(entry.data) != self._link.id:
                    machines[origin] = records.read_presence(entry.data, origin, entry.time)
            except Refusal as fault:
                log.warning("skipped a machine's presence: %s", fault)
            if entry.last:
                self._health = evolve(self._health, machines=dict(machines))
                self._note()
