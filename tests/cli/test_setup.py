"""`setup` and `doctor`."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from scripts.harness.rig import fill_room
from tests.cli import fake_claude
from tests.support import SCRIPT


@pytest.fixture
def run(shell):
    """Runs a command with nothing on PATH but the stand-in for `claude`."""
    claude = shell.home / "bin/claude"
    claude.parent.mkdir()
    claude.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{fake_claude.__file__}" "$@"\n')
    claude.chmod(0o755)
    defaults = {"PATH": str(claude.parent), "SHELL": "/bin/bash"}
    return lambda *arguments, **more: shell.run(*arguments, **defaults | more)


def snapshot(home):
    return {str(p.relative_to(home)): p.read_bytes() for p in home.rglob("*") if p.is_file()}


def read(path):
    return json.loads(path.read_text())


def test_setup_twice_and_remove_keep_everything_else(home, run):
    (home / "dotfile").write_bytes(b"# caf\xe9\r\nexport A=1\n")
    (home / "dotfile").chmod(0o640)
    (home / ".bashrc").symlink_to("dotfile")
    (home / ".claude").mkdir()
    mine = {"model": "é", "permissions": {"allow": ["Bash(ls)"], "deny": []}}
    settings = home / ".claude/settings.json"
    settings.write_text(json.dumps(mine, indent=4, ensure_ascii=False) + "\n")
    (home / ".claude.json").write_text('{"mcpServers": {"other": {}}}')
    before = snapshot(home)
    assert run("setup", "--dry-run").stdout.count("  - ") == 3
    assert "Nothing was changed" in run("setup", stdin=b"n\n").stdout
    assert "--yes" in run("setup").stderr
    assert snapshot(home) == before

    assert run("setup", "--yes").returncode == 0
    entry = read(home / ".claude.json")["mcpServers"]["agent-rooms"]
    assert (entry["command"], entry["args"]) == (SCRIPT, ["serve"])
    assert read(settings)["permissions"]["allow"] == ["Bash(ls)", "mcp__agent-rooms"]
    assert b"alias crooms=" in (home / "dotfile").read_bytes()
    assert (home / "dotfile").stat().st_mode & 0o777 == 0o640
    after = snapshot(home)
    assert run("setup").stdout == "Nothing needs to change.\n"
    assert snapshot(home) == after
    report = run("doctor")
    assert (report.returncode, {line[:2] for line in report.stdout.splitlines()}) == (0, {"ok"})

    run("setup", "--remove", "--yes")
    assert snapshot(home) == before


@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
def test_the_shell_itself_finds_the_alias(shell, run, name):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    run("setup", "--yes", SHELL=program)
    command = [program, "-i", "-c", "type crooms"]
    how = {"stdin": subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
    done = subprocess.run(command, env=shell.environment(), **how)
    assert b"--dangerously-load-development-channels server:agent-rooms" in done.stdout


def test_the_allow_rule_can_be_declined_and_a_users_alias_is_kept(home, run):
    (home / ".bashrc").write_text("alias crooms='claude --mine'")
    run("setup", stdin=b"y\nn\n")
    assert "agent-rooms" in read(home / ".claude.json")["mcpServers"]
    run("setup", "--remove", "--yes")
    assert (home / ".bashrc").read_text() == "alias crooms='claude --mine'"
    assert not (home / ".claude").exists()


def test_project_scope_mends_a_stale_path_and_keeps_its_variables(home, run):
    (project := home / "project").mkdir()
    stale = {
        "command": "/gone/agent-rooms",
        "args": ["serve"],
        "env": {"AGENT_ROOMS_NOTIFY": "all"},
    }
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"agent-rooms": stale}}))
    assert "/gone/agent-rooms, which cannot be run" in run("doctor", cwd=project).stdout
    run("setup", "--scope", "project", "--yes", cwd=project)
    assert read(project / ".mcp.json")["mcpServers"]["agent-rooms"] == stale | {"command": SCRIPT}
    assert (project / ".claude/settings.local.json").exists()


@pytest.mark.parametrize("content", ["{ // comment\n}", "[]", '{"permissions": {"allow": "all"}}'])
def test_a_file_that_cannot_be_parsed_stops_everything(home, run, content):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(content)
    before = snapshot(home)
    done = run("setup", "--yes")
    assert (done.returncode, "settings.json" in done.stderr) == (1, True)
    assert snapshot(home) == before


def test_without_claude_it_prints_what_to_run(run):
    expected = f"claude mcp add agent-rooms --scope user -- {SCRIPT} serve"
    assert expected in run("setup", "--yes", PATH="/nowhere").stdout


def test_doctor_names_each_problem_with_its_remedy(shell, run):
    fill_room(shell.base.path, "r", 2)
    shell.base.path.chmod(0o755)
    (shell.base.rooms / "r/0000000001.json").write_text("")
    shell.base.agents.mkdir()
    (shell.base.agents / "x.json").write_text('{"name": "x"}')
    (shell.base.path / "config.toml").write_text("notify = 'some'")
    with socket.socket(socket.AF_UNIX) as frozen:
        frozen.bind(str(shell.base.socket))
        frozen.listen()
        done = run("doctor", "--json", FAKE_VERSION="2.1.9")
    findings = [json.loads(line) for line in done.stdout.splitlines()]
    failed = [finding["text"] for finding in findings if finding["level"] == "fail"]
    expected = ["claude update", "agent-rooms setup", "config.toml: notify", "chmod 700"]
    expected += ["not answering", "x.json is skipped: pid is missing", "0000000001.json is skipped"]
    assert [part for part, text in zip(expected, failed, strict=True) if part not in text] == []
    assert (done.returncode, done.stderr) == (1, "agent-rooms: 7 problems found.\n")
