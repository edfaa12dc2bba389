"""A holder that nothing will wake is reminded, retried or reported. Any other is left in peace."""

import json

import pytest

from agent_rooms.supervisor import user_state
from tests.support import texts
from tests.support.turns import begin_turn, end_turn, rows, stall, standings, tick


@pytest.fixture
async def at_work(idle_team):
    """The team, once lead has given api task 1, and api has begun its turn."""
    lead, api, _ = idle_team
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    return idle_team


@pytest.mark.parametrize("reply_to", [None, 1])
async def test_a_holder_that_asks_a_peer_may_end_its_turn(world, at_work, reply_to):
    lead, api, web = at_work
    await api.say("@web please review my branch", reply_to=reply_to)
    assert await end_turn(api) == ""
    await begin_turn(web, "please review")
    await tick(*at_work)
    assert (lead.pushes, len(api.pushes), rows(world)) == ([], 1, [])
    assert "api [waiting on web]" in await lead.call("list_tasks")


async def test_a_holder_is_woken_once_the_peer_that_it_asked_has_stopped(world, at_work):
    lead, api, web = at_work
    await api.say("@web please review my branch")
    await end_turn(api)
    await begin_turn(web, "please review")
    await end_turn(web)
    await tick(seconds=0)  # Only the supervisor sees that, and has api's session remind it.
    await begin_turn(api, "Nothing else is going to wake you")
    assert lead.pushes == []
    assert await end_turn(api) == ""
    await tick(*at_work)
    assert (len(api.pushes), len(lead.pushes)) == (2, 1)


async def test_a_lead_that_splits_the_users_task_has_not_abandoned_it(world, idle_team):
    lead, _, _ = idle_team
    await world.user("@lead ship it", task="new")
    await begin_turn(lead, "ship it")
    await lead.say("@api @web build it", task="new")
    assert await end_turn(lead) == ""
    await tick(*idle_team)
    assert standings(world) == {"lead": "waiting api web", "api": "working", "web": "working"}
    assert (rows(world), len(lead.pushes)) == ([], 1)


@pytest.mark.parametrize("step", ["taken", None])
async def test_a_word_on_a_task_does_not_excuse_going_idle(world, at_work, step):
    lead, api, _ = at_work
    await api.say("on it", task=step, reply_to=1)
    if step is None:
        await begin_turn(lead, "on it")
        await end_turn(lead)
    await stall(api, said="I will look tomorrow.")
    await tick(*at_work)
    notice = await begin_turn(lead, "api has stopped, and still owes task 1")
    assert "I will look tomorrow." in notice
    assert rows(world) == []
    await end_turn(lead)
    woken = [len(agent.pushes) for agent in at_work]
    await tick(*at_work)
    assert rows(world) == [("abandoned", "api", "idle")]
    assert [len(agent.pushes) for agent in at_work] == woken


async def test_a_holder_that_stops_after_its_sub_tasks_result_has_stalled(world, at_work):
    lead, api, web = at_work
    await api.say("@web draw it", task="new")
    assert await end_turn(api) == ""
    await web.say("drawn", task="done", reply_to=2)
    assert (await begin_turn(api, "drawn")).endswith("You still owe: #general task 1 for lead.")
    await stall(api)
    await tick(*at_work)
    assert "api has stopped" in texts(lead)[0]


async def test_a_stall_is_reported_only_at_its_root(world, at_work):
    lead, api, web = at_work
    await api.say("@web draw it", task="new")
    await end_turn(api)
    await begin_turn(web, "draw it")
    await stall(web)
    await tick(*at_work)
    assert "web has stopped" in texts(api)[-1]
    assert lead.pushes == []


async def test_something_new_earns_a_stalled_holder_another_reminder(world, at_work):
    lead, api, _ = at_work
    await stall(api)
    await tick(lead)
    await lead.say("@api go on")
    await begin_turn(api, "go on")
    await stall(api)
    await tick(lead)
    assert ["api has stopped" in text for text in texts(lead)] == [True, True]


@pytest.mark.parametrize(
    ("error", "why", "words"),
    [("server_error", "failed", "(server_error)"), ("rate_limit", "limited", "out of quota")],
)
async def test_a_failed_turn_is_reported_once(world, at_work, error, why, words):
    lead, api, _ = at_work
    await api.hook("StopFailure", text=error)
    await tick(*at_work)
    await begin_turn(api, "Your last turn failed")
    await api.hook("StopFailure", text=error)
    await tick(*at_work, seconds=10)
    (notice,) = texts(lead)
    assert words in notice
    assert (rows(world), len(api.pushes)) == ([("abandoned", "api", why)], 2)


