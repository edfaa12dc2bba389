"""A message that is still in its sender's files is delivered, or its sender is told."""

import pytest
from attrs import evolve

from agent_rooms.bridge import links, machines, records
from agent_rooms.bridge import room as rooms
from agent_rooms.bridge.server import STREAM, SUBJECTS
from agent_rooms.cli import machines as commands
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.store.base import to_json
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.bridge.running import runner
from tests.bridge.sites import record, subject
from tests.support.network import until
from tests.support.rig import fill_room


async def keep_ten_minutes(net):
    subjects = [f"{SUBJECTS}.>"]
    await net.server.do(lambda js: js.add_stream(name=STREAM, subjects=subjects, max_age=600))


async def expire(net, **which):
    await net.server.do(lambda js: js.purge_stream(STREAM, **which))


async def published(site):
    last = site.messages()[-1].at
    await until(lambda: links.sent_up_to(site.base, "general") == last)


def notices(site):
    return [message for message in site.messages() if message.is_unsent_notice]


async def test_sent_up_to_stays_behind_what_waits_for_the_link(net):
    a = await net.site("a")
    assert [links.sent_up_to(a.base, room) for room in ("general", "other")] == [0, None]
    first = (await a.say("one")).message
    await published(a)
    await a.stop()
    second = (await a.say("two")).message
    assert links.sent_up_to(a.base, "general") == first.at
    a.share("general")
    assert links.sent_up_to(a.base, "general") == second.at


async def test_old_messages_are_published_once_however_long_their_sender_was_away(net):
    await keep_ten_minutes(net)
    a, b = await net.site("a", start=False), await net.site("b")
    fill_room(a.base.path, "general", 3, age=times.HOUR)
    await a.start()
    await b.gets("message 3")
    await published(a)
    await b.stop()
    await b.start()
    b.agent("web")
    await a.sees("web@b")  # This presence also says what b has.
    await a.stop()
    await expire(net)
    for seq in (4, 5):
        last = a.messages()[-1]
        later = evolve(last, seq=seq, at=last.at + 1, id=f"id-{seq}", text=f"message {seq}")
        (a.base.rooms / "general" / f"{seq:010}.json").write_bytes(to_json(later))
    await a.start()
    await b.gets("message 5")
    assert b.texts() == [f"message {number}" for number in range(1, 6)]
    assert ((await net.stored()).messages, notices(a)) == (2, [])


async def test_records_that_expired_while_their_reader_was_away_are_published_again(net):
    await keep_ten_minutes(net)
    a, b = await net.site("a", start=False), await net.site("b", start=False)
    fill_room(a.base.path, "general", 3, age=times.HOUR)
    await a.start()
    await published(a)
    await expire(net)
    await b.start()
    await b.gets("message 3")
    assert (b.texts(), notices(a)) == (a.texts(), [])


async def test_a_machine_that_shares_later_is_owed_nothing_that_has_expired(net):
    await keep_ten_minutes(net)
    a, b = await net.site("a", start=False), await net.site("b", "other")
    fill_room(a.base.path, "general", 3, age=times.HOUR)
    await a.start()
    await published(a)
    await expire(net)
    b.share("general")
    b.agent("web")
    await a.sees("web@b")
    await a.say("new")
    await b.gets("new")
    b.agent("db")
    await a.sees("db@b")
    assert ((await net.stored()).messages, notices(a)) == (1, [])


async def test_senders_are_told_once_of_what_a_machine_had_to_pass_over(net):
    a, b = await net.sites("a", "b")
    a.agent("api")
    await a.say("arrives")
    await b.gets("arrives")
    await b.stop()
    for text, by in (("one", "api"), ("two", "human"), ("three", "api"), ("last", "api")):
        await a.say(text, by=by)
    await published(a)
    await a.stop()
    await expire(net, keep=1)
    await b.start()
    await b.gets("last")
    await a.start()
    await until(lambda: len(notices(a)) == 2)
    to_api, to_the_user = notices(a)
    assert (to_api.mentions, to_api.text.splitlines()[1:]) == (
        ("api",),
        ["seq 2: one", "seq 4: three"],
    )
    assert "1 message sent here did not reach b" in to_the_user.text
    assert len(inbox_items(a.base)) == 1
    await until(lambda: '"b"' in (links.folder(a.base) / "rooms/general.json").read_text())
    await a.stop()
    await a.start()
    b.agent("web")
    await a.sees("web@b")
    assert len(notices(a)) == 2


