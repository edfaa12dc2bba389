"""The page answers the real host's permission prompts."""

import os
import subprocess

import pytest

from tests.real_claude.model import ERRAND
from tests.real_claude.stage import UNTIL_GO, Terminal
from tests.support import SCRIPT
from tests.web.site import Client

ASKS = "--permission-mode=default"


@pytest.fixture
def page(stage):
    if stage is None:
        yield None
        return
    ours, theirs = os.openpty()
    how = {"env": stage.environment, "stdin": theirs, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([SCRIPT, "web", "--approvals"], **how) as web:
        client = Client(7466)
        client.pair(next(line.strip() for line in web.stdout if "#pair=" in line))
        yield client
        web.kill()
    os.close(ours)
    os.close(theirs)


def test_one_prompt_is_allowed_and_another_denied(stage, page):
    api = stage.start(Terminal, ASKS, name="api")
    api.script.steps += [("Bash", {"command": f"touch {name}"}) for name in ("yes", "no")]
    api.type("go")
    api.displays("Do you want to proceed?")
    assert "Allowed once" in page.act("allow", prompt=page.prompt_id("touch yes"))
    assert "Denied" in page.act("deny", prompt=page.prompt_id("touch no"), text="Not tonight.")
    api.shown("The user denied this. Not tonight.")
    stage.until_agent("api", activity="idle")
    assert [path.name for path in stage.project.iterdir()] == ["yes"]


@pytest.mark.parametrize("key", ["Enter", "Escape"])
def test_an_answer_after_the_terminals_does_nothing(stage, page, key):
    api = stage.start(Terminal, ASKS, name="api")
    api.script.steps += [("Bash", {"command": UNTIL_GO})]
    api.type("go")
    id = page.prompt_id("touch started")
    api.displays("Do you want to proceed?")
    api.press(key)
    if key == "Enter":  # The host ignores it for a moment after a dialog has opened.
        stage.until(lambda: api.press(key) or (stage.project / "started").exists(), "the command")
    page.until(lambda html: "Nothing needs you" in html)
    late = "deny" if key == "Enter" else "allow"
    assert "no longer open" in page.act(late, prompt=id)
    (stage.project / "go").touch()
    stage.until_agent("api", activity="idle")
    assert (stage.project / "started").exists() == (key == "Enter")


def test_a_question_and_a_plan_are_answered(stage, page):
    api = stage.start(Terminal, "--permission-mode=plan", name="api")
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options}
    api.script.steps += [("AskUserQuestion", {"questions": [question | {"multiSelect": False}]})]
    api.script.steps += [("ExitPlanMode", {})]
    api.type("go")
    page.act("allow", prompt=page.prompt_id("Which colour?"), answers=[["Teal"]])
    api.shown("Teal")
    page.act("allow", prompt=page.prompt_id("ExitPlanMode"))
    api.shown("approved")


def test_two_prompts_at_once_are_both_answered(stage, page):
    api = stage.start(Terminal, ASKS, name="api")
    paths = [stage.home / name for name in ("one.txt", "two.txt")]
    for path in paths:
        path.write_text(f"inside {path.stem}")
    api.script.steps += [[("Read", {"file_path": str(path)}) for path in paths]]
    api.type("go")
    for path in paths:
        page.act("allow", prompt=page.prompt_id(path.name))
    assert "inside one" in api.shown("inside two")


def test_a_background_subagents_prompt_is_left_to_the_terminal(stage, page):
    api = stage.start(Terminal, ASKS, name="api")
    api.model.subagent.steps += [("Bash", {"command": "touch errand"})]
    api.script.steps += [("Agent", {"description": "errand", "prompt": ERRAND})]
    api.type("delegate")
    api.displays("Do you want to proceed?")
    page.until(lambda html: "agent-rooms attach api" in html)
