"""Our counts equal what the scripted model reported, and a budget stops an endless turn."""

import shlex

from tests.real_claude.model import ERRAND, USAGE, ours
from tests.real_claude.stage import MAY_RUN_COMMANDS, Headless, Terminal
from tests.support import SCRIPT


def scripted_tokens(stage):
    models = (session.model for session in stage.sessions)
    requests = sum(len(model.main.inputs) + len(model.subagent.inputs) for model in models)
    keys = ("input", "output", "cache_read", "cache_write")
    return {key: requests * each for key, each in zip(keys, USAGE.values(), strict=True)}


def until_counted(stage):
    def is_equal():
        row = stage.who("api")
        return row["activity"] != "working" and row["tokens"] == scripted_tokens(stage)

    stage.until(is_equal, f"the tokens {scripted_tokens(stage)}")


def as_the_user(stage, *words):
    return stage.execute("script", "-qec", shlex.join([str(SCRIPT), *words]), "/dev/null")


def test_tokens_are_exact_through_a_subagent_a_clear_and_a_resume(stage):
    api = stage.start(Terminal, *MAY_RUN_COMMANDS)
    stage.until_a_server_runs()
    api.turn("before it has a name")
    api.turn("be api", ours("register_name", name="api", join=["general"]))
    until_counted(stage)
    api.model.subagent.steps += [("Bash", {"command": "true"})]
    api.turn("delegate", ("Agent", {"description": "errand", "prompt": ERRAND}))
    stage.until(lambda: len(api.model.subagent.inputs) == 2, "the subagent's requests")
    until_counted(stage)
    api.type("/clear")
    api.turn("after the clear", ("Bash", {"command": "true"}))
    until_counted(stage)
    api.quit()
    again = stage.start(Terminal, "--continue")
    again.turn("after the resume")
    until_counted(stage)
    assert stage.who("api")["cost_usd"] > 0
    assert all(row["level"] == "ok" for row in stage.rows("doctor") if row["check"] == "cost")


def test_a_session_that_exits_at_once_is_counted_in_full(stage):
    api = stage.start(Headless, name="api")
    api.type("hello")
    api.quit()
    stage.run("budget")
    result = next(event for event in api.events if event["type"] == "result")
    assert stage.who("api")["tokens"] == scripted_tokens(stage)
    assert abs(stage.who("api")["cost_usd"] - result["total_cost_usd"]) < 1e-6


def test_a_budget_stops_an_endless_turn_and_a_new_one_continues_it(stage):
    api = stage.start(Terminal, *MAY_RUN_COMMANDS, name="api")
    api.turn("one request")
    until_counted(stage)
    each = stage.who("api")["cost_usd"]
    as_the_user(stage, "budget", f"{9.5 * each:.4f}")
    api.script.steps += [("Bash", {"command": f"echo {n}"}) for n in range(500)]
    stage.run("send", "general", "--task", "new", "@api go on for ever")
    api.displays("budget is spent")
    until_counted(stage)
    assert 10 <= len(api.script.inputs) - 1 <= 12
    assert [item["kind"] for item in stage.rows("inbox")] == ["budget"]
    api.script.steps.clear()
    api.script.steps += [
        ours("send_message", room="general", text="Done.", task="done", reply_to=1)
    ]
    as_the_user(stage, "budget", "20")
    api.shown("Go on from where you stopped")
    until_counted(stage)
