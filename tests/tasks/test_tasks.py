"""A task is a message: few wake-ups, one winner, and none dropped in silence."""

import re

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from agent_rooms.supervisor import supervision
from tests import claude
from tests.session.test_sessions import added, in_session
from tests.support import WATCHDOG, blocked, settled, supervising, texts
from tests.support.turns import begin_turn, states, tick
from tests.tasks.test_holding import BRAKES, loop_until_stopped


@pytest.fixture
async def team(world):
    return await world.agents("lead", "api", "web", notify="mentions")


async def test_a_job_for_two_wakes_its_asker_once_with_both_results(world, team):
    lead, api, web = team
    assert "task for api, web" in await lead.say("@api @web build it", task="new")
    push = await api.push_with("build it")
    assert "mentions you, task): @api" in push.content
    assert "task=done" in push.content
    assert "@lead" not in await api.say("@lead on it", task="taken", reply_to=1)
    first = await api.say("api is up", task="done", reply_to=1)
    assert "@lead: will get this with the rest of its results. Task 1 waits for web." in first
    assert "taken, owed by web [working]" in await lead.call("list_tasks")
    assert "@lead: woken. Task 1 is done." in await web.say("web is up", task="done", reply_to=1)
    await settled()
    (results,) = lead.pushes
    assert re.search("api is up.*web is up", results.content, re.DOTALL)
    assert (len(api.pushes), len(web.pushes)) == (1, 1)
    assert "No open tasks." in await lead.call("list_tasks", room="general")


async def test_steps_wake_no_bystander_even_where_all_talk_does(world):
    lead, api, bystander = await world.agents("lead", "api", "bystander")
    await lead.say("@api build it", task="new")
    for step in ("taken", "done"):
        await api.say(step, task=step, reply_to=1)
    await lead.say("end")
    await bystander.push_with("end")
    assert [text.split("\n")[0] for text in texts(bystander)] == ["@api build it", "end"]


@pytest.mark.parametrize("asks", [False, True])
async def test_a_blocked_call_returns_when_the_last_result_is_in(world, team, asks):
    lead, api, web = team
    task = {"room": "general", "text": "@api @web build it", "task": "new"}
    if asks:
        result, _ = await blocked(world, lead, "send_message", wait=50, **task)
    else:
        await lead.call("send_message", **task)
        result, _ = await blocked(world, lead, "wait_for_messages")
    for holder, step in ((api, "taken"), (api, "done"), (web, "done")):
        await holder.say(f"it is {step}", task=step, reply_to=1)
        await settled()
    assert (await result()).count("it is done") == 2
    assert lead.pushes == []


async def test_a_holder_that_drops_wakes_the_asker_and_the_asker_can_cancel(world, team):
    lead, api, web = team
    await lead.say("@api @web build it", task="new")
    await api.say("no time", task="dropped", reply_to=1)
    await lead.push_with("no time")
    assert states(world) == [("taken", ("web",))]
    await lead.say("never mind", task="dropped", reply_to=1)
    await web.push_with("never mind")
    assert states(world) == [("dropped", ())]


async def test_the_user_cancels_any_task_and_can_be_given_one(world, team):
    lead, api, _ = team
    await lead.say("@api build it", task="new")
    await lead.say("@human approve it", task="new")
    await world.user("stop", task="dropped", reply_to=1)
    await world.user("approved", task="done", reply_to=2)
    await api.push_with("stop")
    await lead.push_with("approved")
    assert states(world) == [("dropped", ()), ("done", ())]