async def test_holes_that_removal_leaves_are_no_gaps(net):
    a, b = await net.sites("a", "b")
    for text in ("kept", "removed", "removed too"):
        await a.say(text)
    await b.gets("removed too")
    await a.stop()
    await a.say("waiting")
    for seq in (2, 3):
        (RoomLog(a.base, "general").path / f"{seq:010}.json").unlink()
    await expire(net)
    await a.start()
    await b.gets("waiting")
    assert b.texts() == ["kept", "removed", "removed too", "waiting"]


@pytest.mark.parametrize("how", ["unshare", "disconnect", "connect"])
async def test_ending_a_link_tells_the_senders_of_what_is_left(net, monkeypatch, how):
    a = await net.site("a")
    a.agent("api")
    await a.say("crossed")
    await published(a)
    await a.stop()
    await a.say("one")
    await a.say("two", by="human")
    arguments = {"unshare": ["general"], "connect": [net.server.url, "--machine", "new"]}
    said = await runner(net.home, monkeypatch)(how, *arguments.get(how, ()))
    assert "2 messages had not been sent" in said
    assert [(m.mentions, m.text.splitlines()[1:]) for m in notices(a)] == [
        (("api",), ["seq 2: one"]),
        (("human",), ["seq 3: two"]),
    ]


async def test_unshare_lets_a_working_bridge_finish(net, monkeypatch):
    monkeypatch.setattr(commands, "_CATCH_UP", 60)
    a, b = await net.sites("a", "b")
    await a.say("last words")
    said = await runner(net.home, monkeypatch)("unshare", "general")
    assert (said, notices(a)) == ("#general is no longer shared.\n", [])
    await b.gets("last words")


async def test_a_newer_format_stops_its_room_alone_and_is_not_skipped(net, monkeypatch):
    a, b = await net.site("a", "general", "other"), await net.site("b", "general", "other")
    newer = record("newer", at=2, v=records.FORMAT + 1)
    await net.publish(record("before", at=1), newer, record("behind", at=3))
    for _ in range(2):
        await until(lambda: "newer format" in machines.outage(b.base, "general"))
        await b.stop()
        await b.start()
    await a.say("still crosses", room="other")
    await b.gets("still crosses", "other")
    await until(lambda: "upgrade agent-rooms" in machines.summary(b.base)[1])
    assert [level for level, _ in machines.findings(b.base)][:2] == ["ok", "fail"]
    assert (b.texts(), (await b.say("hi", room="other")).link) == (["before"], "")
    await b.stop()
    monkeypatch.setattr(records, "FORMAT", records.FORMAT + 1)
    await b.start()
    await b.gets("behind")
    assert (b.texts(), machines.outage(b.base, "general")) == (["before", "newer", "behind"], "")


async def test_a_result_waits_for_its_task_from_a_third_machine(net):
    result = record("result", at=5, parent="x:1", extra={"task": "done"})
    c = await net.site("c")
    await net.publish(result, record("later", at=6), on=subject("y"))
    await net.publish(
        record("task", at=1, mentions=["eve@y"], extra={"task": "new"}), on=subject("x")
    )
    await c.gets("later")
    assert c.texts() == ["task", "result", "later"]
    assert [task.state for task in task_lookup.every(c.base, "general")] == ["done"]


async def test_a_reply_to_a_message_that_never_comes_is_imported_in_the_end(net, monkeypatch):
    monkeypatch.setattr(rooms, "PARENT_WAIT", 0.05)
    c = await net.site("c")
    await net.publish(record("reply", at=5, parent="x:1"), record("later", at=6))
    await c.gets("later")
    assert c.texts() == ["reply", "later"]


async def test_an_import_whose_parent_is_removed_meanwhile_is_tried_again(net, monkeypatch):
    b, store = await net.site("b"), rooms.SharedRoom._store

    async def refuse_a_reply(self, draft):
        if draft.reply_to:
            (b.base.rooms / "general" / f"{draft.reply_to:010}.json").unlink()
            raise UserError("its parent has been removed")
        await store(self, draft)

    monkeypatch.setattr(rooms.SharedRoom, "_store", refuse_a_reply)
    await net.publish(record("parent", at=1), record("x", at=2))
    await net.publish(record("reply", at=3, parent="far:1"))
    assert (await b.gets("reply")).reply_to is None
