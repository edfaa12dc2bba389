"""The protocol, in this process and in front of a made-up service."""

import gc
import json
import socket
import sys
import threading
from functools import partial

import pytest
import trio
import trio.testing
from mcp import types
from mcp.server import Server
from mcp.server.runner import serve_loop
from mcp.shared.message import SessionMessage
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from agent_rooms import __version__
from agent_rooms.server import calls
from agent_rooms.server.front import VERSIONS, serve_mcp
from agent_rooms.server.stdio import Stdio
from tests.support import WATCHDOG, Raw

LISTING = [
    {
        "name": name,
        "description": "Ação.",
        "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
        "annotations": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": False},
        "_meta": {"anthropic/alwaysLoad": True},
    }
    for name in ("echo", "wait")
]


class Toy:
    def __init__(self):
        self.events = []
        self.waiting = self.cancelled = 0

    async def named(self):
        await trio.sleep_forever()

    async def greet(self, client, version):
        self.events.append(f"greet {client}")
        return "Be brief."

    def listing(self):
        return LISTING

    def caller(self, tool):
        return {"echo": "model", "wait": "model", "hook": "hook"}.get(tool)

    def ready(self):
        self.events.append("ready")

    def call_cancelled(self):
        self.cancelled += 1

    async def call(self, tool, arguments, meta):
        self.events.append(arguments.get("text", tool))
        if tool == "wait":
            self.waiting += 1
            try:
                await trio.sleep(arguments.get("seconds", 10**6))
            finally:
                self.waiting -= 1
        return json.dumps([arguments, meta]), "fail" in arguments


def request(request_id, method, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def call(request_id, tool, **arguments):
    return request(request_id, "tools/call", name=tool, arguments=arguments)


def hello(version):
    client = {"name": "test", "version": "1"}
    return request(0, "initialize", protocolVersion=version, capabilities={}, clientInfo=client)


class Host(Raw):
    def __init__(self, connection):
        super().__init__(connection)
        self.toy = Toy()

    async def shake_hands(self, version="2025-06-18"):
        await self.ask(hello(version))
        await self.write(notice("initialized"))

    async def is_silent(self):
        await trio.testing.wait_all_tasks_blocked()
        return (await self.ask(request("last", "ping")))["id"] == "last"


@pytest.fixture
async def host():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.setblocking(False)
        host = Host(ours)
        stdio = Stdio(theirs.fileno(), theirs.fileno(), partial(pytest.fail, "it left"))
        with trio.fail_after(WATCHDOG):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve_mcp, stdio, host.toy)
                yield host
                nursery.cancel_scope.cancel()


@pytest.fixture
def imported(monkeypatch):
    """The SDK's import lasts until this is set."""
    done = threading.Event()
    monkeypatch.setattr(calls, "import_sdk", done.wait)
    yield done
    done.set()


@pytest.fixture
async def ask_the_sdk(nursery):
    """The same service, with the SDK alone in front of it."""

    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in LISTING])

    async def call_tool(context, params):
        meta = context.params.get("_meta") or {}
        text, failed = await Toy().call(params.name, params.arguments or {}, meta)
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=failed)

    async def ask(message):
        await ours.send(SessionMessage(types.jsonrpc_message_adapter.validate_python(message)))
        if "id" not in message:
            return await trio.testing.wait_all_tasks_blocked()
        answer = (await answers.receive()).message
        return answer.model_dump(mode="json", by_alias=True, exclude_unset=True)

    handlers = {"on_list_tools": list_tools, "on_call_tool": call_tool}
    server = Server("agent-rooms", version=__version__, instructions="Be brief.", **handlers)
    options = server.create_initialization_options(experimental_capabilities={"claude/channel": {}})
    (ours, requests), (theirs, answers) = (trio.open_memory_channel(9) for _ in range(2))
    serve = partial(serve_loop, lifespan_state=None, init_options=options)
    nursery.start_soon(serve, server, requests, theirs)
    return ask


