"""What goes wrong in the night: hung turns, errors, sleep, a killed session and a full disk."""

import errno
import json
import os
from datetime import datetime

import pytest
import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.hosts.claude.failures import failure_of
from agent_rooms.session import roster
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks.facts import read_standings
from tests.support import settled, supervising
from tests.support.turns import begin_turn, end_turn, idle_agents, rows, stall, standings, tick

HALF_AN_HOUR = 30 * 60
SERVER = {"tool": "Bash", "command": "npm run dev", "call": "c1"}
TOO_LONG = {"text": "invalid_request", "said": "Prompt is too long"}


@pytest.fixture
async def team(world):
    """`api` is in the turn that a task from `lead` began."""
    lead, api = await idle_agents(world, "lead", "api")
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    return lead, api


def write_row(path, **row):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(row | {"timestamp": times.iso(now())}), file=file)
    os.utime(path, ns=(now() * 1000, now() * 1000))


def who(world, name):
    return next(view for view in roster.agents(world.base) if view.name == name)


async def test_a_hung_command_is_reported_by_name_until_the_turn_moves(world, desktop, team):
    lead, api = team
    await api.hook("PreToolUse", **SERVER)
    await tick(api, seconds=HALF_AN_HOUR - 60)
    assert (standings(world), rows(world)) == ({"api": "working"}, [])
    await tick(api, seconds=120)
    cause = "no sign of life for 31m, in a call that began 31m ago (Bash: npm run dev)"
    title, body = await desktop.alert()
    assert title == "api is stalled (hung)" and cause in body
    assert cause in (await lead.push_with("still owes task 1")).content
    assert "npm" not in str(world.files())  # The room may be shared with other machines.
    assert (standings(world), who(world, "api").stuck) == ({"api": "stalled hung"}, "hung")
    assert "is hung" in await lead.say("@api are you there?")
    await api.push_with("are you there?")
    write_row(api.transcript, type="queue-operation")
    assert rows(world) == [("abandoned", "api", "hung")]
    await api.hook("PostToolUse", **SERVER)
    assert (standings(world), rows(world)) == ({"api": "working"}, [])


async def test_a_hung_turn_with_no_task_starts_a_supervisor_and_alerts(world, desktop):
    (api,) = await idle_agents(world, "api")
    await api.hook("UserPromptSubmit", text="start the server")
    await api.hook("PreToolUse", tool="Agent", call="c0")
    await api.hook("PreToolUse", subagent="helper", **SERVER)
    await api.hook("PreToolUse", subagent="helper", tool="Read", file="/a", call="c2")
    await api.hook("PostToolUseFailure", subagent="helper", call="c2")
    await tick(api, seconds=HALF_AN_HOUR)
    title, body = await desktop.alert()
    assert title == "api is hung" and "(Bash: npm run dev)" in body


@pytest.mark.parametrize(
    "sign", ["transcript", "subagent's transcript", "subagent's hook", "sleep"]
)
async def test_a_turn_that_shows_signs_of_life_is_not_hung(world, team, sign):
    api = team[1]
    await api.hook("PreToolUse", **SERVER)
    await tick(api, seconds=HALF_AN_HOUR - 60)
    if sign == "sleep":
        supervising.current.clock.jump(8 * 3600)
    elif sign == "subagent's hook":
        await api.hook("PostToolUse", subagent="helper", call="other")
    elif sign == "transcript":
        write_row(api.transcript, type="assistant")
        write_row(api.transcript, type="queue-operation")
    else:
        folder = str(api.transcript).removesuffix(".jsonl")
        write_row(api.transcript.parent / folder / "subagents/agent-1.jsonl", type="assistant")
    await tick(api, seconds=30 if sign == "sleep" else 600)
    assert rows(world) == []
    await tick(api, seconds=HALF_AN_HOUR)
    assert rows(world) == [("abandoned", "api", "hung")]


