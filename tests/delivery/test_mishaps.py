"""Damaged files, failing system calls, and calls that are cancelled half-way."""

import errno
import json
import os
from contextlib import suppress

import pytest
import trio

from agent_rooms.delivery.stored_backlog import StoredFiles
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history
from agent_rooms.session import activity, agent, roster
from agent_rooms.supervisor import loop
from agent_rooms.tasks import facts
from tests import claude
from tests.delivery.test_last_step import NOTHING, unread
from tests.support import blocked, settled
from tests.support.turns import tick


def fail_once(monkeypatch, owner, name):
    """Returns an event that is set by the failure."""
    working, failed, token = getattr(owner, name), trio.Event(), trio.lowlevel.current_trio_token()

    def failing(*arguments, **more):
        monkeypatch.setattr(owner, name, working)
        token.run_sync_soon(failed.set)
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(owner, name, failing)
    monkeypatch.setattr(agent, "RECOVERY_SECONDS", 0)
    return failed


@pytest.mark.parametrize(
    "damage",
    [
        {"at": 2**52},
        {"from": "b", "kind": "script", "mentions": ["all"]},
        {"from": "all", "mentions": ["all"]},
        {"extra": {"task": "done", "notice": [], "subagent": {}}, "reply_to": 10**30},
        {"extra": {"task": "\ud800"}},
    ],
)
async def test_an_odd_message_file_hides_no_other(world, damage):
    a, b = await world.agents("a", "b")
    await b.stop()
    for number in range(6):
        await a.say(f"@b job {number}.")
    path = world.base.rooms / "general/0000000003.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    b = await world.session(environ={"AGENT_ROOMS_NAME": "b"})
    for shown in ((await b.push_with("job 5.")).content, await unread(b)):
        assert all(f"job {number}." in shown for number in (0, 1, 3, 4, 5)), shown
    assert (await unread(b), len(b.pushes)) == (NOTHING, 1)
    await a.say("@b later")
    await b.push_with("later")


async def test_a_push_that_cannot_read_its_files_comes_later(world, monkeypatch):
    b = await claude.agent(world, "b")
    await settled()
    failed = fail_once(monkeypatch, StoredFiles, "select")
    await world.raw().ask("say general @b still")
    await failed.wait()
    await b.inbox.post_with("still")


@pytest.mark.parametrize(("owner", "name"), [(loop, "read_standings"), (HubClient, "send")])
async def test_the_notice_that_a_holder_has_left_outlasts_a_failure(
    world, monkeypatch, owner, name
):
    lead, api = await world.agents("lead", "api")
    await world.pause()
    await lead.say("@api build it", task="new")
    await api.stop()
    failed = fail_once(monkeypatch, owner, name)
    await world.resume()
    while not lead.pushes:
        with suppress(OSError):
            await tick(lead)
    assert failed.is_set()
    assert "api has gone offline" in lead.pushes[0].content


@pytest.mark.parametrize(
    ("tool", "arguments", "owner", "name"),
    [
        ("read_history", {"room": "general"}, history, "read_page"),
        ("list_tasks", {}, facts, "read_standings"),
    ],
)
async def test_a_call_that_is_cancelled_while_it_reads_marks_nothing(
    world, monkeypatch, tool, arguments, owner, name
):
    a, b = await world.agents("a", "b")
    result, _ = await blocked(world, b, "wait_for_messages")
    await b.call("list_agents")
    await a.say("@b unseen")
    await result()
    scope, read = trio.CancelScope(), getattr(owner, name)

    def cancelled(*arguments, **more):
        trio.from_thread.run_sync(scope.cancel)
        return read(*arguments, **more)

    monkeypatch.setattr(owner, name, cancelled)
    with scope:
        await b.call(tool, **arguments)
    assert "@b unseen" in await unread(b)


@pytest.mark.parametrize("damage", [{"status_file": "\0"}, {"state": "blocked", "since": -1}])
async def test_an_odd_activity_file_is_unknown_to_a_send_as_to_a_listing(world, damage):
    a, _ = await world.agents("a", "b")
    activity.write(world.base, "b", activity.ActivityRecord(pid=os.getpid(), **damage))
    assert "@b: woken." in await a.say("@b hello")
    assert [view.activity for view in roster.agents(world.base)] == [None, None]
