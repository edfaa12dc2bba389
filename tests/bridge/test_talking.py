"""Names, brakes, tasks and presence across machines."""

import os

import pytest
import trio

from agent_rooms.brakes import stops
from agent_rooms.bridge import bridge, links, machines
from agent_rooms.bridge.server import BUCKET, open_server
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import parse_room
from agent_rooms.server import results
from agent_rooms.session import activity
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.support import World
from tests.support.network import until
from tests.support.turns import begin_turn, end_turn, standings, tick, tick_until


def fates(report):
    return {outcome.name: outcome.delivery for outcome in report.outcomes}


def states(site):
    return [(task.state, task.holders) for task in task_lookup.every(site.base, "general")]


async def test_a_name_means_the_local_agent_or_else_the_rooms_one_remote_member(net):
    a, b, c = await net.sites("a", "b", "c")
    for site, names in ((a, "lead web"), (b, "api web db"), (c, "db")):
        for name in names.split():
            site.agent(name)
    await a.sees("api@b", "web@b", "db@b", "db@c")
    report = await a.say("@api @web @db@c @human @Human@B go", by="lead")
    assert report.message.mentions == ("api@b", "web", "db@c", "human", "human@b")
    assert list(fates(report).values()) == ["remote", "pushed", "remote", "unwatched", "remote"]
    text = report.message.text
    assert (await b.gets(text)).mentions == ("api", "web@a", "db@c", "human@a", "human")
    assert (await c.gets(text)).mentions == ("api@b", "web@a", "db", "human@a", "human@b")

    several = await a.say("@db which of you?", by="lead")
    assert several.message.mentions == ()
    assert [(o.name, o.near) for o in several.outcomes] == [("db", ("db@b", "db@c"))]
    assert "@db: the name of several" in results.sent(several)
    with pytest.raises(UserError, match="@qa@z is unknown"):
        await a.say("@qa@z test it", by="lead", task="new")
    with pytest.raises(UserError, match="another machine can only be mentioned"):
        parse_room("@api@b", "lead")
    typo = await a.say("@apj@b hi", by="lead")
    assert (fates(typo), typo.outcomes[0].near[0]) == ({"apj@b": "unknown"}, "api@b")
    assert fates(await a.say("@api@b hi", by="lead", room="local")) == {"api@b": "absent"}
    assert fates(await a.say("api, please look", by="lead")) == {"api": "missed"}
    assert set(fates(await a.say("@all hi", by="lead"))) == {
        "web",
        "api@b",
        "web@b",
        "db@b",
        "db@c",
    }
    own = await a.say("@web@a hi", by="lead")
    assert own.message.mentions == ("web",)


async def test_a_sender_knows_whether_plain_talk_wakes_anyone_elsewhere(net):
    a, b = await net.sites("a", "b")
    b.agent("quiet", notify="mentions")
    await a.sees("quiet@b")
    assert (await a.say("one")).woken == ()
    b.agent("keen")
    await a.sees("keen@b")
    assert (await a.say("two")).woken == ("keen@b",)


async def test_a_user_is_human_at_their_machine_under_any_name_and_can_be_alerted(net, alerts):
    a, b = await net.sites("a", "b")
    await a.say("hello", by="dana", kind="human")
    hello = await b.gets("hello")
    assert (hello.sender, hello.author, hello.kind) == ("human@a", "human@a", "human")
    assert fates(await b.say("@human mine")) == {"human": "unwatched"}
    await tick_until(lambda: len(alerts) > 1)
    await b.say("hello to you", reply_to=hello.seq)
    assert (await a.gets("hello to you")).mentions == ("human",)
    await b.say("how are you?", reply_to=hello.seq)
    await tick_until(lambda: len(alerts) > 2)
    assert sorted(alerts) == [
        ("a", "[#general 2] api@b: @human mine"),
        ("a", "[#general 4] api@b: how are you?"),
        ("b", "[#general 2] api: @human mine"),
    ]