async def test_an_agent_in_one_of_our_waits_is_never_hung(world, team, nursery):
    api = team[1]
    nursery.start_soon(lambda: api.call("wait_for_messages", timeout=600))
    await settled()
    await tick(seconds=HALF_AN_HOUR + 60)
    assert rows(world) == []


@pytest.mark.parametrize(
    ("command", "is_hung"),
    [
        ("cd /app && AGENT_ROOMS_NAME=api ~/bin/agent-rooms wait 2>&1", False),
        (f"agent-rooms send general '@lead {'a; b ' * 80}?' --wait=1h", False),
        ("/bin/bash -lc 'agent-rooms wait'", False),
        ("agent-rooms wait --timeout 5; npm run dev", True),
        ("agent-rooms wait\nnpm run dev", True),
        ("agent-rooms send general 'it has --wait' && npm run dev", True),
        ("agent-rooms wait 'unclosed", True),
        ("env A=1 timeout 3600 agent-rooms wait api 2>&1 | tail -5; echo $?", False),
        ("agent-rooms wait --timeout 5; tail -f log", True),
        ("timeout -k 5 1h agent-rooms wait |& tail", False),
        ("agent-rooms wait | tail -f log", True),
        ("agent-rooms wait; echo $(npm test)", True),
    ],
    ids=range(12),
)
async def test_a_command_is_our_wait_only_if_it_does_nothing_else(world, team, command, is_hung):
    await team[1].hook("PreToolUse", **SERVER | {"command": command})
    await tick(seconds=HALF_AN_HOUR + 60)
    assert bool(rows(world)) == is_hung


async def test_a_row_written_after_the_clock_was_read_is_a_sign_of_life(world, team):
    await tick(seconds=HALF_AN_HOUR - 60)
    write_row(team[1].transcript, type="assistant")
    os.utime(team[1].transcript, ns=((now() + 80 * times.SECOND) * 1000,) * 2)
    await tick(seconds=61)
    assert rows(world) == []


@pytest.mark.parametrize(
    ("line", "seconds", "is_hung"),
    [('"5 mins"', 301, True), ("0", 86400, False), ('"soon"', HALF_AN_HOUR, True)],
)
async def test_hung_after_applies_without_a_restart(world, desktop, team, line, seconds, is_hung):
    desktop.configure(f"hung_after = {line}")
    await tick(seconds=seconds)
    assert bool(rows(world)) == is_hung


async def retry(api, seconds):
    """Begin the turn that a retry starts, which has to come within this time."""
    before = len(api.pushes)
    await tick(api, seconds=seconds)
    while len(api.pushes) == before:
        await settled()
    await api.hook("UserPromptSubmit", origin="peer", text=api.pushes[-1].content)


async def test_a_turn_that_calls_a_tool_before_each_failure_backs_off(world, desktop, team):
    api = team[1]
    for gap in (10, 20, 40, 80):
        await api.hook("PostToolUse", tool="Read", call="c1")
        await api.hook("StopFailure", text="max_output_tokens")
        await tick(api, seconds=gap - 8)
        assert standings(world) == {"api": "stalled failed"}
        await retry(api, 8)
    assert "max_output_tokens" in (await desktop.alert())[1]
    assert await desktop.is_silent()
    await tick(api, seconds=600)
    await api.hook("PostToolUse", tool="Read", call="c1")
    await api.hook("StopFailure", text="overloaded")
    assert rows(world) == []
    await retry(api, 10)


async def test_an_unknown_error_gets_its_three_retries_after_an_outage(world, team):
    api = team[1]
    for kind in ["overloaded"] * 3 + ["unknown"] * 3:
        await api.hook("StopFailure", text=kind)
        assert read_standings(world.base).state_of("api").is_being_retried
        await retry(api, HALF_AN_HOUR)
    await api.hook("StopFailure", text="unknown")
    assert "will not be retried" in inbox_items(world.base)[0].text


