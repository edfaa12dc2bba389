"""What happens when a turn of the real Codex fails, hangs or is slow, and nobody is watching."""

import json
import threading
import time

import pytest

from tests.real_codex.stage import ApiError, ours, tool
from tests.real_codex.test_turns import join

FULL_CONTEXT = ApiError(200, {"code": "context_length_exceeded", "message": "too long"})


def give_a_task(stage, *steps):
    stage.model.steps += steps
    stage.run("send", "general", "@backend build it", "--task", "new")


def begin_a_review(stage):
    stage.model.steps.append(review := threading.Event())
    stage._tmux("set-buffer", "/review the parser", ";", "paste-buffer", "-p")
    stage.until(lambda: "/review the parser" in stage.screen(), "the command")
    stage._tmux("send-keys", "Enter")
    stage.until(lambda: not stage.model.steps, "the review")
    return review


def test_a_failure_with_no_task_raises_an_alert_that_can_reach_the_desktop(stage):
    desktop = {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={stage.home}/bus", "no_proxy": "127.0.0.1"}
    stage.environment |= desktop
    stage.configure()
    join(stage)
    stage.prompt("go on", ApiError(401, {"message": "the key has expired"}))
    alerts = stage.alert_with("the key has expired")
    assert all(f"{name}={value}\n" in alerts for name, value in desktop.items())
    assert "SCRIPTED_KEY" not in alerts


def test_a_full_context_is_reported_in_codexs_words_and_not_retried(stage):
    stage.configure()
    join(stage)
    give_a_task(stage, FULL_CONTEXT)
    stage.alert_with("ran out of room")
    assert "ran out of room" in stage.run("inbox", "--json")
    requests = len(stage.model.inputs)
    stage.stays(lambda: len(stage.model.inputs) == requests, 15)


def test_a_usage_limit_has_its_reset_time(stage):
    stage.environment["TZ"] = "Asia/Kolkata"
    join(stage)
    reset = int(time.time()) // 60 * 60 + 4 * 3600
    give_a_task(stage, ApiError(429, {"type": "usage_limit_reached", "resets_at": reset}))
    stage.until_agent(activity="limited")
    assert f"{reset}000000" in (stage.home / "base/activity/backend.json").read_text()
    stage.until_output("usage limit", "inbox", "--json")


def test_a_hung_command_is_reported_by_name_whatever_it_prints(stage):
    stage.configure(hung_after="5s")
    join(stage)
    serve = tool("exec_command", cmd="while sleep 0.5; do echo serving; done", yield_time_ms=30000)
    give_a_task(stage, serve)
    stage.alert_with("while sleep 0.5")
    assert '"hung"' in stage.run("tasks", "--json")
    assert "Interrupting backend" in stage.run("pause", "--now")
    stage.until_agent(activity="idle")


@pytest.mark.timeout(300)
def test_a_mention_during_a_long_review_is_delivered_when_it_ends(stage):
    join(stage)
    review = begin_a_review(stage)
    stage.run("send", "general", "@backend which port?")
    stage.stays(lambda: json.loads(stage.run("who", "--json"))["reach"] == "codex", 120)
    review.set()
    stage.shown("which port?")
    stage.until_agent(activity="idle", wakes=1)


def test_pause_now_ends_a_review(stage):
    join(stage)
    begin_a_review(stage)
    stage.run("pause", "--now")
    stage.until(lambda: "interrupted" in stage.screen(), "the interruption")


def test_start_waits_for_a_server_that_is_slow_to_start(stage):
    stage.slow_down_our_server(stage.home / ".codex/config.toml", 35)
    stage.model.steps.append(ours("register_name", name="api", join=["general"]))
    stage.run("start", "api", "--host", "codex")
    stage.until_agent(name="api", reach="codex")


@pytest.mark.timeout(300)
def test_polling_does_not_keep_a_thread_loaded(stage):
    join(stage)
    give_a_task(stage, ours("send_message", room="general", text="@human which port?", reply_to=1))
    stage.shown("Sent to #general")
    stage.until_agent(activity="idle", activity_sure=True)
    stage._tmux("new-window", "-d", "sleep", "300", ";", "kill-pane")
    stage.until(lambda: '"offline"' in stage.run("who", "--json"), "the thread unloaded", 180)
