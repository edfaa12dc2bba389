"""Sleep and clock changes raise no false alarm about other machines, and hide no true one."""

import pytest
from attrs import evolve

from agent_rooms.bridge import links, machines
from agent_rooms.clock import awake, now
from agent_rooms.common.times import DAY
from agent_rooms.supervisor.inbox import inbox_items
from tests.support.network import until


def states(base):
    return {view.name: view.state for view in machines.remote_agents(base)}


@pytest.mark.parametrize("seconds", [3600, -3600])
async def test_presence_expires_only_in_awake_time(net, clock, seconds):
    a, b = await net.sites("a", "b")
    b.agent("api")
    await a.sees("api@b")
    await b.stop()
    await a.stop()
    clock.jump(seconds)
    assert states(a.base) == {"api@b": "alive"}
    clock.advance(91)
    assert states(a.base) == {"api@b": "offline"}


@pytest.mark.parametrize("seconds", [3600, -3600])
async def test_what_arrives_after_the_clock_is_set_is_dated_by_the_new_time(net, clock, seconds):
    a, b = await net.sites("a", "b")
    await a.say("first", by="human")
    await b.gets("first")
    clock.jump(seconds)
    b.agent("api")
    await a.sees("api@b")
    assert abs(now() - links.read_health(a.base).machines["b"].heard) < 60 * 10**6
    assert (states(a.base), inbox_items(a.base)) == ({"api@b": "alive"}, [])
    await b.say("second")
    await until(lambda: a.texts() == ["first", "second"])


def test_rereading_a_presence_after_sleep_does_not_age_it(base, clock):
    def is_online(machine):
        links.write_health(base, links.Health(machines={"b": machine}))
        return "b: online" in machines.summary(base)[-1]

    links.write(base, links.Link(url="nats://127.0.0.1:1", machine="a", id="a"))
    presence = links.Machine(now(), (), ())
    before = machines.just_read(presence, None)
    clock.jump(3600)
    assert is_online(machines.just_read(presence, before))
    assert not is_online(machines.just_read(presence, None))
    assert not is_online(evolve(before, heard_awake=awake() + DAY))  # As after a restart.
    clock.advance(91)
    assert not is_online(machines.just_read(presence, before))