@pytest.mark.parametrize("error", ["server_error", "rate_limit"])
async def test_a_failed_turn_is_retried_until_one_succeeds(world, at_work, error):
    _, api, _ = at_work
    for _ in range(2):
        api.pushes.clear()
        await api.hook("StopFailure", text=error)
        await tick(api, seconds=20)
        await begin_turn(api, f"Your last turn failed ({error})")
        await tick(api)
        assert len(api.pushes) == 1
    await api.say("built", task="done", reply_to=1)
    await end_turn(api)
    await tick(api)
    assert (len(api.pushes), rows(world)) == (1, [])


async def test_a_pause_holds_a_retry(world, at_work):
    lead, api, _ = at_work
    await world.pause()
    await api.hook("StopFailure", text="server_error")
    await tick(*at_work)
    assert (len(api.pushes), lead.pushes) == (1, [])
    await world.resume()
    await api.push_with("Your last turn failed")


async def test_only_the_user_hears_of_a_holder_at_a_permission_prompt(world, at_work):
    lead, api, _ = at_work
    await api.hook("PermissionRequest")
    await tick(*at_work)
    assert (rows(world), lead.pushes) == ([("blocked", "api", None)], [])


async def test_the_asker_is_told_when_nobody_takes_an_open_task(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@all who can build it?", task="new")
    for agent in (api, web):
        await begin_turn(agent, "build it")
        await tick(lead)
        assert lead.pushes == []
        assert await end_turn(agent) == ""
    await tick(lead)
    assert "Nobody has taken task 1" in texts(lead)[0]


@pytest.mark.parametrize("field", ["jobs", "crons"])
async def test_a_background_job_counts_as_work_until_it_ends(world, at_work, field):
    lead, api, _ = at_work
    assert await end_turn(api, **{field: json.dumps([{"id": "b1", "status": "running"}])}) == ""
    await tick(*at_work)
    assert (standings(world), lead.pushes, len(api.pushes)) == ({"api": "working"}, [], 1)
    await api.hook("UserPromptSubmit", text="<task-notification>b1</task-notification>")
    assert "build it" in await end_turn(api, **{field: "[]"})


@pytest.mark.parametrize("jobs", ['[{"status": "completed"}]', "${background_tasks}", "7", "[7]"])
async def test_a_job_that_has_ended_or_cannot_be_read_is_no_excuse(at_work, jobs):
    assert "build it" in await end_turn(at_work[1], jobs=jobs)


async def test_a_job_that_never_ends_is_listed_and_wakes_nobody(world, at_work):
    lead, api, _ = at_work
    await end_turn(api, jobs='[{"status": "running"}]')
    await tick(*at_work, seconds=30 * 60)
    assert (rows(world), lead.pushes, len(api.pushes)) == ([("abandoned", "api", "idle")], [], 1)


async def test_a_holder_that_talks_with_the_user_is_left_alone(world, at_work):
    lead, api, _ = at_work
    await api.hook("UserPromptSubmit", text="wait, explain that first")
    assert await end_turn(api) == ""
    await tick(*at_work)
    assert (rows(world), lead.pushes, len(api.pushes)) == ([], [], 1)


async def test_agents_that_only_wait_for_each_other_are_all_stalled(world, idle_team):
    lead, api, web = idle_team
    await lead.say("@api @web build it", task="new")
    for agent in (api, web):
        await begin_turn(agent, "build it")
    await api.say("@web send me the form first", task="new")
    await web.say("@api send me the schema first", task="new")
    await begin_turn(api, "the schema")
    await begin_turn(web, "the form")
    await stall(api)
    await stall(web)
    await tick(*idle_team, seconds=0)
    assert lead.pushes == []
    await begin_turn(api, "You and web are only waiting for each other")
    assert await end_turn(api) == ""
    await tick(lead, seconds=0)
    (notice,) = texts(lead)
    assert "api only waits for web, in a cycle" in notice
    assert "web only waits for api, in a cycle" in notice


async def test_a_scripts_direct_task_falls_to_the_user_and_hides_no_other(world, at_work):
    _, api, _ = at_work
    sent = await world.command("send", "@api", "--as", "ci", "--task", "new", "mend the build")
    assert sent.returncode == 0, sent.stderr
    await begin_turn(api, "mend the build")
    reminder = await end_turn(api)
    assert "mend the build" in reminder and "build it" in reminder
    await end_turn(api)
    await tick(*at_work, seconds=0)
    assert rows(world) == [("abandoned", "api", "idle")]


async def test_the_death_of_a_holder_of_fifty_tasks_is_one_wake_up(world, idle_team):
    lead, api, _ = idle_team
    for number in range(50):
        await lead.say(f"@api job {number}", task="new")
    await api.stop()
    await tick(lead, lead)
    (notice,) = texts(lead)
    assert "api has gone offline" in notice and "30 more" in notice
    assert len(world.stored()) == 51


async def test_an_asker_hears_of_a_holders_return_with_its_next_wake_up(world, at_work):
    lead, api, web = at_work
    await api.stop()
    await tick(lead)
    await world.agent("api")
    await tick(lead)
    assert len(lead.pushes) == 1
    await web.say("@lead hello")
    assert "api is back" in await begin_turn(lead, "hello")


@pytest.mark.parametrize("holder_ends", ["idle", "offline"])
async def test_an_asker_that_has_left_the_room_is_still_told_of_a_stall(
    world, at_work, holder_ends
):
    lead, api, web = at_work
    await web.say("@lead see to it", room="@lead", task="new")
    await begin_turn(lead, "see to it")
    await lead.say("@api and test it", task="new")
    await begin_turn(api, "and test it")
    await lead.call("leave_room", room="general")
    await web.call("leave_room", room="general")
    await (stall(api) if holder_ends == "idle" else api.stop())
    await tick(lead)
    await begin_turn(lead, "still owes tasks 1, 2 in #general")
    assert await end_turn(lead) == ""
    await tick(lead)
    assert rows(world) == [("abandoned", "api", holder_ends)] * 2


@pytest.mark.parametrize(("text", "to"), [("@lead I need the key.", []), ("The key.", ["lead"])])
async def test_a_holder_that_names_its_asker_waits_without_a_question_mark(
    world, at_work, text, to
):
    lead, api, _ = at_work
    await api.say(text, reply_to=1, to=to)
    assert await end_turn(api) == ""
    await begin_turn(lead, "key")
    await lead.say("@human what is the key?")
    await end_turn(lead)
    await tick(*at_work)
    assert (standings(world), rows(world)) == (
        {"api": "waiting lead"},
        [("question", "lead", None)],
    )
    await world.user("There is none.", reply_to=3)
    await begin_turn(lead, "There is none")
    await end_turn(lead)
    await tick(*at_work)
    await api.push_with("You owe these tasks")


async def test_a_request_in_a_reply_is_still_coming_from_a_blocked_agent(world, at_work):
    _, api, web = at_work
    await web.say("the branch is up")
    await api.say("@web please fix the null check.", reply_to=2)
    assert await end_turn(api) == ""
    await begin_turn(web, "null check")
    await web.hook("PermissionRequest", tool="Bash", input="{}")
    await tick(*at_work)
    assert (standings(world), rows(world)) == ({"api": "waiting web"}, [("blocked", "web", None)])


async def test_a_word_to_the_room_leaves_a_holder_waiting_until_that_turn_ends(world, at_work):
    lead, api, web = at_work
    await api.say("@web can you review my branch?")
    await end_turn(api)
    await begin_turn(web, "review")
    await web.say("I am restarting the database.")
    await tick(*at_work)
    assert (standings(world), len(api.pushes), lead.pushes) == ({"api": "waiting web"}, 1, [])
    await end_turn(web)
    await tick(*at_work)
    await api.push_with("You owe these tasks")


async def test_a_holder_that_has_had_its_answer_waits_for_that_turn_no_longer(at_work):
    _, api, web = at_work
    await api.say("@web can you review my branch?")
    await end_turn(api)
    await begin_turn(web, "review")
    await web.say("It is fine.", reply_to=2)
    await begin_turn(api, "It is fine")
    assert "You owe these tasks" in await end_turn(api)


async def test_a_notice_says_that_the_holder_awaits_the_askers_own_answer(at_work):
    lead, api, _ = at_work
    await api.say("@lead Postgres or SQLite?")
    await begin_turn(lead, "Postgres")
    await end_turn(lead)
    await stall(api)
    await tick(*at_work)
    await lead.push_with("api waits for your answer to #general 2")
    refusal = await lead.refusal(
        "send_message", room="general", text="go", task="assign", reply_to=3, to=["web"]
    )
    assert "Its task is seq 1" in refusal


async def test_a_notice_about_a_direct_task_does_not_advise_assign(idle_team):
    lead, api, _ = idle_team
    await lead.say("build it", room="@api", task="new")
    await api.stop()
    await tick(lead)
    assert "assign" not in (await lead.push_with("has gone offline")).content


async def test_a_dismissal_covers_one_stall_and_not_the_next(world, idle_team):
    _, api, web = idle_team
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api)
    await world.command("inbox", "--dismiss", "general", "1")
    assert rows(world) == []
    await world.user("take over", task="assign", reply_to=1, mentions=("web",))
    await web.stop()
    assert rows(world) == [("abandoned", "web", "offline")]


