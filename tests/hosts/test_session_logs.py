"""Usage and activity from the logs of pi, Qwen Code and Copilot CLI, with their real rows."""

import json

import pytest

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.hosts.known import host_of
from agent_rooms.session import agent_records
from agent_rooms.session.activity import reported_activity
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.agent_state import derive_state
from agent_rooms.session.polling import Poller
from agent_rooms.supervisor import supervision
from agent_rooms.usage.requests import Tokens
from tests.hosts.standins import QwenSocket, qwen_variables
from tests.support import settled


def qwen_event(name, **fields):
    event = {"event.name": f"qwen-code.{name}", **fields}
    return {"type": "system", "subtype": "ui_telemetry", "systemPayload": {"uiEvent": event}}


def qwen_answer(part):
    return {"type": "assistant", "message": {"role": "model", "parts": [part]}}


def copilot_event(kind, **data):
    return {"type": kind, "data": data}


PI_USAGE = {"input": 700, "output": 50, "cacheRead": 300, "cacheWrite": 0, "cost": {"total": 0.5}}
QWEN_USAGE = {"input": 1000, "output": 30, "cached_content": 300, "thoughts": 20, "total": 1050}
COPILOT_USAGE = {"model": "m", "inputTokens": 1000, "outputTokens": 50, "cacheReadTokens": 300}
REQUESTS = {
    "pi": {"type": "message", "message": {"role": "assistant", "model": "m", "usage": PI_USAGE}},
    "qwen": qwen_event(
        "api_response", model="m", **{f"{kind}_token_count": n for kind, n in QWEN_USAGE.items()}
    ),
    "copilot": copilot_event("session.usage_record", usage=COPILOT_USAGE),
}
# A prompt, a command, a last answer and an error.
TURNS = {
    "qwen": (
        {"type": "user"},
        qwen_answer({"functionCall": {"name": "shell", "args": {"command": "make"}}}),
        qwen_answer({"text": "done"}),
        qwen_event("api_error", error_message="401 bad key", status_code=401),
    ),
    "copilot": (
        copilot_event("user.message"),
        copilot_event("tool.execution_start", toolName="bash", arguments={"command": "make"}),
        copilot_event("assistant.message", toolRequests=[]),
        copilot_event("session.error", message="bad key", statusCode=401),
    ),
}


class Log:
    def __init__(self, world, clock, program, session="first"):
        self._clock = clock
        self.path = world.home / "chats" / f"{session}.jsonl"
        if program == "copilot":
            self.path = world.home / ".copilot/session-state" / session / "events.jsonl"
        self.variables = world.environment(
            **qwen_variables(world) | {"QWEN_CODE_SESSION_ID": session},
            COPILOT_AGENT_SESSION_ID=session,
            AGENT_ROOMS_WAKE_SOCKET="unused",
            PI_SESSION_ID=session,
            PI_SESSION_FILE=str(self.path),
        )
        self.host = host_of(program, self.variables)

    def write(self, *rows):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            for row in rows:
                self._clock.advance(0.01)
                print(json.dumps(row | {"timestamp": times.iso(now())}), file=file)

    async def state(self):
        """Return the state once nothing has happened for a while."""
        self._clock.advance(3)
        return (report := await self.host.ask_activity()) and report.state


@pytest.mark.parametrize("program", REQUESTS)
async def test_each_request_is_counted_once(world, clock, program):
    log = Log(world, clock, program)
    assert (await log.host.read_usage({})).problem == ""
    log.write({"type": "other"}, REQUESTS[program])
    first = await log.host.read_usage({})
    assert [(r.tokens, r.conversation) for r in first.requests] == [(Tokens(700, 50, 300), "first")]
    assert first.requests[0].cost == (0.5 if program == "pi" else None)

    log.path.write_text(log.path.read_text().replace("other", "rewound"))
    log.write(REQUESTS[program])
    second = await log.host.read_usage(first.position)
    fork = Log(world, clock, program, "fork")
    fork.write()
    fork.path.write_text(log.path.read_text())
    fork.write(REQUESTS[program])
    third = await fork.host.read_usage(second.position)
    fork.write(REQUESTS[program])
    after_its_exit = await host_of(program, {}).read_usage(third.position)
    assert [len(each.requests) for each in (second, third, after_its_exit)] == [1, 1, 1]


@pytest.mark.parametrize("program", REQUESTS)
async def test_a_missing_or_changed_log_makes_the_cost_unknown(world, clock, program):
    log = Log(world, clock, program)
    log.host.called({})
    assert "cannot be read" in (await log.host.read_usage({})).problem
    log.write(json.loads(json.dumps(REQUESTS[program]).replace("input", "renamed")))
    assert "unknown format" in (await log.host.read_usage({})).loss


@pytest.mark.parametrize("program", TURNS)
async def test_a_turn_is_followed_to_its_end_or_its_error(world, clock, program):
    prompt, command, answer, error = TURNS[program]
    Log(world, clock, program).write(prompt, error)
    clock.advance(1)
    log = Log(world, clock, program)
    assert await log.state() == "idle"
    log.write(prompt, command)
    report = await log.host.ask_activity()
    assert (report.state, report.argument, report.is_sure) == ("working", "make", False)
    log.write(answer)
    assert (await log.host.ask_activity()).state == "working"
    assert await log.state() == "idle"
    log.write(prompt, error)
    assert await log.state() == "failed"
    assert (await log.host.ask_activity()).failure.group == "login"


async def test_a_turn_that_esc_ended_without_a_row_is_not_working_for_ever(world, clock):
    log = Log(world, clock, "copilot")
    recorder = ActivityRecorder(world.base, "b", "", lambda old: None)
    poller = Poller(log.host, recorder)
    log.write(TURNS["copilot"][0])

    async def doing():
        await poller.poll(has_tasks=True)
        shown, time = reported_activity(recorder.record), supervision.awake_time(world.base)
        return derive_state(recorder.record, shown, None, time, can_be_woken=False).doing

    assert await doing() == "working"
    clock.advance(31 * 60)
    assert await doing() == "idle"


async def test_qwen_follows_a_clear_and_is_pull_only_if_it_would_hold_posts(world):
    way = await QwenSocket().open(world)
    b = await world.session("qwen-cli", qwen_variables(world))
    await b.call("register_name", name="b", join=["general"])
    (world.home / ".qwen/sessions").mkdir(parents=True)
    (world.home / ".qwen/sessions/77.json").write_text('{"sessionId": "second"}')
    (world.home / ".qwen/settings.json").write_text('{"agents": {"crossSessionInbound": "hold"}}')
    assert "Nothing can wake" in await b.call("register_name", name="b")
    assert agent_records.read(world.base, "b").origin.conversation == "second"
    assert "pull only" in await (await world.agent("a")).say("@b hello")
    await settled()
    assert way.turns == []
