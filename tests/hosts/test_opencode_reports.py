"""What our plugin makes of OpenCode's events about a turn. They are those of 1.19.5 and 2.2.5."""

import pytest

from agent_rooms.hosts.opencode.wake import OpenCode
from agent_rooms.session.failure import Failure
from tests.hosts.test_opencode import Stage, both, pytestmark  # noqa: F401

LATER = 4_000_000_000_000  # In milliseconds.


async def in_a_turn(world, version):
    stage = await Stage().open(world, version)
    host = OpenCode(stage.environ)
    host.session = "main"
    await stage.turn("main", "started")
    return stage, host


async def retry(stage, session, text, kind):
    if stage.version == 1:
        status = {"type": "retry", "message": text, "next": LATER}
        await stage.event("session.status", sessionID=session, status=status)
    else:
        error = {"type": kind, "message": text}
        await stage.event("session.retry.scheduled", sessionID=session, at=LATER, error=error)


async def command(stage, session, status):
    """Report that a command is "running", has printed some "output", or has "completed"."""
    given = {"command": "make serve", "description": "Serve"}
    if stage.version == 1:
        state = {"status": status.replace("output", "running"), "input": given}
        part = {"type": "tool", "tool": "bash", "callID": "1", "sessionID": session, "state": state}
        await stage.event("message.part.updated", sessionID=session, part=part)
    elif status == "running":
        await stage.event("session.tool.input.started", sessionID=session, id="1", name="bash")
        await stage.event("session.tool.called", sessionID=session, id="1", input=given)
    else:
        kind = "progress" if status == "output" else "success"
        await stage.event(f"session.tool.{kind}", sessionID=session, id="1")


@pytest.mark.parametrize(
    ("version", "errors"),
    [
        (
            1,
            [
                ("APIError", 401, "bad key", "login"),
                ("APIError", 404, "no such model", "permanent"),
                ("APIError", 503, "down", "passing"),
                ("ContextOverflowError", None, "too long", "permanent"),
                ("UnknownError", None, "Model not found: a/b.", "permanent"),
                ("UnknownError", None, "something new", "unknown"),
            ],
        ),
        (
            2,
            [
                ("provider.auth", 401, "bad key", "login"),
                ("provider.quota", 429, "no credit", "billing"),
                ("provider.invalid-request", 400, "too long", "permanent"),
                ("provider.content-filter", None, "refused", "permanent"),
                ("unknown", None, "something new", "unknown"),
            ],
        ),
    ],
)
async def test_each_failed_turn_has_its_group_words_and_progress(world, version, errors):
    (stage, host), seen = await in_a_turn(world, version), set()
    for kind, status, text, group in errors:
        await stage.turn("main", "started")
        if version == 1:
            error = {"name": kind, "data": {"message": text, "statusCode": status}}
            await stage.event("session.error", sessionID="main", error=error)
            await stage.turn("main", "succeeded")
        else:
            error = {"type": kind, "message": text, "status": status}
            await stage.event("session.execution.failed", sessionID="main", error=error)
        report = await host.ask_activity()
        assert (report.state, report.failure) == ("failed", Failure(group, kind, text))
        await command(stage, "main", "completed")  # A turn's events can come after its end.
        assert await host.ask_activity() == report
        seen.add(report.progress)
    assert len(seen) == len(errors)


async def test_a_full_context_that_version_1_compacts_is_no_failure(world):
    stage, host = await in_a_turn(world, 1)
    await stage.event("session.error", sessionID="main", error={"name": "ContextOverflowError"})
    assert (await host.ask_activity()).state == "working"
    await stage.turn("main", "started")
    await stage.turn("main", "succeeded")
    assert (await host.ask_activity()).state == "idle"


@both
@pytest.mark.parametrize("session", ["main", "main/child"])
async def test_a_wait_to_retry_is_a_failure_with_a_time_and_still_a_turn(world, version, session):
    stage, host = await in_a_turn(world, version)
    await retry(stage, session, "Overloaded", "provider.internal")
    assert (await host.ask_activity()).failure.group == "passing"
    await retry(stage, session, "Quota used up", "provider.rate-limit")
    report = await host.ask_activity()
    assert (report.state, report.failure.group) == ("failed", "limit")
    assert (report.failure.text, report.failure.resets_at) == ("Quota used up", LATER * 1000)
    await host.post("this waits behind the retry")
    assert await host.ask_activity() == report
    assert await host._is_in_a_turn()
    assert await host.interrupt()


@both
@pytest.mark.parametrize("session", ["main", "main/child"])
async def test_a_command_is_named_and_its_output_is_no_progress(world, version, session):
    stage, host = await in_a_turn(world, version)
    await stage.turn(session, "started")
    before = await host.ask_activity()
    await command(stage, session, "running")
    running = await host.ask_activity()
    assert (running.tool, running.argument) == ("bash", "make serve")
    await command(stage, session, "output")
    await host.post("are you there")
    await stage.turn("another", "started")
    assert await host.ask_activity() == running
    await command(stage, session, "completed")
    after = await host.ask_activity()
    assert after.tool == ""
    assert len({before.progress, running.progress, after.progress}) == 3


async def test_a_calls_input_is_progress_after_its_name(world):
    stage, host = await in_a_turn(world, 2)
    await stage.event("session.tool.input.started", sessionID="main", id="1", name="bash")
    named = await host.ask_activity()
    await stage.event("session.tool.called", sessionID="main", id="1", input={"command": "ls"})
    assert (await host.ask_activity()).progress != named.progress
