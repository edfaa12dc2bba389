"""A message that the server will never take is reported once, and holds nothing up."""

import pytest

from agent_rooms.bridge.server import STREAM, SUBJECTS
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.support.network import open_nats, until
from tests.support.turns import idle_agents, tick

LARGE = "x" * 20_000
LIMITS = {
    "server": "max_payload: 16384",
    "account": """
        accounts { A { jetstream: enabled, limits { max_payload: 16384 }, users: [{user: u}] } }
        no_auth_user: u
    """,
}


async def limit_stream(net, size=16_384):
    subjects = [f"{SUBJECTS}.>"]
    await net.server.do(lambda js: js.add_stream(name=STREAM, subjects=subjects, max_msg_size=size))


def notices(site):
    return [message for message in site.messages() if message.is_notice]


@pytest.mark.parametrize("whose", ["stream", *LIMITS])
async def test_an_agent_is_told_once_and_the_rest_cross_even_after_restarts(net, whose):
    (net.home / "small.conf").write_text(LIMITS.get(whose, ""))
    async with open_nats(net.home / "small", "-js", "-c", net.home / "small.conf") as net.server:
        if whose == "stream":
            await limit_stream(net)
        a, b = await net.sites("a", "b")
        api, web = await idle_agents(a.world(), "api", "web")
        await api.say(LARGE)
        assert "shorter parts" in (await api.push_with("did not reach the other")).content
        await until(b.messages)
        await a.stop()
        await net.server.do(lambda js: js.purge_stream(STREAM))  # So that all is published again.
        await api.say("next")
        await a.start(wait=False)
        await b.gets("next")
    stand_in, _ = b.messages()
    assert (stand_in.sender, "20,000 characters was too large" in stand_in.text) == ("api@a", True)
    assert (len(notices(a)), len(api.pushes), web.pushes, inbox_items(a.base)) == (1, 1, [], [])


@pytest.mark.parametrize("sender", ["human", "script", "departed"])
async def test_the_user_is_told_when_no_agent_here_sent_it(net, alerts, sender):
    await limit_stream(net)
    a, b = await net.sites("a", "b")
    await a.say(LARGE, by=sender)
    await a.say("next")
    await b.gets("next")
    (row,) = inbox_items(a.base)
    assert "did not reach the other machines" in row.text
    assert "--dismiss" in row.command
    await tick()
    assert ([folder for folder, _ in alerts], inbox_items(b.base)) == (["a"], [])


async def test_a_result_that_is_too_large_still_ends_its_task_everywhere(net):
    await limit_stream(net)
    a, b = await net.sites("a", "b")
    await b.say("dump it", by="lead", task="new")
    await a.gets("dump it")
    await a.say(LARGE, task="done", reply_to=1)
    await until(lambda: len(b.messages()) == 2)
    (task,) = task_lookup.every(b.base, "general")
    assert (task.state, task.results[0].mentions) == ("done", ("lead",))


async def test_if_not_even_a_stand_in_fits_the_others_hear_of_a_gap(net):
    await limit_stream(net, 2000)
    a, b = await net.sites("a", "b")
    await a.say("short", extra={"note": "x" * 3000})
    await until(lambda: notices(a))
    await a.stop()
    await a.start()
    await a.say("next")
    await b.gets("next")
    assert ("never arrived" in b.texts()[0], len(b.texts()), len(notices(a))) == (True, 2, 1)
