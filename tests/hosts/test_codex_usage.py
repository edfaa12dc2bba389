"""Usage from Codex's rollout files. The rows are those of 0.177.3."""

import json

import pytest
import trio

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.hosts.codex.wake import Codex
from agent_rooms.session import polling
from agent_rooms.usage import counter, counting, records
from agent_rooms.usage.requests import Tokens
from tests.hosts.standins import codex
from tests.usage.spending import append, counted

USAGE = {
    "input_tokens": 1000,
    "cached_input_tokens": 300,
    "cache_write_input_tokens": 100,
    "output_tokens": 50,
    "reasoning_output_tokens": 20,
}
EACH = Tokens(600, 50, 300, 100)


class Rollout:
    def __init__(self, world, thread="thread-1", main=None, day="2026/12/30"):
        self.thread = thread
        self.path = world.home / f".codex/sessions/{day}/rollout-T-{thread}.jsonl"
        self.write("session_meta", id=thread, session_id=main or thread, model_provider="openai")

    def write(self, kind, at=None, /, **payload):
        row = {"timestamp": times.iso(at or now()), "type": kind, "payload": payload}
        append(self.path, json.dumps(row))

    def request(self, at=None, thread=None, usage=USAGE):
        about = {"thread_id": thread or self.thread, "model": "gpt-5", "usage": usage}
        self.write("token_usage_record", at, **about)
        self.write("event_msg", type="token_count", info={"last_token_usage": usage})


async def read_all(host, position):
    """Return the new requests, and what is wrong. This updates `position`."""
    requests, wrong = [], ""
    while True:
        reading = await host.read_usage(json.loads(json.dumps(position)))
        position |= reading.position
        requests += reading.requests
        wrong = reading.loss or reading.problem or wrong
        if not reading.has_more:
            return requests, wrong


async def read(world, position, thread="thread-1"):
    """Each reading is that of a new server."""
    host = Codex(world.environment())
    host.session = thread
    return await read_all(host, position)


async def test_each_request_of_a_thread_and_its_subagents_is_returned_once(world):
    position = {}
    assert await read(world, position, "") == ([], "")
    (main := Rollout(world)).request()
    for number in range(25):
        Rollout(world, f"unrelated-{number}").request()
    child = Rollout(world, "child", "thread-1", "2027/01/02")
    child.request(thread="thread-1")
    child.request()
    requests, wrong = await read(world, position)
    assert ([request.tokens for request in requests], wrong) == ([EACH] * 2, "")
    assert await read(world, position) == ([], "")
    Rollout(world, "later-child", "thread-1", "2027/01/02").request()
    main.request()
    Rollout(world, "thread-2").request()
    assert len((await read(world, position, "thread-2"))[0]) == 3


async def test_a_return_to_a_conversation_of_long_ago_counts_only_what_is_new(world):
    position, files = {}, [Rollout(world, f"thread-{number}") for number in range(7)]
    for second, file in enumerate([*files, files[0]], 1):
        file.request(second * times.SECOND)
        requests, _ = await read(world, position, file.thread)
        assert [request.time for request in requests] == [second * times.SECOND]


async def test_a_request_is_dated_before_the_tool_that_it_calls(world):
    (main := Rollout(world)).write("response_item", times.SECOND, type="custom_tool_call")
    main.request(2 * times.SECOND)
    main.request(3 * times.SECOND)
    assert [each.time // times.SECOND for each in (await read(world, {}))[0]] == [1, 3]


DAMAGE = {
    "is missing": lambda file: file.path.unlink(),
    "cut short": lambda file: file.path.write_text(""),
    "cannot be read": lambda file: file.request(usage=USAGE | {"input_tokens": 5}),
    "does not show": lambda file: file.write("event_msg", type="task_complete"),
}


@pytest.mark.parametrize("cause", DAMAGE)
async def test_a_file_that_cannot_be_trusted_says_so(world, cause):
    (main := Rollout(world)).write("response_item", type="function_call")
    position = {}
    assert await read(world, position) == ([], "")
    DAMAGE[cause](main)
    assert cause in (await read(world, position))[1]


async def test_an_agent_is_counted_with_no_daemon_and_after_it_has_ended(world, monkeypatch):
    monkeypatch.setattr(counter, "_GAP", 0.01)
    monkeypatch.setattr(counter, "FOLLOW_UPS", ())
    monkeypatch.setattr(polling, "IDLE_POLL_SECONDS", 0.05)
    (main := Rollout(world)).request()
    api = await codex(world)
    await api.call("register_name", name="api")
    assert (await counted(world, "api", lambda record: record.tokens == EACH)).known_cost > 0
    main.request()
    await counted(world, "api", lambda record: record.tokens == EACH + EACH)
    await api.stop()
    main.request()
    await trio.to_thread.run_sync(counting.catch_up, world.base)
    assert records.read(world.base, "api").known_tokens == EACH + EACH + EACH
