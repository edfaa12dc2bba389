"""Our counts equal what the scripted model reported, and a budget stops an endless turn."""

import json

import pytest

from agent_rooms.session import agent_records
from tests.real_codex.test_cost import spends_a_budget
from tests.real_opencode.stage import PRICES, TOKENS, ours
from tests.support import World

pytestmark = pytest.mark.timeout(600)
COST = sum(TOKENS[kind] * PRICES[kind] for kind in TOKENS) / 1e6


def test_tokens_are_exact_through_a_subagent_a_compaction_and_a_resume(stage):
    stage.start("api")
    stage.until_counted(TOKENS)
    stage.prompt("delegate", stage.subagent("help me"))
    stage.until(lambda: len(stage.model.inputs) == 5, "the end of the turn")
    stage.until_counted(TOKENS)
    before = len(stage.model.answered)
    stage._tmux("send-keys", "C-x", "c")
    stage.until(lambda: len(stage.model.answered) > before, "the compaction")
    stage.until_counted(TOKENS)
    stage.run("down")
    if not stage.is_version_1:  # Version 1 gets no prompt when it is resumed.
        stage.model.steps.append(ours("register_name", name="api"))
    assert "with its conversation." in stage.run("up")
    stage.until_agent(state="alive", reach="opencode", activity="idle")
    stage.run("send", "general", "@api good morning")
    stage.shown("good morning")
    cost = stage.until_counted(TOKENS)["cost_usd"]
    assert cost == pytest.approx(COST * stage.recorded_requests())
    assert "Not counted" not in stage.run("budget")


def test_a_budget_stops_an_endless_turn_and_a_new_one_continues_it(stage):
    settings = stage.config / "opencode.json"
    settings.write_text(settings.read_text().replace('"ask"', '"allow"'))
    stage.start("api")
    # Version 1 stores no usage for a request whose tool call is interrupted.
    spends_a_budget(stage, TOKENS, stage.shell, may_lack=int(stage.is_version_1))


def test_a_fork_does_not_count_the_requests_that_it_copies(stage):
    stage.start("api")
    stage.until_counted(TOKENS)
    stage.run("down")
    base = World(stage.home).base
    first = agent_records.read(base, "api").origin.conversation
    stage.model.steps.append(ours("register_name", name="api"))
    stage.execute("opencode", "run", "--session", first, "--fork", "go on")
    assert agent_records.read(base, "api").origin.conversation != first

    def is_exact():
        stage.run("budget")  # It counts the last requests of a session that has ended.
        output = json.loads(stage.run("who", "--json"))["tokens"]["output"]
        return output == TOKENS["output"] * stage.recorded_requests()

    stage.until(is_exact, f"the tokens of {stage.recorded_requests()} requests")
