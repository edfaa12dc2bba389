"""Several URLs, replicas, and the nodes that a cluster announces."""

import asyncio
import os

import pytest
import trio
from attrs import evolve

from agent_rooms.bridge import dialing, links, nodes, server
from agent_rooms.bridge.nodes import Node
from agent_rooms.bridge.server import STREAM, open_server
from agent_rooms.bridge.storage import BUCKET_STREAM
from agent_rooms.cli import machines as commands
from agent_rooms.store.base import Base
from tests.bridge.running import runner
from tests.bridge.sites import subject
from tests.support.cluster import open_cluster
from tests.support.network import Cable, open_nats


@pytest.fixture
def run(home, monkeypatch):
    return runner(home, monkeypatch)


async def replicas(nats):
    async def ask(js):
        return [(await js.stream_info(n)).config.num_replicas for n in (STREAM, BUCKET_STREAM)]

    return await nats.do(ask)


async def test_urls_are_arguments_or_a_list_and_one_that_answers_is_enough(net, run):
    async with open_nats(net.home / "gone") as gone:
        dead, live = gone.url, net.server.url
    said = await run("connect", f"{dead}, {live},", dead, "--machine", "a")
    assert f"Linked to {dead}, {live} as a" in said
    link = links.read(Base(net.home / "a"))
    assert (link.url, link.more_urls) == (dead, (live,))
    assert "must look like" in await run("connect", ",", "--machine", "a")
    assert "secret in the URL" in await run("connect", live, "x@127.0.0.1", "--machine", "a")


async def test_a_silent_node_does_not_hold_up_the_next(net):
    cable = await net.nursery.start(Cable(net.server).run)
    cable.cut = True
    link = links.Link(url=cable.url, more_urls=(net.server.url,), machine="a", id="a")
    with trio.fail_after(server.TIMEOUT - 1.5):
        async with open_server(link) as connected:
            assert connected.replicas == 1


async def test_a_request_that_is_dropped_is_sent_again_on_the_same_connection(net, monkeypatch):
    async with open_server(links.Link(url=net.server.url, machine="a", id="a")) as connected:
        get_msg, requests = connected._js.get_msg, []

        async def drop_the_first(*arguments):
            requests.append(arguments)
            if len(requests) == 1:
                await asyncio.Event().wait()
            return await get_msg(*arguments)

        monkeypatch.setattr(connected._js, "get_msg", drop_the_first)
        seq = await connected.publish(subject("a"), b"kept", 0)
        assert (await connected.get(seq=seq)).data == b"kept"


async def test_a_lone_server_says_why_it_has_no_replicas(net, run):
    connect = ("connect", net.server.url, "--machine", "a")
    assert "with 3 nodes up" in await run(*connect, "--replicas", 3)
    assert "warning" not in await run(*connect)
    assert "is not in a cluster" in await run(*connect, "--replicas", 3)
    assert links.read(Base(net.home / "a")).replicas == 1


async def test_replicas_are_advised_and_raised_and_discovered_nodes_are_used(net, run):
    async with open_cluster(net.home / "cluster") as cluster:
        base, connect = Base(net.home / "a"), ("connect", cluster.urls[0], "--machine", "a")
        assert "again with --replicas 3" in await run(*connect)
        a = await net.site("b", url=cluster.urls[0])
        assert any("--replicas 3" in text for _, text in commands.findings(a.base))
        await a.stop()
        assert "cannot have 5 replicas" in await run(*connect, "--replicas", 5)
        assert "warning" not in await run(*connect, "--replicas", 3)
        await cluster.settle()
        assert "warning" not in await run(*connect)
        assert await replicas(cluster) == [3, 3]
        await cluster.nodes[0].kill()
        # The command stored the nodes in one folder, and a bridge in the other.
        for folder in (base, a.base):
            link = links.read(folder)
            node, connection = await dialing.dial(link, nodes.known(folder, link), server.TIMEOUT)
            await dialing.hang_up(connection)
            assert node.url in cluster.urls[1:]


@pytest.mark.skipif(not os.environ.get("AGENT_ROOMS_TEST_SLOW"), reason="it waits for elections")
@pytest.mark.parametrize("leads", [STREAM, BUCKET_STREAM, None])
async def test_messages_cross_again_after_the_only_given_node_is_killed(net, run, leads):
    async with open_cluster(net.home / "cluster") as cluster:
        assert "Linked" in await run("connect", *cluster.urls, "--machine", "x", "--replicas", 3)
        await cluster.settle()
        victim = await cluster.leader(leads)
        b, c = [await net.site(name, url=victim.url) for name in "bc"]
        await b.say("before")
        await c.gets("before")
        await victim.kill()
        killed = trio.current_time()
        await b.say("there")
        await c.say("back")
        with trio.fail_after(20):
            await c.gets("there")
            await b.gets("back")
        print(f"crossed again after {trio.current_time() - killed:.1f} s")
        assert sorted(b.texts()) == sorted(c.texts()) == ["back", "before", "there"]


def test_an_announced_address_has_to_show_the_name_that_was_given():
    announced = ["10.0.0.2:4222", "[fd00::3]:4222", "c.invalid:4222", "x@bad:1", "bad/path"]
    assert nodes.announced_by(Node("tls://a.invalid:4222"), announced) == (
        Node("tls://10.0.0.2:4222", "a.invalid"),
        Node("tls://[fd00::3]:4222", "a.invalid"),
        Node("tls://c.invalid:4222"),
    )
    assert nodes.announced_by(Node("tls://10.0.0.1:4222"), announced)[0].tls_name == ""


def test_a_secret_goes_to_no_node_of_an_earlier_link_and_does_not_leave_a_tunnel(base):
    link = links.Link(url="nats://127.0.0.1:1", machine="a", id="a")
    links.write(base, link)
    far = Node("nats://far.invalid:4222")  # Nothing is contacted.
    nodes.remember(base, link, (Node(link.url), far))
    assert nodes.known(base, link) == [Node(link.url), far]
    assert far not in nodes.known(base, evolve(link, url="nats://127.0.0.1:2"))
    assert far not in nodes.known(base, evolve(link, token="secret"))
    assert far in nodes.known(base, evolve(link, token="secret", no_tls=True))
    (links.folder(base) / "nodes.json").write_text("{")
    assert nodes.known(base, link) == [Node(link.url)]
