"""Nothing is lost, repeated or reordered between machines, whatever happens to the stream."""

import hashlib
import json
import shutil

import pytest
import trio

from agent_rooms.bridge import links, machines, server
from agent_rooms.bridge import room as rooms
from agent_rooms.bridge.server import STREAM, SUBJECTS, open_server
from agent_rooms.common.errors import UserError
from agent_rooms.store.base import to_json
from tests.bridge.sites import record, subject
from tests.support.network import Cable, until


async def test_a_record_has_its_room_and_machine_in_hex_and_an_import_has_its_global_id(net):
    a, b = await net.site("笔记本", "revisão"), await net.site("b", "revisão")
    sent = (await a.say("olá", room="revisão")).message
    got = await b.gets("olá", "revisão")
    assert (got.sender, got.id, got.kind) == ("api@笔记本", f"笔记本:{sent.at}", "agent")
    stored = await net.server.do(lambda js: js.get_msg(STREAM, 1))
    assert stored.subject == "agent-rooms.7265766973c3a36f.e7ac94e8aeb0e69cac"
    assert stored.headers == {"Nats-Expected-Last-Subject-Sequence": "0"} or not stored.headers


async def test_an_import_is_never_published(net):
    a, b, c = await net.sites("a", "b", "c")
    await a.say("one")
    await b.gets("one")
    await b.say("two")
    await c.gets("two")
    await c.say("three")
    for site in (a, b, c):
        await site.gets("three")
        assert site.texts() == ["one", "two", "three"]
    assert (await net.stored()).messages == 3


async def test_the_longest_message_crosses_whole(net):
    a, b = await net.sites("a", "b")
    text = "\x9b" * 16_000 + "😀" * 16_000
    await a.say(text, extra={"note": "x" * 4000})
    assert (await b.gets(text)).extra == {"note": "x" * 4000}


async def test_a_bridge_stops_at_a_record_on_its_subject_that_is_not_its_own(net):
    a, b = await net.sites("a", "b")
    await net.publish(record("an impostor"), on=subject("a"))
    await a.down("the label a is in use by another machine")
    await a.say("held")
    assert next(machines.findings(a.base))[0] == "fail"
    assert a.texts() == ["held"]
    await b.gets("an impostor")
    assert (await net.stored()).messages == 1


async def test_nothing_is_published_behind_a_foreign_record_that_the_reader_has_passed(net):
    a = await net.site("a")
    await a.stop()
    foreign = record(at=1)
    await net.publish(foreign, on=subject("a"))
    await net.publish(record(machine=links.read(a.base).id), on=subject("a", "other"))
    cursor = rooms.Cursor(1, hashlib.sha256(foreign).hexdigest())
    a.base.replace(links.folder(a.base) / "rooms/general.json", to_json(cursor))
    await a.start(wait=False)
    await a.down("the label a is in use")


async def test_a_bridge_ends_when_its_lock_is_deleted(net):
    a = await net.site("a")
    (a.base.path / "bridge.lock").unlink()
    await a.ended.wait()


async def test_a_reader_fails_rather_than_pass_over_a_record(net):
    a = await net.site("a", start=False)

    async def take_one(js):
        (consumer,) = await js.consumers_info(STREAM)
        await (await js.pull_subscribe_bind(consumer.name, STREAM)).fetch(1)

    async with open_server(links.read(a.base)) as nats:
        reader = await nats.follow(subject("far"))
        await net.publish(b"1", b"2")
        await net.server.do(take_one)
        with pytest.raises(UserError, match="dropped on its way"):
            await reader.next()


async def test_a_second_folder_cannot_use_a_label(net):
    await net.site("a")
    twin = await net.site("a", folder="twin", start=False)
    await twin.start(wait=False)
    await twin.down("the label a is in use")


@pytest.mark.parametrize("loss", ["delete_stream", "purge_stream"])
async def test_the_files_refill_a_stream_that_has_lost_everything(net, loss):
    a, b, late = await net.sites("a", "b", "late")
    await a.say("one")
    await late.gets("one")
    await late.stop()
    await b.gets("one")
    await b.say("two")
    await a.gets("two")
    await net.server.do(lambda js: getattr(js, loss)(STREAM))
    await a.say("three")
    await b.gets("three")
    await b.say("four")
    await a.gets("four")
    await late.start()
    await late.gets("four")
    assert a.texts() == b.texts() == ["one", "two", "three", "four"]
    assert sorted(late.texts()) == sorted(a.texts())