@pytest.mark.parametrize(
    ("who", "step", "reply_to", "cause"),
    [
        ("api", "done", None, "needs reply_to"),
        ("api", "done", 4, "seq 4 is not a task"),
        ("api", "done", 2, "Its task is seq 1"),
        ("api", "done", 1, "already has your result"),
        ("qa", "done", 1, "is held by web"),
        ("qa", "dropped", 1, "is held by web"),
        ("qa", "dropped", 3, "nobody has taken it"),
        ("lead", "taken", 3, "is your own"),
    ],
)
async def test_a_wrong_step_is_refused_with_what_to_do(world, team, who, step, reply_to, cause):
    agents = dict(zip(("lead", "api", "web"), team, strict=True)) | {"qa": await world.agent("qa")}
    await agents["lead"].say("@api @web build it", task="new")
    await agents["api"].say("built", task="done", reply_to=1)
    await agents["lead"].say("anyone", task="new")
    await agents["lead"].say("just talk")
    arguments = {"room": "general", "text": "my words", "task": step, "reply_to": reply_to}
    refusal = await agents[who].refusal("send_message", **arguments)
    assert cause in refusal
    assert "leave task out" in refusal
    assert len(world.stored()) == 4


@pytest.mark.parametrize("kill", [False, True])
@pytest.mark.stress
async def test_twenty_agents_race_for_an_open_task_and_one_wins(world, kill):
    hub = await world.server("lead")
    racers = await world.agents(*(f"a{number}" for number in range(20)), notify="mentions")
    await hub.call("send_message", room="general", text="@all first come", task="new")
    results = {}

    async def take(name, racer):
        take = {"room": "general", "text": "mine", "task": "taken", "reply_to": 1}
        results[name] = await racer.attempt("send_message", **take)
        if kill and len(results) == 1:
            hub.process.kill()

    async with trio.open_nursery() as nursery:
        for number, racer in enumerate(racers):
            nursery.start_soon(take, f"a{number}", racer)
    (winner,) = (name for name, result in results.items() if not result.is_error)
    assert states(world) == [("taken", (winner,))]
    assert sum(f"held by {winner}." in result.text for result in results.values()) == 19


async def test_a_pause_holds_a_tasks_wake_ups_and_its_notices(world, team):
    lead, api, web = team
    await world.pause()
    await lead.say("@api @web build it", task="new")
    await web.say("built", task="done", reply_to=1)
    await api.stop()
    await world.agent("late")
    assert (lead.pushes, web.pushes, len(world.stored())) == ([], [], 2)
    await world.resume()
    await tick(lead)
    await lead.push_with("api has gone offline")


async def test_a_stop_holds_a_task(world):
    a, b = await world.agents("a", "b", **BRAKES)
    await loop_until_stopped(a, b)
    assert "Chain stopped" in await a.say("@b build it", task="new")
    await settled()
    assert ("build it" in "".join(texts(b)), await b.hook("Stop")) == (False, {})
    await world.resume()
    await b.push_with("build it")


@pytest.mark.parametrize("room", ["general", "@api"])
async def test_the_asker_is_told_once_that_a_holder_has_left(world, team, room):
    lead, api, _ = team
    await lead.say("@api build it", room=room, task="new")
    await api.stop()
    await tick(lead)
    await lead.push_with("api has gone offline")
    await lead.stop()
    lead = await world.agent("lead")
    assert "api [stalled: offline]" in await lead.call("list_tasks")
    await tick(lead)
    assert (await lead.call("search_messages", query="gone offline")).count("script") == 1 + (
        room == "@api"
    )
    assert lead.pushes == []


async def test_a_holder_hears_of_its_tasks_when_it_returns_and_after_a_clear(world):
    lead, api = await world.agent("lead"), await claude.agent(world, "api", in_session("s"))
    await lead.say("@api build it", task="new")
    await api.call("wait_for_messages")
    assert "build it" in added(await api.hook("SessionStart", session="s"))
    await api.stop()
    back = await claude.session(world, "api", in_session("s"))
    assert "build it" in await api.inbox.post_with("You owe these tasks")
    await back.stop()
    assert "You owe" in await (await world.session()).call("register_name", name="api")
    assert "You wait for" in await lead.call("register_name", name="lead")


