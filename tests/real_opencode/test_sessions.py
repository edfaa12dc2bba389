"""What the real OpenCode does with turns, subagents and windows, in whichever version is given."""

import json
import threading

import pytest

from tests.real_opencode.stage import ours, tool

# Version 1 can take a minute to start, and one test starts it three times.
pytestmark = pytest.mark.timeout(600)


def test_activity_subagents_and_pause_now(stage):
    stage.start("api")

    steps = [ours("register_name", name="thief", rename=True)]
    steps += [ours("send_message", room="general", text="from below")]
    stage.prompt("delegate", stage.subagent("help me"), *steps)
    stage.shown("That is for the main agent to do")
    stage.shown("Sent to #general")
    stage.until_agent(name="api", activity="idle")
    assert "subagent" in stage.run("history", "general")

    stage.model.steps.append(stage.shell("touch made"))
    stage.run("send", "general", "@api make it")
    assert "delegate" in stage.shown("@api make it")
    stage.until_agent(activity="blocked")
    stage._tmux("send-keys", "Enter")
    stage.until_agent(activity="idle")

    choice = {"label": "a", "description": "a"}
    question = {"question": "Which?", "header": "Pick", "options": [choice]}
    stage.model.steps.append(tool("question", questions=[question]))
    stage.run("send", "general", "@api ask me")
    stage.until_agent(activity="blocked")
    stage._tmux("send-keys", "Enter")
    stage.until_agent(activity="idle")

    stage.model.steps.append(threading.Event())
    stage.run("send", "general", "@api think hard")
    stage.shown("think hard")
    stage.until_agent(activity="working")
    assert "Interrupting api" in stage.run("pause", "--now")
    stage.until(lambda: "interrupted" in stage.screen().lower(), "the interruption")
    stage.until_agent(activity="idle")
    turns = len(stage.model.inputs)
    stage.run("resume")
    stage.until(lambda: len(stage.model.inputs) > turns, "the turn go on")
    stage.until_agent(activity="idle")


def test_an_agent_comes_back_with_its_conversation_or_is_said_not_to(stage):
    stage.start("api")
    stage.prompt("remember the walrus")
    stage.shown("remember the walrus")
    stage.until_agent(activity="idle")
    assert stage.run("down") == "Ended api.\n"

    stage.model.inputs.clear()
    if not stage.is_version_1:  # Version 1 gets no prompt when it is resumed.
        stage.model.steps.append(ours("register_name", name="api"))
    assert "with its conversation." in stage.run("up")
    stage.until_agent(name="api", state="alive", reach="opencode", activity="idle")
    stage.run("send", "general", "@api good morning")
    assert "remember the walrus" in stage.shown("good morning")
    stage.until_agent(activity="idle")

    assert stage.run("down") == "Ended api.\n"
    agent_record = json.loads((stage.home / "base/agents/api.json").read_text())
    stage.execute("opencode", "session", "delete", agent_record["origin"]["conversation"])
    assert "in a new conversation. Its last one could not be resumed" in stage.start("api")


def test_a_closed_window_frees_its_name_and_leaves_the_other_alone(stage):
    if stage.is_version_1:
        pytest.skip("in version 1, the server ends with its window")
    stage.start("api")
    stage.start("web")
    pane = json.loads((stage.home / "base/started/api.json").read_text())["pane"]
    stage.execute("sh", "-c", f"kill -KILL {pane['pid']}")
    stage.until_agent(name="api", state="offline")
    stage.model.inputs.clear()
    stage.run("send", "general", "@api are you there")
    stage.run("send", "general", "@web and you")
    stage.shown("and you")
    assert all("You are web in agent-rooms" in text for text in stage.model.inputs)


def test_a_session_behind_another_tab_is_woken_until_its_own_is_closed(stage):
    if stage.is_version_1:
        pytest.skip("version 1 has no tabs")
    stage.start("api")
    stage._tmux("send-keys", "C-x", "n")
    stage.until(lambda: "Ask anything" in stage.screen(), "a new session")
    stage.prompt("you are web", ours("register_name", name="web"))
    stage.until_agent(name="web", activity="idle")
    stage.run("send", "general", "@api still there")
    assert "You are api in agent-rooms" in stage.shown("still there")
    stage._tmux("send-keys", "C-x", "w")
    stage.until_agent(name="web", state="offline")
    stage.until_agent(name="api", state="alive", reach="opencode")