PROBES = [
    {"jsonrpc": "2.0", "id": "no params", "method": "ping"},
    {"jsonrpc": "2.0", "id": -1, "method": "tools/list", "params": None},
    request(1, "ping", _meta=3),
    request(2, "tools/list", cursor="more"),
    *(request(3, method) for method in ("server/discover", "prompts/list", "resources/list", "?")),
    request(4, "logging/setLevel", level="info"),
    request(5, "initialize"),
    request(6, "initialize", protocolVersion=1, capabilities={}, clientInfo={}),
    call(7, "hook", text="ação"),
]
CALLS = [
    request(8, "tools/call", name=tool, **params)
    for tool in ("hook", "echo", 1)
    for params in (
        {},
        {"arguments": None},
        {"arguments": {"fail": True}, "_meta": {"threadId": "t", "progressToken": 1}},
        {"arguments": []},
        {"_meta": "text"},
    )
]


def test_the_versions_are_the_sdks():
    assert tuple(HANDSHAKE_PROTOCOL_VERSIONS) == VERSIONS


@pytest.mark.parametrize("version", [*VERSIONS, "2026-07-28", "1.0", None])
async def test_every_answer_is_the_sdks(host, ask_the_sdk, version):
    handshake = [hello(version), *PROBES] if version else []
    refused_by_the_sdk = request(9, "tools/call", name="echo", _meta={"progressToken": []})
    for message in [
        *PROBES,
        *handshake,
        notice("initialized"),
        *PROBES,
        *CALLS,
        refused_by_the_sdk,
    ]:
        await host.write(message)
        assert (await host.read() if "id" in message else None) == await ask_the_sdk(message)


async def test_the_service_is_greeted_once_and_told_once_that_the_host_is_ready(host):
    await host.ask(hello("2025-06-18"))
    assert host.toy.events == ["greet test"]
    for _ in range(2):
        await host.shake_hands()
    assert await host.is_silent()
    assert host.toy.events == ["greet test", "ready"]


async def test_an_unknown_tool_is_a_protocol_error_that_names_a_listed_one(host):
    await host.shake_hands()
    error = (await host.ask(call(1, "echo_")))["error"]
    assert error["code"] == -32602
    assert "echo" in error["message"].partition("Did you mean")[2]
    assert "Did you mean" not in (await host.ask(call(2, "hook_")))["error"]["message"]


BAD_LINES = [
    ("nonsense", -32700, None),
    ('{"jsonrpc": "2.0", "id": 4, "method": "pi', -32700, 4),
    ('{"jsonrpc": "2.0", "id": 1.5, "method": "pi', -32700, None),
    ('{"jsonrpc": "2.0", "id": 15e1, "method": "pi', -32700, None),
    ('{"jsonrpc": "2.0", "id": "deep", "params": ' + "[" * 200 + "]" * 200 + "}", -32600, "deep"),
    *((line, -32600, None) for line in ("[]", "3", "null", "{}", '"text"')),
    *((request(bad, "ping"), -32600, None) for bad in (1.5, None, True, [], {})),
    ({"id": "é", "method": "ping"}, -32600, "é"),
    ({"jsonrpc": "2.0", "id": 0, "method": 3}, -32600, 0),
    ({"jsonrpc": "2.0", "id": 0, "method": 3, "result": {}}, -32600, 0),
    ({"jsonrpc": "2.0", "id": 5, "method": "ping", "params": []}, -32600, 5),
]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_bad_line_gets_the_code_and_the_id_that_its_version_asks_for(host, version):
    await host.shake_hands(version)
    for line, code, request_id in BAD_LINES:
        answer = await host.ask(line)
        assert answer["error"]["code"] == code, line
        left_out = request_id is None and version == "2025-11-25"
        assert answer.get("id", "left out") == ("left out" if left_out else request_id), line


async def test_answers_and_notifications_get_no_answer(host):
    await host.write({"jsonrpc": "2.0", "id": 1, "result": {}})
    await host.write({"jsonrpc": "2.0", "error": {"code": 1, "message": "no"}})
    await host.write(notice("unheard_of"))
    await host.write(notice("cancelled", requestId=[]))
    assert await host.is_silent()


