"""What the user is told when a turn of the real OpenCode fails, hangs or waits for quota."""

import re
import time

import pytest

from tests.real_codex.stage import ApiError

pytestmark = pytest.mark.timeout(300)


def give_a_task(stage, *steps):
    stage.model.steps += steps
    stage.run("send", "general", "@api build it", "--task", "new")


def test_a_wait_for_quota_is_a_limit_with_its_time_and_pause_now_ends_it(stage):
    stage.start("api")
    give_a_task(stage, ApiError(429, {"message": "Quota used up"}, {"retry-after": "14400"}))
    stage.until_agent(activity="limited")
    record = (stage.home / "base/activity/api.json").read_text()
    resets_at = re.search(r'"resets_at": ?(\d+)', record)
    # Version 2 tries again after 15 minutes at the most.
    wait = 14400 if stage.is_version_1 else 900
    assert int(resets_at[1]) / 1e6 == pytest.approx(time.time() + wait, abs=120)
    stage.until_output("Quota used up", "inbox", "--json")
    assert '"limited"' in stage.run("tasks", "--json")
    stage.run("pause", "--now")
    stage.until_agent(activity="idle")
    stage.run("resume")
    stage.shown("Go on from where you stopped")


def test_a_full_context_is_reported_in_the_hosts_words_and_not_retried(stage):
    stage.configure()
    stage.start("api")
    full = {"message": "The maximum context length is 8 tokens", "code": "context_length_exceeded"}
    requests = []
    stage.model.next_step = lambda request: requests.append(request) or ApiError(400, full)
    give_a_task(stage)
    stage.alert_with(full["message"])
    assert full["message"] in stage.run("inbox", "--json")
    count = len(requests)
    stage.stays(lambda: len(requests) == count, 15)


def test_a_subagents_hung_command_is_reported_by_name_whatever_it_prints(stage):
    stage.configure(hung_after="5s")
    settings = stage.config / "opencode.json"
    settings.write_text(settings.read_text().replace('"ask"', '"allow"'))
    stage.start("api")
    serve = stage.shell("while sleep 0.5; do echo serving; done")
    give_a_task(stage, stage.subagent("serve it"), serve)
    stage.until_output("while sleep 0.5", "inbox", "--json")
    assert '"hung"' in stage.run("tasks", "--json")


def test_start_waits_for_a_server_that_is_slow_to_start(stage):
    stage.slow_down_our_server(stage.config / "opencode.json", 12)
    stage.start("api")
