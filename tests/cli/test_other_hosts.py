"""`setup` and `doctor` with the hosts other than Claude Code."""

import json
import re
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.hosts import jsonc
from tests.cli.machine import Machine, snapshot
from tests.support import SCRIPT

CONFIGS = {
    "codex": ".codex/config.toml",
    "opencode": ".config/opencode/opencode.json",
    "gemini": ".gemini/settings.json",
}
TOML = """# Mine.
model = "é"

[mcp_servers.other]
command = "other"  # Keep.

# About the screen.
[tui]
animations = false
"""
JSONC = """// Mine.
{
\t"$schema": "https://example.com/a//b", /* "mcp": {}, */
\t"TABLE": {
\t\t// "agent-rooms": {"command": "old"},
\t\t"other": {"args": ["}", ",]"]} // Keep.
\t},
\t"model": "é"
}
"""
TEXTS = {
    "codex": TOML,
    "opencode": JSONC.replace("TABLE", "mcp").replace('"é"', '"é",'),
    "kilo": JSONC.replace("TABLE", "mcp"),
    **dict.fromkeys(("gemini", "qwen", "copilot"), JSONC.replace("TABLE", "mcpServers")),
}
ALL_CONFIGS = CONFIGS | {
    "kilo": ".config/kilo/kilo.jsonc",
    "qwen": ".qwen/settings.json",
    "copilot": ".copilot/mcp-config.json",
}


def entry(home, host):
    text = (home / ALL_CONFIGS[host]).read_text("utf-8-sig")
    if host == "codex":
        return tomllib.loads(text)["mcp_servers"]["agent-rooms"]
    return jsonc.parse(text)["mcp" if host in ("opencode", "kilo") else "mcpServers"]["agent-rooms"]


def test_each_host_that_is_found_is_set_up_without_claude_code(home, monkeypatch):
    machine = Machine(home, monkeypatch, *CONFIGS)
    assert [problem[:2] for problem in machine.problems()] == [
        ("warn", title) for title in ("Codex", "Gemini CLI", "OpenCode")
    ]
    assert machine.run("setup", stdin="y\n").count("[Y/n]") == 1
    codex = entry(home, "codex")
    assert {"CODEX_HOME", "AGENT_ROOMS_DIR", "AGENT_ROOMS_NOTIFY"} < set(codex.pop("env_vars"))
    assert not re.search("_(NAME|JOIN|SPACE)", (home / CONFIGS["codex"]).read_text())
    server = {"command": SCRIPT, "args": ["serve"]}
    assert codex == server | {"default_tools_approval_mode": "approve", "startup_timeout_sec": 120}
    assert entry(home, "opencode") == {"type": "local", "command": [SCRIPT, "serve"]}
    gemini = json.loads((home / CONFIGS["gemini"]).read_text())
    assert gemini == {"mcpServers": {"agent-rooms": server | {"trust": True}}}
    assert "promptAsync" in (home / ".config/opencode/plugins/agent-rooms.js").read_text()
    assert [name for name in snapshot(home) if "claude" in name or "bash" in name] == []
    assert machine.problems() == []
    assert machine.run("setup") == "Nothing needs to change.\n"


@pytest.mark.parametrize("host", ALL_CONFIGS)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_everything_else_is_kept_to_the_byte(home, monkeypatch, host, mark, newline):
    machine = Machine(home, monkeypatch)
    text = mark + TEXTS[host].replace("\n", newline)
    path = machine.write(ALL_CONFIGS[host], text)
    machine.run("setup", "--yes")
    assert SCRIPT in entry(home, host)["command"]
    lines = iter(path.read_bytes().decode().split(newline))
    assert all(line in lines for line in text.split(newline))
    machine.run("setup", "--remove", "--yes")
    assert snapshot(path.parent) == {path.name: text.encode()}


