"""Which rows of the inbox raise an alert, and when."""

import json
import os
import sys

import pytest
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.times import HOUR
from agent_rooms.session import activity
from agent_rooms.supervisor import user_state
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.team import started
from tests.support.turns import begin_turn, end_turn, idle_agents, rows, stall, tick

HOSTILE = '$(touch pwned) `id` "\x1b]0;title\x07\x1b[2J\r\n\x00\u202e'


async def ask_permission(agent, tool, **arguments):
    await agent.hook("PermissionRequest", tool=tool, input=json.dumps(arguments))
    await tick(agent, seconds=0)


async def test_each_row_about_a_message_alerts_once_and_a_plain_reply_never(desktop, world):
    (api,) = await idle_agents(world, "api")
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await api.say("on it", reply_to=1)
    assert await desktop.is_silent()
    await api.say("which port?", reply_to=1)
    assert await desktop.alert() == ("api needs you", "[#general 3] api: which port?")
    await api.say("built", reply_to=1, task="done")
    assert await desktop.alert() == ("api has a result", "[#general 4] api: built")
    await api.say("@human sign it", task="new")
    assert await desktop.alert() == ("api needs you", "[#general 5] api: @human sign it")
    assert await desktop.is_silent()


async def test_a_stop_alerts_even_while_the_user_watches(desktop, world):
    api, web = await world.agents("api", "web", max_thread_depth=2, stop_thread_depth=3)
    await watch(world)
    await api.say("@web ping 1")
    for seq in range(1, 10):
        if any(file.get("brake") == "stop" for file in world.files()):
            break
        speaker = (api, web)[seq % 2]
        await begin_turn(speaker, f"ping {seq}")
        await speaker.say(f"@api @web ping {seq + 1}", reply_to=seq)
    assert (await desktop.alert())[0] == "A chain was stopped"
    assert await desktop.is_silent()


async def test_a_stalled_holder_alerts_with_its_last_words(desktop, world):
    (api,) = await idle_agents(world, "api")
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api, said="Early. " + "x" * 400 + HOSTILE + " I give up.")
    title, body = await desktop.alert()
    assert title == "api is stalled (idle)"
    assert body.startswith("[#general 1] api: @api build it Its last words: …xxx")
    assert body.endswith("I give up.")
    assert body.isprintable()
    assert "$(touch pwned) `id`" in body
    assert len(activity.read(world.base, "api", os.getpid()).last_words) == 300
    assert (await world.command("inbox")).stdout.replace("\n", "").isprintable()
    await tick(api)
    assert await desktop.is_silent()


@pytest.mark.parametrize(
    ("tool", "arguments", "shown"),
    [
        ("Bash", {"command": "rm -r build"}, "Bash: rm -r build"),
        ("AskUserQuestion", {"questions": [{"question": "Which port?"}]}, "Which port?"),
    ],
)
async def test_a_blocked_agent_with_no_task_alerts_after_the_patience(
    desktop, world, tool, arguments, shown
):
    api = await world.agent("api")
    await ask_permission(api, tool, **arguments)
    assert rows(world) == [("blocked", "api", None)]
    assert await desktop.is_silent()
    await tick(api)
    title, body = await desktop.alert()
    assert title == "api waits at its terminal"
    assert body.startswith(f"[blocked] api: {shown} May still wait at its own terminal")
    await tick(api)
    assert await desktop.is_silent()
    await api.hook("PostToolUse")
    assert rows(world) == []
    await ask_permission(api, "Bash", command="make")
    await tick(api)
    assert "Bash: make" in (await desktop.alert())[1]


async def test_a_blocked_command_is_short_and_inert(desktop, world):
    await ask_permission(await world.agent("api"), "Bash", command=HOSTILE + "x" * 9000)
    await tick()
    _, body = await desktop.alert()
    assert body.isprintable()
    assert "Bash: $(touch pwned) `id`" in body
    assert len(activity.read(world.base, "api", os.getpid()).asks) == 300
    assert (await world.command("inbox")).stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize("has_a_task", [False, True])
@pytest.mark.parametrize(("error", "why"), [("rate_limit", "limited"), ("server_error", "failed")])
async def test_failing_turns_alert_after_the_patience_and_not_at_each_retry(
    desktop, world, error, why, has_a_task
):
    (api,) = await idle_agents(world, "api")
    await world.user("@api build it", task="new" if has_a_task else None)
    await begin_turn(api, "build it")
    await api.hook("StopFailure", text=error)
    assert await desktop.is_silent()
    await tick(api)
    await api.hook("UserPromptSubmit", text='<channel source="rooms">Try again.</channel>')
    await api.hook("StopFailure", text=error)
    alone = {"limited": "api is out of quota", "failed": "The turns of api fail"}[why]
    assert (await desktop.alert())[0] == (f"api is being retried ({why})" if has_a_task else alone)
    for _ in range(2):
        await api.hook("UserPromptSubmit", text='<channel source="rooms">Try again.</channel>')
        await tick(api)
        await api.hook("StopFailure", text=error)
        await tick(api, seconds=0)
    assert len(rows(world)) == 1
    assert await desktop.is_silent()