async def test_a_stalled_holder_is_reminded_once_and_then_the_asker_is_told_once(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api @web build it", task="new")
    for holder in (api, web):
        await begin_turn(holder, "build it")
        assert "build it" in added(await holder.hook("Stop"))
    assert "still needs task=done" in await web.say("tomorrow", reply_to=1)
    for holder in (api, web, api, web):
        assert await holder.hook("Stop") == {}
    await tick(lead, lead)
    told = "".join(texts(lead))
    assert (told.count("api has stopped"), told.count("web has stopped")) == (1, 1)


async def test_no_reminder_for_a_task_that_is_the_host_has_yet_to_show(world):
    lead, api = await world.agent("lead"), await claude.agent(world, "api")
    await lead.say("@api build it", task="new")
    post = await api.inbox.post_with("build it")
    assert await api.hook("Stop") == {}
    await api.hook("UserPromptSubmit", text=post)
    await api.say("started", task="taken", reply_to=1)
    assert "build it" in added(await api.hook("Stop"))


@pytest.mark.stress
async def test_there_is_a_timer_only_while_a_task_is_outstanding(world, team):
    async def next_timer():
        await settled()
        await wait_all_tasks_blocked(0.15)
        return trio.lowlevel.current_statistics().seconds_to_next_deadline

    lead, api, _ = team
    for ending in ("done", "clear"):
        seq = re.search(r"seq (\d+)", await lead.say("@api build it", task="new"))[1]
        assert await next_timer() <= 5
        if ending == "done":
            await api.say("built", task="done", reply_to=seq)
        else:
            assert "ends 1 unfinished task." in await api.call("clear_room", room="general")
        await tick(lead)
        while supervising.current.running or await next_timer() < WATCHDOG / 2:
            await trio.sleep(0.1)
        assert not supervision.is_open(world.base)


async def test_results_too_long_for_one_push_all_come(world):
    lead, *holders = await world.agents("lead", *"abcd", notify="mentions")
    await lead.say("@a @b @c @d build it", task="new")
    for number, holder in enumerate(holders):
        await holder.say(f"part {number}. {'x' * 7000}", task="done", reply_to=1)
        await settled()
    await lead.push_with("part 3.")
    assert re.findall(r"part (\d)\.", "".join(texts(lead))) == list("0123")


async def test_the_asker_is_told_of_a_holder_that_has_left_the_room(world, team):
    lead, api, _ = team
    await lead.say("@api build it", task="new")
    await api.call("leave_room", room="general")
    await tick(lead)
    await lead.push_with("api is not in the room")


async def test_what_was_said_before_a_task_came_is_no_word_on_it(world, team):
    lead, api, _ = team
    await api.say("@lead I am free")
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    assert "build it" in added(await api.hook("Stop"))


async def test_a_reply_to_a_task_that_is_not_owed_asks_for_no_step(world, team):
    lead, api, _ = team
    await lead.say("@api build it", task="new")
    await api.say("built", task="done", reply_to=1)
    assert "task=done" not in await api.say("one more thing", reply_to=1)
    await lead.say("anyone", task="new")
    assert "task=done" not in await lead.say("it is urgent", reply_to=4)


async def test_a_task_that_was_taken_is_restated_as_work_to_do(world):
    lead, api = await world.agent("lead"), await claude.agent(world, "api", in_session("s"))
    await lead.say("anyone", task="new")
    await api.say("mine", task="taken", reply_to=1)
    await api.stop()
    await claude.session(world, "api", in_session("s"))
    assert "You are not mentioned" not in await api.inbox.post_with("You owe these tasks")


async def test_a_slip_in_the_only_name_does_not_open_the_task_to_anyone(world, team):
    lead, _, _ = team
    refusal = await lead.refusal("send_message", room="general", text="@apii do it", task="new")
    assert "Did you mean @api?" in refusal
    assert await lead.call("list_tasks") == "No open tasks."
    assert "first taker" in await lead.say("move to @dataclass", task="new")


async def test_a_holder_is_told_that_it_owes_a_part_and_that_dropping_it_is_not_done(world, team):
    lead, api, web = team
    await lead.say("@api @web build it", task="new")
    await api.push_with("This task is yours in part, beside web.")
    await web.say("built", task="done", reply_to=1)
    assert "without your part" in await api.say("cannot", task="dropped", reply_to=1)
