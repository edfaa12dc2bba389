"""An open task wakes one free agent at a time."""

import pytest

from tests.support import settled
from tests.support.turns import begin_turn, end_turn, idle_agents, rows, tick


@pytest.fixture
async def team(world):
    return await idle_agents(world, "lead", "api", "web", "qa")


def woken(*agents):
    return [len(agent.pushes) for agent in agents]


async def test_several_tasks_go_to_different_agents_and_the_rest_to_who_finishes(world, team):
    lead, *workers = team
    said = [await lead.say(f"job {n}", task="new") for n in range(1, 6)]
    assert "@api: woken" in said[0] and "@web" not in said[0] and "Nobody is free" in said[3]
    for seq, worker in enumerate(workers, 1):
        assert (await begin_turn(worker, f"job {seq}")).count("job ") == 1
        assert "job" not in await worker.say("Mine.", task="taken", reply_to=seq)
    first, second = [await workers[n].say("Done.", task="done", reply_to=n + 1) for n in (0, 1)]
    assert "offered to you): job 4" in first and "open): job 5" in first
    assert "offered to you): job 5" in second and "leave it to api): job 4" in second
    assert rows(world) == []


@pytest.mark.parametrize("cause", ["ends its turn", "is blocked", "fails", "takes a minute"])
async def test_the_next_is_woken_if_the_first_does_not_take_it(world, team, cause):
    lead, api, web, qa = team
    await lead.say("@all job", task="new")
    await begin_turn(api, "job")
    await tick(seconds=50)
    assert woken(web, qa) == [0, 0]
    if cause == "ends its turn":
        await end_turn(api)
    elif cause != "takes a minute":
        await api.hook("PermissionRequest" if cause == "is blocked" else "StopFailure")
    await tick(seconds=11 if cause == "takes a minute" else 0)
    await begin_turn(web, "job")
    assert woken(qa) == [0]


async def test_the_asker_is_told_only_once_everyone_has_declined(world, team):
    lead, *workers = team
    await lead.say("job", task="new")
    await tick(seconds=0)
    for worker in workers:
        await begin_turn(worker, "job")
        await tick(seconds=20)
        assert lead.pushes == []
        await end_turn(worker)
    await begin_turn(lead, "Nobody has taken task 1")
    assert woken(*workers) == [1, 1, 1]


async def test_anyone_may_take_it_and_the_loser_hears_what_is_left(world, team):
    lead, api, _, _ = team
    for n in range(1, 5):
        await lead.say(f"job {n}", task="new")
    await begin_turn(api, "job 1")
    await (await world.agent("db")).say("Mine.", task="taken", reply_to=1)
    said = await api.refusal("send_message", room="general", text="Mine.", task="taken", reply_to=1)
    assert "is held by db" in said and "offered to you): job 4" in said
    await settled()
    assert woken(api) == [1]


async def test_an_agent_that_must_poll_is_offered_tasks_last_and_still_sees_them(world):
    poller = await world.agent("poller", delivery="pull")
    lead, _ = await idle_agents(world, "lead", "api")
    assert "@api: woken" in await lead.say("job", task="new")
    await settled()
    assert "This task is open" in await poller.call("wait_for_messages", timeout=0)


async def test_the_open_tasks_of_one_turn_cost_their_asker_one_wake_up(world, team):
    lead, api, web, _ = team
    await lead.hook("UserPromptSubmit", text="hand out the chores")
    await lead.say("job 1", task="new")
    assert "open tasks together" in await lead.say("job 2", task="new")
    await end_turn(lead)
    await lead.hook("UserPromptSubmit", text="and one more")
    await lead.say("job 3", task="new")
    await end_turn(lead)
    assert "with the rest of its results" in await api.say("One.", task="done", reply_to=1)
    await tick(lead, seconds=0)
    assert lead.pushes == []
    await web.say("Two.", task="done", reply_to=2)
    assert "One." in await begin_turn(lead, "Two.")
