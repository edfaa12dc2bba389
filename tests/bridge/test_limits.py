"""Servers with limits on size, and networks with a limit on speed."""

import os
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio

from agent_rooms.bridge import connection, links, machines, server
from agent_rooms.bridge.server import STREAM, SUBJECTS, TooLarge, open_server
from agent_rooms.common.errors import UserError
from tests.bridge.running import runner
from tests.bridge.sites import subject
from tests.support.network import Cable, open_nats, until

LIMIT = 16384


@asynccontextmanager
async def open_account(home, settings):
    """Start a server that puts every client into one account, which has `settings`."""
    (home / "account.conf").write_text(
        f"accounts {{ A {{ users: [{{user: u, password: p}}], {settings} }} }}\nno_auth_user: u\n"
    )
    async with open_nats(home / "account", "-js", "-c", home / "account.conf") as nats:
        yield nats


@asynccontextmanager
async def small_account(net):
    async with open_account(net.home, f"jetstream: on, limits {{ max_payload: {LIMIT} }}") as nats:
        yield nats


@asynccontextmanager
async def small_stream(net):
    settings = {"name": STREAM, "subjects": [f"{SUBJECTS}.>"], "max_msg_size": LIMIT}
    await net.server.do(lambda js: js.add_stream(**settings))
    yield net.server


def link_to(url):
    return links.Link(url=url, machine="a", id="a")


def outages(caplog):
    return [line for line in caplog.messages if "the link is down" in line]


@pytest.mark.parametrize("limited", [small_account, small_stream])
async def test_a_record_over_the_limit_is_refused_and_the_connection_stays_good(net, limited):
    async with limited(net) as nats, open_server(link_to(nats.url)) as connected:
        for size in (LIMIT - 10, 3 * LIMIT):  # The first is over only with its header.
            with pytest.raises(TooLarge) as refused:
                await connected.publish(subject("a"), b"x" * size, 0)
            assert refused.value.limit == LIMIT
        seq = await connected.publish(subject("a"), b"x" * (LIMIT - 200), 0)
        assert len((await connected.get(seq=seq)).data) == LIMIT - 200


@pytest.mark.parametrize("limited", [small_account, small_stream])
async def test_a_message_over_the_limit_leaves_the_link_up(net, limited, caplog):
    caplog.set_level("INFO")
    async with limited(net) as nats:
        a, b = [await net.site(name, url=nats.url) for name in "ab"]
        await a.say("x" * 20_000)
        await a.say("next")
        await b.gets("next")
        assert outages(caplog) == []


async def test_a_presence_over_the_limit_leaves_the_link_up(net, caplog):
    caplog.set_level("INFO")
    async with open_account(net.home, "jetstream: on, limits { max_payload: 1024 }") as nats:
        a, b = await net.site("a", url=nats.url, start=False), await net.site("b", url=nats.url)
        for number in range(30):
            a.agent(f"agent{number}")
        await a.start()
        await until(lambda: "shares #general" in machines.summary(b.base)[-1])
        assert "not told of our agents" in caplog.text
        assert outages(caplog) == []


@pytest.mark.parametrize(
    ("limits", "outcome"),
    [
        ("max_file: 1G", "Linked"),
        ("max_file: 10M", "has no room for 64 MiB"),
        ("max_file: 1G, disk_max_stream_bytes: 10M", "has no room for 64 MiB"),
    ],
)
async def test_an_account_that_requires_a_size(net, monkeypatch, limits, outcome):
    run = runner(net.home, monkeypatch)
    async with open_account(
        net.home, f"jetstream {{ max_bytes_required: true, {limits} }}"
    ) as nats:
        assert outcome in await run("connect", nats.url, "--machine", "a")
        if outcome != "Linked":
            smaller = {"name": STREAM, "subjects": [f"{SUBJECTS}.>"], "max_bytes": 2**20}
            await nats.do(lambda js: js.add_stream(**smaller))
            assert "Linked" in await run("connect", nats.url, "--machine", "a")


async def open_slow_relay(net, rate):
    """Return the URL of a relay to the server that carries `rate` bytes a second each way."""

    async def pump(source, sink, scope):
        with suppress(trio.BrokenResourceError):
            while data := await source.receive_some(rate // 20):
                await trio.sleep(len(data) / rate)
                await sink.send_all(data)
        scope.cancel()

    async def relay(near):
        far = await trio.open_tcp_stream("127.0.0.1", net.server.port)
        async with far, trio.open_nursery() as both:
            both.start_soon(pump, near, far, both.cancel_scope)
            both.start_soon(pump, far, near, both.cancel_scope)

    [listener] = await net.nursery.start(partial(trio.serve_tcp, relay, 0, host="127.0.0.1"))
    return f"nats://127.0.0.1:{listener.socket.getsockname()[1]}"


async def test_a_record_may_take_longer_than_the_timeout_in_each_direction(net, monkeypatch):
    monkeypatch.setattr(server, "TIMEOUT", 0.5)
    data = b"x" * 300_000
    async with open_server(link_to(await open_slow_relay(net, 200_000))) as connected:
        await connected.publish(subject("a"), data, 0)
        assert (await (await connected.follow(subject("a"))).next()).data == data


async def test_a_large_record_on_a_dead_network_is_given_up(net, monkeypatch):
    monkeypatch.setattr(server, "TIMEOUT", 0.5)
    cable = await net.nursery.start(Cable(net.server).run)
    async with open_server(link_to(cable.url)) as connected:
        cable.cut = True
        with pytest.raises(UserError, match="did not answer"):
            await connected.publish(subject("a"), b"x" * connection.SLOWEST, 0)


@pytest.mark.skipif(not os.environ.get("AGENT_ROOMS_TEST_SLOW"), reason="it takes half a minute")
async def test_the_largest_message_crosses_a_slow_network_with_the_link_up(net, caplog):
    caplog.set_level("INFO")
    url = await open_slow_relay(net, 16_000)
    a, b = [await net.site(name, url=url) for name in "ab"]
    await a.say(text := "😀" * 32_000)
    await b.say("the other way")
    await a.say("next")
    began = trio.current_time()
    await b.gets("next")
    print(f"crossed after {trio.current_time() - began:.1f} s")
    await a.gets("the other way")
    assert text in b.texts()
    assert outages(caplog) == []