async def test_a_cursor_is_not_trusted_when_another_record_has_its_place(net):
    a, b = await net.sites("a", "b")
    await a.say("one")
    await b.gets("one")
    await until((links.folder(b.base) / "rooms/general.json").exists)
    for site in (a, b):
        await site.stop()
    await net.server.do(lambda js: js.delete_stream(STREAM))
    c = await net.site("c")
    await c.say("first in the new stream")
    await c.say("second")
    await b.start()
    await b.gets("second")
    assert b.texts() == ["one", "first in the new stream", "second"]


async def test_what_was_said_before_sharing_or_in_another_room_stays_local(net):
    a, b = await net.site("a", "other"), await net.site("b", "general", "private")
    await a.say("before")
    await a.say("private", room="private")
    a.share("general")
    await a.say("after")
    await b.gets("after")
    assert (b.texts(), b.texts("private"), (await net.stored()).messages) == (["after"], [], 1)


async def test_what_is_said_after_unsharing_stays_local_even_if_the_bridge_is_late(net):
    a, b = await net.site("a", "general", "other"), await net.site("b", "general", "other")
    await a.say("first", room="other")
    await b.gets("first", "other")
    unshared = a.base.link.read_text().replace('"general": 0, ', "")
    a.base.link.write_text(unshared)  # In place, so that no watch is told.
    await a.say("secret")
    await a.down("the link has changed")
    a.relink()
    await a.say("public", room="other")
    await b.gets("public", "other")
    assert (await net.stored()).messages == 2


async def test_a_gap_that_retention_leaves_is_told_once(net):
    a, b, witness = await net.sites("a", "b", "witness")
    await a.say("one")
    await b.gets("one")
    await b.stop()
    for text in ("two", "three", "four"):
        await a.say(text)
    await witness.gets("four")
    await net.server.do(lambda js: js.purge_stream(STREAM, keep=2))
    await b.start()
    await b.gets("four")
    one, gap, *rest = b.texts()
    assert (one, rest) == ("one", ["three", "four"])
    assert "never arrived" in gap


async def test_the_server_takes_a_record_only_behind_the_one_that_we_expect(net):
    a = await net.site("a", start=False)
    async with open_server(links.read(a.base)) as nats:
        first = await nats.publish(subject("a"), b"1", 0)
        with pytest.raises(UserError, match="wrong last sequence"):
            await nats.publish(subject("a"), b"1", 0)
        assert await nats.publish(subject("a"), b"2", first) == 2


async def test_a_record_at_or_below_its_origins_highest_is_dropped(net):
    b = await net.site("b")
    await net.publish(*(record(f"at {at}", at=at) for at in (5, 5, 4, 6)))
    await b.gets("at 6")
    assert b.texts() == ["at 5", "at 6"]


async def test_a_room_that_is_shared_later_gets_what_the_stream_holds(net):
    a, b = await net.site("a", "general", "late"), await net.site("b")
    for number in range(20):
        await a.say(f"late {number}", room="late")
    await a.say("past them")
    await b.gets("past them")
    b.share("late")
    await b.gets("late 19", "late")
    assert b.texts("late") == a.texts("late")


@pytest.mark.parametrize("cursor", [None, b"{damaged"])
async def test_imports_that_the_cursor_does_not_know_of_are_not_repeated(net, cursor):
    b = await net.site("b")
    await net.publish(record("one", at=1), on=subject("x"))
    await net.publish(record("two", at=1), on=subject("y"))
    await b.gets("two")
    await b.stop()
    shutil.rmtree(links.folder(b.base) / "rooms", ignore_errors=True)
    if cursor:
        b.base.replace(links.folder(b.base) / "rooms/general.json", cursor)
    await net.server.do(lambda js: js.purge_stream(STREAM))
    await net.publish(record("two", at=1), on=subject("y"))  # A refill has another order.
    await net.publish(record("one", at=1), record("three", at=2), on=subject("x"))
    await b.start()
    await b.gets("three")
    assert b.texts() == ["one", "two", "three"]


