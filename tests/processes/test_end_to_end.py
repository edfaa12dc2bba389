"""Real servers, through the official MCP client and through the raw protocol."""

import json
import re
import sys
from contextlib import asynccontextmanager

import pytest
import trio
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.extension import NotificationBinding
from pydantic import BaseModel

from tests.support import SCRIPT
from tests.usage.spending import append, counted, has_spent, row


class ChannelEvent(BaseModel):
    content: str
    meta: dict[str, str]


@asynccontextmanager
async def official_client(world):
    events, received = trio.open_memory_channel(100)
    binding = NotificationBinding(
        method="notifications/claude/channel", params_type=ChannelEvent, handler=events.send
    )
    server = StdioServerParameters(command=SCRIPT, args=["serve"], env=world.environment())
    with (world.home / "stderr").open("a") as stderr, events, received:
        async with (
            stdio_client(server, stderr) as streams,
            ClientSession(*streams, notification_bindings=[binding]) as session,
        ):
            await session.initialize()

            async def call(tool, **arguments):
                result = await session.call_tool(tool, arguments)
                assert not result.is_error
                return result.content[0].text

            yield call, received


async def test_a_conversation_a_restart_and_a_reclaim(world):
    async with official_client(world) as (lead, lead_events):
        await lead("register_name", name="lead")
        await lead("join_room", room="general")
        async with official_client(world) as (backend, backend_events):
            await backend("register_name", name="backend")
            await backend("join_room", room="#general")
            await lead("send_message", room="general", text="@backend prepara a migração do banco")
            event = await backend_events.receive()
            assert event.content == "@backend prepara a migração do banco"
            assert (event.meta["from"], event.meta["mentioned"]) == ("lead", "true")
            await backend("send_message", room="general", text="@lead feito")
            assert (await lead_events.receive()).content == "@lead feito"
        assert "(offline)" in await lead("send_message", room="general", text="@backend e agora?")
        async with official_client(world) as (backend, backend_events):
            result = await backend("register_name", name="backend")
            assert re.search(r"Your rooms: #general.*missed 1 mention.*e agora", result, re.DOTALL)
            history = await backend("read_history", room="general")
            assert re.search("migração.*feito.*e agora", history, re.DOTALL)
            await lead("send_message", room="general", text="bem-vindo")
            assert (await backend_events.receive()).content == "bem-vindo"
    assert (world.home / "stderr").read_text() == ""


async def test_the_handshake_and_the_size_of_what_a_model_reads(world):
    host = await world.process()
    assert "error" in await host.request("server/discover")
    hello = (await host.initialize())["result"]
    assert hello["capabilities"]["experimental"] == {"claude/channel": {}}
    listing = (await host.request("tools/list"))["result"]
    assert len(hello["instructions"]) < 2048
    assert len((hello["instructions"] + json.dumps(listing)).encode()) < 5500
    tools = {tool["name"]: tool for tool in listing["tools"]}
    assert {name: list(tool["inputSchema"]["properties"]) for name, tool in tools.items()} == {
        "register_name": ["name", "rename", "code", "join"],
        "join_room": ["room", "notify"],
        "leave_room": ["room"],
        "send_message": ["room", "text", "reply_to", "wait", "task", "to", "after"],
        "read_history": ["room", "count", "before"],
        "list_rooms": [],
        "list_agents": [],
        "list_tasks": ["room"],
        "clear_room": ["room"],
        "wait_for_messages": ["timeout", "skip"],
        "search_messages": ["query", "room"],
        "set_status": ["text"],
    }

    def hinted(hint):
        return {name for name, tool in tools.items() if tool["annotations"].get(hint)}

    assert hinted("destructiveHint") == {"clear_room"}
    assert hinted("readOnlyHint") == {
        "read_history",
        "list_rooms",
        "list_agents",
        "list_tasks",
        "wait_for_messages",
        "search_messages",
    }
    assert tools["send_message"]["_meta"] == {"anthropic/alwaysLoad": True}