async def test_depth_and_stops_cross_and_a_user_anywhere_lifts_them(net):
    a, b = await net.sites("a", "b")
    b.agent("web")
    await a.sees("web@b")
    assert fates(await a.say("@web again", depth=50, brake="stop")) == {"web@b": "stopped"}
    stop = await b.gets("@web again")
    assert (stop.depth, stop.brake) == (50, "stop")
    assert stops.lifted(b.base, "general", stop.at) < stop.at
    await a.say("go on", by="human")
    await b.gets("go on")
    assert stops.lifted(b.base, "general", stop.at) > stop.at


async def test_a_task_has_the_same_state_on_every_machine(net):
    a, b, c = await net.sites("a", "b", "c")
    a.agent("db")
    b.agent("web")
    await a.sees("web@b")
    await a.say("@web @db check", by="lead", task="new")
    await b.say("fine", by="web", task="done", reply_to=(await b.gets("@web @db check")).seq)
    assert (await a.gets("fine")).mentions == ("lead",)
    await c.gets("fine")
    assert [states(site) for site in (a, b, c)] == [
        [("taken", (name,))] for name in ("db", "db@a", "db@a")
    ]
    await a.say("also fine", by="db", task="done", reply_to=1)
    for site in (a, b, c):
        await site.gets("also fine")
        assert states(site) == [("done", ())]


async def test_an_open_task_has_one_winner_and_is_not_taken_offline(net):
    a, b = await net.sites("a", "b")
    for text in ("first", "second"):
        await a.say(text, by="lead", task="new")
    await b.gets("second")
    for site in (a, b):
        await site.stop()  # So neither can hear of the other's take.
    await b.say("mine", by="web", task="taken", reply_to=1)
    with pytest.raises(UserError, match="Not sent: task 1 is held by web@b"):
        await a.say("did it", task="done", reply_to=1)
    await net.server.kill()
    with pytest.raises(UserError, match=r"Not sent.*link is down \(no server could be reached"):
        await a.say("mine", task="taken", reply_to=2)
    await a.say("never mind", by="lead", task="dropped", reply_to=2)
    await a.say("local", by="lead", task="new", room="other")
    await a.say("mine", task="taken", reply_to=1, room="other")
    assert a.texts() == ["first", "second", "never mind"]


async def test_takes_that_race_agree_on_one_holder(net):
    sites = await net.sites("a", "b", "c")
    for number in range(10):
        await sites[0].say(f"task {number}", by="lead", task="new")
    answers = {}

    async def take(site, seq):
        link = links.read(site.base)
        holder = await bridge.claim(site.base, link, "general", seq, "api")
        answers.setdefault(seq, []).append(holder if "@" in holder else f"{holder}@{link.machine}")

    for site in sites:
        await site.gets("task 9")
    async with trio.open_nursery() as nursery:
        for seq in range(1, 11):
            for site in sites:
                nursery.start_soon(take, site, seq)
    await take(sites[1], 1)
    assert [len(set(holders)) for holders in answers.values()] == [1] * 10


async def test_a_take_whose_answer_is_lost_reads_who_holds_the_task(net, monkeypatch):
    a = await net.site("a", start=False)
    async with open_server(links.read(a.base)) as nats:
        create = nats._bucket.create

        async def unanswered(key, value):
            await create(key, value)
            raise TimeoutError

        monkeypatch.setattr(nats._bucket, "create", unanswered)
        assert await nats.create("task.1", b"api@a") == b"api@a"