async def test_an_import_gives_the_hub_the_previous_one_as_since(net, monkeypatch):
    drafts, store = [], rooms.SharedRoom._store
    monkeypatch.setattr(rooms.SharedRoom, "_store", lambda s, d: drafts.append(d) or store(s, d))
    b = await net.site("b")
    await net.publish(record("one", at=1), record("two", at=2))
    await b.gets("two")
    assert [draft.since for draft in drafts] == [0, b.messages()[0].at]


async def test_a_reply_finds_its_parent_whatever_its_seq_is_here(net):
    a, b, c = [await net.site(name, "other") for name in "abc"]
    for padding, site in enumerate((a, b, c)):
        for _ in range(3 * padding + 1):
            await site.say("unshared")
        site.share("general")
    await a.say("question")
    await a.say("noise")
    await b.say("answer", by="web", reply_to=(await b.gets("question")).seq)
    await b.say("about an unshared one", by="web", reply_to=1)
    for site in (a, b, c):
        assert (await site.gets("answer")).reply_to == (await site.gets("question")).seq
    assert (await a.gets("answer")).mentions == ("api",)
    assert (await c.gets("answer")).mentions == ("api@a",)
    assert (await a.gets("about an unshared one")).reply_to is None


async def test_talk_goes_on_while_the_server_is_down_and_crosses_when_it_is_back(net):
    a, b = await net.sites("a", "b")
    assert (await a.say("one")).link == ""
    await net.server.kill()
    await a.down("no server could be reached")
    report = await a.say("two")
    assert report.link.startswith("The link is down (no server could be reached")
    assert (await a.say("not shared", room="other")).link == ""
    await net.server.start()
    await b.gets("two")
    assert b.texts() == ["one", "two"]


async def test_a_link_that_goes_silent_is_given_up_and_so_is_a_silent_connect(net, monkeypatch):
    monkeypatch.setattr(server, "TIMEOUT", 1)
    cable = await net.nursery.start(Cable(net.server).run)
    a, b = await net.site("a", url=cable.url), await net.site("b")
    cable.cut = True
    await b.say("in")
    await a.down("did not answer")
    await a.say("out")
    with pytest.raises(UserError, match="did not answer within 1 s"):
        async with open_server(links.read(a.base)):
            pass
    cable.cut = False
    await a.gets("in")
    await b.gets("out")
    assert sorted(a.texts()) == sorted(b.texts()) == ["in", "out"]


async def test_a_new_label_does_not_bring_our_own_records_back(net):
    a, b = await net.sites("a", "b")
    await a.say("one")
    await b.gets("one")
    await a.stop()
    shutil.rmtree(links.folder(a.base) / "rooms", ignore_errors=True)
    a.relink(machine="renamed")
    a.share("general")
    await a.start()
    await b.say("two")
    await a.gets("two")
    assert a.texts() == ["one", "two"]


HOSTILE = [
    b"",
    b"not JSON",
    b"\xff\xfe",
    b"[]",
    b"{}",
    b'{"extra":' + b"[" * 5000,
    b'{"at":' + b"9" * 5000 + b"}",
    record(""),
    record("x" * 32_001),
    record(7),
    *(record(**{"from": name}) for name in ("", "api@b", "@api", "API", "../x", "a b", "all")),
    *(record(**{"from": name}) for name in ("human", "script", "system", "x" * 33)),
    record(kind="human"),
    record(kind="script", **{"from": "human"}),
    record(kind="god"),
    *(record(at=at) for at in (0, -1, 10**18, "1", 1.5, None)),
    record(after=10**17),
    record(depth=-1),
    record(depth=10**9),
    record(brake="x"),
    record(mentions="api"),
    record(parent=7),
    record(extra=[]),
    record(extra={"x": "y" * 4096}),
    record(extra={"x": float("nan")}),
]


