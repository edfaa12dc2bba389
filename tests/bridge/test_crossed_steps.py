"""Steps that cross while the link is down, between real sessions on two machines."""

import pytest

from agent_rooms.common.errors import UserError
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.open_work import OpenWork
from tests.support.network import until
from tests.support.turns import begin_turn, idle_agents, states

DROPPED = ("dropped", ())


@pytest.fixture
async def team(net):
    """Machines a and b, then lead and db, which are on a, and api and web, which are on b."""
    a, b = await net.sites("a", "b")
    agents = await idle_agents(a.world(), "lead", "db") + await idle_agents(b.world(), "api", "web")
    await a.sees("api@b", "web@b")
    await b.sees("lead@a")
    await agents[0].say("build it", task="new", to=["api"])
    await b.gets("build it")
    return a, b, *agents


async def agree(sites, expected):
    await until(lambda: all(states(site.world()) == expected for site in sites))


def listed_by_a_forgetful_index(site):
    work = OpenWork()
    for message in site.messages():
        work = OpenWork(work.keep())
        work.add(message)
    return work.tasks


async def test_a_cancellation_that_crosses_the_result_stops_the_queue_everywhere(team):
    a, b, lead, _, api, web = team
    await lead.say("deploy it", task="new", to=["web"], after=1)
    await b.gets("deploy it")
    await b.stop()
    await lead.say("never mind", task="dropped", reply_to=1)
    await api.say("it is built", task="done", reply_to=1)
    await begin_turn(web, "deploy it")
    await b.start()
    told = await web.push_with("Do no more on it")
    assert "still owe" not in told.content
    await lead.push_with("it is built")
    await agree((a, b), [DROPPED, DROPPED])
    for site in (a, b):
        first, _ = task_lookup.every(site.base, "general")
        assert [result.text for result in first.results] == ["it is built"]
        assert listed_by_a_forgetful_index(site) == []


async def test_the_new_holder_is_told_when_the_result_wins_over_an_assign(team):
    a, b, lead, db, api, _ = team
    await b.stop()
    await lead.say("take over", task="assign", reply_to=1, to=["db"])
    await begin_turn(db, "take over")
    await api.say("it is built", task="done", reply_to=1)
    await b.start()
    await db.push_with("You no longer owe this task")
    await b.gets("take over")
    await agree((a, b), [("done", ())])


async def test_a_task_that_is_queued_across_a_drop_is_dropped_and_its_asker_is_told(team):
    a, b, lead, _, _, web = team
    await b.stop()
    await lead.say("never mind", task="dropped", reply_to=1)
    await web.say("test it", task="new", to=["db"], after=1)
    await b.start()
    await web.push_with("a task that it comes after was dropped")
    await agree((a, b), [DROPPED, DROPPED])
    await until(lambda: listed_by_a_forgetful_index(a) == [])


async def test_a_task_whose_earlier_one_is_dropped_while_it_is_sent_does_not_start(team):
    a, *_ = team
    draft = Draft(sender="human", kind="human", room="general", text="@db deploy").as_step(
        "new", [1]
    )
    to = await sending.address(a.base, draft)
    await a.say("never mind", by="human", task="dropped", reply_to=1)
    with pytest.raises(UserError, match="Too late: a task that it comes after has been dropped"):
        await sending.send(a.hub, draft, to)
    assert states(a.world()) == [DROPPED, DROPPED]
