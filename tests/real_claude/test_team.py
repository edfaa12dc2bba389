"""`start`, `down` and `up` run a team of real Claude Code sessions."""

import json
import threading

import psutil
import pytest

from agent_rooms.team import started
from tests.real_claude.model import Model, ours
from tests.real_claude.stage import MAY_RUN_COMMANDS, Started, Terminal
from tests.support import SCRIPT, World


@pytest.fixture
def stage(stage):
    """Make the project a repository, and give a session with no model of its own an idle one."""
    if stage:
        stage.environment["ANTHROPIC_BASE_URL"] = Model().url
        stage.execute("git", "init", "-q", "-b", "main")
        author = ("-c", "user.name=t", "-c", "user.email=t@example.org")
        stage.execute("git", *author, "commit", "-q", "--allow-empty", "-m", "first")
    return stage


def windows(stage):
    return stage.execute("tmux", "list-windows", "-a", "-F", "#W", check=False).split()


def test_a_team_comes_back_with_its_names_conversations_and_tasks(stage):
    lead, api = Started(stage, "lead"), Started(stage, "api", "--worktree")
    worktree = f"{stage.project}.worktrees/api"
    lead.turn("plan it", ours("send_message", room="general", text="@api index it", task="new"))
    lead.shown("api has stopped, and still owes task 1")
    api.turn("ask back", ours("send_message", room="general", text="@lead pick a key", task="new"))
    api.shown("lead has stopped, and still owes task")
    for name in ("lead", "api"):
        stage.until_agent(name, activity="idle")

    assert sorted(stage.run("down").splitlines()) == ["Ended api.", "Ended lead."]
    assert windows(stage) == []
    assert [row["state"] for row in stage.rows("who")] == ["offline", "offline"]

    said = stage.run("up")
    assert f", in {stage.project}, with its conversation." in said
    assert f", in {worktree}, with its conversation." in said
    assert "Nothing can wake it" not in said
    for agent, own, others, owed in (
        (lead, "plan it", "ask back", "pick a key"),
        (api, "ask back", "plan it", "index it"),
    ):
        stage.run("send", "general", f"@{agent.name} good morning")
        news = agent.shown(f"@{agent.name} good morning")
        assert own in agent.script.inputs[-1]
        assert others not in agent.script.inputs[-1]
        stage.until_agent(agent.name, state="alive", activity="idle")
        (task,) = (row for row in stage.rows("tasks") if row["holders"] == [agent.name])
        assert owed in task["text"]
        assert f"You are {agent.name}." in news
        assert f"You still owe: #general task {task['seq']} " in news
    assert worktree in api.script.inputs[-1]

    api.turn(
        "finish", ours("send_message", room="general", text="indexed", task="done", reply_to=1)
    )
    lead.shown("indexed")
    assert [task["text"] for task in stage.rows("tasks")] == ["@lead pick a key"]


def host_of(stage, name):
    pane = psutil.Process(started.read(World(stage.home).base, name).pane.pid)
    return next(child for child in pane.children() if "claude" in child.name())


def test_a_lead_that_is_killed_comes_back_by_itself_and_collects_its_results(stage):
    lead, api, web = (Started(stage, name) for name in ("lead", "api", "web"))
    busy = threading.Event()
    for holder in (api, web):
        holder.script.steps.append(busy)
    tasks = (
        ours("send_message", room="general", text=f"@{name} build your part", task="new")
        for name in ("api", "web")
    )
    lead.turn("share out the release", *tasks)
    stage.until_agent("lead", activity="idle")
    first = host_of(stage, "lead")
    first.kill()
    for seq, holder in enumerate((api, web), 1):
        holder.shown("build your part")
        done = {"text": f"{holder.name} is built", "task": "done", "reply_to": seq}
        holder.script.steps.append(ours("send_message", room="general", **done))
    busy.set()

    lead.shown("api is built")
    lead.shown("web is built")
    assert "share out the release" in lead.script.inputs[-1]
    assert host_of(stage, "lead") != first
    record = started.read(World(stage.home).base, "lead")
    assert (len(record.restarts), record.not_restarted) == (1, "")
    # The terminal works, and Ctrl-Z does not leave the host stopped.
    lead.press("C-z")
    stage.run("send", "general", "@lead still there?")
    lead.shown("still there?")
    lead.turn("sum it up")
    lead.quit()
    assert sorted(windows(stage)) == ["api", "web"]


def test_the_question_about_trust_is_reported_and_left_unanswered(stage):
    (unseen := stage.home / "unseen").mkdir()
    done = stage.attempt(SCRIPT, "start", "api", cwd=unseen)
    assert done.returncode == 1
    assert "agent-rooms attach api" in done.stderr
    assert "Trust this folder?" in done.stderr
    assert (windows(stage), stage.rows("who")) == (["api"], [])
    projects = json.loads((stage.home / ".claude.json").read_text())["projects"]
    assert not projects.get(str(unseen), {}).get("hasTrustDialogAccepted")


@pytest.mark.parametrize("dialog", ["API key", "MCP server"])
def test_a_task_is_kept_until_a_dialog_has_been_answered(stage, dialog):
    model = Model()
    stage.environment["ANTHROPIC_BASE_URL"] = model.url
    if dialog == "API key":
        stage.environment["ANTHROPIC_API_KEY"] = "another-made-up"
    else:
        (stage.project / ".mcp.json").write_text('{"mcpServers": {"x": {"command": "true"}}}')
    done = stage.attempt(SCRIPT, "start", "api", "--task", "index it")
    assert done.returncode == 1
    assert dialog in done.stderr and "agent-rooms attach api" in done.stderr
    stage.execute("tmux", "send-keys", *(["Up"] if dialog == "API key" else []), "Enter")
    stage.until(lambda: any("index it" in news for news in model.main.news), "the task")


def test_an_agent_that_was_never_prompted_comes_back_in_a_new_conversation(stage):
    api = Started(stage, "api")
    stage.run("down")
    said = stage.run("up")
    assert "in a new conversation. That is normal if it was never prompted." in said
    assert "No conversation found" in said
    stage.run("send", "general", "@api good morning")
    api.shown("good morning")
    assert "You are api." in api.script.inputs[0]


def test_an_agent_that_another_starts_has_nothing_that_the_host_added_for_that_one(stage):
    lead = stage.start(Terminal, *MAY_RUN_COMMANDS, name="lead")
    command = f"{SCRIPT} start api --join db --task 'index it'"
    assert "Started api" in lead.turn("hire", ("Bash", {"command": command}))
    api = host_of(stage, "api").environ()
    added = api.keys() - stage.environment.keys()
    assert [name for name in added if "CLAUDE" in name or name in ("AI_AGENT", "GIT_EDITOR")] == []
    # The task is the lead's, so news of it wakes the lead, in a room that it had not joined.
    assert [task["from"] for task in stage.rows("tasks")] == ["lead"]
    lead.shown("api has stopped, and still owes task 1")