async def test_the_dialog_that_a_weekly_limit_opens_does_not_hide_it(world, desktop, team):
    lead, api = team
    reset = times.moment(now() + 4 * times.DAY)
    said = f"You've hit your weekly limit · resets {reset:%b %d, %Y, %I:%M%p} (UTC)"
    await api.hook("StopFailure", text="rate_limit", said=said)
    status_file = world.base.path / "status.json"
    status_file.write_text(json.dumps({"status": "waiting", "statusUpdatedAt": now() // 1000}))
    recorder = api.tools._context.agent.activity
    recorder.update(evolve(recorder.record, status_file=str(status_file)))
    await tick(api, seconds=31)
    assert standings(world) == {"api": "stalled limited"}
    assert said in (await desktop.alert())[1]
    await lead.push_with("weekly limit")
    await tick(api, seconds=4 * 86400 + 120)
    title, body = await desktop.alert()
    assert title == "api waits at its terminal" and said in body


async def test_a_mention_that_was_queued_at_an_esc_is_retried_if_its_turn_fails(world):
    lead, api = await idle_agents(world, "lead", "api")
    await api.hook("UserPromptSubmit", text="think")
    await lead.say("@api rename the column")
    await api.push_with("rename the column")
    await settled()
    await api.hook("Interrupt")
    await api.hook("UserPromptSubmit", origin="peer", text=api.pushes[-1].content)
    await api.hook("StopFailure", text="overloaded")
    await tick(api, seconds=10)
    await api.push_with("Your last turn failed")


async def test_a_full_context_is_reported_at_once_and_never_retried(world, desktop, team):
    lead, api = team
    await api.hook("StopFailure", **TOO_LONG)
    assert rows(world) == [("abandoned", "api", "failed")]
    cause = "(invalid_request: Prompt is too long), "
    assert f"{cause}and will not be retried" in (await desktop.alert())[1]
    await lead.push_with(f"{cause}will not be retried")
    await tick(api, seconds=24 * 3600)
    assert len(api.pushes) == 1


async def test_a_merged_alert_gives_each_kind_and_cause(world, desktop, team):
    lead, api = team
    await api.hook("StopFailure", text="rate_limit", said="You've hit your limit")
    await lead.hook("PermissionRequest", tool="Bash", input='{"command": "git push"}')
    await tick(seconds=31)
    title, body = await desktop.alert()
    assert title == "2 messages need you"
    assert "api (limited): " in body and "You've hit your limit" in body
    assert "[blocked] lead: Bash: git push" in body


@pytest.mark.parametrize("continues_by_itself", [False, True])
async def test_a_limit_is_waited_out(world, team, continues_by_itself):
    api = team[1]
    reset = times.moment(now() + 3 * times.HOUR)
    await api.hook("StopFailure", text="rate_limit", said=f"Limit · resets {reset:%I:%M%p} (UTC)")
    await tick(api, seconds=3 * 3600)
    assert len(api.pushes) == 1
    if continues_by_itself:
        await api.hook("UserPromptSubmit", origin="auto-continuation", text="Continue.")
    await tick(api, seconds=125)
    if continues_by_itself:
        assert len(api.pushes) == 1
    else:
        await api.push_with("Your last turn failed (rate_limit)")


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("You've hit your limit · resets 3pm (Europe/Berlin)", "2026-12-30T14:00Z"),
        ("You've hit your session limit · resets 12:30am (UTC)", "2026-12-31T00:30Z"),
        ("Your limit will reset at 9:59 AM (UTC).", "2026-12-30T09:59Z"),
        ("Weekly limit · resets Mon 12am (America/New_York)", "2027-01-04T05:00Z"),
        ("Weekly limit · resets Jan 3, 9am (UTC)", "2027-01-03T09:00Z"),
        ("Weekly limit · resets Jan 3, 2027 at 9am (UTC)", "2027-01-03T09:00Z"),
        ("You've hit your weekly limit · resets Jan 3, 2027, 8:04am (UTC)", "2027-01-03T08:04Z"),
        ("resets 3pm (No/Where)", None),
        ("resets 3:99pm (UTC)", None),
        ("API Error: 429", None),
    ],
)
def test_the_reset_time_is_read_from_claude_codes_text(said, expected):
    failure = failure_of("rate_limit", said, times.from_iso("2026-12-30T10:00Z"))
    assert failure.resets_at == (times.from_iso(expected) if expected else 0)


def test_a_reset_time_with_no_zone_is_local():
    morning, evening = (round(datetime(2026, 12, 30, h).timestamp()) * 10**6 for h in (9, 18))
    assert failure_of("rate_limit", "resets 6pm", morning).resets_at == evening


async def test_a_failed_turn_is_retried_after_a_nights_sleep(world, team):
    api = team[1]
    await api.hook("StopFailure", text="authentication_failed", said="Please run /login")
    supervising.current.clock.jump(13 * 3600)
    await tick(api, seconds=0)
    await api.push_with("Your last turn failed")


async def test_after_esc_at_a_prompt_who_tasks_and_the_inbox_agree(world, desktop, team):
    lead, api = team
    await api.hook("PermissionRequest", tool="Bash", input='{"command": "git push"}')
    await api.hook("Interrupt")
    assert (who(world, "api").activity, standings(world)) == ("idle", {"api": "stalled idle"})
    assert "You interrupted its turn" in inbox_items(world.base)[0].text
    await tick(api, seconds=60)
    assert await desktop.is_silent()
    await tick(api, seconds=60)
    assert (await desktop.alert())[0] == "api is stalled (idle)"
    assert (len(api.pushes), lead.pushes) == (1, [])


@pytest.mark.parametrize("had_ended", [False, True])
async def test_a_turn_about_a_mention_goes_on_in_the_next_session(world, had_ended):
    lead, api = await idle_agents(world, "lead", "api")
    await lead.say("@api rename the column")
    await begin_turn(api, "rename the column")
    if had_ended:
        await end_turn(api)
    await api.stop()
    (api,) = await world.agents("api", notify="mentions")
    await tick(api)
    if had_ended:
        assert api.pushes == []
    else:
        text = await begin_turn(api, "did not finish")
        assert "rename the column" in text and "may have half run" in text
        await end_turn(api)
        await tick(api)
        assert len(api.pushes) == 1


@pytest.fixture
def fill_the_disk(monkeypatch):
    """Return a function after which no file can be created or replaced, until it returns."""

    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:

        def fill():
            patch.setattr(Base, "write_temporary", refuse)
            patch.setattr(supervision, "_touch", refuse)
            patch.setattr(Base, "is_full", lambda self: True)
            return patch.undo

        yield fill


async def test_on_a_full_disk_a_blocked_agent_alerts_once(world, desktop, team, fill_the_disk):
    api = team[1]
    await tick(seconds=1)
    fill_the_disk()
    await api.hook("PermissionRequest", tool="Bash", input='{"command": "git push"}')
    before = supervision.last_beat(world.base)
    supervision.beat(world.base)
    assert supervision.last_beat(world.base) != before
    await tick(seconds=31)
    assert (await desktop.alert())[0] == "api waits at its terminal"
    await tick(seconds=60)
    assert await desktop.is_silent()


async def test_on_a_full_disk_a_stall_goes_to_the_user(world, desktop, team, fill_the_disk):
    lead, api = team
    free = fill_the_disk()
    await stall(api)
    assert "The disk is full" in (await desktop.alert())[1]
    free()
    await tick(seconds=60)
    await lead.push_with("api has stopped")


async def test_a_state_that_could_not_be_written_corrects_itself(world, team, fill_the_disk):
    api = team[1]
    (world.base.activity / "api.json").unlink()
    free = fill_the_disk()
    await api.hook("StopFailure", **TOO_LONG)
    free()
    await tick(api, seconds=0)
    assert standings(world) == {"api": "stalled failed"}


async def test_doctor_lists_what_is_stuck(world, shell, team):
    await team[1].hook("StopFailure", **TOO_LONG)
    said = (await trio.to_thread.run_sync(shell.run, "doctor")).stdout
    assert "api failed in its last turn (invalid_request: Prompt is too long)" in said
    assert "api is stalled (failed) on task 1 in #general" in said
