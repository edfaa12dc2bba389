"""Tasks that need several others, parts that are given up, and work that is sent back."""

from unittest.mock import Mock

import pytest

from agent_rooms.delivery import stored_backlog
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.store.talk import say
from tests.support import settled
from tests.support.repositories import Repo
from tests.support.turns import begin_turn, end_turn, idle_agents, rows, standings, states, tick


@pytest.fixture
async def team(world):
    return await idle_agents(world, "lead", "api", "web", "qa")


async def finish(agent, seq, text, step="done"):
    said = await agent.say(text, task=step, reply_to=seq)
    assert await end_turn(agent) == ""
    return said


@pytest.mark.parametrize("after", [[1, 2], "1,2", "[1, 2]", "#1 and #2", ["1", "#2", 2]])
async def test_a_task_starts_with_the_results_of_all_that_it_needs(world, team, after):
    lead, api, web, qa = team
    await lead.say("@api the server", task="new")
    await lead.say("@web the form", task="new")
    assert "once tasks 1, 2 are done" in await lead.say("@qa join them", task="new", after=after)
    await finish(api, 1, "Server ready.")
    assert (standings(world)["qa"], qa.pushes) == ("queued", [])
    assert "Task 3, which was queued behind it, now goes to qa" in await finish(
        web, 2, "Form ready."
    )
    text = await begin_turn(qa, "join them")
    assert "Server ready." in text and "Form ready." in text and lead.pushes == []
    await finish(qa, 3, "Joined.")
    text = await begin_turn(lead, "Joined.")
    assert "Server ready." in text and "Form ready." in text and len(lead.pushes) == 1


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ([1, 9], "seq 9 is not a task"),
        ([1, 2], "seq 2 is not a task"),
        ([1, -3], "seq -3 is not a task"),
        ("1, soon", "after"),
        (list(range(1, 5000)), "4,999 tasks, and the limit is 50"),
    ],
)
async def test_a_bad_after_is_refused(world, team, after, cause):
    await team[0].say("@api the server", task="new")
    await team[0].say("Only talk.")
    draft = {"room": "general", "text": "@qa join", "task": "new", "after": after}
    assert cause in await team[0].refusal("send_message", **draft)
    assert len(world.files()) == 2


@pytest.mark.parametrize("flags", [["--after", "1,2"], ["--after", "1", "--after", "#2"]])
def test_the_command_line_takes_several_too(shell, flags):
    for text in ("one", "two"):
        shell.run("send", "general", "--task", "new", text)
    assert shell.run("send", "general", "--task", "new", *flags, "both").returncode == 0
    assert '"after":[1,2]' in shell.run("tasks", "--json").stdout


@pytest.fixture
async def given_up(team):
    """`web` has given up its part of task 1, which `api` still works on. Task 2 is behind it."""
    lead, api, web, _ = team
    await lead.say("@api @web build it", task="new")
    await lead.say("@qa test it", task="new", after=1)
    await begin_turn(api, "build it")
    await finish(web, 1, "No access to the CDN.\nI tried twice.", "dropped")
    assert "lacks the part of web, which keeps task 2 queued" in await begin_turn(lead, "No access")
    return team


async def test_a_part_that_was_given_up_goes_to_another_and_the_queue_continues(world, given_up):
    lead, api, _, qa = given_up
    (db,) = await idle_agents(world, "db")
    assert "web gave up: No access to the CDN.\n" in await lead.call("list_tasks")
    await lead.say("Do the part of web.", task="assign", reply_to=1, to=["db"])
    await end_turn(lead)
    assert "I tried twice." in await begin_turn(db, "Do the part of web.")
    await finish(api, 1, "Server ready.")
    assert (rows(world), qa.pushes) == ([], [])
    await finish(db, 1, "Form ready.")
    await begin_turn(qa, "Form ready.")


@pytest.mark.parametrize("decision", ["done", "dropped", "assign"])
async def test_a_missing_part_holds_the_queue_until_the_asker_decides(world, given_up, decision):
    lead, api, web, qa = given_up
    assert rows(world) == []
    await end_turn(lead)
    assert rows(world) == [("abandoned", "web", "gave_up")]
    assert inbox_items(world.base)[0].text.splitlines()[1].endswith(": No access to the CDN.")
    await finish(api, 1, "Server ready.")
    assert "accept it as it is" in await begin_turn(lead, "Server ready.")
    assert (standings(world), qa.pushes) == ({"qa": "queued"}, [])
    await lead.say("Decided.", task=decision, reply_to=1, to=["web"] * (decision == "assign"))
    await end_turn(lead)
    if decision == "assign":
        await begin_turn(web, "Decided.")
        await finish(web, 1, "Form ready.")
    if decision == "dropped":
        assert states(world) == [("dropped", ())] * 2
    else:
        await begin_turn(qa, "Server ready.")
    assert rows(world) == []


@pytest.mark.parametrize("is_forgotten", [False, True])
async def test_finished_work_is_sent_back_with_a_note(world, team, is_forgotten):
    lead, api, *_ = team
    await lead.say("@api the server", task="new")
    await finish(api, 1, "Server ready.")
    await begin_turn(lead, "Server ready.")
    for _ in range(2 * index.FEW if is_forgotten else 0):
        await lead.say("Talk.")
    assert task_lookup.unfinished(world.base, "general") == []
    assert "Task 1 is reopened" in await lead.say("@api it crashes", task="assign", reply_to=1)
    assert "the server" in await begin_turn(api, "it crashes")
    assert standings(world) == {"api": "working"}
    await end_turn(lead)
    await finish(api, 1, "Mended.")
    assert "Server ready." not in await begin_turn(lead, "Mended.")
    assert "agrees with the files" in world.run("doctor").stdout


