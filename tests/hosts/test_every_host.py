"""What must hold for each folder of `hosts/`."""

import ast
import re
from pathlib import Path

import pytest

import agent_rooms
from agent_rooms.cli import common
from agent_rooms.hosts.declared import DECLARED, DEFAULT_HOST, REACHES
from agent_rooms.hosts.known import installers, launchers, recognise
from agent_rooms.session import agent_records
from agent_rooms.team import environment
from tests.cli.machine import Machine, snapshot
from tests.hosts.standins import Daemon, Plugin, QwenSocket, Way, qwen_variables

pytestmark = pytest.mark.parametrize("host", DECLARED)

# The names that the real programs send.
CLIENTS = {
    "claude": "claude-code",
    "codex": "codex-mcp-client",
    "copilot": "copilot-cli",
    "gemini": "gemini-cli-mcp-client",
    "kilo": "kilo",
    "opencode": "opencode",
    "pi": "pi",
    "qwen": "qwen-cli-mcp-client-agent-rooms",
}


async def open_its_way(world, host):
    """Return a stand-in for what wakes the host, or None, and the variables that lead to it."""
    match host:
        case "claude":
            way = Way()

            async def take(text):
                way.take(text)

            return way, await world.session_socket("claude", take)
        case "codex":
            return await Daemon().open(world), {}
        case "kilo" | "opencode" | "pi":
            address = {"AGENT_ROOMS_WAKE_SOCKET": str(world.home / "wake.sock")}
            return await Plugin().open(world), address
        case "qwen":
            return await QwenSocket().open(world), qwen_variables(world)
    assert host in ("copilot", "gemini")
    return None, {}


async def enter(world, host, variables, delivery="auto"):
    session = await world.session(CLIENTS[host], variables, delivery=delivery)
    meta = {"threadId": "thread-1"}
    await session.attempt("register_name", meta, name="b", join=["general"])
    return session


def test_it_is_recognised_by_its_client_name_alone(host):
    assert recognise(CLIENTS[host], {}).program == host
    assert (launchers()[host].program, installers()[host].program) == (host, host)
    for other in ("@cline/core", "kimi-code", "crush", "api-client", "Kilo Code"):
        assert not re.search(DECLARED[host].client, other.lower())


@pytest.mark.parametrize("delivery", ["auto", "channel"])
async def test_a_sender_is_told_woken_only_if_a_turn_starts(world, host, delivery):
    if (host, delivery) == ("claude", "channel"):
        pytest.skip("the user has vouched for the channel")
    way, variables = await open_its_way(world, host)
    b, a = await enter(world, host, variables, delivery), await world.agent("a")
    told = await a.say("@b look at this")
    if way:
        assert "@b: woken." in told
        assert "send_message" in await way.turn_with("look at this")
    else:
        assert "pull only" in told
        assert "look at this" in await b.call("wait_for_messages")
    assert agent_records.read(world.base, "b").reach in REACHES


async def test_without_its_way_nothing_is_promised_or_lost(world, host):
    b, a = await enter(world, host, {}), await world.agent("a")
    assert "@b: woken." not in await a.say("@b look at this")
    assert "look at this" in await b.call("wait_for_messages")


@pytest.mark.parametrize("first", ["register_name", "list_rooms"])
async def test_a_model_gets_the_rules_once_by_its_first_result(world, host, first):
    session = await world.session(CLIENTS[host], {"AGENT_ROOMS_NAME": "b"})
    said = await session.call(first, **({"name": "b"} if first == "register_name" else {}))
    said += await session.call("list_rooms")
    has_read_them = host in ("claude", "kilo")
    assert said.count("A wake-up costs a turn") == (0 if has_read_them else 1)


def test_setup_satisfies_doctor_and_is_undone(home, monkeypatch, host):
    machine = Machine(home, monkeypatch, host, "agent-rooms")
    title = DECLARED[host].title
    assert machine.problems()
    assert title in machine.run("setup", "--yes", "--dry-run")
    assert [name for name in snapshot(home) if not name.startswith(("bin/", "base/"))] == []
    assert f"Start {host} and say" in machine.run("setup", "--yes")
    assert machine.problems() == []
    assert machine.run("setup", "--host", host) == "Nothing needs to change.\n"
    machine.run("setup", "--remove", "--yes")
    left = snapshot(home)
    assert [n for n in left if b"agent-rooms" in left[n] and not n.startswith("base/")] == []


def test_its_launcher_knows_its_own_arguments_for_a_resume(host):
    launcher = launchers()[host]
    words = launcher.resume(["--model", "big"], "a prompt", "some-id")
    assert "some-id" in " ".join(words)
    assert launcher.syntax.settings_in(words) == ("--model", "big")
    assert launcher.syntax.settings_in(launcher.new([], "a prompt", "some-id")) == ()


def test_its_agents_commands_are_not_the_users_and_its_variables_are_not_passed_on(
    home, monkeypatch, host
):
    Machine(home, monkeypatch)
    assert not common.run_by_agent()
    names = {*DECLARED[host].agent_variables, *DECLARED[host].session_variables}
    for name in names:
        monkeypatch.setenv(name, "1")
    assert common.run_by_agent()
    assert names.isdisjoint(environment.for_an_agent())


def test_no_shared_code_names_it(host):
    """Comments may, and so may a fork's folder and the reader of formats that stored its name."""
    if host == DEFAULT_HOST:
        pytest.skip("the channel, the alias and the demo are Claude Code's")
    source, found = Path(agent_rooms.__file__).parent, []
    for path in source.rglob("*.py"):
        text = path.read_text()
        if path.parent.parent.name == "hosts" or not re.search(rf"(?i)\b{host}\b", text):
            continue
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        if re.search(rf"(?i)\b{host}\b", ast.unparse(tree)):
            found.append(path.name)
    assert set(found) <= {"old_formats.py"}
