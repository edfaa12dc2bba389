"""What Claude Code's sandbox and Plan mode do to our commands and tools."""

import json
import shutil
from pathlib import Path

import pytest

from tests.real_claude.model import ours
from tests.real_claude.stage import MAY_RUN_COMMANDS, Headless, Terminal
from tests.support import SCRIPT


@pytest.mark.skipif(not all(map(shutil.which, ["bwrap", "socat"])), reason="no bwrap or socat")
@pytest.mark.parametrize("excluded", ["agent-rooms", "agent-rooms *"])
def test_the_sandbox_is_named_unless_our_commands_are_excluded(stage, excluded):
    # The sandbox may hide the scratch home, and its `bin`.
    for program in (Path(SCRIPT), (stage.home / "bin/claude").readlink()):
        stage.environment["PATH"] += f":{program.parent}"
    sandbox = {"sandbox": {"enabled": True, "excludedCommands": [excluded]}}
    (stage.project / ".claude").mkdir()
    (stage.project / ".claude/settings.json").write_text(json.dumps(sandbox))
    session = stage.start(Headless, *MAY_RUN_COMMANDS, name="backend")
    assert "Sent to" in session.turn("call", ours("send_message", room="general", text="hi"))
    said = session.turn("send", ("Bash", {"command": "agent-rooms send general hi"}))
    is_confined = excluded == "agent-rooms"
    assert ("sandbox.excludedCommands" if is_confined else "Sent to") in said
    assert ("sandbox.enabled" in stage.run("doctor")) == is_confined
    if is_confined:
        said = session.turn("start", ("Bash", {"command": "agent-rooms start web"}))
        assert "sandbox.excludedCommands" in said


def test_plan_mode_prompts_only_for_the_tools_that_write(stage):
    (stage.project / ".claude").mkdir()
    settings = {"permissions": {"defaultMode": "plan"}}
    (stage.project / ".claude/settings.json").write_text(json.dumps(settings))
    assert "permissions.defaultMode" in stage.run("doctor")
    session = stage.start(Terminal, name="backend")
    assert "general" in session.turn("read", ours("read_history", room="general"))
    session.turn("send", last=ours("send_message", room="general", text="hi"))
    stage.until_agent("backend", activity="blocked")
