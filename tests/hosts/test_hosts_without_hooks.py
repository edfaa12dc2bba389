"""Hosts that do not say when a wake-up reaches the model: Copilot CLI, Qwen Code and pi."""

import json

import pytest

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.hosts import session_log
from agent_rooms.hosts.copilot.rows import request_in
from agent_rooms.session import activity, polling
from agent_rooms.session.agent_state import ActivityRecord
from agent_rooms.tasks.facts import read_standings
from tests.hosts.standins import Plugin, QwenSocket, qwen_variables
from tests.hosts.test_wake_command import waiting
from tests.support import settled
from tests.support.network import until


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(polling, "IDLE_POLL_SECONDS", 0.02)
    monkeypatch.setenv("COPILOT_CLI", "1")


def write(log, **row):
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        print(json.dumps(row | {"timestamp": times.iso(now())}), file=file)


async def is_recorded_as(world, state):
    await until(lambda: activity.read_last(world.base, "b").state == state)


@pytest.fixture
async def copilot(world, clock):
    """The agent `b`, whose first turn has ended. Its `turn` is a whole one with no call of ours."""
    b = await world.session("copilot-cli", {"COPILOT_AGENT_SESSION_ID": "s"})
    log = world.home / ".copilot/session-state/s/events.jsonl"

    async def turn():
        write(log, type="assistant.turn_start", data={})
        await is_recorded_as(world, "working")
        write(log, type="assistant.message", data={})
        clock.advance(3)
        await is_recorded_as(world, "idle")

    write(log, type="session.start", data={})
    await b.call("register_name", name="b", join=["general"])
    b.turn = turn
    await turn()
    return b


def standing(world):
    standings = read_standings(world.base)
    return standings.standing(standings.facts.tasks[0], "b").standing


async def test_a_turn_that_a_wait_began_is_not_taken_for_the_users(world, clock, copilot):
    lead, ended = await world.agent("lead"), await waiting(world)
    clock.advance(3600)
    await lead.say("@b build it", task="new")
    assert standing(world) == "working"
    await ended.wait()
    clock.advance(10)
    assert standing(world) == "working"
    await copilot.turn()
    clock.advance(10)
    assert standing(world) == "stalled"
    await lead.push_with("b has stopped")


async def test_talk_is_not_said_to_wake_an_agent_that_waits_for_a_mention(world, copilot):
    await copilot.call("join_room", room="general", notify="all")
    await waiting(world)
    assert (await world.user("the schema has changed")).woken == ()
    assert (await world.user("@b the schema has changed")).woken == ("b",)


async def test_mentions_that_were_queued_in_the_host_come_again_after_a_restart(world):
    way, a = await QwenSocket().open(world), await world.agent("a")
    variables = qwen_variables(world) | {"AGENT_ROOMS_NAME": "b", "AGENT_ROOMS_JOIN": "general"}
    b = await world.session("qwen-cli-mcp-client-agent-rooms", variables)
    write(world.home / "chats/first.jsonl", type="user")
    await b.call("list_rooms")
    await is_recorded_as(world, "working")
    for question in ("which port?", "which host?"):
        await a.say(f"@b {question}")
        await way.turn_with(question)
    await settled()
    await b.stop()
    way.turns.clear()
    await world.session("qwen-cli-mcp-client-agent-rooms", variables)
    await way.turn_with("which port?")


async def test_the_first_result_lists_the_tasks_as_they_are_by_then(world):
    await Plugin().open(world)
    variables = {"AGENT_ROOMS_WAKE_SOCKET": str(world.home / "wake.sock"), "PI_SESSION_ID": "s"}
    variables |= {"AGENT_ROOMS_NAME": "b", "AGENT_ROOMS_JOIN": "general"}
    b, a = await world.session("pi", variables), await world.agent("a")
    await a.say("@b delete the old tables", task="new")
    await b.stop()
    b = await world.session("pi", variables)
    await a.say("Do not.", task="dropped", reply_to=1)
    first = await b.call("list_rooms")
    assert "You are b." in first and "You owe" not in first


def usage(tokens):
    counts = {"model": "m", "inputTokens": tokens, "outputTokens": 0}
    return {"type": "session.usage_record", "data": {"usage": counts}}


def test_usage_that_a_log_lacks_is_unknown_and_never_zero(tmp_path, clock):
    log = tmp_path / "events.jsonl"

    def read(position, expected="usage"):
        return session_log.read_usage(position, str(log), "s", expected, request_in, 0)

    write(log, type="assistant.message", data={})
    clock.advance(5)
    assert read({}, "log").problem == ""  # Its first request may still be running.
    reading = read({})
    assert reading.problem == "its session's log shows no usage"
    write(log, **usage(7))
    reading = read(reading.position)
    assert (reading.problem, reading.loss, len(reading.requests)) == ("", "", 1)
    write(log, **usage(0))
    reading = read(reading.position)
    assert "no tokens" in reading.loss
    log.write_text("{}\n")
    assert "cut short" in read(reading.position).loss


def test_a_dialog_does_not_move_the_start_of_its_turn():
    record = ActivityRecord(pid=1).in_state("working", 10).blocked(20, "rm").in_state("working", 30)
    assert (record.turn_since, record.since) == (10, 30)
    assert record.in_state("idle", 40).in_state("working", 50).turn_since == 50
