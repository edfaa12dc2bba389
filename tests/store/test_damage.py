"""Damaged files, a wrong index and a renamed repository lose nothing silently."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from agent_rooms.store import database
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import user_state
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.support import settled
from tests.support.turns import rows, standings


@contextmanager
def damaged(path):
    content = path.read_bytes()
    path.write_bytes(b"")
    yield
    path.write_bytes(content)


def slot(world, seq):
    return world.base.rooms / "general" / f"{seq:010}.json"


async def unread(agent):
    return await agent.call("wait_for_messages", timeout=0)


READS = {
    "wait": unread,
    "history": lambda api: api.call("read_history", room="general"),
    "send": lambda api: api.say("hello"),
    "skip": lambda api: api.call("wait_for_messages", skip=True),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("seq", [1, 2, 3])
@pytest.mark.parametrize("delivery", ["pull", "channel"])
async def test_a_message_that_was_damaged_during_a_read_is_delivered(world, read, seq, delivery):
    lead, api = await world.agents("lead", "api")
    await api.stop()
    for number in (1, 2, 3):
        await lead.say(f"@api part {number}")
    with damaged(slot(world, seq)):
        api = await world.agent("api", delivery=delivery)
        await READS[read](api)
        await lead.say("@api part 4")
        await settled()
        await READS[read](api)
        assert rows(world) == [("damaged", "script", None)]
    assert rows(world) == []
    result = await unread(api)
    assert f"part {seq}" in result
    assert "No new messages" in await unread(api)


async def test_a_message_that_was_read_before_the_damage_is_not_repeated(world):
    lead, api = await world.agents("lead", "api", delivery="pull")
    await lead.say("@api part 1")
    await unread(api)
    with damaged(slot(world, 1)):
        await api.call("read_history", room="general")
    assert "No new messages" in await unread(api)


async def test_the_users_read_position_stops_before_a_damaged_message(world):
    lead = await world.agent("lead")
    for text in ("one", "two", "three"):
        await lead.say(text)
    with damaged(slot(world, 2)):
        await world.command("history", "--unread")
    assert user_state.read_up_to(world.base, "general") == world.files()[0]["at"]


async def test_a_task_that_was_damaged_while_the_index_grew_comes_back(world):
    lead, _ = await world.agents("lead", "api", delivery="pull")
    await lead.say("@api build it", task="new")
    raw = world.raw()
    for number in range(70):
        await raw.ask(f"say general {number}")
    assert len(task_lookup.unfinished(world.base, "general")) == 1
    with damaged(slot(world, 1)):
        await raw.ask("say general more")
        assert task_lookup.unfinished(world.base, "general") == []
    assert len(task_lookup.unfinished(world.base, "general")) == 1


async def test_an_emptied_agent_file_is_kept_and_its_mentions_are_unread(world):
    lead, api = await world.agents("lead", "api")
    await api.call("join_room", room="db")
    await api.say("here", room="db")
    await api.stop()
    await lead.say("@api add the index", task="new")
    await lead.say("the password", room="@api")
    (world.base.agents / "api.json").write_text("{")
    await world.command("who")
    assert [row.command for row in inbox_items(world.base) if row.kind == "damaged"] == [
        "agent-rooms start api"
    ]
    api = await world.session()
    result = await api.call("register_name", name="api")
    assert "Your rooms: #db, #general." in result
    assert "all your mentions count as unread" in result
    missed = await unread(api)
    assert "add the index" in missed
    assert "the password" in missed
    (row,) = [row for row in inbox_items(world.base) if row.kind == "damaged"]
    (kept,) = world.base.damaged.glob("agents/api.json.*")
    assert (kept.read_text(), row.command) == ("{", f"rm {kept}")


@pytest.mark.parametrize("table", ["open", "tags", "messages"])
@pytest.mark.parametrize(
    "command", [["doctor"], ["prune", "--older-than", "1d"], ["archive", "general", "--dry-run"]]
)
async def test_a_wrong_index_is_reported_and_rebuilt(world, table, command):
    lead, _ = await world.agents("lead", "api", delivery="pull")
    await lead.say("@api build it", task="new")
    raw = world.raw()
    for number in range(70):
        await raw.ask(f"say general {number}")
    await world.command("tasks")
    assert "did not match" not in (await world.command(*command)).stdout
    with closing(sqlite3.connect(database.path_of(world.base))) as db, db:
        assert db.execute(f"DELETE FROM {table} WHERE seq = 1").rowcount
    assert "The index did not match the files" in (await world.command(*command)).stdout
    assert "build it" in (await world.command("tasks")).stdout
    assert "build it" in (await world.command("search", "build")).stdout
    assert RoomLog(world.base, "general").head().seq == 71


def make_repository(world, name):
    subprocess.run(["git", "init", "-q", world.home / name], env=world.environment(), check=True)
    return world.home / name


@pytest.mark.parametrize(("change", "keeps"), [("renamed", True), ("replaced", False)])
async def test_a_renamed_repository_keeps_its_agents_mentions_and_tasks(world, change, keeps):
    shop, lead = make_repository(world, "shop"), await world.agent("lead")
    await (await world.agent("api", environ={"CLAUDE_PROJECT_DIR": str(shop)})).stop()
    await lead.say("@api add the index", task="new")
    if change == "renamed":
        store = shop.rename(world.home / "store")
    else:
        store = make_repository(world, "store")
        shop.rename(world.home / "gone")
    api = await world.agent("api", environ={"CLAUDE_PROJECT_DIR": str(store)})
    assert ("add the index" in await unread(api)) == keeps
    assert (standings(world)["api"] != "stalled offline") == keeps