async def test_reopening_holds_back_only_what_has_not_started(world, team):
    lead, api, web, qa = team
    await (await world.agent("db")).stop()
    await lead.say("@api the server", task="new")
    await lead.say("@web the form", task="new", after=1)
    await lead.say("@qa join them", task="new", after=2)
    await lead.say("@db the index", task="new", after=1)
    await finish(api, 1, "Server ready.")
    await begin_turn(web, "the form")
    said = await lead.say("@api it crashes", task="assign", reply_to=1)
    assert "Task 2 had started, and goes on. Task 4 waits for it again." in said
    await begin_turn(api, "it crashes")
    await finish(web, 2, "Form ready.")
    assert (standings(world), qa.pushes) == ({"api": "working", "qa": "queued", "db": "queued"}, [])
    await finish(api, 1, "Mended.")
    await begin_turn(qa, "Mended.")


async def test_reopening_a_dropped_task_brings_back_its_queue(world, team):
    lead, api, web, qa = team
    await lead.say("@api the server", task="new")
    await lead.say("@qa test it", task="new", after=1)
    await finish(api, 1, "Too hard.", "dropped")
    await begin_turn(lead, "Too hard.")
    again = {"room": "general", "text": "@web you then", "task": "assign"}
    assert "Reopen that one" in await lead.refusal("send_message", reply_to=2, **again)
    await lead.call("send_message", reply_to=1, **again)
    await begin_turn(web, "you then")
    await finish(web, 1, "Server ready.")
    await tick(qa, seconds=0)
    assert "Server ready." in await begin_turn(qa, "test it")


async def test_an_assign_that_only_raced_the_result_changes_nothing(world, team):
    lead, api, *_ = team
    await lead.say("@api the server", task="new")
    await lead.hook("UserPromptSubmit", text="move it")
    await finish(api, 1, "Server ready.")
    moving = {"room": "general", "text": "@web take over", "task": "assign", "reply_to": 1}
    assert "Server ready." in await lead.refusal("send_message", **moving)
    assert states(world) == [("done", ())]
    assert "reopened" in await lead.call("send_message", **moving)


async def test_a_new_holder_gets_the_thread_and_where_the_last_one_worked(world):
    main = Repo(world.home / "shop")
    own = main.worktree("api")
    lead, api, web = [
        await r.agent(world, n) for r, n in [(main, "lead"), (own, "api"), (main, "web")]
    ]
    await lead.say("@api the server", task="new")
    await api.say("Which port?", reply_to=1)
    await lead.say("Port 8042, " + "and so on " * 30 + "for TLS.", reply_to=2)
    await lead.say("@web take over", task="assign", reply_to=1)
    text = await begin_turn(web, "take over")
    assert "Which port?" in text and "for TLS." in text
    assert f"api had this task before in {own.path}, on the branch api." in text


async def test_a_holder_is_not_told_of_losing_a_task_that_it_never_saw(world, team):
    lead, _, _, qa = team
    await lead.say("@api the server", task="new")
    await lead.say("@qa test it", task="new", after=1)
    await lead.say("No need.", task="dropped", reply_to=2)
    await lead.say("@qa hello")
    await settled()
    assert "no longer owe" not in await begin_turn(qa, "hello")


@pytest.mark.parametrize("holder", ["@qa", "@all"])
async def test_a_task_that_is_brought_back_is_pushed_with_no_reminder(world, team, holder):
    lead, api, web, qa = team
    await lead.say("@api the server", task="new")
    await lead.say(f"{holder} test it", task="new", after=1)
    await finish(api, 1, "Too hard.", "dropped")
    await lead.say("@api @web @qa hello")
    for agent in (api, web, qa):
        await begin_turn(agent, "hello")
        await end_turn(agent)
    await api.stop()
    await lead.say("@web you then", task="assign", reply_to=1)
    await begin_turn(web, "you then")
    await web.say("Server ready.", task="done", reply_to=1)
    await web.stop()
    await tick(seconds=61)
    text = await begin_turn(qa, "test it")
    assert "Server ready." in text and "You owe these tasks" not in text


async def test_a_task_may_follow_one_that_goes_on_after_its_own_was_dropped(world, team):
    lead, api, web, qa = team
    await lead.say("@api the server", task="new")
    await lead.say("@web the form", task="new", after=1)
    await finish(api, 1, "Server ready.")
    await lead.say("@api it crashes", task="assign", reply_to=1)
    await lead.say("No need.", task="dropped", reply_to=1)
    assert "once task 2 is done" in await lead.say("@qa test it", task="new", after=2)
    await finish(web, 2, "Form ready.")
    await begin_turn(qa, "test it")


async def test_an_asker_that_left_gets_each_result_once_across_a_reopening(world, team):
    lead, api, *_ = team
    await lead.say("@api the server", task="new")
    await lead.call("leave_room", room="general")
    for result in ("Server ready.", "Mended."):
        await finish(api, 1, result)
        await tick(seconds=0)
        await lead.push_with(result)
        await world.user("@api it crashes", task="assign", reply_to=1)
    assert "".join(push.content for push in lead.pushes).count("Server ready.") == 1


def test_choosing_a_push_does_not_query_the_index_for_each_task(base, monkeypatch):
    agent_records.write(base, AgentRecord(name="qa", pid=0, rooms=("general",), registered_at=""))
    for seq in range(1, 201):
        say(base, mentions=("qa",), extra={"task": "new", "after": [seq - 1, seq - 2]})
    monkeypatch.setattr(index, "_query", queries := Mock(wraps=index._query))
    assert stored_backlog.is_due_a_push(base, agent_records.read(base, "qa"))
    assert queries.call_count < 30
