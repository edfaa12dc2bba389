"""A lead in Claude Code, with agents in other real hosts."""

import os

import pytest

from tests.real_claude.model import ours
from tests.real_claude.stage import Started
from tests.real_codex import stage as codex
from tests.real_hosts.stage import install

PATHS = {
    name: os.environ.get(f"AGENT_ROOMS_TEST_{name.upper()}") for name in ("pi", "qwen", "codex")
}


@pytest.mark.skipif(not all(PATHS.values()), reason="it needs pi, Qwen Code and Codex too")
@pytest.mark.timeout(600)
def test_the_lead_is_woken_once_with_all_three_results(stage):
    team = {name: install(stage.home, stage.project, name, PATHS[name]) for name in ("pi", "qwen")}
    for host in team.values():
        stage.environment |= host.variables()
    (stage.home / "bin/codex").symlink_to(PATHS["codex"])
    (stage.home / ".codex").mkdir()
    model = codex.Model()
    (stage.home / ".codex/config.toml").write_text(codex.CONFIG.format(port=model.server_port))
    stage.environment |= {"SCRIPTED_KEY": "made-up", "SHELL": "/bin/sh"}
    stage.run("setup", "--yes", "--shell", "bash")

    model.steps.append(codex.ours("register_name", name="codex", join=["general"]))
    for name in PATHS:
        stage.run("start", name, "--host", name)
        stage.until_agent(name, reach=name, activity="idle")
    scripts = {name: (host.model, host.ours) for name, host in team.items()}
    for name, (its_model, call) in (scripts | {"codex": (model, codex.ours)}).items():
        result = {"room": "general", "text": f"the part of {name}", "task": "done", "reply_to": 1}
        its_model.steps.append(call("send_message", **result))

    lead = Started(stage, "lead")
    task = ours("send_message", room="general", text="do your part", task="new", to=list(PATHS))
    assert "pull only" not in lead.turn("hand it out", task)
    news = lead.shown("the part of")
    assert [name for name in PATHS if f"the part of {name}" in news] == list(PATHS)
    stage.until_agent("lead", activity="idle")
    assert [row["wakes"] for row in stage.rows("who")] == [1, 1, 1, 1]
