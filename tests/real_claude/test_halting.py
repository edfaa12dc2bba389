"""`pause --now` ends a real turn after its tool call, and the resume has it go on."""

from collections import deque

import pytest

from tests.real_claude.model import ERRAND
from tests.real_claude.stage import MAY_RUN_COMMANDS, UNTIL_GO, Terminal

GO_ON = "Go on from where you stopped"
NEXT_STEP = ("Bash", {"command": "touch next"})


def pause_during_the_command(stage):
    stage.until((stage.project / "started").exists, "the command's start")
    said = stage.run("pause", "--now")
    (stage.project / "go").touch()
    stage.until(lambda: GO_ON in stage.run("history", "general"), "the notice")
    stage.until_agent("backend", activity="idle", activity_sure=True)
    assert not (stage.project / "next").exists()
    return said


@pytest.mark.parametrize("status", [0, 1], ids=["succeeds", "fails"])
def test_a_turn_ends_after_its_command_and_goes_on_after_the_resume(stage, status):
    session = stage.start(Terminal, *MAY_RUN_COMMANDS, name="backend")
    session.turn("build it", last=("Bash", {"command": f"{UNTIL_GO}; exit {status}"}))
    session.script.steps.append(NEXT_STEP)
    assert "Ending the turn of backend" in pause_during_the_command(stage)
    stage.run("send", "general", "@backend use port 81")
    # After a failure the model is asked once more, and the call that it makes is refused.
    assert len(session.script.news) == (2 if status else 1)
    session.script.steps = deque([NEXT_STEP])
    stage.run("resume")
    assert "use port 81" in session.shown(GO_ON)
    stage.until((stage.project / "next").exists, "the next step")
    assert stage.until_agent("backend", activity="idle")["wakes"] == 1


def test_a_subagent_is_ended_and_a_turn_that_the_user_starts_goes_on(stage):
    session = stage.start(Terminal, *MAY_RUN_COMMANDS, name="backend")
    session.model.subagent.steps += [("Bash", {"command": UNTIL_GO}), NEXT_STEP]
    session.turn("delegate", last=("Agent", {"description": "errand", "prompt": ERRAND}))
    pause_during_the_command(stage)
    assert len(session.model.subagent.news) == 1
    assert "two" in session.turn(
        "count", *[("Bash", {"command": f"echo {n}"}) for n in ("one", "two")]
    )
    stage.run("resume")
    session.shown(GO_ON)