async def test_a_timers_prompt_is_not_the_users(world, at_work):
    _, api, _ = at_work
    await api.say("@human may I deploy?")
    timers = [{"id": "5f", "schedule": "* * * * *", "prompt": "check the build " * 99}]
    await end_turn(api, crons=json.dumps(timers))
    await api.hook("UserPromptSubmit", origin="timer", text="check the build " * 200)
    await api.hook("PreToolUse")
    await tick(api)
    assert rows(world) == [("question", "api", None)]
    await api.hook("UserPromptSubmit", text="yes")
    await api.hook("PreToolUse")
    await tick(api)
    assert rows(world) == []


async def test_a_dismissal_covers_one_holder_and_not_the_other(world, idle_team):
    _, api, web = idle_team
    await world.user("@api @web build it", task="new")
    await api.stop()
    await world.command("inbox", "--dismiss", "general", "1")
    assert rows(world) == []
    await web.stop()
    assert rows(world) == [("abandoned", "web", "offline")]
    await world.command("inbox", "--dismiss", "general", "1")
    assert rows(world) == []


async def test_a_dismissed_stall_does_not_dismiss_the_task_if_the_user_gets_it(world, idle_team):
    lead, _, _ = idle_team
    await world.user("@lead see to it", task="new")
    await begin_turn(lead, "see to it")
    await lead.say("@api sign it", task="new")
    user_state.dismiss(world.base, "general", world.files()[1]["at"], ["stalled api"])
    await lead.say("yours", task="assign", reply_to=2, to=["human"])
    assert (await end_turn(lead), rows(world)) == ("", [("task", "lead", None)])
    await world.command("inbox", "--dismiss", "general", "2")
    assert standings(world)["lead"] == "stalled idle"


