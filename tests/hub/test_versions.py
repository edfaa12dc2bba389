"""The protocol's number, `extra`, remote senders, and sessions that an upgrade has left behind."""

import os
import shutil

import pytest
import trio
import trio.testing
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.hub import hub_socket
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages.message import Draft
from agent_rooms.session import agent_records, locks
from agent_rooms.store.base import token
from agent_rooms.supervisor.inbox import inbox_items
from tests.support import Raw

EXTRA = {"task": "new", "nested": [1, 2.5, None, {"é": True}]}


def draft(text="hi", sender="script", kind="script", room="general", **more):
    return Draft(sender=sender, room=room, text=text, id=token(), since=now(), kind=kind, **more)


class StandIn:
    """Takes the seat and answers as a hub of another protocol does: ok, whatever the fields."""

    def __init__(self, world, protocol=2):
        self.world, self.protocol, self.sends = world, protocol, []
        self.our_socket = hub_socket.take_over(world.base, hub_socket.identify(world.base.socket))
        world.sockets.append(self.our_socket.listener)
        world.nursery.start_soon(self._accept)

    async def _accept(self):
        while True:
            await trio.lowlevel.wait_readable(self.our_socket.listener)
            connection, _ = self.our_socket.listener.accept()
            connection.setblocking(False)
            self.world.sockets.append(connection)
            self.world.nursery.start_soon(self._answer, Raw(connection))

    async def _answer(self, raw):
        status = {"pid": 1, "version": "0", "started": "", "connections": 1, "paused": []}
        stored = {"seq": 1, "at": 1, "ts": "", "id": "", "mentions": [], "watched": False}
        while request := await raw.read():
            if request["op"] == "send":
                self.sends.append(request["text"])
            await raw.write({"ok": True, "protocol": self.protocol, **status, **stored})


async def first_message(link):
    received = []

    async def receive(message):
        received.append(message)
        scope.cancel()

    with trio.CancelScope() as scope:
        await Feed(link, Subscription({"general": 0})).run(receive)
    return received[0]


async def test_extra_is_stored_and_forwarded_and_absent_when_empty(world):
    async with world.hub_client() as link:
        await link.send(draft())
        tail = world.raw()
        await tail.ask("tail")
        message, _ = await link.send(draft(extra=EXTRA))
        assert message.extra == (await tail.read())["extra"] == EXTRA
        history = (await world.raw().ask("history general"))["messages"]
    assert history == world.files()
    assert [data.get("extra", "absent") for data in history] == ["absent", EXTRA]


async def test_extra_is_refused_rather_than_changed(world):
    async with world.hub_client() as link:
        await link.send(draft(extra={"a": "é" * 2044}))
        for extra, cause in [
            ({"a": "é" * 2044 + "x"}, "4,097 bytes"),
            ({"a": float("nan")}, "NaN"),
            (["a"], "extra must be an object"),
        ]:
            with pytest.raises(UserError, match=cause):
                await link.request({"op": "say", "room": "general", "text": "t", "extra": extra})
        again = {"op": "say", "room": "general", "text": "t", "id": "1"}
        await link.request(again)
        with pytest.raises(UserError, match="another message"):
            await link.request(again | {"extra": EXTRA})
    assert world.stored() == ["hi", "t"]


async def test_a_reply_names_the_fields_that_were_ignored(world):
    async with world.hub_client() as link:
        said = await link.request({"op": "say", "room": "a", "text": "t", "size": 1, "colour": 2})
        assert said["ignored"] == ["colour", "size"]
        assert (await link.request({"op": "sync", "extra": EXTRA}))["ignored"] == ["extra"]
        assert "ignored" not in await link.request({"op": "say", "room": "a", "text": "t"})
        status = await link.status()
    assert (status.pid, status.protocol) == (os.getpid(), 3)


async def test_a_server_that_only_follows_replaces_an_older_hub(world):
    async with world.hub_client() as link:
        await link.send(draft())
    old = StandIn(world)
    async with open_hub_client(world.base, server=True) as link:
        await first_message(link)
        assert not old.our_socket.is_mine()


