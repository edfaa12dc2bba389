"""Ways in which a mention could count as seen without being shown, or a count could be wrong."""

import json
import shutil

import pytest
import trio

from agent_rooms.common.times import HOUR, SECOND
from agent_rooms.delivery.mailbox import Mailbox
from agent_rooms.hub.recent import RecentMessages
from agent_rooms.session import agent_records
from agent_rooms.store.base import token
from tests.delivery.test_last_step import NOTHING, flood, unread
from tests.session.test_sessions import view
from tests.support import blocked, message, settled, texts


@pytest.mark.parametrize("again", ["@b build failed", "@b another thing"])
@pytest.mark.parametrize("how", ["clear", "reset"])
async def test_an_id_that_is_used_again_in_an_emptied_room_is_pushed(world, how, again):
    b, raw = await world.agent("b"), world.raw()
    send = {"op": "send", "room": "general", "id": "nightly"}
    await raw.ask(send | {"text": "@b build failed"})
    await b.push_with("build failed")
    if how == "clear":
        await unread(b)
        await b.call("clear_room", room="general")
    else:
        shutil.rmtree(world.base.rooms)
    await raw.ask(send | {"text": again})
    await raw.ask("say general @b end")
    await b.push_with("end")
    assert texts(b) == ["@b build failed", again, "@b end"]
    assert again in await unread(b)


@pytest.mark.parametrize(
    ("is_ours", "hub", "text", "later", "is_copy"),
    [
        (False, 2, "hi", SECOND, True),
        (False, 1, "hi", SECOND, False),
        (True, 1, "hi", SECOND, True),
        (True, 2, "ho", 1, False),
        (True, 2, "hi", HOUR, False),
    ],
)
def test_only_a_prompt_resend_is_a_second_copy(is_ours, hub, text, later, is_copy):
    recent, id = RecentMessages(), token() if is_ours else "build-7"
    assert not recent.is_duplicate(message(id=id), 1)
    assert recent.is_duplicate(message(id=id, text=text, at=1 + later), hub) == is_copy


async def test_a_second_copy_is_not_pushed_and_stays_unread(world, monkeypatch):
    a, b = await world.agents("a", "b")
    monkeypatch.setattr(RecentMessages, "is_duplicate", lambda _, m, hub: "copy" in m.text)
    await a.say("@b copy")
    await a.say("@b end")
    await b.push_with("end")
    assert (len(b.pushes), "@b copy" in await unread(b)) == (1, True)


@pytest.mark.parametrize("delivery", ["pull", "channel"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("send_message", {"room": "general", "text": "hi"}),
        ("read_history", {"room": "general"}),
        ("read_history", {"room": "general", "count": 1}),
    ],
)
async def test_a_call_that_is_cancelled_at_its_very_end_leaves_mentions_unread(
    world, monkeypatch, tool, arguments, delivery
):
    a, b = await world.agent("a"), await world.agent("b", delivery=delivery)
    await a.say("@b precious")
    await a.say("talk")
    await settled()
    pushed = len(b.pushes)
    with monkeypatch.context() as patch:
        patch.setattr(Mailbox, "overdue", lambda *_, **__: trio.sleep_forever())
        result, scope = await blocked(world, b, tool, **arguments)
        scope.cancel()
        assert await result() is None
    assert "Unread mentions: #general 1 from a." in await b.call("list_rooms")
    assert "@b precious" in await unread(b)
    assert len(b.pushes) == pushed


@pytest.mark.parametrize("read_by", ["wait_for_messages", "read_history"])
async def test_a_skip_after_the_counted_backlog_was_read_gives_up_what_is_unread_now(
    world, read_by
):
    b = await world.agent("b", delivery="pull")
    await flood(world, ["x" * 5000] * 7)
    assert "3 more unread" in await unread(b)
    await b.call(read_by, room="general")
    await flood(world, ["later"] * 5)
    assert "Skipped 5 messages" in await b.call("wait_for_messages", skip=True)
    assert await unread(b) == NOTHING


@pytest.mark.parametrize("delivery", ["channel", "pull"])
async def test_open_tasks_that_go_to_another_leave_nothing_behind(world, delivery):
    lead, other = await world.agents("lead", "other", notify="mentions")
    b = await world.agent("b", notify="mentions", delivery=delivery)
    for round in range(6):
        await lead.say("@all stale job", task="new")
        await settled()
        await other.say("did it", task="done", reply_to=4 * round + 1)
        await lead.say("@b a question")
        await settled()
        await b.say("an answer", reply_to=4 * round + 3)
    await settled()
    assert len(agent_records.read(world.base, "b").position("general").marks["seen mentions"]) == 2
    assert "stale job" not in await unread(b)


async def test_a_live_agent_is_invited_at_the_level_that_the_command_reports(world):
    b = await world.agent("b", notify="all")
    (world.base.path / "config.toml").write_text('notify = "mentions"')
    assert "(notify=mentions)" in (await world.command("invite", "b", "ops")).stdout
    await settled()
    assert "(notify=mentions)" in await b.call("join_room", room="ops")


@pytest.mark.parametrize("id_last", [False, True])
async def test_a_hook_with_a_huge_prompt_starts_the_turn_and_shows_no_error(world, id_last):
    b = await world.server("b", client="claude-code")
    arguments = {"event": "UserPromptSubmit", "text": 'é "name": "x" ' * 200_000}
    request = {"method": "tools/call", "params": {"name": "hook", "arguments": arguments}}
    ends = {"jsonrpc": "2.0", "id": 77}
    await b.write(json.dumps(request | ends if id_last else ends | request).encode())
    result = (await b.reply_to(77))["result"]
    assert (result["isError"], result["content"][0]["text"]) == (False, "{}")
    assert view(world, "b").activity == "working"
    assert (await b.attempt("send_message", room="general", text="x" * 2**21)).is_error
