"""Who comes to hold a task, and who is woken: `to`, `after`, `assign`, and what a text implies."""

import pytest

from agent_rooms.messages.receipts import receipts
from agent_rooms.session import roster
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor.inbox import inbox_items
from tests.support import blocked, settled
from tests.support.turns import begin_turn, end_turn, idle_agents, rows, standings, states, tick


def unanswered(world, name):
    (view,) = (v for v in roster.agents_with_unanswered(world.base) if v.name == name)
    return [mention.seq for mention in view.unanswered]


@pytest.mark.parametrize("to", [["api"], ["@API"], ["api, lead"]])
async def test_to_alone_says_who_holds_a_task(world, idle_team, to):
    lead, api, web = idle_team
    await lead.say("the log says: @web @all @human failed", task="new", to=to)
    await settled()
    assert states(world) == [("taken", ("api",))]
    assert (len(api.pushes), web.pushes, rows(world)) == (1, [], [])


async def test_to_keeps_a_reply_from_its_author_but_not_a_result_from_its_asker(idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    await api.say("see this", reply_to=1, to=["web"])
    await web.push_with("see this")
    await settled()
    assert lead.pushes == []
    await api.say("built", task="done", reply_to=1, to=["web"])
    await lead.push_with("built")
    await web.push_with("built")


async def test_only_the_other_party_holds_a_direct_task(world, idle_team):
    lead, api, web = idle_team
    await lead.say("review the branch of @web", room="@api", task="new")
    assert states(world, "@api+lead") == [("taken", ("api",))]
    await api.say("it is fine", room="@lead", task="done", reply_to=1)
    await lead.push_with("it is fine")
    assert web.pushes == []


async def test_the_user_holds_no_task_that_also_names_an_agent(world, idle_team):
    lead, api, _ = idle_team
    await lead.say("@api add the index; ask @human if unsure", task="new")
    assert (states(world), rows(world)) == ([("taken", ("api",))], [])
    await api.say("added", task="done", reply_to=1)
    await lead.push_with("added")


async def test_a_task_in_reply_to_a_script_is_open(world, idle_team):
    lead, api, _ = idle_team
    await world.command("send", "general", "--as", "ci", "the build is red")
    assert "first taker" in await lead.say("mend this", task="new", reply_to=1)
    await api.say("mine", task="taken", reply_to=2)
    assert states(world) == [("taken", ("api",))]


async def test_a_wait_on_an_open_task_ignores_a_scripts_line(world, idle_team):
    lead, api, _ = idle_team
    task = {"room": "general", "text": "@all build it", "task": "new", "wait": 50}
    result, _ = await blocked(world, lead, "send_message", **task)
    await world.raw().ask("say general the backup has run")
    await settled()
    await api.say("it is built", task="done", reply_to=1)
    assert "it is built" in await result()


async def test_a_question_for_the_user_in_a_result_is_in_the_inbox(world, idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await api.say("built. @human may I deploy it?", task="done", reply_to=1)
    await lead.push_with("built")
    assert rows(world) == [("question", "api", None)]


async def test_a_reply_to_the_second_of_two_mentions_leaves_the_first_open(world, idle_team):
    _, api, _ = idle_team
    for question in ("@api which port?", "@api which host?"):
        await world.user(question)
    await begin_turn(api, "which host?")
    await api.say("localhost", reply_to=2)
    log = RoomLog(world.base, "general")

    def is_answered(seq):
        return [each.stage for each in receipts(world.base, log.read(seq))] == ["answered"]

    assert (unanswered(world, "api"), is_answered(1), is_answered(2)) == ([1], False, True)
    await api.say("@human may I deploy?")
    assert (4 in [row.seq for row in inbox_items(world.base)], is_answered(4)) == (True, False)
    await world.user("yes", reply_to=4)
    assert (4 in [row.seq for row in inbox_items(world.base)], is_answered(4)) == (False, True)


# Queueing with `after`.


@pytest.fixture
async def queued(idle_team):
    """The team, once api has task 1, and web's task 2 is queued behind it."""
    lead, _, _ = idle_team
    await lead.say("build the backend", task="new", to=["api"])
    result = await lead.say("build the frontend", task="new", to=["web"], after=1)
    assert "once task 1 is done" in result
    return idle_team


async def test_a_queued_task_costs_each_agent_one_wake_up(world, queued):
    lead, api, web = queued
    await begin_turn(api, "build")
    await tick(*queued)
    assert (standings(world), web.pushes) == ({"api": "working", "web": "queued"}, [])
    assert await end_turn(web) == ""
    assert "now goes to web" in await api.say("it is on port 80", task="done", reply_to=1)
    assert "it is on port 80" in await begin_turn(web, "build the frontend")
    assert lead.pushes == []
    await web.say("the page is up", task="done", reply_to=2)
    assert "it is on port 80" in await begin_turn(lead, "the page is up")
    await tick(*queued)
    assert [len(agent.pushes) for agent in queued] == [1, 1, 1]


async def test_a_queued_task_is_dropped_with_the_one_before_it(world, queued):
    lead, api, web = queued
    await api.say("I cannot", task="dropped", reply_to=1)
    assert "Task 2, which was queued behind it, is dropped too" in await begin_turn(lead, "cannot")
    await tick(*queued)
    assert (states(world), web.pushes) == ([("dropped", ())] * 2, [])
    assert unanswered(world, "web") == []


async def test_a_queued_task_starts_for_a_holder_that_was_away(world, queued):
    _, api, web = queued
    await web.stop()
    await api.say("it is on port 80", task="done", reply_to=1)
    web = await world.session(environ={"AGENT_ROOMS_NAME": "web"})
    assert "it is on port 80" in (await web.push_with("build the frontend")).content


async def test_a_task_after_one_that_is_done_starts_at_once_with_its_result(idle_team):
    lead, api, web = idle_team
    await lead.say("@api build the backend", task="new")
    await api.say("it is on port 80", task="done", reply_to=1)
    await lead.say("@web build the frontend", task="new", after=1)
    assert "it is on port 80" in await begin_turn(web, "build the frontend")


# Moving and cancelling.


async def test_assign_replaces_a_lost_holder_and_spares_the_other(world, idle_team):
    lead, api, web = idle_team
    (qa,) = await idle_agents(world, "qa")
    await lead.say("@api @web build it", task="new")
    await api.say("api is up", task="done", reply_to=1)
    await web.stop()
    await tick(lead)
    assert "task=assign" in await begin_turn(lead, "web has gone offline")
    await lead.say("take over from web", task="assign", reply_to=1, to=["qa"])
    assert "build it" in await begin_turn(qa, "take over from web")
    assert states(world) == [("taken", ("qa",))]
    await qa.say("web is up", task="done", reply_to=1)
    assert "api is up" in await begin_turn(lead, "web is up")
    assert [len(agent.pushes) for agent in (lead, api, qa)] == [2, 1, 1]


async def test_a_holder_that_keeps_its_part_is_not_woken_by_assign(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await lead.say("web will help", task="assign", reply_to=1, to=["api", "web"])
    await begin_turn(web, "web will help")
    assert (states(world), len(api.pushes)) == ([("taken", ("api", "web"))], 1)


async def test_the_user_assigns_and_finishes_anybodys_task(world, idle_team):
    lead, _, web = idle_team
    await lead.say("@api build it", task="new")
    await world.user("yours now", task="assign", reply_to=1, mentions=("web",))
    await begin_turn(web, "yours now")
    await world.user("I did it myself", task="done", reply_to=1)
    await lead.push_with("I did it myself")
    await web.push_with("You no longer owe task 1")
    assert states(world) == [("done", ())]


async def test_a_second_task_in_reply_to_ones_own_points_to_assign(idle_team):
    lead, _, _ = idle_team
    await lead.say("@api build it", task="new")
    result = await lead.say("@web take this over", task="new", reply_to=1)
    assert "task=assign with reply_to=1" in result


LOSSES = [{"task": "dropped"}, {"task": "assign", "to": ["web"]}]


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_holder_at_work_is_told_at_once_that_it_has_lost_its_task(world, idle_team, loss):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await lead.say("plans have changed", reply_to=1, **loss)
    await begin_turn(api, "You no longer owe task 1")
    assert (await end_turn(api), unanswered(world, "api")) == ("", [])


@pytest.mark.parametrize("loss", LOSSES)
async def test_an_idle_holder_hears_of_its_loss_with_its_next_wake_up(idle_team, loss):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await api.say("@human which port?")
    await end_turn(api)
    await lead.say("plans have changed", reply_to=1, **loss)
    await tick(*idle_team)
    assert len(api.pushes) == 1
    await lead.say("@api hello")
    assert "You no longer owe task 1" in await begin_turn(api, "hello")


async def test_a_holder_that_loses_a_task_is_shown_what_it_has_handed_out(idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await api.say("@web draw it", task="new")
    await end_turn(api)
    await lead.say("never mind", task="dropped", reply_to=1)
    await settled()
    assert "draw it" in api.pushes[1].content


@pytest.mark.parametrize(
    ("who", "arguments", "cause"),
    [
        ("lead", {"to": ["apii"]}, "Did you mean api?"),
        ("lead", {"to": ["lead"]}, "names nobody else"),
        ("lead", {"to": ["web"], "room": "@api"}, "web cannot see this direct conversation"),
        ("lead", {"after": 1}, "needs task=new"),
        ("lead", {"after": 99, "task": "new"}, "seq 99 is not a task"),
        ("lead", {"after": -1, "task": "new"}, "after"),
        ("lead", {"after": 3, "task": "new"}, "Its task is seq 2"),
        ("lead", {"after": 2, "task": "new"}, "task 2 was dropped"),
        ("lead", {"task": "assign", "to": ["web"]}, "needs reply_to"),
        ("lead", {"task": "assign", "reply_to": 1}, "needs to"),
        ("lead", {"task": "assign", "reply_to": 1, "to": ["all"]}, "needs to"),
        ("lead", {"task": "dropped", "reply_to": 2}, "is already dropped"),
        ("api", {"task": "assign", "reply_to": 1, "to": ["web"]}, "only by lead or the user"),
    ],
)
async def test_a_wrong_hand_out_is_refused_with_its_cause(world, idle_team, who, arguments, cause):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await lead.say("@api test it", task="new")
    await lead.say("no need", task="dropped", reply_to=2)
    call = {"room": "general", "text": "my words"} | arguments
    assert cause in await {"lead": lead, "api": api}[who].refusal("send_message", **call)
    assert (len(world.stored()), world.base.room_names()) == (3, ["general"])


async def test_two_tasks_behind_one_wake_their_asker_once(idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    await lead.say("@web review it", task="new", after=1)
    await lead.say("@api describe it", task="new", after=1)
    await api.say("it is built", task="done", reply_to=1)
    await web.say("it is sound", task="done", reply_to=2)
    await settled()
    assert lead.pushes == []
    await api.say("it is described", task="done", reply_to=3)
    woken_with = await begin_turn(lead, "it is described")
    assert "it is built" in woken_with and "it is sound" in woken_with


async def test_a_task_that_is_finished_while_queued_starts_nothing_early(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    await lead.say("@api review it", task="new", after=1)
    await lead.say("@web ship it", task="new", after=2)
    await world.user("Skip the review.", task="done", reply_to=2)
    await settled()
    assert (standings(world)["web"], web.pushes, lead.pushes) == ("queued", [], [])
    assert "now goes to web" in await api.say("it is built", task="done", reply_to=1)
    assert "it is built" in await begin_turn(web, "ship it")


async def test_a_sender_is_told_when_after_will_not_do_what_it_seems_to(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api build it", task="new")
    assert "You hold task 1 yourself" in await api.say("@all help", task="new", after=1)
    assert "will be yours once task 1 is done" in await web.say("me", task="taken", reply_to=2)
    await api.say("built", task="done", reply_to=1)
    assert "Task 1 is done already" in await lead.say("@web ship it", task="new", after=1)


async def test_assign_is_refused_if_its_text_names_the_old_holder_too(world, idle_team):
    lead, _, _ = idle_team
    await lead.say("@api build it", task="new")
    step = {"room": "general", "text": "@api has gone, so @web take over", "task": "assign"}
    assert "Give to" in await lead.refusal("send_message", **step, reply_to=1)
    await lead.call("send_message", **step, reply_to=1, to=["api", "web"])
    assert states(world) == [("taken", ("api", "web"))]


async def test_assign_to_its_present_holder_wakes_it_with_the_note(idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await lead.say("try port 80", task="assign", reply_to=1, to=["api"])
    await api.push_with("try port 80")


async def test_a_cancel_wakes_a_holder_whose_background_job_still_runs(idle_team):
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await end_turn(api, jobs='[{"status": "running"}]')
    await lead.say("never mind", task="dropped", reply_to=1)
    await api.push_with("You no longer owe task 1")


async def test_a_script_is_not_told_that_results_will_come_to_it(world, idle_team):
    done = await world.command("send", "general", "--task", "new", "@api build it")
    assert "Its results wake nobody" in done.stdout