@pytest.mark.parametrize("text", ["@human good night.", "@human shall I tag it too?"])
async def test_an_acknowledgement_does_not_wait_for_what_the_asker_says_next(at_work, text):
    lead, api, _ = at_work
    await api.say("@lead on it.", reply_to=1)
    await begin_turn(lead, "on it")
    if "?" not in text:
        assert await end_turn(api) == ""
    await lead.say(text)
    await end_turn(lead)
    if "?" in text:
        assert "You owe these tasks" in await end_turn(api)
    else:
        await tick(api)
        await api.push_with("You owe these tasks")


async def test_a_later_turn_of_whoever_answered_to_the_room_hides_no_stall(world, at_work):
    _, api, web = at_work
    await api.say("@web which port?")
    await begin_turn(web, "which port")
    await web.say("Port 80.")
    await end_turn(web)
    await web.hook("UserPromptSubmit", text="something else")
    assert "You owe these tasks" in await end_turn(api)


async def test_an_answer_to_the_room_that_wakes_the_holder_ends_its_wait(at_work):
    _, api, web = at_work
    await api.call("join_room", room="general", notify="all")
    await api.say("@web which port?")
    await begin_turn(web, "which port")
    await web.say("Port 80.")
    await begin_turn(api, "Port 80")
    assert "You owe these tasks" in await end_turn(api)


@pytest.mark.parametrize("hours", [1, 13, -1])
async def test_sleep_and_a_change_of_the_clock_raise_no_false_alarm(world, at_work, clock, hours):
    await end_turn(at_work[1], jobs='[{"status": "running"}]')
    await tick(*at_work, seconds=0)
    clock.jump(hours * 3600)
    await tick(*at_work, seconds=29 * 60)
    assert rows(world) == []
    await tick(*at_work, seconds=2 * 60)
    assert rows(world) == [("abandoned", "api", "idle")]


async def test_sleep_uses_up_no_retries(at_work, clock):
    _, api, _ = at_work
    await api.hook("StopFailure", text="server_error")
    await tick(*at_work, seconds=0)
    clock.jump(13 * 3600)
    await tick(*at_work, seconds=10)
    await api.push_with("Your last turn failed")


async def test_a_direct_notice_is_sent_once_after_the_clock_is_set_back(world, at_work, clock):
    lead, api, _ = at_work
    await lead.call("leave_room", room="general")
    clock.jump(-600)
    await api.stop()
    for _ in range(3):
        await tick(lead)
    assert len(world.files("@lead+script")) == 1
