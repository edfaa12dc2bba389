"""Messages that cross late, rooms that are shared later, and clocks that disagree."""

import sys

import pytest
import trio

from agent_rooms.brakes import stops
from agent_rooms.bridge import links
from agent_rooms.bridge import room as rooms
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.convert import dump, load
from agent_rooms.driver import scratch_environment
from agent_rooms.messages.message import Message
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.bridge.sites import record, subject
from tests.support import message, settled
from tests.support.network import until
from tests.support.rig import fill_room
from tests.support.turns import idle_agents, tick


def hours_old(found):
    return round((now() - found.time) / times.HOUR)


async def test_a_message_that_crosses_late_wakes_with_its_true_age(net):
    b = await net.site("b")
    b.relink(shared_at={"general": now() - times.DAY})
    (api,) = await idle_agents(b.world(), "api")
    # This is a record as version 0.2.0 writes it, from a machine whose clock is three days slow.
    published = now() - 3 * times.DAY
    at = published - 5 * times.HOUR - times.MINUTE
    await net.publish(record("@api look", at=at, published=published, mentions=["api@b"]))
    assert "5h ago" in (await api.push_with("@api look")).content
    assert "5h ago" in await api.call("read_history", room="general")


async def test_what_waited_for_the_bridge_keeps_its_age_and_what_did_not_gains_nothing(
    net, monkeypatch
):
    monkeypatch.setattr(rooms, "_LATE", times.MINUTE)
    a, b = await net.site("a", start=False), await net.site("b")
    fill_room(a.base.path, "general", 1, age=2 * times.HOUR)
    await a.start()
    await a.say("fresh", extra={"sent": 1, "history": True})
    fresh = await b.gets("fresh")
    assert (hours_old(b.messages()[0]), hours_old(fresh), fresh.extra) == (2, 0, {})


def test_an_import_has_its_true_time_though_a_hub_of_0_2_0_has_stamped_it():
    stamped = dump(message("api@a", at=now())) | {"extra": {"sent": times.DAY}}
    assert dump(load(Message, stamped))["ts"] == "1970-01-02T00:00:00.000Z"
    for other in ({"from": "api"}, {"extra": {"sent": 10**30}}, {"extra": {"sent": "1"}}):
        assert load(Message, stamped | other).ts == stamped["ts"]


async def test_a_late_message_whose_extra_is_full_still_crosses(net):
    b, full = await net.site("b"), {"x": "y" * 4088}
    await net.publish(record("full", at=1, published=now(), extra=full))
    assert (await b.gets("full")).extra == full


@pytest.mark.parametrize("notify", ["mentions", "all"])
async def test_what_was_said_before_sharing_wakes_nobody_and_raises_no_alert(net, alerts, notify):
    a, b, witness = await net.site("a"), await net.site("b", "other"), await net.site("witness")
    api = await b.world().agent("api", notify=notify)
    await a.say("@all stop everything", by="human")
    await a.say("@human ship it?")
    await a.say("round and round", depth=50, brake="stop")
    await a.say("@all tidy up", by="lead", task="new")
    await a.say("go on", by="human")
    await witness.gets("go on")
    b.share("general")
    await b.gets("go on")
    await settled()
    assert (api.pushes, inbox_items(b.base), stops.lifted(b.base, "general", 0)) == ([], [], 0)
    await tick()
    assert "b" not in dict(alerts)
    assert [task.state for task in task_lookup.every(b.base, "general")] == ["open"]
    assert "stop everything" in await api.call("read_history", room="general")

    await a.say("@all welcome")
    assert "tidy up" not in (await api.push_with("welcome")).content
    assert len(api.pushes) == 1


async def test_a_task_or_a_result_for_someone_here_is_delivered_though_it_is_from_before(net):
    a, b, witness = await net.sites("a", "b", "witness")
    api, web = await idle_agents(b.world(), "api", "web")
    a.agent("db")
    await a.sees("api@b", "web@b")
    await b.sees("db@a")
    await web.say("@db migrate", task="new")
    await a.gets("@db migrate")
    await b.stop()
    await a.say("@api build it", by="lead", task="new")
    await a.say("migrated", by="db", task="done", reply_to=1)
    await witness.gets("migrated")
    b.share("general")
    await b.start()
    await api.push_with("build it")
    await web.push_with("migrated")


async def test_nothing_is_history_while_sharing_lies_ahead_of_the_clock(net):
    a, b = await net.sites("a", "b")
    b.relink(shared_at={"general": now() + 3 * times.DAY})
    await a.say("@all hello")
    assert (await b.gets("@all hello")).mentions == ("all",)


def with_clock(days):
    """Return the program, on a machine whose clock is `days` ahead."""
    shift = days * times.DAY * 1000
    patch = f"import time; real = time.time_ns; time.time_ns = lambda: real() + {shift}"
    return sys.executable, "-c", f"{patch}; from agent_rooms.__main__ import main; main()"


async def test_a_machine_whose_clock_is_three_days_behind_talks_both_ways(net):
    a, home = await net.site("a"), net.home / "odd"
    home.mkdir()
    odd = net.folder("odd/base", "odd")
    program, environment = with_clock(-3), scratch_environment(home)

    async def bridge():
        await trio.run_process([*program, "bridge"], env=environment, capture_stdout=True)

    net.nursery.start_soon(bridge)
    await trio.run_process([*program, "send", "general", "out"], env=environment)
    assert hours_old(await a.gets("out")) == 0
    await a.say("in")
    assert hours_old(await odd.gets("in")) == 72  # Just now, by that machine's clock.


async def test_a_record_from_a_clock_that_is_days_ahead_is_taken(net):
    b, ahead = await net.site("b"), now() + 3 * times.DAY
    await net.publish(record("from the future", at=ahead, published=ahead))
    assert hours_old(await b.gets("from the future")) == 0


async def test_messages_cross_both_ways_after_a_clock_has_been_put_back(net):
    a, b = await net.site("a", start=False), await net.site("b")
    fill_room(a.base.path, "general", 1, age=-3 * times.DAY)
    await a.start()
    await until(b.messages)
    await a.stop()
    await a.start()
    await a.say("out")
    await b.say("in")
    assert (hours_old(await b.gets("out")), hours_old(await a.gets("in"))) == (0, 0)


async def test_a_machine_is_told_if_its_clock_would_keep_its_messages_from_crossing(net):
    a = await net.site("a")
    await a.stop()
    own = record(machine=links.read(a.base).id, at=now() + 3 * times.DAY)
    await net.publish(own, on=subject("a"))
    await a.start(wait=False)
    await a.down("this machine's clock has gone back")


async def test_a_message_that_others_would_refuse_for_its_time_is_reported(net):
    a = await net.site("a", start=False)
    fill_room(a.base.path, "general", 1, age=-400 * times.DAY)
    await a.start()
    await until(lambda: any("more than a year ahead" in text for text in a.texts()))
    assert (await net.stored()).messages == 0
