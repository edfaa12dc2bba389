"""What the hub owes a connection that is not keeping up."""

import socket

import pytest

from agent_rooms.hub.heartbeat import Heartbeat
from agent_rooms.hub.peer import Peer
from agent_rooms.hub.protocol import Subscription
from tests.support import Raw
from tests.support.rig import fill_room


@pytest.mark.parametrize("lag", ["has messages to catch up on", "has a full socket"])
async def test_a_slow_peer_is_told_of_changes_once(world, lag):
    fill_room(world.base.path, "general", 1)
    ours, theirs = socket.socketpair()
    world.sockets += [ours, theirs]
    for end in (ours, theirs):
        end.setblocking(False)
    peer, client = Peer(world.base, Heartbeat(world.home / "pulse"), ours, {}), Raw(theirs)
    if lag == "has a full socket":
        while not peer.writer.blocked:
            peer.writer.write(b'{"text": "%s"}\n' % (b"x" * 10_000))
    else:
        peer.subscribe(Subscription({"general": 0}), behind=["general"])

    peer.announce_change()
    peer.announce_change()

    async def end_when_caught_up():
        await peer.wait_caught_up()
        ours.shutdown(socket.SHUT_WR)

    world.nursery.start_soon(peer.keep_feeding)
    world.nursery.start_soon(end_when_caught_up)
    events = []
    while line := await client.read():
        events += [line["event"]] if "event" in line else []
    assert events == ["changed"]
