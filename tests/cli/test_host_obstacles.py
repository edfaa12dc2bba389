"""What `setup` and `doctor` do about settings that keep the server out, and about hard links."""

import errno
import os

import pytest
import tomlkit

from agent_rooms.common.errors import UserError
from agent_rooms.hosts import files
from tests.cli.machine import Machine, snapshot
from tests.cli.test_other_hosts import CONFIGS, entry
from tests.support import SCRIPT

TITLES = {"codex": "Codex", "opencode": "OpenCode", "gemini": "Gemini CLI"}
TABLES = {"codex": "mcp_servers", "opencode": "mcp", "gemini": "mcpServers"}
URL = "https://example.invalid/mcp"


@pytest.fixture
def machine(home, monkeypatch):
    return Machine(home, monkeypatch)


def configure(machine, host, ours, **settings):
    data = settings | {TABLES[host]: {"agent-rooms": ours}}
    return machine.write(CONFIGS[host], tomlkit.dumps(data) if host == "codex" else data)


@pytest.mark.parametrize(
    ("host", "ours", "named"),
    [
        ("codex", {"url": URL}, "has url,"),
        ("codex", {"command": SCRIPT, "bearer_token_env_var": "T"}, "has bearer_token_env_var,"),
        ("codex", {"url": URL, "http_headers": {"A": "secret"}}, "has url, http_headers,"),
        ("gemini", {"httpUrl": URL}, "has httpUrl,"),
        ("gemini", {"command": SCRIPT, "url": URL}, "has url,"),
        ("opencode", {"type": "remote", "url": URL}, 'has url, the type "remote",'),
    ],
)
def test_a_remote_entry_is_named_and_left_alone(machine, host, ours, named):
    path = configure(machine, host, ours)
    before = path.read_bytes()
    said = machine.refusal("setup", "--yes")
    assert ("Done, except:" in said, said.count(named), "secret" in said) == (True, 1, False)
    assert path.read_bytes() == before
    assert named in machine.problem("fail", TITLES[host])
    machine.run("setup", "--remove", "--yes")
    assert "agent-rooms" not in path.read_text()


@pytest.mark.parametrize(
    ("host", "ours", "settings", "cause"),
    [
        ("gemini", {}, {"mcp": {"allowed": ["other"]}}, "mcp.allowed"),
        ("gemini", {}, {"mcp": {"allowed": []}}, "is empty"),
        ("gemini", {}, {"mcp": {"excluded": ["agent-rooms"]}}, "mcp.excluded"),
        ("gemini", {}, {"mcp": {"allowed": ["agent-rooms"], "excluded": ["other"]}}, None),
        ("gemini", {"excludeTools": ["send_message"]}, {}, "turns off send_message,"),
        ("gemini", {"includeTools": ["send_message"]}, {}, "join_room, wait_for_messages"),
        ("codex", {"enabled": False}, {}, "turned off"),
        ("codex", {"enabled_tools": []}, {}, "turns off register_name,"),
        ("codex", {"disabled_tools": ["send_message"]}, {}, "turns off send_message,"),
        ("codex", {"disabled_tools": ["clear_room"]}, {}, None),
        ("codex", {"tools": {"set_status": {"approval_mode": "prompt"}}}, {}, "for set_status."),
        ("codex", {"tools": {"set_status": {"approval_mode": "approve"}}}, {}, None),
        ("opencode", {}, {"permission": "ask"}, "prompt for every tool."),
        ("opencode", {}, {"permission": {"agent-rooms_j*": "ask"}}, "prompt for join_room."),
        ("opencode", {}, {"permission": {"*": "ask", "agent-rooms_*": "allow"}}, None),
        ("opencode", {"enabled": False}, {}, "turned off"),
        ("opencode", {}, {"tools": {"agent-rooms*": False}}, "turns off register_name,"),
        ("opencode", {}, {"permission": "deny"}, "turns off register_name,"),
        ("opencode", {}, {"permission": {"*": "deny", "agent-rooms_*": "allow"}}, None),
    ],
)
def test_setup_says_what_doctor_would(machine, host, ours, settings, cause):
    configure(machine, host, {"timeout": 5} | ours, **settings)
    said = machine.run("setup", "--yes")
    if not cause:
        assert ("Done.\n" in said, machine.problems()) == (True, [])
        return
    line = f"{TITLES[host]}: {machine.problem('warn', TITLES[host])}\n"
    assert cause in line
    assert said.endswith(f"Done, except:\n{line}")
    assert machine.run("setup") == line


