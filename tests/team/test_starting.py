"""`start` and `up`, with the real tmux and a stand-in for each host."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_rooms.common.errors import UserError
from agent_rooms.session import agent_records
from agent_rooms.team import plan, screens, starting
from tests.support import SCRIPT

HOSTILE = ["--allowedTools", "a b;", ";", "#{pane_id} $(touch pwned)", "c\\;"]


@pytest.mark.stress
def test_a_team_comes_back_with_its_folders_arguments_conversations_and_tasks(desk):
    assert "agent-rooms attach lead" in desk.run("start", "@Lead", "--", *HOSTILE)
    desk.run("start", "api", "--worktree", "--join", "#db, general", "--task", "ask @lead;")
    lead, api = desk.launches()
    assert (lead["arguments"], lead["folder"]) == (HOSTILE, str(desk.shop))
    assert (api["arguments"], api["folder"]) == ([], f"{desk.shop}.worktrees/api")
    assert [(a["rooms"], a["branch"]) for a in desk.rows("who")] == [
        (["db", "general"], "api"),
        (["general"], "main"),
    ]
    assert desk.windows() == ["lead", "api"]
    conversations = {path.name.partition("-")[2] for path in desk.home.glob("conversation-*")}

    assert desk.run("down") == "Ended api.\nEnded lead.\n"
    assert (desk.live(), desk.windows()) == ([], [])
    assert [row["command"] for row in desk.rows("inbox")] == ["agent-rooms start api"]
    assert desk.run("up").count("with its conversation") == 2
    api_again, lead_again = desk.launches()[2:]
    assert (lead_again["arguments"][2:], api_again["folder"]) == (HOSTILE, api["folder"])
    assert {api_again["arguments"][1], lead_again["arguments"][1]} == conversations
    assert [(task["room"], task["holders"]) for task in desk.rows("tasks")] == [("db", ["api"])]
    assert desk.live() == ["api", "lead"]
    assert not list(desk.home.rglob("pwned"))


def test_inside_tmux_the_window_joins_the_current_session_in_the_background(desk):
    made = desk.program(
        "tmux",
        "new-session",
        "-d",
        "-s",
        "mine",
        "-n",
        "shell",
        "-P",
        "-F",
        "#{socket_path},#{pid},0 #{pane_id}",
        "sleep",
        "600",
    )
    tmux, pane = made.split()
    assert "detached" not in desk.run("start", "api", TMUX=tmux, TMUX_PANE=pane)
    listed = desk.program("tmux", "list-windows", "-a", "-F", "#S #W #{window_active}")
    assert listed.splitlines() == ["mine shell 1", "mine api 0"]


def test_a_host_that_does_not_come_up_is_reported_and_closed(desk):
    (desk.home / "exit").touch()
    assert "exited at once. Its screen says: Invalid API key" in desk.refusal("start", "api")
    assert (desk.windows(), list(desk.base.path.glob("started/*.json"))) == ([], [])


def test_a_host_that_never_takes_its_name_is_closed(desk, monkeypatch):
    (desk.home / "mute").touch()
    monkeypatch.setattr(os, "environ", desk.shell.environment(**desk.variables))
    monkeypatch.setattr(starting, "NAME_SECONDS", 0)
    monkeypatch.chdir(desk.shop)
    with pytest.raises(UserError, match="did not take the name api"):
        starting.start(desk.base, plan.plan_for(desk.base, plan.StartOptions(name="api")))
    assert desk.windows() == []


@pytest.mark.stress
def test_a_lost_conversation_is_replaced_and_fresh_forgets_everything(desk):
    desk.run("start", "api", "--worktree", "--", "--verbose")
    desk.run("down", "api")
    next(desk.home.glob("conversation-*")).unlink()
    said = desk.run("start", "api")
    assert "in a new conversation" in said and "No conversation found" in said
    assert desk.launches()[-1]["arguments"] == ["--verbose"]
    desk.run("down", "api")
    assert "of its last start: --verbose." in desk.run("start", "api", "--fresh")
    assert [desk.launches()[-1][key] for key in ("arguments", "folder")] == [[], str(desk.shop)]


@pytest.mark.stress
def test_a_worktree_that_has_gone_stops_only_its_own_agent_and_can_be_made_again(desk):
    desk.run("start", "api", "--worktree")
    desk.run("start", "web")
    desk.run("down")
    shutil.rmtree(folder := desk.launches()[0]["folder"])
    assert f"The folder of api has gone: {folder}" in desk.refusal("up")
    assert desk.live() == ["web"]
    assert "with its conversation" in desk.run("start", "api", "--worktree")
    assert desk.launches()[-1]["folder"] == folder


@pytest.mark.stress
def test_what_cannot_work_is_refused_before_anything_starts(desk):
    desk.run("start", "api")
    blog = desk.repository("blog")
    for arguments, cwd, said in [
        (["api"], None, "api is live already"),
        (["api"], blog, "agent-rooms space"),
        (["web", "--host", "opencode"], None, "opencode is not on PATH"),
        (["web", "--host", "acme"], None, "'acme' is not one of"),
        (["web", "api"], None, "api is live already"),
        (["--", "--verbose"], None, "Give a NAME"),
        (["web", "--", "--continue"], None, "--continue chooses a conversation"),
        (["web", "--", "--verbose", "fix it"], None, "use --task TEXT"),
        (["web", "db", "--branch", "x"], None, "only one agent"),
        (["web", "--worktree"], desk.home, "needs a git repository"),
        (["main", "--worktree"], None, "The branch main is checked out"),
        (["web", "--task", " "], None, "The text is empty"),
        (["web", "--join", "@api"], None, "needs no joining"),
        (["human"], None, "human"),
    ]:
        assert said in desk.refusal("start", *arguments, cwd=cwd)
    assert "cannot be given a space" in desk.refusal(
        "start", "web", "--host", "codex", AGENT_ROOMS_SPACE="x"
    )
    nothing = desk.attempt("up", cwd=blog)
    assert (nothing.returncode, "No agent has worked here" in nothing.stderr) == (0, True)
    assert len(desk.launches()) == 1


def test_the_printed_lines_work_and_are_what_is_left_without_tmux(desk):
    asked = ("start", "api", "--worktree", "--", *HOSTILE)
    lines = desk.run("start", "--dry-run", *asked[1:])
    (desk.bin / "tmux").unlink()
    done = desk.attempt(*asked)
    assert (done.returncode, done.stdout) == (1, lines) and "tmux is not on PATH" in done.stderr
    assert not (desk.home / "launches").exists() and not list(desk.home.glob("*.worktrees"))
    (desk.home / "exit").touch()
    desk.program("sh", "-c", lines, check=False)
    (launch,) = desk.launches()
    assert (launch["arguments"], launch["folder"]) == (HOSTILE, f"{desk.shop}.worktrees/api")
    assert launch["environment"]["AGENT_ROOMS_NAME"] == "api"


@pytest.mark.stress
def test_up_starts_the_recent_agents_of_this_repository_once_even_if_run_twice(desk):
    blog = desk.repository("blog")
    for name, folder in (("api", desk.shop), ("old", desk.shop), ("writer", blog)):
        desk.run("start", name, cwd=folder)
    desk.run("down", "api", "old", "writer")
    for name, days in (("api", 7), ("old", 9)):
        for path in desk.base.path.glob(f"*/{name}.json"):
            os.utime(path, (time := path.stat().st_mtime - days * 86400, time))
    with ThreadPoolExecutor() as pool:
        said = "".join(pool.map(desk.run, ["up", "up"]))
    assert (said.count("Started api"), said.count("api is live already")) == (1, 1)
    assert desk.windows() == ["api"]


def test_only_the_user_can_go_past_the_limit(desk, monkeypatch):
    desk.run("start", "api")
    monkeypatch.setattr(os, "environ", desk.shell.environment(**desk.variables))
    monkeypatch.setattr(starting, "MAX_STARTED", 2)
    starting.check_the_limit(desk.base)
    launcher = (
        "from agent_rooms.team import starting; starting.MAX_STARTED = 1;"
        "import runpy; runpy.run_module('agent_rooms', run_name='__main__')"
    )
    command = [sys.executable, "-c", launcher, "start", "web"]
    how = {"env": os.environ, "cwd": desk.shop, "capture_output": True, "text": True}
    assert "only the user" in subprocess.run(command, stdin=subprocess.DEVNULL, **how).stderr
    ours, terminal = os.openpty()
    with open(ours), open(terminal):
        assert "Started web" in subprocess.run(command, stdin=terminal, **how).stdout


def test_codex_is_named_by_a_prompt_and_gives_its_name_up_though_its_server_lives_on(desk):
    assert "Nothing can wake it" in desk.run("start", "reviewer", "--host", "Codex")
    assert desk.run("down") == "Ended reviewer.\n"
    desk.run("up")
    first, second = desk.launches()
    assert 'register_name tool with name="reviewer", join=["general"]' in first["arguments"][0]
    assert (second["program"], second["arguments"][0]) == ("codex", "resume")
    desk.run("down")


def test_gemini_comes_back_with_the_id_that_it_was_given(desk):
    assert "Nothing can wake it" not in desk.run("start", "docs", "--host", "gemini")
    desk.run("down")
    assert "until you give it a prompt" in desk.run("up")
    first, second = desk.launches()
    assert second["arguments"] == ["--resume", first["arguments"][1]]


@pytest.mark.stress
def test_arguments_come_back_only_with_the_conversation_that_had_them(desk):
    desk.run("start", "api", "--", "--skip-permissions")
    desk.run("down")
    assert "claude --skip-permissions, in" in desk.run("up")
    desk.run("down")
    command = ("env", "AGENT_ROOMS_NAME=api", "sh", "-c", 'cd "$0" && claude', str(desk.shop) + "/")
    first = agent_records.read(desk.base, "api").sessions
    desk.program("tmux", "new-session", "-d", *command)
    desk.until(lambda: agent_records.read(desk.base, "api").sessions != first)
    desk.program("tmux", "kill-server")
    desk.until_held("api", False)
    lines = desk.run("up", "--dry-run")
    assert "--resume" in lines and "--skip-permissions" not in lines


@pytest.mark.stress
def test_a_worktree_is_reused_on_whatever_branch_and_a_moved_repository_keeps_its_names(desk):
    desk.run("start", "api", "--worktree")
    desk.run("send", "general", "--task", "new", "@api build it")
    desk.run("down")
    folder = desk.launches()[0]["folder"]
    desk.program("git", "-C", folder, "checkout", "-q", "-b", "feature")
    assert desk.run("start", "api", "--worktree", "--dry-run").startswith("cd ")
    shutil.rmtree(folder)
    assert "worktree add --force" in desk.run("start", "api", "--worktree", "--dry-run")
    (row,) = map(json.loads, desk.run("inbox", "--json", cwd=desk.repository("blog")).splitlines())
    assert shlex.split(row["command"]) == [
        "cd",
        str(desk.shop),
        "&&",
        "agent-rooms",
        "start",
        "api",
    ]
    moved = desk.shop.rename(desk.home / "store")
    assert "claude" in desk.run("start", "api", "--fresh", "--dry-run", cwd=moved)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_half_started(desk, number):
    (desk.home / "mute").touch()
    os.mkfifo(desk.home / "launches")
    how = {"env": desk.shell.environment(**desk.variables), "cwd": desk.shop}
    with subprocess.Popen([SCRIPT, "start", "api"], **how, stderr=subprocess.PIPE) as command:
        (desk.home / "launches").read_text()
        command.send_signal(number)
        assert b"Interrupted" in command.stderr.read()
    assert desk.windows() == []


def test_a_tasks_line_is_printed_without_tmux(desk):
    (desk.bin / "tmux").unlink()
    printed = desk.attempt("start", "api", "web", "--task", "build it").stdout
    assert "send --task new --to api,web -- general" in printed


@pytest.mark.stress
def test_several_agents_start_and_share_a_task_though_one_fails(desk):
    (desk.home / f"{desk.shop.name}.worktrees/db").mkdir(parents=True)
    (desk.home / f"{desk.shop.name}.worktrees/db/in-the-way").touch()
    asked = ("@api,db", "web", "--worktree", "--task", "build it", "--", "--model", "sonnet")
    assert "Not started: db." in desk.refusal("start", *asked)
    assert [launch["arguments"] for launch in desk.launches()] == [["--model", "sonnet"]] * 2
    assert [task["holders"] for task in desk.rows("tasks")] == [["api", "web"]]
    desk.run("down")
    assert "There is no agent wbe. Did you mean web" in desk.refusal("up", "api", "wbe")
    desk.run("up", "@web")
    assert desk.live() == ["web"]


@pytest.mark.stress
def test_a_host_at_a_dialog_keeps_its_window_and_its_task_and_is_restarted_later(desk):
    (desk.home / "trust").touch()
    said = desk.refusal("start", "api", "--join", "db", "--task", "build it")
    assert "Do you trust the files" in said and "agent-rooms attach api" in said
    (desk.home / "trust").unlink()
    desk.program("tmux", "send-keys", "Enter")
    desk.until(lambda: agent_records.read(desk.base, "api").sessions)
    assert [(task["room"], task["holders"]) for task in desk.rows("tasks")] == [("db", ["api"])]
    os.kill(desk.launches()[0]["pid"], signal.SIGKILL)
    desk.until(lambda: len(desk.launches()) == 2)


@pytest.mark.parametrize(
    ("screen", "seconds"),
    [
        (["Use this API key?", "Yes", "No", "enter to confirm · esc to cancel"], 3),
        (["An update is out", "│ ● 1. Update now │", "│   2. Skip │", "╰───╯"], 3),
        (["Overwrite it? [y/N]"], 3),
        (["Paste the code here:"], 3),
        (["Something that no host has said yet"], 60),
        ([], None),
    ],
)
def test_any_dialog_is_recognised(screen, seconds):
    watch = screens.DialogWatch()
    assert next((now for now in range(120) if watch.is_waiting(screen, now)), None) == seconds


def test_a_working_host_is_not_at_a_dialog_but_an_animated_one_may_be():
    def waits(line):
        watch = screens.DialogWatch()
        return any(watch.is_waiting([f"frame {now}", line], now) for now in range(120))

    assert waits("Press Enter to continue") and not waits("Working (esc to cancel)")


@pytest.mark.stress
def test_a_conversation_outlasts_starts_with_the_wrong_config_folder(desk):
    desk.run("start", "api", "--", "--verbose")
    real = agent_records.read(desk.base, "api").origin.conversation
    (wrong := desk.home / "wrong").mkdir()
    desk.run("down")
    assert "with the CLAUDE_CONFIG_DIR" in desk.run("up", CLAUDE_CONFIG_DIR=str(wrong))
    desk.run("down")
    desk.run("up", CLAUDE_CONFIG_DIR=str(wrong))
    desk.run("down")
    assert "with its conversation" in desk.run("up")
    assert desk.launches()[-1]["arguments"] == ["--resume", real, "--verbose"]


def test_it_starts_though_tmux_is_set_to_end_what_is_unattached(desk):
    settings = "set -g destroy-unattached on\nset -s exit-unattached on\n"
    (desk.home / ".tmux.conf").write_text(settings)
    desk.run("start", "api")
    assert desk.windows() == ["api"]


@pytest.mark.stress
@pytest.mark.parametrize("host", ["claude", "codex"])
def test_an_agents_task_comes_from_it_and_its_hosts_overrides_are_undone(desk, host):
    for name in ("run-lead", "ran-lead"):
        os.mkfifo(desk.home / name)
    desk.run("start", "other", "lead", "--host", host, PAGER="less", GIT_EDITOR="vi")
    asked = ["start", "api", "--join", "db", "--task", "build it"]
    (desk.home / "run-lead").write_text(
        json.dumps(["env", "AGENT_ROOMS_NAME=other", str(SCRIPT), *asked])
    )
    assert "lead has joined #db" in (desk.home / "ran-lead").read_text()
    assert [(task["from"], task["holders"]) for task in desk.rows("tasks")] == [("lead", ["api"])]
    got = desk.launches()[-1]["environment"]
    assert (got["PAGER"], got["GIT_EDITOR"], got.get("NO_COLOR")) == ("less", "vi", None)

    stale = {"AGENT_ROOMS_NAME": "lead", "CLAUDE_CODE_CHILD_SESSION": "1"}
    assert "send_message" in desk.refusal("start", "web", "--task", "build it", **stale)
    assert "web" not in desk.windows()


async def test_an_agent_of_an_unknown_host_is_said_to_start_anew(desk, world):
    agent = await world.agent("api", client="other", environ={"CLAUDE_PROJECT_DIR": str(desk.shop)})
    await agent.stop()
    assert "Its last host is not one that start knows" in desk.run("up")