async def test_presence_tells_of_shared_rooms_only_and_readers_work_out_its_expiry(net, clock):
    a, b = await net.site("a", "general"), await net.site("b", "general", "theirs")
    b.agent("api", "general", "theirs", "private")
    b.agent("hermit", "private")
    pid = links.read_health(b.base).pid
    activity.write(b.base, "api", activity.ActivityRecord(pid=pid, state="limited", since=now()))
    await until(lambda: any(view.activity for view in machines.remote_agents(a.base)))
    (view,) = machines.remote_agents(a.base)
    assert (view.name, view.state, view.rooms) == ("api@b", "alive", ("general",))
    assert (await a.say("@api hi", by="lead")).outcomes[0].activity.state == "limited"
    assert machines.summary(a.base)[0] == f"Link to {net.server.url} as a: up."
    assert machines.summary(a.base)[2].startswith("Machine b: online")

    async def read(js):
        return await (await js.key_value(BUCKET)).get(f"machine.{b'b'.hex()}")

    told = (await net.server.do(read)).value
    assert b"api" in told
    assert not any(word in told for word in (b"private", b"hermit", b"/secret"))

    await b.stop()
    await a.stop()
    clock.jump(3600)  # This machine's clock is ahead of the server's.
    heard = links.read_health(a.base).machines["b"].heard
    links.write_health(a.base, links.Health())
    await a.start()
    await a.sees("api@b")
    assert abs(links.read_health(a.base).machines["b"].heard - heard - times.HOUR) < times.SECOND
    clock.advance(92)
    (view,) = machines.remote_agents(a.base)
    assert (view.state, view.activity) == ("offline", None)
    assert fates(await a.say("@api hi", by="lead")) == {"api@b": "offline"}


async def test_presence_is_put_again_though_nothing_has_changed(net, monkeypatch):
    monkeypatch.setattr(bridge, "PRESENCE_EVERY", times.SECOND // 10)
    a, _ = await net.sites("a", "b")
    first = (await until(lambda: links.read_health(a.base).machines.get("b"))).heard
    await until(lambda: links.read_health(a.base).machines["b"].heard > first + times.SECOND // 4)


async def test_a_name_that_is_only_spoken_to_is_reported_as_missed(net):
    a = await net.site("a", start=False)
    a.agent("api")
    a.agent("web")
    assert fates(await a.say("web, please review")) == {"web": "missed"}
    assert fates(await a.say("api, please review")) == {}
    assert fates(await a.say("web, please review", room="@api+web")) == {"web": "pushed"}
    assert fates(await a.say("web, please review. cc @all")) == {"web": "pushed"}


async def test_a_sender_is_told_that_a_remote_agent_is_blocked(net):
    a, b = await net.sites("a", "b")
    b.agent("web")
    activity.write(
        b.base, "web", activity.ActivityRecord(pid=os.getpid(), state="blocked", since=now())
    )
    await until(lambda: [view for view in machines.remote_agents(a.base) if view.activity])
    assert "waiting at a permission prompt" in results.sent(await a.say("@web look"))


@pytest.mark.parametrize("cause", ["is not in the room", "has gone offline"])
async def test_asker_and_user_are_told_of_a_remote_holder_that_has_left(net, monkeypatch, cause):
    a, b = await net.site("a", "general", "db", folder="base"), await net.site("b", "general", "db")
    b.agent("web", "general", "db")
    await a.sees("web@b")
    lead = await World(net.home, net.nursery).agent("lead")
    await lead.say("@web build it", task="new")
    assert inbox_items(a.base) == []
    if cause == "has gone offline":
        b.held.pop().release()
    else:
        b.agent("web", "db")
    await until(lambda: standings(a) == {"web@b": "stalled offline"})
    await tick()
    assert f"web@b {cause}" in await begin_turn(lead, "web@b")
    assert inbox_items(a.base) == []
    await end_turn(lead)
    assert [(row.kind, row.sender) for row in inbox_items(a.base)] == [("abandoned", "web@b")]


async def test_a_remote_asker_is_told_when_its_task_is_cleared_away(net):
    a, b = await net.site("a", folder="base"), await net.site("b")
    web = await World(net.home, net.nursery).agent("web")
    await b.sees("web@a")
    await b.say("@web build it", by="lead", task="new")
    await a.gets("@web build it")
    await web.call("clear_room", room="general")
    notice = await b.gets("web has cleared #general, which ends your task: @web build it")
    assert notice.mentions == ("lead",)