async def test_the_only_agent_alerts_30_seconds_after_it_has_gone_with_a_task(desktop, world):
    api = await world.agent("api")
    await world.user("@api build it", task="new")
    await api.stop()
    assert await desktop.is_silent()
    await tick()
    assert await desktop.alert() == ("api is stalled (offline)", "[#general 1] api: @api build it")
    assert await desktop.is_silent()


async def watch(world, room="general"):
    tail = world.raw()
    await tail.ask(f"tail {room}")
    return tail


@pytest.fixture
async def watched(desktop, world):
    """An agent that has asked a question while the user was watching its room."""
    api = await world.agent("api")
    api.tail = await watch(world)
    await api.say("@human ship it?")
    assert await desktop.is_silent()
    return api


async def test_an_alert_waits_for_at_most_two_minutes_while_the_user_watches(desktop, watched):
    await tick(seconds=100)
    assert await desktop.is_silent()
    await tick(seconds=10)
    assert await desktop.alert() == ("api needs you", "[#general 1] api: @human ship it?")


async def test_it_comes_once_they_no_longer_count_as_watching(desktop, watched):
    await watched.tail.write({"op": "subscribe", "rooms": {}})
    assert (await desktop.alert())[0] == "api needs you"


async def test_watching_one_room_holds_back_no_alert_from_another(desktop, watched):
    await watched.say("@human which port?", room="db")
    assert await desktop.alert() == ("api needs you", "[#db 1] api: @human which port?")


async def test_a_key_after_the_item_appeared_counts_as_having_seen_it(desktop, world, watched):
    user_state.mark_present(world.base)
    await tick(seconds=120)
    assert len(inbox_items(world.base)) == 1
    assert await desktop.is_silent()


async def test_an_item_that_is_dealt_with_while_it_waits_raises_no_alert(desktop, world, watched):
    await world.user("yes", reply_to=1)
    await tick(seconds=120)
    assert await desktop.is_silent()


@pytest.mark.parametrize(("lasts", "watched"), [(HOUR, ["general"]), (0, [])])
async def test_tail_counts_as_watching_only_for_a_while(world, lasts, watched):
    api = await world.agent("api")
    await api.say("hello")
    program = (
        f"from agent_rooms.supervisor import user_state as u; u.WATCHING_LASTS = {lasts}\n"
        "from agent_rooms.cli.main import program; program(['tail', 'general', '-n', '1'])"
    )
    tail = await world.start(sys.executable, "-c", program)
    await tail.stdout.receive_some()
    await api.say("are you following?")
    shown = b""
    while b"following" not in shown:
        shown += await tail.stdout.receive_some()
    assert (await world.raw().ask("status"))["watching"] == watched


async def test_a_prompt_at_an_agents_terminal_settles_only_its_questions(world):
    api, web = await idle_agents(world, "api", "web")
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await api.say("built", task="done", reply_to=1)
    await api.say("@human ship it?")
    await api.say("which port?", room="@human")
    await web.say("@human which colour?")
    await end_turn(api)
    await api.hook("UserPromptSubmit", text="<task-notification>A job ended.")
    await tick(api)
    assert len(rows(world)) == 4
    await api.hook("UserPromptSubmit", text="Yes, on port 80.")
    await api.hook("PreToolUse")
    await tick(api)
    assert rows(world) == [("result", "api", None), ("question", "web", None)]


async def test_a_long_question_at_a_terminal_is_shown_by_its_end_whatever_a_subagent_does(world):
    api = await world.agent("api")
    questions = [{"question": "Some background. " * 40 + "Which port?"}, {"question": "Which DB?"}]
    await ask_permission(api, "AskUserQuestion", questions=questions)
    await api.hook("PostToolUse", subagent="helper")
    assert "Which port? Which DB?" in inbox_items(world.base)[0].text
    await api.hook("PermissionRequest", subagent="helper", tool="Bash", input="{}")
    await api.hook("PostToolUse", subagent="helper")
    assert rows(world) == []


async def test_an_agent_that_the_user_has_ended_is_listed_without_an_alert(desktop, world):
    for name in ("api", "web"):
        agent = await world.agent(name)
        await agent.stop()
        await world.user(f"@{name} build it", task="new")
        pane = started.Pane(socket="", id="", pid=0, mark="")
        record = started.Started(name=name, host="", folder="", project="", pane=pane)
        started.write(world.base, evolve(record, ended_at=now(), ended_by_user=name == "api"))
    await tick()
    assert (await desktop.alert())[0] == "web is stalled (offline)"
    assert len(rows(world)) == 2 and await desktop.is_silent()


async def test_a_cleared_room_that_ends_the_users_task_alerts(desktop, world):
    (api,) = await idle_agents(world, "api")
    await world.user("@api build it", task="new")
    await api.call("clear_room", room="general")
    assert "api has cleared #general, which ends your task" in (await desktop.alert())[1]
