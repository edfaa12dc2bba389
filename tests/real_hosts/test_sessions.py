"""What the real pi, Qwen Code, Kilo CLI and Copilot CLI do, after nothing but `setup`."""

import json
import threading

import pytest

from tests.real_codex.stage import ApiError
from tests.real_opencode.stage import TOKENS

pytestmark = pytest.mark.timeout(600)


def test_an_agent_is_woken_counted_and_brought_back_with_its_conversation(stage):
    host = stage.host
    stage.start("api")
    answer = host.ours("send_message", room="general", text="@human I will")
    assert "pull only" not in stage.mention("api", "remember the walrus", answer)
    stage.until_output("I will", "history", "general")
    assert "A wake-up costs a turn" in json.dumps(stage.model.answered[-1])
    stage.until_counted(TOKENS)
    assert stage.run("down") == "Ended api.\n"

    stage.model.inputs.clear()
    if host.name != "kilo":  # It drops the prompt of a resume.
        stage.first_turn("api")
    assert "with its conversation." in stage.run("up")
    stage.until_at_rest("api")
    stage.mention("api", "good morning")
    assert "remember the walrus" in stage.shown("good morning")
    stage.until_counted(TOKENS)


def test_an_agent_whose_conversation_has_gone_starts_a_new_one(stage):
    stage.start("api")
    stage.run("down")
    path = stage.home / "base/agents/api.json"
    conversation = json.loads(path.read_text())["origin"]["conversation"]
    for each in (path, stage.home / "base/started/api.json"):
        each.write_text(each.read_text().replace(conversation, conversation[:-4] + "0000"))
    assert "in a new conversation" in stage.start("api")


def test_a_started_agent_keeps_its_name_in_a_new_conversation(stage):
    host = stage.host
    stage.start("api")
    stage.mention("api", "remember the walrus", *host.before_resting("api"))
    stage.until_at_rest("api")
    stage._tmux("send-keys", "-l", host.new_conversation)
    stage.until(lambda: host.new_conversation in stage.screen(), "the command")
    stage._tmux("send-keys", "Enter")
    stage.until(lambda: "walrus" not in stage.screen(), "an empty screen")
    stage.prompt("who are you", host.ours("register_name", name="api"), *host.before_resting("api"))
    stage.until_at_rest("api")
    stage.mention("api", "good morning")
    assert "walrus" not in stage.shown("good morning")
    stage.until_counted(TOKENS)


def test_a_running_turn_and_a_failed_turn_are_shown(stage):
    host = stage.host
    stage.start("api")
    stage.model.steps.append(answering := threading.Event())
    stage.prompt("think hard")
    stage.until_agent(activity="working")
    if host.can_be_interrupted:
        assert "Interrupting api" in stage.run("pause", "--now")
    else:
        answering.set()
    stage.until_agent(activity="idle")
    stage.run("resume")
    stage.until_agent(activity="idle")

    stage.prompt("now fail", *[ApiError(401, {"message": "bad key"})] * 10)
    stage.until_output("failed in its last turn", "inbox")


def test_our_other_commands_still_need_permission(stage):
    if stage.host.name != "copilot":
        pytest.skip("only Copilot CLI is allowed a command")
    stage.start("api")
    stage.prompt("go on", stage.host.shell("agent-rooms wait api --timeout 0; touch made"))
    stage.until_agent(activity="blocked")
    assert not (stage.project / "made").exists()


@pytest.mark.parametrize("how", ["Escape", "pause"])
def test_a_wake_up_that_pi_has_queued_outlasts_an_interruption(stage, how):
    if stage.host.name != "pi":
        pytest.skip("only pi empties its queue")
    stage.start("api")
    stage.model.steps.append(threading.Event())
    stage.prompt("think hard")
    stage.run("send", "general", "@api remember the walrus")
    stage.until_agent(wakes=1)
    if how == "pause":
        stage.run("pause", "--now")
        stage.until_agent(activity="idle")
        assert "walrus" not in "".join(stage.model.inputs)
        stage.run("resume")
    else:
        stage._tmux("send-keys", how)
    assert stage.shown("remember the walrus").count("remember the walrus") == 1


def test_pi_shows_the_middle_of_a_long_result(stage):
    if stage.host.name != "pi":
        pytest.skip("only pi is known to cut a result at 20 KB")
    stage.run("send", "notes", f"{'x ' * 5500}walrus {'y ' * 5500}the end")
    stage.start("api")
    stage.prompt("read the notes", stage.host.ours("read_history", room="notes"))
    assert "walrus" in stage.shown("the end")