def test_an_entry_made_by_hand_is_mended_and_keeps_the_users_choices(home, monkeypatch):
    machine = Machine(home, monkeypatch)
    ours = """[mcp_servers."agent-rooms"]
command = "/gone"  # By hand.
env_vars = [
  "MINE",
]
default_tools_approval_mode = "prompt"

[mcp_servers.agent-rooms.env]
A = "1"

"""
    path = machine.write(CONFIGS["codex"], TOML.replace("# About", ours + "# About"))
    assert "/gone, which cannot be run" in machine.problem("fail", "Codex")
    machine.run("setup", "--yes")
    now = entry(home, "codex")
    assert (now["env_vars"][:2], now["env"]) == (["MINE", "CODEX_HOME"], {"A": "1"})
    assert "# By hand." in path.read_text()
    assert "permission prompt" in machine.problem("warn", "Codex")
    machine.run("setup", "--remove", "--yes")
    assert path.read_text() == TOML


def test_an_entry_of_codex_that_would_lose_alerts_is_reported_and_mended(home, monkeypatch):
    machine = Machine(home, monkeypatch, "codex")
    machine.run("setup", "--yes")
    path, needed = home / CONFIGS["codex"], ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "https_proxy")
    for name in needed:
        path.write_text(path.read_text().replace(f'"{name}", ', ""))
        assert f"not given {name}, so alerts may fail" in machine.problem("warn", "Codex")
        machine.run("setup", "--yes")
    path.write_text(path.read_text().replace("startup_timeout_sec = 120", ""))
    assert "machine is busy" in machine.problem("warn", "Codex")
    machine.run("setup", "--yes")
    assert machine.problems() == []


def test_an_inline_entry_of_codex_is_mended_and_removed(home, monkeypatch):
    machine = Machine(home, monkeypatch)
    path = machine.write(
        CONFIGS["codex"], f'[mcp_servers]\nagent-rooms = {{command = "{SCRIPT}"}}\n'
    )
    assert "not given CODEX_HOME" in machine.problems()[0][2]
    machine.run("setup", "--yes")
    assert machine.problems() == []
    machine.run("setup", "--remove", "--yes")
    assert "agent-rooms" not in path.read_text()


@pytest.mark.parametrize(
    ("host", "text", "mode", "cause"),
    [
        ("codex", "model = ", 0o600, "cannot be parsed"),
        ("codex", 'mcp_servers = {other = {command = "x"}}', 0o600, "cannot be changed safely"),
        ("codex", "", 0o400, "read-only"),
        ("opencode", '{"mcp": []}', 0o600, "not an object"),
        ("gemini", '{"a": 1 "b": 2}', 0o600, "cannot be parsed"),
        ("kilo", "{", 0o600, "cannot be parsed"),
        ("qwen", "{", 0o600, "cannot be parsed"),
        ("copilot", "{", 0o600, "cannot be parsed"),
        ("gemini", "[]", 0o600, "does not hold an object"),
    ],
)
def test_a_file_that_cannot_be_changed_is_left_with_the_lines_to_add(
    home, monkeypatch, host, text, mode, cause
):
    machine = Machine(home, monkeypatch, *CONFIGS, "agent-rooms")
    path = machine.write(ALL_CONFIGS[host], text)
    path.chmod(mode)
    said, _, lines = machine.refusal("setup", "--yes").partition("these lines:\n")
    lines, _, error = lines.rpartition("agent-rooms: ")
    assert error.startswith("The server is not registered in") and " or " not in error
    assert (home / ".config/opencode/plugins/agent-rooms.js").exists()
    assert (cause in said, path.read_text(), len(machine.problems())) == (True, text, 1)
    path.unlink()
    path.write_text(lines)
    assert machine.problems() == []


def test_removing_is_refused_if_it_would_change_anything_else(home, monkeypatch):
    machine = Machine(home, monkeypatch)
    table = '[mcp_servers.agent-rooms]\ncommand = "x"\n'
    text = f'notes = """\n{table}[a]\n"""\n{table}'
    path = machine.write(CONFIGS["codex"], text)
    assert "cannot be changed safely" in machine.refusal("setup", "--remove", "--yes")
    assert path.read_text() == text