def test_claude_codes_remote_entry_is_replaced_and_its_deny_rule_named(home, monkeypatch):
    machine = Machine(home, monkeypatch, "claude")
    remote = {"type": "http", "url": URL, "command": SCRIPT, "args": ["serve"]}
    os.link(machine.write(".claude.json", {"mcpServers": {"agent-rooms": remote}}), home / "link")
    machine.write(".claude/settings.json", {"permissions": {"deny": ["mcp__*"]}})
    assert "names a remote server" in machine.problems()[0][2]
    said = machine.run("setup", "--yes")
    assert "may cut its hard links" in said
    assert machine.problem("fail", "allow rule") in said.partition("Done, except:")[2]


@pytest.mark.parametrize(
    ("ours", "options", "trust"),
    [({}, [], True), ({"trust": False}, [], False), ({}, ["--no-allow"], None)],
)
def test_gemini_trusts_the_server_unless_the_user_says_no(home, machine, ours, options, trust):
    configure(machine, "gemini", {"command": "/gone"} | ours)
    machine.run("setup", "--yes", *options)
    assert (entry(home, "gemini")["command"], entry(home, "gemini").get("trust")) == (SCRIPT, trust)


@pytest.mark.parametrize("name", [*CONFIGS.values(), ".bashrc", ".claude/settings.json"])
def test_a_hard_link_is_kept(home, monkeypatch, name):
    machine = Machine(home, monkeypatch, "claude")
    text = '{"a": 1}' if name.endswith("json") else "a=1\n"
    path, link = machine.write(name, text), home / "link"
    os.link(path, link)
    machine.run("setup", "--yes")
    assert (path.samefile(link), "agent-rooms" in link.read_text()) == (True, True)
    machine.run("setup", "--remove", "--yes")
    assert (path.samefile(link), link.read_text()) == (True, text)
    assert list(home.rglob("*.backup")) == []


@pytest.mark.parametrize(("failing", "copies"), [({1}, 0), ({2}, 0), ({2, 3}, 1)])
def test_a_failed_write_to_a_hard_link_loses_nothing(home, monkeypatch, failing, copies):
    """The three writes are the backup, the new content and the return of the old content."""
    path, writes = home / "file", []
    path.write_bytes(b"old")
    os.link(path, home / "link")

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) in failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((UserError, OSError), match="No space left") as error:
        files.rewrite(path, b"new and longer")
    assert list(snapshot(home).values()) == [b"old"] * (2 + copies)
    assert all(str(backup) in str(error.value) for backup in home.glob("*.backup"))


NESTED = {
    "json": ['{"a": ' + "[" * depth + "]" * depth + "}" for depth in (900, 2000, 200_000)],
    "toml": ["a = " + "[" * 2000 + "]" * 2000, "a." * 2000 + "a = 1"],
}


@pytest.mark.parametrize(
    "name",
    [
        *CONFIGS.values(),
        ".config/opencode/opencode.jsonc",
        ".gemini/mcp-server-enablement.json",
        ".claude.json",
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".mcp.json",
    ],
)
def test_a_file_that_is_nested_too_deeply_is_named(home, monkeypatch, name):
    machine = Machine(home, monkeypatch, "claude", "codex", "gemini")
    machine.write("bin/opencode", "#!/bin/sh\necho opencode v2.2.5").chmod(0o755)
    machine.run("setup", "--yes")
    is_the_hosts_list = name in (*CONFIGS.values(), ".claude.json")
    for text in NESTED["toml" if name.endswith("toml") else "json"]:
        path = machine.write(name, text)
        said = (machine.refusal if is_the_hosts_list else machine.run)("setup", "--yes")
        for lines in (said.splitlines(), [problem[2] for problem in machine.problems()]):
            assert any(str(path) in line and "nested more than" in line for line in lines)
        assert path.read_text() == text


def test_a_file_is_on_the_disk_before_it_replaces_the_users(home, monkeypatch):
    (path := home / "file").write_bytes(b"old")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), path.read_bytes())))
    files.rewrite(path, b"newer")
    ((status, before),) = synced
    assert (status.st_ino, status.st_size, before) == (path.stat().st_ino, 5, b"old")
