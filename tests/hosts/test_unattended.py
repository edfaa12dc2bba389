"""What the user is told when a turn fails, hangs or waits for quota in a host that is polled."""

import shutil

import pytest

from agent_rooms.session import polling
from agent_rooms.supervisor.inbox import inbox_items
from tests.hosts.standins import Daemon, codex
from tests.hosts.test_codex_activity import at_work, shows_as
from tests.hosts.test_opencode import Stage, both, until
from tests.hosts.test_opencode_reports import command, retry
from tests.hosts.test_wake import enter
from tests.support.turns import tick

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="the plugin needs JavaScript")


@pytest.fixture(autouse=True)
def frequent_polls(monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(polling, "IDLE_POLL_SECONDS", 0.02)


async def until_recorded(world, text):
    path = world.base.progress / "b.json"
    await until(lambda: path.exists() and text in path.read_text())


async def test_a_codex_turn_that_fails_with_no_task_alerts_with_the_cause(world, desktop):
    host = await Daemon().open(world)
    await enter(await codex(world))
    await shows_as(world, "idle")
    host.begin_turn()  # No poll sees this turn running.
    host.fail_turn("unauthorized", "the key has expired")
    await until(lambda: inbox_items(world.base))
    assert "the key has expired" in (await desktop.alert())[1]


async def test_a_full_context_in_codex_is_reported_and_not_retried(world, desktop):
    host, a, _ = await at_work(world)
    host.fail_turn("contextWindowExceeded", "Codex ran out of room")
    await a.push_with("ran out of room")
    assert "ran out of room" in (await desktop.alert())[1]
    await tick(seconds=3600)
    assert len(host.turns) == 1


async def test_a_hung_command_in_codex_is_reported_by_name(world, desktop):
    host, _, _ = await at_work(world)
    host.write(call_id="1", name="exec", input='await tools.exec_command({cmd: "make serve"})')
    await until_recorded(world, "make serve")
    await tick(seconds=31 * 60)
    assert "(exec_command: make serve)" in (await desktop.alert())[1]


@needs_node
@both
async def test_a_hung_command_in_opencode_is_reported_by_name(world, desktop, version):
    stage = await Stage().open(world, version)
    await stage.enter("main", "b")
    await command(stage, "main", "running")
    await until_recorded(world, "make serve")
    await tick(seconds=31 * 60)
    assert "(bash: make serve)" in (await desktop.alert())[1]


@needs_node
@both
async def test_opencode_is_limited_while_it_waits_for_quota(world, desktop, version):
    stage = await Stage().open(world, version)
    await stage.enter("main", "b")
    await shows_as(world, "working")
    await retry(stage, "main", "Quota used up", "provider.rate-limit")
    await shows_as(world, "limited")
    await tick(seconds=60)
    assert "Quota used up" in (await desktop.alert())[1]