@pytest.mark.parametrize("server", [True, False])
@pytest.mark.parametrize(("protocol", "stays"), [(1, False), (2, False), (3, True), (4, True)])
async def test_only_an_older_hub_is_replaced(world, server, protocol, stays):
    other = StandIn(world, protocol)
    async with open_hub_client(world.base, server=server) as link:
        await link.send(draft())
        assert other.our_socket.is_mine() == stays
    assert (other.sends, world.stored()) == ((["hi"], []) if stays else ([], ["hi"]))


@pytest.mark.parametrize("version", [{}, {"v": 2}])
async def test_the_hub_refuses_an_older_session_and_serves_an_older_script(world, version):
    await world.agent("api")
    raw, key = world.raw(), agent_records.read(world.base, "api").key
    send = {"op": "send", "room": "general", "text": "hi", **version}
    subscribe = {"op": "subscribe", "rooms": {}, **version}
    for refused in (
        send | {"from": "api", "kind": "agent", "key": key},
        subscribe | {"agent": "api"},
    ):
        assert "restart the session" in (await raw.ask(refused))["error"]
    assert world.stored() == []
    for served in (send, send | {"from": "api@far", "kind": "agent"}, subscribe):
        assert (await raw.ask(served))["ok"]
    assert world.stored() == ["hi", "hi"]


async def test_an_older_session_is_listed_and_keeps_its_mentions(world):
    lead, api = await world.agents("lead", "api")
    await api.stop()
    agent_records.write(world.base, evolve(agent_records.read(world.base, "api"), version="0.3.0"))
    lock = locks.try_lock(world.base, "api")
    result = await lead.say("@api add the index", task="new")
    assert "@api: kept for later (its session must be restarted" in result
    assert "a mention wakes it" not in (await lead.call("list_agents")).split("\napi:")[1]
    assert [(row.kind, row.sender) for row in inbox_items(world.base)] == [("outdated", "api")]
    lock.release()
    api = await world.session()
    assert "add the index" in await api.call("register_name", name="api")
    assert inbox_items(world.base) == []


async def test_an_older_hub_that_wins_during_a_resend_is_not_given_extra(world):
    first, later = StandIn(world, 3), []

    async def answer(raw):
        await raw.read()
        status = {"pid": 1, "version": "0", "started": "", "connections": 1, "paused": []}
        await raw.write({"ok": True, "protocol": 3, **status})
        assert (await raw.read())["extra"] == EXTRA
        later.append(StandIn(world))

    first._answer = answer
    async with world.hub_client() as link:
        await link.send(draft(extra=EXTRA))
    assert later[0].sends == []
    assert [data["extra"] for data in world.files()] == [EXTRA]


@pytest.mark.parametrize(
    ("sender", "kind"), [("api@far", "agent"), ("human@far", "human"), ("script@far", "script")]
)
async def test_a_remote_name_sends_with_its_own_fields_and_no_key(world, sender, kind):
    await world.agent("api")
    sent = draft("@nobody", sender, kind, depth=7, brake="stop", mentions=("api", "web@far"))
    async with world.hub_client() as link:
        message, _ = await link.send(sent)
        assert (await link.send(sent))[0] == message == await first_message(link)


@pytest.mark.parametrize(
    ("sender", "room", "cause"),
    [
        ("api@far", "@web", "stay local"),
        ("api@far", "@api+web", "stay local"),
        ("api@", "general", "not a valid name"),
        ("api@far@away", "general", "not a valid name"),
        ("all@far", "general", "reserved"),
        ("human@far", "general", "cannot send as"),
    ],
)
async def test_what_a_remote_name_cannot_do(world, sender, room, cause):
    async with world.hub_client() as link:
        with pytest.raises(UserError, match=cause):
            await link.send(draft("t", sender, "agent", room))


async def test_everyone_who_waits_hears_that_the_folder_has_changed(world):
    world.base.agents.mkdir(parents=True)
    async with world.hub_client() as link, trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(link.folder_changed)
        await trio.testing.wait_all_tasks_blocked()
        assert len(nursery.child_tasks) == 2
        shutil.rmtree(world.base.path)
