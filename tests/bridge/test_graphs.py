"""Task graphs, checks and offers, between real sessions on two machines."""

import json

import pytest

from agent_rooms.checks import setting
from agent_rooms.common.git import repository
from agent_rooms.common.times import MINUTE
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.work_facts import facts_of
from tests.support import settled
from tests.support.network import until
from tests.support.repositories import Repo
from tests.support.turns import begin_turn, end_turn, idle_agents, standings, tick


@pytest.fixture
async def team(net):
    """Machines a and b, then lead and db, which are on a, and api and web, which are on b."""
    a, b = await net.sites("a", "b")
    agents = await idle_agents(a.world(), "lead", "db") + await idle_agents(b.world(), "api", "web")
    await a.sees("api@b", "web@b")
    await b.sees("lead@a", "db@a")
    return a, b, *agents


async def seq_of(site, text):
    return (await site.gets(text)).seq


async def queues_agree(sites, expected):
    """`expected` has, for each unfinished task's text, the texts of those that it waits for."""

    def queues(site):
        texts = {message.seq: message.text for message in site.messages()}
        tasks = task_lookup.unfinished(site.base, "general")
        return {task.message.text: {texts[seq] for seq in task.behind} for task in tasks}

    await until(lambda: all(queues(site) == expected for site in sites))
    await settled()


async def test_a_task_comes_after_tasks_of_two_machines(team):
    a, b, lead, db, api, web = team
    await b.stop()
    await lead.say("the server", task="new", to=["api"])
    await api.say("the tables", task="new", to=["db"])
    await b.start()
    await lead.say("join them", task="new", to=["web"], after=[1, await seq_of(a, "the tables")])
    both = {"the server": set(), "the tables": set(), "join them": {"the server", "the tables"}}
    await queues_agree((a, b), both)
    await api.say("Server ready.", task="done", reply_to=await seq_of(b, "the server"))
    await queues_agree((a, b), {"the tables": set(), "join them": {"the tables"}})
    assert web.pushes == []
    await db.say("Tables ready.", task="done", reply_to=2)
    text = await begin_turn(web, "join them")
    assert "Server ready." in text and "Tables ready." in text


async def test_a_remote_check_fails_and_then_passes_and_only_its_verdict_crosses(net, team):
    a, b, lead, *_ = team
    own = Repo(net.home / "shop").worktree("qa")
    command = 'until [ -e "$HOME/go" ]; do sleep 0.02; done; cat secret.txt; test -e fixed'
    setting.write(b.base, repository(str(own.path)), command, MINUTE)
    qa = await own.agent(b.world(), "qa")
    await a.sees("qa@b")
    await lead.say("build it", task="new", to=["qa"])
    await begin_turn(qa, "build it")
    own.commit("secret.txt", "hunter2")
    await qa.say("Built.", task="done", reply_to=1)
    await end_turn(qa)
    await until(lambda: standings(a.world()) == {"qa@b": "checking"})
    (net.home / "go").touch()
    await begin_turn(qa, "hunter2")
    await until(lambda: standings(a.world()) != {"qa@b": "checking"})
    commit = own.commit("fixed")
    await qa.say("Fixed.", task="done", reply_to=1)
    assert f"qa@{commit[:7]}, check passed): Fixed." in await begin_turn(lead, "Fixed.")
    (result,) = task_lookup.every(a.base, "general")[0].results
    facts = {"branch": "qa", "commit": commit, "uncommitted": 0, "check": "passed"}
    assert (facts_of(result), len(lead.pushes)) == (facts, 1)
    crossed = json.dumps(a.world().files()).encode()
    crossed += b"".join(p.read_bytes() for p in (net.home / "nats").rglob("*.blk"))
    assert crossed.count(b"Built.") > 1
    assert not any(word in crossed for word in (b"hunter2", b"secret.txt", bytes(own.path)))


async def test_a_part_that_a_remote_holder_gives_up_holds_the_queue_everywhere(team):
    a, b, lead, db, api, web = team
    await lead.say("build it", task="new", to=["api", "db"])
    await lead.say("test it", task="new", to=["web"], after=1)
    await b.gets("test it")
    await db.say("Tables ready.", task="done", reply_to=1)
    await b.gets("Tables ready.")
    await api.say("No access.", task="dropped", reply_to=1)
    assert "lacks the part of api@b" in await begin_turn(lead, "No access.")
    await queues_agree((a, b), {"test it": {"build it"}})
    assert web.pushes == []
    await lead.say("Do its part.", task="assign", reply_to=1, to=["db"])
    await db.say("Server ready.", task="done", reply_to=1)
    text = await begin_turn(web, "test it")
    assert "Tables ready." in text and "Server ready." in text


@pytest.mark.parametrize("crosses", [False, True])
async def test_a_reopening_holds_back_a_task_on_the_other_machine(team, crosses):
    a, b, lead, db, api, web = team
    await lead.say("the tables", task="new", to=["db"])
    await lead.say("the server", task="new", to=["api"])
    await lead.say("join them", task="new", to=["web"], after=[1, 2])
    await db.say("Tables ready.", task="done", reply_to=1)
    await b.gets("Tables ready.")
    await b.stop()
    assert "Task 3 waits" in await lead.say("No index.", task="assign", reply_to=1, to=["db"])
    if crosses:
        await api.say("Server ready.", task="done", reply_to=2)
        await begin_turn(web, "join them")
    await b.start()
    if crosses:
        await begin_turn(web, "Stop work on this task for now")
    else:
        await b.gets("No index.")
        await api.say("Server ready.", task="done", reply_to=2)
    await queues_agree((a, b), {"the tables": set(), "join them": {"the tables"}})
    assert len(web.pushes) == 2 * crosses
    await db.say("Index added.", task="done", reply_to=1)
    text = await begin_turn(web, "Index added.")
    assert "join them" in text and "You owe these tasks" not in text


async def test_a_remote_task_that_had_started_goes_on_after_a_reopening(team):
    a, b, lead, db, _, web = team
    await lead.say("the tables", task="new", to=["db"])
    await lead.say("the form", task="new", to=["web"], after=1)
    await db.say("Tables ready.", task="done", reply_to=1)
    await begin_turn(web, "the form")
    await lead.say("No index.", task="assign", reply_to=1, to=["db"])
    await queues_agree((a, b), {"the tables": set(), "the form": set()})
    assert len(web.pushes) == 1


async def test_an_open_task_wakes_one_agent_on_each_machine(team):
    a, b, lead, db, api, web = team
    (qa,) = await idle_agents(a.world(), "qa")
    await lead.say("a job", task="new")
    await begin_turn(db, "a job")
    await begin_turn(api, "a job")
    await tick(seconds=0)
    await api.say("Mine.", task="taken", reply_to=1)
    await a.gets("Mine.")
    await end_turn(db)
    await tick(seconds=0)
    assert (qa.pushes, web.pushes, b.texts()) == ([], [], ["a job", "Mine."])
