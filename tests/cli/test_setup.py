"""`setup` and `doctor` with Claude Code, and what they do for every host."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agent_rooms import __version__
from agent_rooms.server.toolbox import TOOLS
from agent_rooms.session import locks, roster
from agent_rooms.session.views import AgentView
from agent_rooms.settings import load_settings
from agent_rooms.store.base import Base
from tests.cli.machine import Machine, snapshot
from tests.support import SCRIPT
from tests.support.rig import fill_room

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture
def machine(home, monkeypatch):
    return Machine(home, monkeypatch, "claude")


def read(path):
    return json.loads(path.read_text())


def test_setup_twice_and_remove_keep_everything_else(home, machine):
    (home / "dotfile").write_bytes(b"# caf\xe9\r\nexport A=1\n")
    (home / "dotfile").chmod(0o640)
    (home / ".bashrc").symlink_to("dotfile")
    mine = {"model": "é", "permissions": {"allow": ["Bash(ls)"], "deny": []}}
    text = json.dumps(mine, indent=4, ensure_ascii=False) + "\n"
    settings = machine.write(".claude/settings.json", text)
    machine.write(".claude.json", {"mcpServers": {"other": {}}})
    before = snapshot(home)
    assert machine.run("setup", "--dry-run").count("  - ") == 5
    assert "Nothing was changed" in machine.refusal("setup", stdin="n\n")
    assert snapshot(home) == before

    assert machine.run("setup", stdin="y\n").count("[Y/n]") == 1
    entry = read(home / ".claude.json")["mcpServers"]["agent-rooms"]
    assert (entry["command"], entry["args"]) == (SCRIPT, ["serve"])
    assert read(settings)["permissions"]["allow"] == ["Bash(ls)", "mcp__agent-rooms"]
    assert read(home / ".claude/skills/rooms/.claude-plugin/plugin.json")["name"] == "rooms"
    assert b"alias crooms=" in (home / "dotfile").read_bytes()
    assert (home / "dotfile").stat().st_mode & 0o777 == 0o640
    after = snapshot(home)
    assert machine.run("setup") == "Nothing needs to change.\n"
    assert machine.problems() == []
    assert snapshot(home) == after

    said = machine.run("setup", "--remove", "--yes")
    assert f"leaves your rooms and settings, in {home}/base" in said
    assert snapshot(home) == before | {"base/config.toml": b'notify = "mentions"\n'}
    assert not (home / ".claude/skills/rooms").exists()


def test_with_no_answer_nothing_changes(shell):
    done = shell.run("setup", PATH="/nowhere")
    assert (done.returncode, "--yes" in done.stderr, snapshot(shell.home)) == (1, True, {})


@pytest.mark.parametrize(("held", "notify"), [("agent-rooms.log", "mentions"), ("rooms/r", "all")])
def test_only_a_new_folder_gets_the_quiet_setting(machine, held, notify):
    machine.write(f"base/{held}", "")
    assert ('notify = "mentions"' in machine.run("setup", "--yes")) == (notify == "mentions")
    assert load_settings(os.environ).notify == notify


def test_the_plugin_is_checked_and_renewed(home, machine):
    machine.run("setup", "--yes")
    machine.write(".claude/skills/rooms/hooks/hooks.json", {})
    assert "outdated" in machine.problem("warn", "plugin")
    assert "update the plugin" in machine.run("setup", "--yes")
    shutil.rmtree(home / ".claude/skills")
    assert "missing" in machine.problem("warn", "plugin")
    assert machine.run("setup", "--yes").count("  - ") == 1
    assert machine.problems() == []


@pytest.mark.parametrize("name", ["SKILL.md", ".claude-plugin/plugin.json"])
def test_a_users_own_skill_called_rooms_is_kept(home, machine, name):
    machine.write(f".claude/skills/rooms/{name}", "mine")
    assert "is not ours" in machine.run("setup", "--yes")
    machine.run("setup", "--remove", "--yes")
    assert snapshot(home / ".claude/skills/rooms") == {name: b"mine"}


@pytest.mark.parametrize(
    ("name", "platform", "files"),
    [
        ("bash", "linux", {}),
        ("bash", "darwin", {}),
        ("bash", "darwin", {".profile": "export MINE=kept\n"}),
        ("zsh", "linux", {}),
        ("zsh", "linux", {".zshenv": "echo hello\nZDOTDIR=~/.config/zsh\n"}),
        ("fish", "linux", {}),
    ],
)
def test_the_shell_itself_finds_the_alias(home, monkeypatch, name, platform, files):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    path = os.environ["PATH"]
    machine = Machine(home, monkeypatch, platform=platform)
    (home / "bin" / name).symlink_to(program)
    for file, text in files.items():
        machine.write(file, text)
    monkeypatch.setenv("SHELL", program)
    machine.run("setup", "--yes")
    command = [program, "-il" if platform == "darwin" else "-i", "-c", "type crooms; echo $MINE"]
    how = {"stdin": subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
    done = subprocess.run(command, env=os.environ | {"PATH": path}, **how)
    assert b"--dangerously-load-development-channels server:agent-rooms" in done.stdout
    assert (b"kept" in done.stdout) == (".profile" in files)
    machine.run("setup", "--remove", "--yes")
    assert [file for file, text in snapshot(home).items() if b"crooms" in text] == []


def test_a_read_only_start_up_file_stops_nothing_else(home, machine):
    machine.write(".bashrc", "mine\n").chmod(0o444)
    assert "add this line:\nalias crooms='claude " in machine.run("setup", "--yes")
    assert (home / ".bashrc").read_text() == "mine\n"
    assert "not defined" in machine.problem("warn", "alias")


def test_the_allow_rule_can_be_declined_and_a_users_alias_is_kept(home, machine):
    machine.write(".bashrc", "alias crooms='claude --mine'")
    machine.run("setup", "--yes", "--no-allow")
    assert "permission prompt" in machine.problem("warn", "allow rule")
    machine.run("setup", "--remove", "--yes")
    assert (home / ".bashrc").read_text() == "alias crooms='claude --mine'"
    assert not (home / ".claude/settings.json").exists()


def test_doctor_names_the_tools_that_are_not_allowed_and_setup_allows_them(machine):
    machine.run("setup", "--yes")
    machine.write(USER, rules(allow=["mcp__agent-rooms__send_message", "mcp__agent-rooms__list_*"]))
    named = machine.problem("warn", "allow rule").partition(" for ")[2].partition(".")[0]
    assert set(named.split(", ")) == {t for t in TOOLS if not t.startswith(("send", "list"))}
    machine.run("setup", "--yes")
    assert machine.problems() == []


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/tcsh"])
def test_setup_says_what_the_alias_is_for_and_that_it_is_optional(machine, monkeypatch, shell):
    monkeypatch.setenv("SHELL", shell)
    after = machine.run("setup", "--dry-run").partition("--dangerously-")[2]
    assert "optional" in after and "through channels" in after


def test_a_copy_in_a_cache_is_refused(home, machine, monkeypatch):
    machine.write("cache/CACHEDIR.TAG", "")
    monkeypatch.setattr(sys, "prefix", str(home / "cache/archive/1"))
    before = snapshot(home)
    assert "uv tool install file://" in machine.refusal("setup", "--yes")
    assert snapshot(home) == before
    monkeypatch.setattr(sys, "prefix", str(home / "cache"))  # uv tags every environment too.
    assert "Done." in machine.run("setup", "--yes")


@needs_git
def test_project_scope_mends_a_stale_path_and_keeps_the_rule_out_of_git(home, monkeypatch):
    git = shutil.which("git")
    machine = Machine(home, monkeypatch, "claude")
    stale = {
        "command": "/gone/agent-rooms",
        "args": ["serve"],
        "env": {"AGENT_ROOMS_NOTIFY": "all"},
    }
    shared = machine.write("project/.mcp.json", {"mcpServers": {"agent-rooms": stale}})
    monkeypatch.chdir(shared.parent)
    subprocess.run([git, "init", "--quiet"], check=True)
    assert "/gone/agent-rooms, which cannot be run" in machine.problems()[0][2]
    assert "AGENT_ROOMS_NOTIFY=..." in machine.run("setup", "--scope", "project", "--yes")
    assert read(shared)["mcpServers"]["agent-rooms"] == stale | {"command": SCRIPT}
    assert machine.problems() == []
    assert not (home / ".claude").exists()
    assert (
        subprocess.run([git, "check-ignore", "-q", ".claude/settings.local.json"]).returncode == 0
    )
    assert machine.run("setup", "--scope", "project") == "Nothing needs to change.\n"
    machine.run("setup", "--scope", "project", "--remove", "--yes")
    assert list(map(json.loads, snapshot(Path(".claude")).values())) == [{}]


@pytest.mark.parametrize("content", ["{ // comment\n}", "[]", '{"permissions": {"allow": "all"}}'])
def test_settings_that_cannot_be_parsed_cost_only_the_allow_rule(home, machine, content):
    path = machine.write(".claude/settings.json", content)
    assert "settings.json" in machine.run("setup", "--yes").partition("Done, except:")[2]
    assert path.read_text() == content
    assert "agent-rooms" in read(home / ".claude.json")["mcpServers"]
    assert_has_all_but_the_server(home, allow_rule=False)


def assert_has_all_but_the_server(home, allow_rule=True):
    assert (home / ".claude/skills/rooms/hooks/hooks.json").exists()
    assert "alias crooms=" in (home / ".bashrc").read_text()
    assert ("mcp__agent-rooms" in (home / ".claude/settings.json").read_text()) == allow_rule


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".claude.json", "{", "is not valid JSON"),
        ("bin/claude", "#!/bin/sh\necho out of order; exit 1", "out of order"),
        ("bin/claude", "#!/bin/sh\n", "Done, except"),
    ],
)
def test_with_no_server_registered_it_does_the_rest_and_fails(home, machine, name, content, cause):
    machine.write(name, content)
    machine.write(".gemini/settings.json", {})
    said = machine.refusal("setup", "--yes")
    assert cause in said and said.endswith("The server is not registered in Claude Code.")
    assert_has_all_but_the_server(home)
    assert "agent-rooms" in read(home / ".gemini/settings.json")["mcpServers"]


def test_the_variables_of_an_entry_that_cannot_be_added_again_are_saved(home, monkeypatch):
    machine = Machine(home, monkeypatch, "claude")
    stale = {"command": "/gone/agent-rooms", "env": {"TOKEN": "s3cret=="}}
    machine.write(".claude.json", {"mcpServers": {"agent-rooms": stale}})
    said = machine.refusal("setup", "--yes")  # The stand-in fails on a value with a `=`.
    (kept,) = home.glob("agent-rooms-*.sh")
    assert str(kept) in said and "s3cret" not in said
    assert "TOKEN=s3cret==" in kept.read_text() and kept.stat().st_mode & 0o777 == 0o600


def test_without_claude_it_prints_what_to_run_and_fails_only_if_it_was_asked_for(home, monkeypatch):
    machine = Machine(home, monkeypatch)
    expected = f"claude mcp add agent-rooms --scope user -- {SCRIPT} serve"
    assert expected in machine.run("setup", "--host", "claude", "--dry-run")
    assert expected in machine.refusal("setup", "--yes", "--host", "claude")
    assert_has_all_but_the_server(home)
    assert expected in machine.run("setup", "--yes")


def test_a_removal_that_leaves_something_does_the_rest_and_fails(home, machine):
    machine.run("setup", "--yes")
    (home / "bin/claude").unlink()
    assert "claude mcp remove" in machine.refusal("setup", "--remove", "--yes")
    assert not (home / ".claude/skills/rooms").exists()


@pytest.mark.parametrize("ending", ["done", "declined", "failed"])
def test_setup_ends_by_naming_the_sessions_to_restart(home, machine, ending):
    held = []
    for folder, name, version in [
        ("base", "api", "0.3.0"),
        ("base", "gone", "0.3.0"),
        ("base", "new", __version__),
        ("base/spaces/shop", "web", "0.2.0"),
    ]:
        record = {"name": name, "pid": os.getpid(), "project": "/shop", "version": version}
        machine.write(f"{folder}/agents/{name}.json", record | {"rooms": [], "registeredAt": ""})
        held += [] if name == "gone" else [locks.try_lock(Base(home / folder), name)]
    if ending == "failed":
        machine.write(".claude.json", "{")
    run = machine.run if ending == "done" else machine.refusal
    said = run("setup", stdin="n\n" if ending == "declined" else "y\n")
    for lock in held:
        lock.release()
    assert said.partition("agent-rooms: ")[0].splitlines()[-3:] == [
        "  - api, in /shop",
        "  - web (space shop), in /shop",
        "Sessions that have no name yet need a restart too.",
    ]


def test_setup_goes_on_though_its_reader_has_gone(shell, machine):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as gone:
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        subprocess.run([SCRIPT, "setup", "--yes"], stdout=gone, env=environment, check=True)
    assert machine.problems() == []


@pytest.mark.parametrize("option", ["--help", "-h", "--dry-run"])
def test_the_install_script_installs_nothing_when_only_asked_about_it(shell, option):
    command = [Path(__file__).parents[2] / "scripts/install", "--nats", option]
    done = subprocess.run(command, env=shell.environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr, list(shell.home.iterdir())) == (0, "", [])
    assert done.stdout.startswith("This would" if option == "--dry-run" else "Usage:")


def servers(command):
    return {"mcpServers": {"agent-rooms": {"command": command}}}


def rules(**kinds):
    return {"permissions": kinds}


def sandbox(enabled, *excluded):
    return {"sandbox": {"enabled": enabled, "excludedCommands": excluded}}


ALL = ["mcp__agent-rooms"]
LOCAL, USER = "repo/.claude/settings.local.json", ".claude/settings.json"


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({LOCAL: rules(allow=["mcp__agent-rooms"]), USER: {}}, None),
        ({USER: rules(allow=["mcp__agent-rooms__*"])}, None),
        ({USER: rules(allow=["mcp__*"])}, ("warn", "allow rule", "permission prompt")),
        ({LOCAL: rules(deny=["mcp__*"])}, ("fail", "allow rule", '"mcp__*"')),
        ({LOCAL: rules(ask=["mcp__agent-rooms"])}, ("warn", "allow rule", "ask rule")),
        ({LOCAL: rules(deny=["mcp__agent-rooms__clear_room", "mcp__agent"])}, None),
        ({LOCAL: rules(deny=["*join_room"])}, ("fail", "allow rule", "turns off join_room.")),
        ({LOCAL: rules(ask=["mcp__*__set_*"])}, ("warn", "allow rule", "prompt for set_status.")),
        ({LOCAL: rules(defaultMode="plan")}, ("warn", "plan mode", "permissions.defaultMode")),
        ({LOCAL: rules(defaultMode="default"), USER: rules(defaultMode="plan", allow=ALL)}, None),
        ({LOCAL: sandbox(True)}, ("warn", "sandbox", "sandbox.excludedCommands")),
        ({LOCAL: sandbox(True, "agent-rooms", "git *")}, ("warn", "sandbox", '"agent-rooms *"')),
        ({LOCAL: sandbox(True, "agent-rooms:*")}, None),
        ({LOCAL: sandbox(True), USER: rules(allow=ALL) | sandbox(False, "agent-rooms *")}, None),
        ({LOCAL: sandbox(False), USER: rules(allow=ALL) | sandbox(True)}, None),
        ({LOCAL: {"crossSessionInbound": "accept"}}, None),
        ({LOCAL: {"crossSessionInbound": "hold"}}, ("warn", "Claude Code", '"hold"')),
        ({LOCAL: {"crossSessionInbound": "refuse"}}, ("warn", "Claude Code", '"refuse"')),
        ({LOCAL: {"disableAllHooks": True}}, ("warn", "plugin", "disableAllHooks")),
        ({LOCAL: {"enabledPlugins": {"rooms@skills-dir": False}}}, ("warn", "plugin", "enable")),
        ({"local": {"disabledMcpServers": ["agent-rooms"]}}, ("fail", "registration", "/mcp")),
        ({"local": servers("/gone")}, ("fail", "registration", "remove agent-rooms --scope local")),
        ({"repo/.mcp.json": servers("/gone")}, ("fail", "registration", "--scope project")),
        ({"repo/.mcp.json": servers("${UNSET:-" + SCRIPT + "}")}, None),
        ({"repo/.mcp.json": servers("${HOME:-/gone}/bin/claude")}, None),
        (
            {"repo/.mcp.json": servers("x"), LOCAL: {"disabledMcpjsonServers": ["agent-rooms"]}},
            None,
        ),
    ],
)
def test_doctor_reads_claude_codes_settings_from_a_subfolder(
    home, machine, monkeypatch, files, verdict
):
    machine.run("setup", "--yes")
    machine.write("repo/.git/HEAD", "ref: refs/heads/main")
    monkeypatch.chdir(machine.write("repo/src/file", "").parent)
    for name, content in files.items():
        if name == "local":
            projects = {"projects": {str(home.resolve() / "repo"): content}}
            name, content = ".claude.json", read(home / ".claude.json") | projects
        machine.write(name, content)
    if verdict:
        assert verdict[2] in machine.problem(*verdict[:2])
    else:
        assert machine.problems() == []


@pytest.mark.parametrize("made", [False, True])
@pytest.mark.parametrize(
    ("disk", "cause"),
    [
        ({"free": 0}, "is full"),
        ({"free_inodes": 0}, "no inodes"),
        ({"flags": os.ST_RDONLY}, "sandbox"),
        ({"inodes": 0, "free_inodes": 0}, None),
    ],
)
def test_doctor_on_a_disk_that_takes_no_more(home, machine, monkeypatch, made, disk, cause):
    def statvfs(free=10**6, inodes=10**6, free_inodes=10**6, flags=0):
        sizes = (4096, 4096, 10**6, free, free, inodes, free_inodes, free_inodes)
        return os.statvfs_result((*sizes, flags, 255))

    if made:
        (home / "base").mkdir(0o700)
    monkeypatch.setattr(os, "statvfs", lambda path: statvfs(**disk))
    found = [
        (level, cause in text) for level, check, text in machine.problems() if check == "folder"
    ]
    assert found == ([("fail", True)] if cause else [])


def test_doctor_warns_of_a_relative_folder_and_of_an_alert_that_cannot_run(machine, monkeypatch):
    machine.run("setup", "--yes")
    monkeypatch.setenv("AGENT_ROOMS_DIR", "base")
    assert "is relative" in machine.problem("warn", "folder")
    monkeypatch.delenv("AGENT_ROOMS_DIR")
    monkeypatch.setenv("AGENT_ROOMS_ALERT_COMMAND", "gone --token secret")
    assert "gone, which cannot be run" in machine.problem("warn", "alerts")
    assert "secret" not in machine.run("doctor")


def test_doctor_reads_every_message_and_lists_all_damage_when_asked(home, machine):
    machine.run("setup", "--yes")
    fill_room(home / "base", "r", 300)
    machine.write("base/rooms/r/0000000001.json", "")
    assert "0000000001.json" in machine.problem("fail", "files")
    for seq in range(2, 26):
        machine.write(f"base/rooms/r/{seq:010}.json", "")
    assert "and 5 more" in machine.problems()[20][2]
    assert len(machine.problems("--all")) == 25


def test_doctor_names_each_problem_with_its_remedy(shell, machine):
    fill_room(shell.base.path, "r", 2)
    shell.base.path.chmod(0o755)
    (shell.base.rooms / "r/0000000001.json").write_text("")
    shell.base.agents.mkdir()
    (shell.base.agents / "x.json").write_text('{"name": "x"}')
    (shell.base.path / "config.toml").write_text("notify = 'some'")
    with socket.socket(socket.AF_UNIX) as frozen:
        frozen.bind(str(shell.base.socket))
        frozen.listen()
        done = shell.run("doctor", "--json", FAKE_VERSION="2.1.9", PATH=os.environ["PATH"])
    findings = [json.loads(line) for line in done.stdout.splitlines()]
    failed = [finding["text"] for finding in findings if finding["level"] == "fail"]
    expected = ["claude update", "agent-rooms setup", "config.toml: notify", "chmod 700"]
    expected += ["not answering", "x.json is skipped: pid is missing", "0000000001.json is skipped"]
    assert [part for part, text in zip(expected, failed, strict=True) if part not in text] == []
    assert (done.returncode, done.stderr) == (1, "agent-rooms: 7 problems found.\n")


def test_doctor_checks_the_link_to_other_machines(machine):
    machine.run("setup", "--yes")
    machine.write("base/link.json", "{")
    assert "connect again" in machine.problem("fail", "machines")


@pytest.mark.parametrize(
    ("reach", "woken"),
    [("inbox", True), ("codex", True), ("opencode", True), ("pull", False), ("newer", False)],
)
def test_doctor_knows_which_agents_can_be_woken(machine, monkeypatch, reach, woken):
    view = AgentView(name="api", state="alive", reach=reach, version=__version__)
    monkeypatch.setattr(roster, "agents", lambda base: [view])
    warnings = [text for _, check, text in machine.problems() if check == "agents"]
    assert warnings == (
        [] if woken else ["api cannot be woken. Tell it to call wait_for_messages."]
    )


@pytest.fixture
def notifier(machine, monkeypatch):
    """A machine that has `notify-send`, with the user at a terminal."""
    machine.write("bin/notify-send", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setattr(os, "isatty", lambda fd: True)
    return machine


@pytest.mark.parametrize("program", ["notify-send", "osascript"])
def test_setup_offers_alerts_at_a_terminal_and_only_until_they_are_set(home, notifier, program):
    (home / "bin/notify-send").rename(home / "bin" / program)
    assert f"Notify you with {program}" in notifier.run("setup", stdin="y\nn\n")
    assert load_settings(os.environ).alert_command == ()
    assert "Added alert_command" in notifier.run("setup", stdin="y\n")
    settings = load_settings(os.environ)
    assert (settings.alert_command[0], settings.notify) == (program, "mentions")
    assert "Notify you" not in notifier.run("setup")


def test_setup_offers_a_test_alert_and_says_why_it_failed(home, notifier):
    notifier.write("bin/notify-send", f'#!/bin/sh\necho "$2" >> {home}/alerts')
    assert "Sent." in notifier.run("setup", stdin="y\ny\n\n")
    assert "Send a test alert with notify-send? [y/N]" in notifier.run("setup", stdin="\n")
    assert len((home / "alerts").read_text().splitlines()) == 1
    notifier.write("bin/notify-send", "#!/bin/sh\nexit 3")
    assert "status 3" in notifier.run("setup", stdin="y\n").partition("test alert failed")[2]


@pytest.mark.parametrize("flags", [["--yes"], ["--dry-run"], ["--remove"], []])
def test_setup_offers_no_test_alert_where_it_may_not_ask(notifier, monkeypatch, flags):
    notifier.write("base/config.toml", 'alert_command = ["notify-send"]')
    monkeypatch.setattr(os, "isatty", lambda fd: bool(flags))
    assert "test alert" not in notifier.run("setup", *flags, stdin="y\ny\n")


@pytest.mark.parametrize("answer", ["y\n", ""])
def test_alerts_that_cannot_be_added_are_only_a_warning(notifier, answer):
    notifier.write("base/config.toml", "").chmod(0o400)
    assert "alert_command was not added" in notifier.run("setup", stdin=f"y\n{answer}")


@pytest.mark.parametrize("flag", ["--yes", "--dry-run"])
def test_setup_only_names_the_alert_setting_where_it_may_not_ask(notifier, flag):
    assert '\n  alert_command = ["notify-send", "--"]\n' in notifier.run("setup", flag)
    assert load_settings(os.environ).alert_command == ()


def test_setup_does_not_offer_alerts_to_a_pipe(notifier, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda fd: False)
    assert "To be notified" in notifier.run("setup", stdin="y\ny\n")
    assert load_settings(os.environ).alert_command == ()


@pytest.mark.parametrize("line", ["alert_command = []", '# alert_command = ["say"]'])
def test_setup_respects_a_choice_against_alerts(notifier, line):
    notifier.write("base/config.toml", line)
    assert "alert_command" not in notifier.run("setup", "--yes")
