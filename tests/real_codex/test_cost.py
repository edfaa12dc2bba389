"""Our counts equal what the scripted model reported, and a budget stops an endless turn."""

import json

import pytest

from agent_rooms.tasks import task_lookup
from agent_rooms.usage import task_costs
from tests.real_codex.stage import TOKENS, ours, tool
from tests.support import World

pytestmark = pytest.mark.timeout(400)
REGISTER = ours("register_name", name="api", join=["general"])
SUBAGENT = {
    "type": "function_call",
    "namespace": "collaboration",
    "name": "spawn_agent",
    "arguments": json.dumps({"task_name": "help", "message": "help me"}),
}


def start(stage):
    stage.model.steps.append(REGISTER)
    stage.run("start", "api", "--host", "codex")


def spends_a_budget(stage, tokens, step, may_lack=0):
    """Give an idle agent an endless turn, and a budget that its tenth request uses up."""
    each = stage.until_counted(tokens)["cost_usd"] / (before := stage.recorded_requests())
    stage.as_the_user("budget", f"{9.5 * each:.4f}")
    stage.model.steps += [step(f"sleep 0.5; echo {n}") for n in range(500)]
    stage.run("send", "general", "--task", "new", "@api go on for ever")
    stage.until_output('"budget"', "inbox", "--json")
    stage.until_agent(activity="idle")
    left = len(stage.model.steps)
    stage.stays(lambda: len(stage.model.steps) == left, 4)
    print(f"Requests beyond the budget: {stage.recorded_requests() - before - 10}")
    assert 0 < left <= 490
    stage.model.steps.clear()
    stage.as_the_user("budget", "20")
    stage.shown("Go on from where you stopped")
    stage.until_output("abandoned", "inbox", "--json")  # After this, nothing wakes it.
    total = stage.until_counted(tokens, may_lack)["cost_usd"]
    base = World(stage.home).base
    (cost,) = task_costs.costs(base, task_lookup.every(base, "general")).values()
    assert cost == pytest.approx(total - before * each, abs=1e-5)


def test_tokens_are_exact_through_subagents_a_compaction_and_a_resume(stage):
    start(stage)
    stage.until_counted(TOKENS)
    stage.prompt("delegate", SUBAGENT)
    stage.shown("NEW_TASK")
    stage.until_counted(TOKENS)
    for command in ("/compact", "/review the parser"):
        stage.command(command)
        stage.until_counted(TOKENS)
    stage.run("down")
    stage.until_agent(state="offline")
    stage.model.steps.append(REGISTER)
    assert "with its conversation" in stage.run("up")
    assert stage.until_counted(TOKENS)["cost_usd"] > 0
    assert "Not counted" not in stage.run("budget")


def test_a_budget_stops_an_endless_turn_and_a_new_one_continues_it(stage):
    start(stage)
    spends_a_budget(stage, TOKENS, lambda command: tool("exec_command", cmd=command))


def test_a_budget_stops_a_subagent_whose_parent_is_idle(stage):
    start(stage)
    each = stage.until_counted(TOKENS)["cost_usd"] / stage.recorded_requests()
    stage.as_the_user("budget", f"{9.5 * each:.4f}")
    answer, asked = stage.model.answer, []

    def endless_in_the_subagent(text):
        if "Task name: /root/help" not in text:
            return answer(text)
        asked.append(text)
        return tool("exec_command", cmd="sleep 0.5") | {"call_id": str(len(asked))}

    stage.model.answer = endless_in_the_subagent
    stage.model.steps.append(SUBAGENT)
    stage.run("send", "general", "@api delegate")
    stage.until_output("Go on from where you stopped", "history", "general")
    requests = len(asked)
    stage.stays(lambda: len(asked) <= requests + 1, 6)
