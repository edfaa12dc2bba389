"""Machines in this process: real folders, hubs and bridges, on a real NATS server."""

import json
import os

import trio
from attrs import evolve

from agent_rooms.bridge import bridge, bridge_process, links, machines
from agent_rooms.bridge.records import in_hex
from agent_rooms.bridge.server import STREAM, SUBJECTS
from agent_rooms.clock import now
from agent_rooms.delivery.position import ReadPosition
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from tests.support import World
from tests.support.network import until


def subject(machine, room="general"):
    return f"{SUBJECTS}.{in_hex(room, machine)}"


def record(text="hi", **fields):
    """A good record, but for `fields`."""
    good = {"machine": "stranger", "at": now(), "from": "eve", "kind": "agent", "text": text}
    return json.dumps(good | fields).encode()


class Site:
    def __init__(self, net, folder):
        self.net = net
        self.base = Base(net.home / folder)
        self.hub = None
        self.held = []
        self._scope = self.ended = None

    async def keep_hub(self, task_status):
        try:
            async with open_hub_client(self.base, server=True) as self.hub:
                await self.hub.status()
                task_status.started()
                await trio.sleep_forever()
        finally:
            for lock in self.held:
                lock.release()

    def relink(self, **changes):
        links.write(self.base, evolve(links.read(self.base), **changes))

    def share(self, room):
        link, head = links.read(self.base), RoomLog(self.base, room).head().at
        self.relink(rooms=link.rooms | {room: head}, shared_at=link.shared_at | {room: now()})

    async def start(self, *, wait=True):
        async def carry(task_status):
            lock = await bridge_process.wait_for_lock(self.base)
            try:
                with self._scope:
                    task_status.started()
                    await bridge.carry(self.base, lock)
            finally:
                lock.release()
                self.ended.set()

        self._scope, self.ended = trio.CancelScope(), trio.Event()
        await self.net.nursery.start(carry)
        if wait:
            await self.up()

    async def stop(self):
        self._scope.cancel()
        await self.ended.wait()

    async def up(self):
        await until(lambda: not machines.link_problem(self.base))

    async def down(self, why):
        await until(lambda: why in machines.link_problem(self.base))

    def world(self):
        """Return a world in which whole sessions can be started on this machine."""
        world = World(self.net.home, self.net.nursery)
        world.base = self.base
        return world

    def agent(self, name, *rooms, notify="all"):
        """A live agent, as far as the files can tell."""
        self.held += filter(None, [locks.try_lock(self.base, name)])
        rooms = rooms or ("general",)
        positions = {room: ReadPosition(notify=notify) for room in rooms}
        agent_record = AgentRecord(
            name=name, pid=os.getpid(), rooms=rooms, registered_at="", positions=positions
        )
        agent_records.write(
            self.base, evolve(agent_record, key="key", reach="channel", project="/secret")
        )

    async def sees(self, *names):
        await until(lambda: {a.name for a in machines.remote_agents(self.base)} >= set(names))

    async def say(self, text, by="api", room="general", task=None, **more):
        kind = more.pop("kind", by if by in ("human", "script") else "agent")
        draft = Draft(sender=by, kind=kind, room=room, text=text, key="key", **more).as_step(task)
        return await sending.send(self.hub, draft)

    def messages(self, room="general"):
        return list(RoomLog(self.base, room).oldest_first())

    def texts(self, room="general"):
        return [message.text for message in self.messages(room)]

    async def gets(self, text, room="general"):
        return await until(lambda: next((m for m in self.messages(room) if m.text == text), None))


class Net:
    def __init__(self, home, server, nursery):
        self.home = home
        self.server = server
        self.nursery = nursery

    def folder(self, folder, machine=None, *rooms, url=None):
        """Return a machine that is linked, and on which nothing runs yet."""
        site = Site(self, folder)
        link = links.Link(
            url=url or self.server.url,
            machine=machine or folder,
            id=links.machine_id(site.base),
            rooms=dict.fromkeys(rooms or ["general"], 0),
        )
        links.write(site.base, link)
        return site

    async def site(self, machine, *rooms, folder=None, url=None, start=True):
        site = self.folder(folder or machine, machine, *rooms, url=url)
        await self.nursery.start(site.keep_hub)
        if start:
            await site.start()
        return site

    async def sites(self, *names):
        return [await self.site(name) for name in names]

    async def publish(self, *records, on=None, headers=None):
        async def work(js):
            for data in records:
                await js.publish(on or subject("far"), data, headers=headers)

        await self.server.do(work)

    async def stored(self):
        return (await self.server.do(lambda js: js.stream_info(STREAM))).state
