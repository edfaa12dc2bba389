"""`start`, `down` and `up` run the real Codex, whose daemon outlives its window."""

import json

from tests.real_codex.stage import ours


def test_an_agent_comes_back_with_its_name_conversation_and_task(stage):
    stage.model.steps.append(ours("register_name", name="api", join=["general"]))
    stage.run("start", "api", "--host", "codex", "--task", "index it")
    assert "You are api in agent-rooms" in stage.model.inputs[0]
    stage.shown("index it")
    stage.until_agent(name="api", reach="codex", activity="idle")
    stage.prompt("remember the walrus")
    stage.until_agent(activity="idle")

    assert stage.run("down") == "Ended api.\n"
    stage.until_agent(name="api", state="offline")

    stage.model.inputs.clear()
    stage.model.steps.append(ours("register_name", name="api"))
    assert f"Started api: codex, in {stage.project}, with its conversation." in stage.run("up")
    stage.until_agent(name="api", state="alive", activity="idle")
    assert "remember the walrus" in stage.model.inputs[0]
    result_of_registering = json.loads(stage.model.inputs[1])[-1]
    assert "index it" in str(result_of_registering)

    stage.run("send", "general", "@api good morning")
    stage.shown("good morning")


def test_start_says_if_an_argument_takes_codex_off_its_daemon(stage):
    for name, arguments in (("api", ()), ("web", ("--", "-c", "model_verbosity=low"))):
        stage.model.steps.append(ours("register_name", name=name, join=["general"]))
        said = stage.run("start", name, "--host", "codex", *arguments)
        assert ("Nothing can wake it" in said) == bool(arguments)
        if not arguments:
            stage.until_agent(name=name, activity="idle")
    assert "Retired web." in stage.run("retire", "api", "web")
    assert not stage.run("who", "--json")
