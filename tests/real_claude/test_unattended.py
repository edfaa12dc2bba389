"""A hung command, a full context, Esc and a full disk, as the user comes to hear of them."""

import json
import os
import subprocess
import threading
import time
from pathlib import Path

from tests.real_claude.model import TOO_LONG, usage_limit
from tests.real_claude.stage import MAY_RUN_COMMANDS, UNTIL_GO, Terminal


def configure(stage, *lines):
    """Returns a function that gives the alerts so far."""
    path = stage.home / "alerts"
    path.touch()
    command = json.dumps(["sh", "-c", 'echo "$1 $2" >> "$0"', str(path)])
    Path(stage.environment["AGENT_ROOMS_DIR"], "config.toml").write_text(
        "\n".join([f"alert_command = {command}", *lines])
    )
    return path.read_text


def standing(stage):
    return stage.rows("tasks")[0]["standings"]["api"]


def test_a_hung_command_is_reported_by_name_until_it_ends(stage):
    alerts = configure(stage, 'hung_after = "6s"')
    api = stage.start(Terminal, *MAY_RUN_COMMANDS, name="api")
    serving = UNTIL_GO.replace("sleep", "echo listening; sleep")
    hold = threading.Event()
    api.script.steps += [("Bash", {"command": serving}), hold]
    stage.run("send", "general", "--task", "new", "@api start the server")
    stage.until(lambda: f"Bash: {serving}" in alerts(), "an alert with the command")
    assert "is hung" in stage.run("send", "general", "@api are you there?")
    stage.until_receipt(2, "api", "pushed")
    api.displays("are you there?")
    assert standing(stage) == {"standing": "stalled", "why": "hung"}
    (stage.project / "go").touch()
    stage.until(lambda: standing(stage) == {"standing": "working"}, "it at work again")
    assert alerts().count("hung") == 1
    hold.set()


def test_a_full_context_is_reported_in_the_hosts_words_and_not_retried(stage):
    alerts = configure(stage)
    api = stage.start(Terminal, name="api")
    api.script.steps += [TOO_LONG] * 20
    stage.run("send", "general", "--task", "new", "@api read everything")
    stage.until(lambda: "Prompt is too long" in alerts(), "an alert with the host's words")
    (item,) = stage.rows("inbox")
    assert item["why"] == "failed" and "will not be retried" in item["text"]
    assert stage.who("api")["wakes"] == 1


def test_a_weekly_limit_is_reported_with_its_reset_time_despite_its_dialog(stage):
    del stage.environment["ANTHROPIC_API_KEY"]
    stage.environment["CLAUDE_CODE_OAUTH_TOKEN"] = "made-up"
    api = stage.start(Terminal, name="api")
    reset = int(time.time()) + 4 * 86400
    api.script.steps += [usage_limit(reset, "seven_day")]
    stage.run("send", "general", "--task", "new", "@api build it")
    api.displays("What do you want to do?")
    cause = stage.until_agent("api", stuck="limited")["cause"]
    assert time.strftime("until %Y-%m-%d %H:%M", time.localtime(reset)) in cause
    assert "You've hit your weekly limit" in cause


def test_after_esc_at_a_prompt_every_listing_agrees(stage):
    api = stage.start(Terminal, "--permission-mode=default", name="api")
    api.script.steps += [("Bash", {"command": "touch pushed"})]
    stage.run("send", "general", "--task", "new", "@api push it")
    stage.until_agent("api", activity="blocked")
    api.displays("Do you want to proceed?")
    api.press("Escape")
    stage.until_agent("api", activity="idle")
    assert standing(stage) == {"standing": "stalled", "why": "idle"}
    assert "You interrupted its turn" in stage.rows("inbox")[0]["text"]


def test_a_prompt_alerts_on_a_full_disk_and_the_state_is_right_afterwards(stage):
    base = Path(stage.environment["AGENT_ROOMS_DIR"])
    stage.execute("mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "tmpfs", base)
    alerts = configure(stage)
    api = stage.start(Terminal, "--permission-mode=default", name="api")
    api.script.steps += [hold := threading.Event()]
    stage.run("send", "general", "--task", "new", "@api push it")
    api.shown("push it")
    # It takes whatever space is freed, as a runaway log would.
    filler = subprocess.Popen(
        ["sh", "-c", "while :; do yes >> filler; sleep 0.01; done"],
        cwd=base,
        env={"PATH": os.defpath},
        stderr=subprocess.DEVNULL,
    )
    stage.until(lambda: not os.statvfs(base).f_bavail, "a full disk")
    api.script.steps += [("Bash", {"command": "touch pushed"})]
    hold.set()
    stage.until(lambda: "Bash: touch pushed" in alerts(), "an alert about the prompt", 90)
    api.press("Enter")
    stage.until(lambda: "The disk is full" in alerts(), "an alert about the stall")
    filler.kill()
    filler.wait()
    (base / "filler").unlink()
    assert (stage.who("api")["activity"], standing(stage)["why"]) == ("idle", "idle")
    assert alerts().count("agent-rooms: ") == 2