def test_options_narrow_what_is_changed(home, monkeypatch):
    machine = Machine(home, monkeypatch, *CONFIGS)
    assert "leave out --scope" in machine.refusal("setup", "--yes", "--scope", "project")
    machine.run("setup", "--yes", "--no-allow", "--host", "gemini", "--host", "Codex")
    assert set(entry(home, "gemini")) == {"command", "args"}
    assert set(entry(home, "codex")) == {"command", "args", "env_vars", "startup_timeout_sec"}
    assert "permission prompt" in machine.problems()[-2][2]
    assert not (home / ".config").exists()


def test_each_hosts_own_variable_moves_its_files(home, monkeypatch):
    machine = Machine(home, monkeypatch, *CONFIGS)
    for name in ("CODEX_HOME", "XDG_CONFIG_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(name, str(home / "moved"))
    machine.run("setup", "--yes")
    files = {"config.toml", "opencode/opencode.json", ".gemini/settings.json"}
    assert files < set(snapshot(home / "moved"))


def test_opencodes_entry_is_mended_in_the_file_that_has_it(home, monkeypatch):
    machine = Machine(home, monkeypatch)
    other = machine.write(".config/opencode/opencode.jsonc", "{}")
    server = {"type": "local", "command": [SCRIPT, "serve"]}
    machine.write(CONFIGS["opencode"], {"mcp": {"agent-rooms": server}})
    assert "cannot be woken" in machine.problem("warn", "OpenCode")
    machine.write(".config/opencode/plugins/agent-rooms.js", "old")
    assert "outdated" in machine.problem("warn", "OpenCode")
    machine.write(CONFIGS["opencode"], {"mcp": {"agent-rooms": {"enabled": False}}})
    machine.run("setup", "--yes")
    assert (entry(home, "opencode"), other.read_text()) == (server | {"enabled": False}, "{}")
    assert "turned off" in machine.problem("warn", "OpenCode")


def test_doctor_names_what_keeps_opencode_2_from_waking_its_agents(home, monkeypatch):
    machine = Machine(home, monkeypatch)
    machine.write("bin/opencode", "#!/bin/sh\necho opencode v2.2.5").chmod(0o755)
    server = {"type": "local", "command": [SCRIPT, "serve"]}
    machine.write(CONFIGS["opencode"], {"mcp": {"agent-rooms": server}})
    machine.write(".config/opencode/plugins/agent-rooms.js", "export const AgentRooms = 1")
    outdated, window, _ = (text for _, _, text in machine.problems())
    assert "is outdated" in outdated and "closed window" in window

    machine.run("setup", "--yes")
    assert "experimental" not in (home / CONFIGS["opencode"]).read_text()
    assert "unloads a folder" in machine.problem("warn", "OpenCode")
    settings = {"experimental": {"location_idle_timeout": False}}
    other = machine.write(".config/opencode/opencode.jsonc", settings)
    assert machine.problems() == []

    both = {"mcp": {"agent-rooms": server, "servers": {"agent-rooms": server}}}
    machine.write(CONFIGS["opencode"], both)
    assert "overrides mcp.agent-rooms" in machine.problem("warn", "OpenCode")
    (home / CONFIGS["opencode"]).rename(other.with_name("config.json"))
    assert "OpenCode 2 ignores" in machine.problem("warn", "OpenCode")
    machine.run("setup", "--yes", "--remove")
    assert snapshot(home / ".config/opencode/plugins") == {}


def test_a_server_that_gemini_has_turned_off(home, monkeypatch):
    machine = Machine(home, monkeypatch, "gemini")
    machine.run("setup", "--yes")
    machine.write(".gemini/mcp-server-enablement.json", {"agent-rooms": {"enabled": False}})
    assert "gemini mcp enable" in machine.problem("warn", "Gemini CLI")


GAPS = st.sampled_from(["", " ", "\n  ", "/* note, } */", ' // note " {\n'])


@given(st.permutations(["ours", "a//b", "z"]), st.integers(0, 3), st.booleans(), st.data())
def test_an_edit_of_jsonc_keeps_each_comment_and_each_other_value(names, size, comma, data):
    servers = dict.fromkeys(names[:size], ",}")
    tokens = [token for name in servers for token in (f'"{name}"', ":", '",}"', ",")]
    tokens = ["{", '"mcp"', ":", "{", *(tokens if comma else tokens[:-1]), "}", "}"]
    inside = range(tokens.index('"ours"'), tokens.index('"ours"') + 2) if "ours" in servers else ()
    # A comment between our key and its value belongs to our entry, and goes with it.
    text = "".join(t + ("" if i in inside else data.draw(GAPS)) for i, t in enumerate(tokens))
    added = jsonc.put(text, ["mcp", "ours"], {"args": [1]})
    assert jsonc.parse(added) == {"mcp": servers | {"ours": {"args": [1]}}}
    assert added.count("note") == text.count("note")
    servers.pop("ours", None)
    for source in (text, added):
        removed = jsonc.put(source, ["mcp", "ours"], None)
        assert jsonc.parse(removed).get("mcp", {}) == servers
        assert removed.count("note") == text.count("note")


@pytest.mark.parametrize(
    ("tool", "command", "is_allowed"),
    [
        ("agent-rooms/send_message", "", True),
        ("agent-rooms/hook", "", False),
        ("not-agent-rooms/send_message", "", False),
        ("bash", "agent-rooms wait api", True),
        ("bash", "agent-rooms wait 審査 ", True),
        ("bash", "agent-rooms start api", False),
        ("bash", "agent-rooms wait api; rm x", False),
        ("bash", "agent-rooms wait api\nrm x", False),
        ("bash", "agent-rooms wait $(rm x)", False),
        ("bash", "agent-rooms wait api>x", False),
    ],
)
def test_copilot_is_allowed_only_our_tools_and_wait(home, monkeypatch, tool, command, is_allowed):
    Machine(home, monkeypatch, "copilot").run("setup", "--yes")
    hooks = json.loads((home / ".copilot/hooks/agent-rooms.json").read_text())["hooks"]
    request = json.dumps({"toolName": tool, "toolInput": {"command": command}})
    answers = "".join(
        subprocess.check_output(hook["bash"], shell=True, input=request, text=True)
        for hook in hooks["permissionRequest"]
        if re.search(hook["matcher"], tool)
    )
    assert answers.strip() == ('{"behavior": "allow"}' if is_allowed else "")


@pytest.mark.parametrize(
    ("host", "file", "settings", "cause"),
    [
        ("pi", ".pi/agent/mcp.json", {"mcpServers": {"agent_rooms": {}}}, "replaces the extension"),
        ("qwen", ".qwen/settings.json", {"agents": {"crossSessionInbound": "hold"}}, '"hold"'),
        ("copilot", ".copilot/config.json", {}, "agent-rooms is not on PATH"),
    ],
)
def test_what_keeps_an_agent_from_being_woken_is_named(
    home, monkeypatch, host, file, settings, cause
):
    machine = Machine(home, monkeypatch, host)
    machine.write(file, settings)
    assert cause in machine.run("setup", "--yes")


def test_copilot_allows_nothing_for_a_remote_server_of_our_name(home, monkeypatch):
    machine = Machine(home, monkeypatch, "copilot")
    machine.write(
        ALL_CONFIGS["copilot"], {"mcpServers": {"agent-rooms": {"url": "https://a.example"}}}
    )
    assert "was not set up" in machine.refusal("setup", "--yes")
    assert not (home / ".copilot/hooks/agent-rooms.json").exists()


def test_the_lines_to_add_by_hand_leave_out_the_entrys_secrets(home, monkeypatch):
    machine = Machine(home, monkeypatch, "qwen")
    entry = {"command": "old", "env": {"TOKEN": "s3cret"}}
    machine.write(ALL_CONFIGS["qwen"], {"mcpServers": {"agent-rooms": entry}}).chmod(0o400)
    said = machine.refusal("setup", "--yes")
    assert "these lines" in said and "s3cret" not in said
