"""`pause --now` has Codex's daemon interrupt a turn, and names the agents of hosts that cannot."""

import pytest
import trio

from tests.brakes.test_halting import GO_ON, pause_now
from tests.hosts.standins import Daemon, Plugin, codex, opencode
from tests.hosts.test_wake import pair


async def cut_short(world, host, room=None):
    """Pause, and wait for the notice that follows the interruption."""
    said = await pause_now(world, room)
    while not any(GO_ON in text for text in world.stored()):
        await trio.sleep(0.01)
    assert host.status == {"type": "idle"}
    return said


async def acts_on_the_markers(agent):
    await agent.tools._context.agent.check_markers()


@pytest.mark.parametrize("flags", [(), ("waitingOnApproval",)])
async def test_a_codex_turn_is_interrupted_and_goes_on_after_the_resume(world, flags):
    host, a, b = await pair(world, Daemon, codex)
    await b.say("ready")
    host.begin_turn(*flags)
    await cut_short(world, host)
    await a.say("@b use port 81")
    assert host.turns == []
    await world.resume()
    assert "use port 81" in await host.turn_with(GO_ON)
    assert (host.interruptions, len(host.turns)) == (1, 1)


async def test_an_idle_codex_thread_is_left_alone(world):
    host, a, b = await pair(world, Daemon, codex)
    await a.say("@b hello")
    await host.turn_with("hello")
    host.end_turn()
    await acts_on_the_markers(b)
    while b.tools._context.agent.activity.record.state != "idle":
        await trio.sleep(0.01)
    assert "Interrupting b, if it is in a turn." in await pause_now(world)
    await acts_on_the_markers(b)
    assert (host.interruptions, world.stored()) == (0, ["@b hello"])


async def test_a_later_codex_turn_is_not_interrupted_for_any_earlier_pause(world):
    host, a, b = await pair(world, Daemon, codex)
    await a.call("join_room", room="design")
    host.begin_turn()
    await cut_short(world, host, "general")
    await pause_now(world, "design")
    await acts_on_the_markers(b)
    host.begin_turn()
    await b.call("join_room", room="design")
    await acts_on_the_markers(b)
    await world.resume("design")
    await acts_on_the_markers(b)
    assert host.interruptions == 1


@pytest.mark.parametrize("fault", ["refuses", "hangs up", "babbles"])
async def test_a_daemon_that_fails_costs_no_message(world, fault, caplog):
    host, a, _ = await pair(world, Daemon, codex)
    host.begin_turn()
    host.fault = fault
    await pause_now(world)
    while "cannot end the turn of b" not in caplog.text:
        await trio.sleep(0.01)
    host.fault = None
    await a.say("@b use port 81")
    await world.resume()
    assert GO_ON not in await host.turn_with("use port 81")


async def test_an_agent_with_the_opencode_plugin_of_0_2_0_is_named_as_not_stopped(world):
    await pair(world, Plugin, opencode)
    assert "Could not stop a, b:" in await pause_now(world)
