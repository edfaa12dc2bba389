import json
import os
import shutil

import pytest
import trio
import trio.testing

from agent_rooms.session import locks
from agent_rooms.usage import counter
from tests.support import WATCHDOG, texts


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("join_room", {"room": "r"}),
        ("leave_room", {"room": "r"}),
        ("send_message", {"room": "r", "text": "t"}),
        ("clear_room", {"room": "r"}),
        ("set_status", {"text": "t"}),
        ("wait_for_messages", {}),
        ("read_history", {"room": "@a"}),
    ],
)
async def test_acting_needs_a_name(world, tool, arguments):
    assert "register_name" in await (await world.session()).refusal(tool, **arguments)


async def test_reading_needs_none(world):
    await (await world.agent("a")).say("hello")
    nameless = await world.session()
    assert "hello" in await nameless.call("read_history", room="general")
    assert "hello" in await nameless.call("search_messages", query="hello")
    assert "#general: members: a" in await nameless.call("list_rooms")
    assert "You have no name yet" in await nameless.call("list_agents")


async def test_a_name_is_refused_while_held_and_comes_back_with_its_rooms(world):
    first, second = await world.agent("api", "x", "y"), await world.session()
    assert "held by a live session" in await second.refusal("register_name", name="@API")
    await first.stop()
    assert "You are api. Your rooms: #x, #y.\n" in await second.call("register_name", name="API")


async def test_of_two_claims_at_once_one_wins(world):
    results = []

    async def claim(session):
        results.append((await session.attempt("register_name", name="api")).is_error)

    async with trio.open_nursery() as nursery:
        for session in [await world.session(), await world.session()]:
            nursery.start_soon(claim, session)
    assert sorted(results) == [False, True]


async def test_renaming_must_be_asked_for_and_leaves_the_old_name_offline(world):
    agent = await world.agent("old")
    assert "already old" in await agent.call("register_name", name="Old")
    assert '"old"' in await agent.refusal("register_name", name="new", rename="false")
    await agent.call("register_name", name="new", rename="true")
    listing = await agent.call("list_agents")
    assert "new (you): alive; rooms: none" in listing
    assert "old: offline; rooms: #general" in listing


async def test_a_refused_rename_keeps_the_current_name(world):
    a, _ = await world.agents("a", "b")
    await a.refusal("register_name", name="b", rename=True)
    assert "a (you): alive" in await a.call("list_agents")


async def test_a_live_pid_in_a_record_proves_nothing(world):
    await (await world.agent("api")).stop()
    assert json.loads((world.base.agents / "api.json").read_text())["pid"] == os.getpid()
    session = await world.session()
    assert "api: offline" in await session.call("list_agents")
    await session.call("register_name", name="api")


async def test_deleting_an_offline_record_forgets_the_agent(world):
    a, b = await world.agents("a", "b")
    await b.stop()
    (world.base.agents / "b.json").unlink()
    assert "@b: unknown" in await a.say("@b hi")


@pytest.mark.parametrize("content", ["", "{", "[]", '{"name": "b", "pid": "x", "rooms": "bob"}'])
async def test_a_damaged_record_stops_nothing_and_can_be_claimed(world, content):
    a = await world.agent("a")
    (world.base.agents / "b.json").write_text(content)
    assert (await a.call("list_agents")).startswith("a (you)")
    assert "You are b" in await (await world.session()).call("register_name", name="b")


@pytest.mark.parametrize("what", ["base/rooms/* base/agents/*", "base/hub.sock", "base"])
async def test_agents_keep_names_and_rooms_through_a_reset(world, what):
    a, b = await world.agents("a", "b")
    for number in range(2):  # Twice, since the second needs the watch to have been armed again.
        await a.say(f"@b before {number}")
        await b.push_with(f"before {number}")
        await trio.run_process(
            f"rm -rf {what}", shell=True, cwd=world.home, env=world.environment()
        )
        assert "@b: woken." in await a.say(f"@b after {number}")
        await b.push_with(f"after {number}")
        assert "b: alive; rooms: #general" in await a.call("list_agents")
        assert "held" in await (await world.session()).refusal("register_name", name="b")
    assert len(texts(b)) == 4


async def test_a_session_whose_name_was_taken_during_a_reset_is_told(world):
    agent = await world.agent("a")
    shutil.rmtree(world.base.locks)
    rival = locks.try_lock(world.base, "a")
    assert "Another session took" in await agent.refusal("set_status", text="hi")
    rival.release()


async def test_an_idle_session_has_no_timer_but_the_tests_own(world, monkeypatch):
    monkeypatch.setattr(counter, "_GAP", 0)
    monkeypatch.setattr(counter, "FOLLOW_UPS", (0, 0))
    started = trio.current_time()
    a, b = await world.agents("a", "b")
    await a.say("hi")
    await b.push_with("hi")
    await trio.testing.wait_all_tasks_blocked(0.15)
    remaining = trio.lowlevel.current_statistics().seconds_to_next_deadline
    assert remaining == pytest.approx(WATCHDOG - (trio.current_time() - started), abs=5)