async def test_bad_records_are_logged_and_skipped(net, caplog):
    b = await net.site("b")
    await net.publish(*HOSTILE)
    origins = ("zz", b"../x".hex(), b"B".hex(), "ff", b"far".hex().upper() + "6F", b"a@b".hex())
    for origin in origins:
        await net.publish(record(), on=f"{SUBJECTS}.{b'general'.hex()}.{origin}")
    await net.publish(b"", headers={"Status": "408"})
    await net.publish(record("good"))
    await b.gets("good")
    assert b.texts() == ["good"]
    assert caplog.text.count("skipped record") == len(HOSTILE) + len(origins) + 1


@pytest.mark.parametrize(
    ("origin", "headers"),
    [
        (b"\xff", b"NATS/1.0\r\n\r\n"),
        (b"66", b"NATS/1.0 100 Idle Heartbeat\r\n\r\n"),
        (b"66", b"NATS/1.0 503\r\n\r\n"),
        (b"66", b"NATS/1.0\r\n\xff\xfe: \x00\r\nno colon\r\n\r\n"),
        (b"66", b"junk"),
    ],
)
async def test_a_record_that_no_client_library_would_write_blocks_nothing(net, origin, headers):
    b = await net.site("b")
    on, size = subject("f").encode().removesuffix(b"66") + origin, len(headers)
    async with await trio.open_tcp_stream("127.0.0.1", net.server.port) as raw:
        await raw.send_all(b'CONNECT {"headers":true,"verbose":false}\r\n')
        await raw.send_all(b"HPUB %b %d %d\r\n%b\r\n" % (on, size, size, headers))
        while not (await net.stored()).messages:
            pass
    await net.publish(record("good"))
    await b.gets("good")
    await b.stop()
    await b.start()
    assert b.texts() == ["good"]


async def test_a_record_cannot_leave_its_room_or_pose_as_anyone_here(net):
    b = await net.site("b")
    b.agent("api")
    await b.say("mine")
    elsewhere = {"room": "../../agents", "id": "x", "key": "key", "seq": 1, "reply_to": 1}
    await net.publish(
        record("one", at=1, **elsewhere, **{"from": "api"}),
        record("two", at=2, kind="human", **{"from": "human"}),
        record("three", at=3, mentions=["../x", "a@b@c", "", "web", "human@b", "api@b", "all"]),
        *(
            record(f"p{n}", at=4 + n, parent=id)
            for n, id in enumerate(("b:1", "far:-1", "b:²", ":"))
        ),
        record("a step of nothing", at=9, parent="far:1", extra={"task": "done", "other": 1}),
        record("many", at=10, mentions=[f"{n:032}" for n in range(2000)]),
    )
    await b.gets("many")
    _, one, two, three, *orphans, step, _ = b.messages()
    assert (one.sender, one.id, one.reply_to, one.is_from("api")) == (
        "api@far",
        "far:1",
        None,
        False,
    )
    assert (two.sender, two.author, two.kind) == ("human@far", "human@far", "human")
    assert three.mentions == ("web@far", "human", "api", "all")
    assert [message.reply_to for message in orphans] == [None] * 4
    assert step.extra == {"other": 1}
    assert [path.name for path in b.base.rooms.iterdir()] == ["general"]
    assert [path.name for path in b.base.agents.iterdir()] == ["api.json"]


async def test_a_bad_presence_is_skipped_and_a_hostile_one_is_tamed(net):
    b = await net.site("b")
    member = {"name": "api", "state": "alive", "rooms": ["general", "\x1b[2J"], "reach": "\x1b"}
    faults = ({"name": "human"}, {"state": "\x1b"}, {"activity": "\x1b"}, {"activity_ts": "x"})
    faults += ({"rooms": ["general"] * 30_000},)

    async def put(js):
        bucket = await js.key_value(server.BUCKET)
        await bucket.put(f"machine.{b'junk'.hex()}", b"junk")
        for number, fault in enumerate((*faults, {})):
            presence = {"machine": "x", "rooms": ["\x1b"], "agents": [member | fault]}
            await bucket.put(
                f"machine.{f'm{number}'.encode().hex()}", json.dumps(presence).encode()
            )

    await net.server.do(put)
    await b.sees("api@m5")
    assert [(a.name, a.rooms, a.reach) for a in machines.remote_agents(b.base)] == [
        ("api@m5", ("general",), "pull")
    ]
    assert "\x1b" not in "".join(machines.summary(b.base))
