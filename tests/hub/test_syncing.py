"""What is synced before a send is acknowledged, and what a slow or failing sync does."""

import errno
import os
import threading

import pytest
import trio

from agent_rooms.brakes import pauses
from agent_rooms.hub import heartbeat, hub_socket
from agent_rooms.rooms import pins
from tests.support import texts


class Disk:
    """Stands in for `os.fsync`. It records each path, and can block or fail."""

    def __init__(self):
        self.synced, self.fails = [], lambda path: False
        self.blocks, self.free, self.is_blocked = lambda path: False, threading.Event(), False

    def fsync(self, fd):
        path = os.readlink(f"/proc/self/fd/{fd}")
        if self.blocks(path):
            self.is_blocked = True
            self.free.wait()
        if self.fails(path):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        self.synced.append(path)

    async def until_blocked(self):
        while not self.is_blocked:
            await trio.sleep(0.001)


@pytest.fixture
def disk(monkeypatch):
    if not os.path.exists("/proc/self/fd"):
        pytest.skip("needs /proc")
    disk = Disk()
    monkeypatch.setattr(os, "fsync", disk.fsync)
    yield disk
    disk.free.set()


def is_a_message(path):
    return "/tmp/commit-" in path


def is_the_room(path):
    return path.endswith("/rooms/general")


async def test_a_file_is_synced_before_its_link_and_the_folder_after(world, disk, monkeypatch):
    lead, link = await world.agent("lead"), os.link
    monkeypatch.setattr(os, "link", lambda *paths: (disk.synced.append("link"), link(*paths)))
    disk.synced.clear()
    await lead.say("hi")
    message, linked, room, rooms, base = [p for p in disk.synced if "/file-" not in p][:5]
    assert is_a_message(message)
    assert (linked, room) == ("link", f"{world.base.rooms}/general")
    assert (rooms, base) == (str(world.base.rooms), str(world.base.path))


@pytest.mark.parametrize("slow", [is_a_message, is_the_room, lambda path: True])
@pytest.mark.stress
async def test_a_sync_of_several_seconds_causes_no_election_and_holds_up_no_read(world, disk, slow):
    lead, api, web = await world.agents("lead", "api", "web")  # The first is the hub.
    lead.waits_for_the_disk = api.waits_for_the_disk = False
    await web.say("@lead @api earlier")
    await api.push_with("earlier")
    hub = hub_socket.identify(world.base.socket)
    disk.blocks = slow
    async with trio.open_nursery() as nursery:
        try:
            nursery.start_soon(web.say, "@api later")
            await disk.until_blocked()
            for reader in (lead, api):
                assert "earlier" in await reader.call("read_history", room="general", before=2)
                assert "web" in await reader.call("list_agents")
            await lead.call("wait_for_messages", timeout=0)
            assert await lead.hook("PostToolUse") == {}
            tail = world.raw()
            await tail.ask({"op": "subscribe", "rooms": {"general": 0}})
            assert (await tail.read())["text"] == "@lead @api earlier"
            assert await tail.ask({"op": "sync"}) == {"ok": True}
            await trio.sleep(3 * heartbeat.DEADLINE)
            assert nursery.child_tasks, "the send was acknowledged before its sync"
            assert not any("later" in text for text in texts(api))
        finally:
            disk.free.set()
    await api.push_with("later")
    assert (await tail.read())["text"] == "@api later"
    assert hub_socket.identify(world.base.socket) == hub


async def test_sends_that_wait_for_one_sync_share_the_next(world, disk):
    await (await world.agent("lead")).say("first")
    first, *others = [world.raw() for _ in range(9)]
    disk.blocks = is_the_room
    await first.write("say general 0")
    await disk.until_blocked()
    for number, raw in enumerate(others, 1):
        await raw.write(f"say general {number}")
    for _ in range(3):  # By now the hub has read every line above.
        await world.raw().ask("status")
    disk.synced.clear()
    disk.free.set()
    assert sorted([(await raw.read())["seq"] for raw in (first, *others)]) == list(range(2, 11))
    assert sum(map(is_the_room, disk.synced)) == 2


@pytest.mark.parametrize("failing", [is_a_message, is_the_room])
async def test_a_failed_sync_fails_the_send_and_stores_nothing(world, disk, failing):
    lead, api = await world.agents("lead", "api")
    disk.fails = failing
    refusal = await lead.refusal("send_message", room="general", text="@api lost")
    assert refusal == "Not sent. Input/output error"
    disk.fails = lambda path: False
    await lead.say("@api kept")
    await api.push_with("kept")
    assert world.stored() == texts(api) == ["@api kept"]


async def test_a_resent_message_is_synced_before_it_is_acknowledged(world, disk):
    await world.agent("lead")
    request, raw = {"op": "send", "room": "general", "text": "t", "id": "1"}, world.raw()
    await raw.ask(request)
    disk.fails = is_the_room
    assert not (await raw.ask(request))["ok"]
    disk.fails = lambda path: False
    assert (await raw.ask(request))["seq"] == 1
    assert world.stored() == ["t"]


async def test_agent_files_pins_and_pauses_are_synced_before_their_rename(world, disk, monkeypatch):
    renamed, replace = {}, os.replace

    def watch(source, target):
        renamed[os.path.relpath(target, world.base.path)] = str(source) in disk.synced
        replace(source, target)

    monkeypatch.setattr(os, "replace", watch)
    await world.agent("lead")
    pins.write(world.base, "general", "No force pushes.")
    pauses.pause(world.base, None)
    assert all(renamed[path] for path in ("agents/lead.json", "pins/general.json", "paused/@all"))
