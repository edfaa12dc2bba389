"""What Codex's daemon and rollout files say about a turn. The errors are those of 0.177.3."""

from datetime import datetime

import pytest

from agent_rooms.common.times import SECOND
from agent_rooms.hosts.codex.wake import Codex
from agent_rooms.session.failure import Failure
from tests.hosts.standins import Daemon

LIMIT = "You've hit your usage limit. Upgrade to Pro or try again at "


async def in_a_turn(world):
    daemon, host = await Daemon().open(world), Codex(world.environment())
    host.session = "thread-1"
    daemon.begin_turn()
    return daemon, host


@pytest.mark.parametrize(
    ("info", "text", "group", "reset"),
    [
        ("usageLimitExceeded", LIMIT + "1:38 PM.", "limit", "2026-12-30 13:38"),
        ("usageLimitExceeded", LIMIT + "Jan 1st, 2027 9:38 AM.", "limit", "2027-01-01 09:38"),
        ("usageLimitExceeded", LIMIT + "77:38 AM.", "limit", None),
        ("usageLimitExceeded", "Quota exceeded. Check your billing details.", "billing", None),
        ("contextWindowExceeded", "Codex ran out of room", "permanent", None),
        ("modelNotFound", "no such model", "permanent", None),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "slow down", "limit", None),
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, "bad key", "login", None),
        ({"httpConnectionFailed": {"httpStatusCode": None}}, "no network", "passing", None),
        ("other", "something new", "unknown", None),
    ],
)
async def test_a_failure_has_its_group_words_and_reset_time(world, info, text, group, reset):
    daemon, host = await in_a_turn(world)
    daemon.fail_turn(info, text, at=int(datetime(2026, 12, 30, 7).timestamp()))
    kind = info if isinstance(info, str) else next(iter(info))
    resets_at = int(datetime.fromisoformat(reset).timestamp()) * SECOND if reset else 0
    assert (await host.ask_activity()).failure == Failure(group, kind, text, resets_at)


async def test_two_failed_turns_are_told_apart(world):
    daemon, host = await in_a_turn(world)
    daemon.fail_turn("other")
    first = await host.ask_activity()
    assert await host.ask_activity() == first
    daemon.begin_turn()
    daemon.fail_turn("other")
    assert (await host.ask_activity()).progress != first.progress


async def test_the_running_call_is_named_until_it_ends(world):
    daemon, host = await in_a_turn(world)
    script = r'text(await tools.exec_command({cmd: "echo \"hi\"; make serve"}))'
    daemon.write(call_id="1", name="exec", input=script)
    running = await host.ask_activity()
    assert (running.tool, running.argument) == ("exec_command", 'echo "hi"; make serve')
    assert await host.ask_activity() == running
    daemon.write(call_id="1", output="x" * 500_000)
    ended = await host.ask_activity()
    assert (ended.tool, ended.progress == running.progress) == ("", False)
    daemon.write(call_id="2", name="exec", input=script)
    daemon.end_turn()
    daemon.begin_turn()
    assert (await host.ask_activity()).tool == ""


async def test_a_subagents_steps_count_and_another_threads_do_not(world):
    daemon, host = await in_a_turn(world)
    daemon.loaded += ["child", "grandchild", "other"]
    daemon.parents = {"child": "thread-1", "grandchild": "child"}
    daemon.write(call_id="1", name="wait_agent", arguments="{}")
    waiting = await host.ask_activity()
    daemon.write("other", call_id="2", name="exec_command", arguments='{"cmd": "ls"}')
    assert await host.ask_activity() == waiting
    daemon.write("grandchild", call_id="3", name="exec_command", arguments='{"cmd": "make"}')
    moved = await host.ask_activity()
    assert (moved.argument, moved.progress == waiting.progress) == ("make", False)
    daemon.statuses["child"] = {"type": "active", "activeFlags": ["waitingOnApproval"]}
    assert (await host.ask_activity()).state == "blocked"


async def test_a_subagent_is_interrupted_although_its_parent_is_idle(world):
    daemon, host = await in_a_turn(world)
    daemon.end_turn()
    daemon.loaded += ["child", "other"]
    daemon.parents = {"child": "thread-1"}
    daemon.statuses = {name: {"type": "active"} for name in ("child", "other")}
    assert await host.interrupt()
    assert list(daemon.statuses) == ["other"]
    assert not await host.interrupt()