async def test_bad_lines_on_stdin_are_answered_and_kill_nothing(world):
    listener = await world.agent("listener")
    host = await world.server("a")
    for line in (b"nonsense", b"[]", b"\xff\xfe", b'{"id": [], "method": "ping"}', b"[" * 10**5):
        await host.write(line)
        assert "error" in await host.reply_to(None)
    deep = b"[" * 5000 + b"]" * 5000
    await host.write(b'{"jsonrpc":"2.0","id":"deep","method":"ping","params":{"x":%b}}' % deep)
    assert "100 levels" in (await host.reply_to("deep"))["error"]["message"]
    for size in (32_001, 5_000_000):
        result = await host.attempt("send_message", room="general", text="x" * size)
        assert result.is_error
        assert "32,000" in result.text
    await host.call("send_message", room="general", text="half \ud83d whole \U0001f600")
    await listener.push_with("half \ufffd whole \U0001f600")


async def test_text_is_the_same_everywhere_in_the_c_locale(world):
    host = await world.server("研究员", "revisão", LC_ALL="C")
    text = "@研究员 migração 日本語 \u2028\u2029\x85."
    assert (await world.command("send", "revisão", text, LC_ALL="C")).returncode == 0
    assert (await host.push_with("migração")).content == text
    assert "migração 日本語" in (world.base.rooms / "revisão/0000000001.json").read_text("utf-8")
    assert "migração 日本語" in await host.call("read_history", room="revisão")
    assert "migração 日本語" in (await world.command("history", "revisão", LC_ALL="C")).stdout
    printed = (await world.command("history", "revisão", "--json", LC_ALL="C")).stdout
    assert [json.loads(line)["text"] for line in printed.splitlines()] == [text]


async def test_a_wait_can_be_cancelled(world):
    a, host = await world.agent("a"), await world.server("b")
    request = await host.begin("tools/call", {"name": "wait_for_messages"})
    await host.notify("notifications/cancelled", requestId=request)
    await host.request("ping")
    await a.say("still pushed")
    await host.push_with("still pushed")
    assert "still pushed" in await host.call("wait_for_messages", timeout=0)


@pytest.mark.parametrize("stdin", ["pipe", "file"])
def test_with_no_subcommand_it_serves_what_is_piped_in(shell, stdin):
    ping = b'{"jsonrpc": "2.0", "id": 7, "method": "ping"}\n'
    (shell.home / "in").write_bytes(ping)
    with (shell.home / "in").open("rb") as file:
        done = shell.run(stdin=ping if stdin == "pipe" else file)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == {"jsonrpc": "2.0", "id": 7, "result": {}}


def test_a_piped_call_is_answered_though_the_sdk_loads_after_stdin_has_ended(shell):
    ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_rooms"}}
    done = shell.run(stdin=f"{json.dumps(ready)}\n{json.dumps(call)}\n".encode())
    assert "No rooms yet" in json.loads(done.stdout)["result"]["content"][0]["text"]


async def test_a_session_whose_model_has_called_no_tool_loads_no_large_library(world):
    script = f"exec {sys.executable} -X importtime -m agent_rooms serve 2> imports"
    host = await world.server(command=("sh", "-c", script), client="claude-code")
    await host.request("tools/list")
    await host.attempt("hook", event="PostToolUse", session="s", tool="Bash")

    def loaded():
        lines = (world.home / "imports").read_text().splitlines()
        return {line.split("|")[-1].strip().partition(".")[0] for line in lines}

    large = {"mcp", "pydantic", "click", "rich", "textual", "sqlite3", "nats", "trio_websocket"}
    assert loaded() & {*large, "genai_prices"} == set()
    await host.call("list_rooms")
    assert "mcp" in loaded()

    await host.call("register_name", name="api")
    await counted(world, "api", lambda record: True)
    assert "genai_prices" not in loaded()
    append(transcript := world.home / "transcript.jsonl", row())
    await host.attempt("hook", event="PostToolUse", session="s", transcript=str(transcript))
    await has_spent(world, "api", 1)
    assert "genai_prices" in loaded()


def test_a_bad_setting_stops_the_server_with_one_line(shell):
    done = shell.run("serve", AGENT_ROOMS_DELIVERY="post")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "AGENT_ROOMS_DELIVERY" in done.stderr


def test_the_demo_passes_and_leaves_the_users_folder_alone(shell):
    done = shell.run("demo")
    assert done.returncode == 0
    assert "4 messages are in the files. Nothing was lost or repeated." in done.stdout
    assert not shell.base.path.exists()
