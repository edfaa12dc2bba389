"""What the hooks tell of a session's work."""

import json
import threading

from tests.real_claude.model import NO_CREDIT, ours
from tests.real_claude.stage import MAY_RUN_COMMANDS, UNTIL_GO, Headless, Terminal


def is_surely(stage, activity):
    stage.until_agent("backend", activity=activity, activity_sure=True)


def blocked_commands(stage):
    rows = map(json.loads, stage.run("inbox", "--json", check=False).splitlines())
    return [row["text"].splitlines()[0] for row in rows if row["kind"] == "blocked"]


def test_activity_follows_a_turn_and_esc(stage):
    session = stage.start(Terminal, name="backend")
    is_surely(stage, "idle")
    for end in (lambda: thought.set(), lambda: session.press("Escape")):
        session.turn("think", last=(thought := threading.Event()))
        is_surely(stage, "working")
        end()
        is_surely(stage, "idle")


def test_activity_follows_a_permission_that_is_refused_or_granted(stage):
    session = stage.start(Terminal, "--permission-mode=default", name="backend")
    for key, then in (("Escape", "idle"), ("Enter", "working")):
        session.turn("build it", last=("Bash", {"command": UNTIL_GO}))
        session.displays("Do you want to proceed?")
        is_surely(stage, "blocked")
        stage.until(
            lambda: blocked_commands(stage) == [f"Bash: {UNTIL_GO}"], "the command in its row"
        )
        session.press(key)
        is_surely(stage, then)
    stage.until((stage.project / "started").exists, "the command's start")
    assert stage.who("backend")["activity"] == "working"
    (stage.project / "go").touch()
    is_surely(stage, "idle")


def test_after_esc_an_agent_with_a_command_in_the_background_is_idle(stage):
    session = stage.start(Terminal, *MAY_RUN_COMMANDS, name="backend")
    serve = ("Bash", {"command": UNTIL_GO, "run_in_background": True})
    session.turn("serve", serve, last=threading.Event())
    is_surely(stage, "working")
    session.press("Escape")
    is_surely(stage, "idle")


def test_an_agent_with_no_credit_is_limited_until_its_next_turn(stage):
    session = stage.start(Terminal, name="backend")
    session.turn("spend", last=NO_CREDIT)
    is_surely(stage, "limited")
    session.turn("try again")
    is_surely(stage, "idle")


def test_a_silent_holder_is_reminded_once_and_then_the_asker_is_told(stage):
    backend, lead = stage.start(Terminal, name="backend"), stage.start(Headless, name="lead")
    lead.turn("begin", ours("send_message", room="general", text="@backend index it", task="new"))
    lead.shown("backend has stopped, and still owes task 1 in #general")
    stage.until_agent("backend", activity="idle")
    task, reminder = backend.script.news
    assert "This task is yours" in task
    assert "You owe these tasks" in reminder
    assert "problem" not in backend.output()
    backend.turn("something else")
    stage.until_agent("backend", activity="idle")
    assert len(backend.script.news) == 3
    assert len(stage.rows("history", "general")) == 2


def test_an_edit_of_anothers_file_is_refused_once(stage):
    flag, path = "--permission-mode=acceptEdits", stage.project / "schema.sql"
    backend = stage.start(Headless, flag, name="backend")
    lead = stage.start(Terminal, flag, name="lead")
    backend.turn("write", ("Write", {"file_path": str(path), "content": "one"}))
    edit = ("Edit", {"file_path": str(path), "old_string": "one", "new_string": "two"})
    refusal = lead.turn("edit", ("Read", {"file_path": str(path)}), edit)
    assert "The agent backend was editing" in refusal
    assert path.read_text() == "one"
    assert "[agent-rooms]" not in lead.turn("again", edit)
    assert path.read_text() == "two"


def test_a_timers_prompt_does_not_settle_a_question_for_the_user(stage):
    api = stage.start(
        Terminal, "--permission-mode=default", "--allowedTools=CronCreate", name="api"
    )
    timer = ("CronCreate", {"cron": "* * * * *", "prompt": "check the build"})
    api.turn("ask", ours("send_message", room="general", text="@human may I deploy?"), timer)
    stage.until(lambda: "check the build" in "".join(api.script.news[3:]), "the timer", seconds=150)
    stage.until_agent("api", activity="idle")
    assert [row["kind"] for row in stage.rows("inbox")] == ["question"]
