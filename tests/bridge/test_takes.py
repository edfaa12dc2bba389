"""A take that the server has stored belongs to its taker, even if the taker never heard so."""

import pytest
import trio

from agent_rooms.bridge import bridge, links, takes
from agent_rooms.bridge.records import in_hex
from agent_rooms.bridge.server import BUCKET
from tests.support import settled
from tests.support.network import until
from tests.support.turns import idle_agents, states


async def relay_until_a_take(server, task_status):
    """Relay to the server, but hang up in place of passing on its answer to a take."""

    async def relay(near):
        is_take_sent = False

        async def upward():
            nonlocal is_take_sent
            async for data in near:
                is_take_sent |= f"PUB $KV.{BUCKET}.task.".encode() in data
                await far.send_all(data)
            both.cancel_scope.cancel()

        far = await trio.open_tcp_stream("127.0.0.1", server.port)
        async with far, trio.open_nursery() as both:
            both.start_soon(upward)
            async for data in far:
                if is_take_sent:
                    break
                await near.send_all(data)
            both.cancel_scope.cancel()

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(f"nats://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
    await trio.serve_listeners(relay, listeners)


async def test_a_take_whose_answer_never_came_is_completed_when_the_link_is_back(net, monkeypatch):
    monkeypatch.setattr(takes, "GRACE", 0)
    a, b = await net.sites("a", "b")
    (api,) = await idle_agents(a.world(), "api")
    await b.say("tidy up", by="lead", task="new")
    await a.gets("tidy up")
    await a.stop()
    a.relink(url=await net.nursery.start(relay_until_a_take, net.server))
    take = {"room": "general", "text": "mine", "task": "taken", "reply_to": 1}
    assert "you will be told" in await api.refusal("send_message", **take)
    a.relink(url=net.server.url)
    await a.start()
    await api.push_with("You hold task 1 after all")
    await until(lambda: states(b) == [("taken", ("api@a",))])
    await api.say("tidied", task="done", reply_to=1)
    await until(lambda: states(b) == [("done", ())])


@pytest.mark.parametrize("taker", ["api", "human"])
async def test_a_take_is_completed_once_and_only_by_its_own_machine(net, monkeypatch, taker):
    monkeypatch.setattr(takes, "GRACE", 0)
    a, b = await net.sites("a", "b")
    for site in (a, b):
        site.agent("api")
    odd = (await b.say("odd", by="lead", task="new")).message
    await b.say("tidy up", by="lead", task="new")
    await a.gets("tidy up")

    async def put_junk(js):
        key = f"task.{in_hex('general', f'b:{odd.at}')}"
        await (await js.key_value(BUCKET)).put(key, b"not a name@a")

    await net.server.do(put_junk)
    await bridge.claim(a.base, links.read(a.base), "general", 2, taker)  # And then the taker dies.
    await until(lambda: len(b.messages()) == 4)
    await a.stop()
    await a.start()
    await a.say("later")
    await b.gets("later")
    assert [m.sender for m in b.messages() if m.step == "taken"] == [f"{taker}@a"]
    assert states(a) == [("open", ()), ("taken", (taker,))]


async def test_an_ordinary_take_is_left_to_its_taker(net):
    a, b = await net.sites("a", "b")
    await b.say("tidy up", by="lead", task="new")
    await a.gets("tidy up")
    await a.say("mine", task="taken", reply_to=1)
    await b.gets("mine")
    await settled()
    assert a.texts() == ["tidy up", "mine"]