@pytest.mark.parametrize("version", sorted({*VERSIONS} - {"2025-03-26"}))
async def test_other_versions_have_no_batches(host, version):
    await host.shake_hands(version)
    assert (await host.ask(json.dumps([request(1, "ping")])))["error"]["code"] == -32600


async def test_a_batch_gets_one_array_without_its_notifications_and_cancelled_calls(host):
    await host.shake_hands("2025-03-26")
    await host.write(json.dumps([notice("unheard_of")]))
    batch = [call(1, "echo"), notice("unheard_of"), 7, call(2, "wait"), request(3, "ping")]
    await host.write(json.dumps(batch))
    answers = await host.ask(notice("cancelled", requestId=2))
    assert {each["id"]: "result" in each for each in answers} == {1: True, None: False, 3: True}
    assert host.toy.cancelled == 1
    too_many = json.dumps([request(1, "ping")] * (calls.MAX_OPEN + 1))
    assert (await host.ask(too_many))["error"]["code"] == -32600


async def test_during_the_import_calls_queue_and_all_else_is_answered(imported, host):
    await host.shake_hands()
    for number in range(30):
        await host.write(call(number, "echo", text=number))
    for number in (0, 7):
        await host.write(notice("cancelled", requestId=number))
    assert (await host.ask(call("hook", "hook")))["id"] == "hook"
    assert await host.is_silent()
    imported.set()
    await host.read()
    await host.write(call(30, "echo", text=30))
    for _ in range(28):
        await host.read()
    assert host.toy.events[2:] == ["hook", *(n for n in range(31) if n not in (0, 7))]
    assert await host.is_silent()


async def test_past_the_limit_a_call_is_refused_and_cancels_and_hooks_still_work(host, monkeypatch):
    monkeypatch.setattr(calls, "PATIENCE", 0.05)
    await host.shake_hands()
    for number in range(256):
        await host.write(call(number, "wait"))
    refused = (await host.ask(call("more", "wait")))["result"]
    assert refused["isError"]
    assert "256 calls are open" in refused["content"][0]["text"]
    assert not (await host.ask(call("hook", "hook")))["result"]["isError"]
    await host.write(notice("cancelled", requestId=100))
    assert await host.is_silent()
    await trio.testing.wait_all_tasks_blocked()
    assert host.toy.waiting == 255
    assert not (await host.ask(call("room", "echo")))["result"]["isError"]


async def test_a_burst_of_quick_calls_past_the_limit_is_not_refused(imported, host, monkeypatch):
    monkeypatch.setattr(calls, "MAX_OPEN", 4)
    await host.shake_hands()
    for number in range(20):
        await host.write(call(number, "echo", text=number))
    await trio.testing.wait_all_tasks_blocked()
    imported.set()
    assert not any([(await host.read())["result"]["isError"] for _ in range(20)])
    assert host.toy.events[2:] == list(range(20))


async def test_a_long_call_shows_progress_only_if_it_gave_a_token(mock_clock, imported, host):
    imported.set()
    await host.shake_hands()
    await host.ask(request(0, "tools/call", name="echo", _meta={"progressToken": "short"}))
    await host.write(call(1, "wait"))
    asked = {"arguments": {"seconds": 50}, "_meta": {"progressToken": 0}}
    await host.write(request(2, "tools/call", name="wait", **asked))
    for count in (1, 2):
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(20)
        assert await host.read() == notice("progress", progressToken=0, progress=count)
    mock_clock.jump(10)
    assert (await host.read())["id"] == 2
    mock_clock.jump(40)
    assert await host.is_silent()


def test_the_import_shares_the_gil_and_leaves_the_interpreter_as_it_was(monkeypatch):
    def state():
        return gc.isenabled(), sys.getswitchinterval()

    before, during = state(), []
    monkeypatch.setattr(calls.installation, "preload_modules", lambda *_: during.extend(state()))
    calls.import_sdk()
    gc.unfreeze()
    assert during[0] is False
    assert during[1] < before[1] / 10
    assert state() == before
