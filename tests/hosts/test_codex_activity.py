"""Codex has no hooks, so its activity comes from asking its daemon for the thread's status."""

import pytest
import trio

from agent_rooms.session import failure, polling, roster
from agent_rooms.supervisor import inbox
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Standing
from tests.hosts.standins import Daemon, codex
from tests.hosts.test_wake import pair


@pytest.fixture(autouse=True)
def frequent_reads(monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0.02)


async def shows_as(world, doing):
    """Wait for the activity that `who` gives for b. Nothing announces a change of it."""
    while [view.activity for view in roster.agents(world.base) if view.name == "b"] != [doing]:
        await trio.sleep(0.01)


def standing(world):
    standings = read_standings(world.base)
    (task,) = standings.facts.tasks
    return standings.standing(task, "b")


async def at_work(world):
    """Return the daemon, the asker and the holder, which is in the turn that its task began."""
    host, a, b = await pair(world, Daemon, codex)
    await a.say("build it", task="new", to=["b"])
    await host.turn_with("build it")
    await shows_as(world, "working")
    return host, a, b


async def test_activity_follows_the_threads_status(world):
    host, a, b = await at_work(world)
    assert standing(world) == Standing("working")
    host.begin_turn("waitingOnApproval")
    await shows_as(world, "blocked")
    assert standing(world) == Standing("stalled", why="blocked")
    assert [(row.kind, row.sender) for row in inbox.inbox_items(world.base)] == [("blocked", "b")]
    host.begin_turn()
    await shows_as(world, "working")
    await b.say("@human which port?")
    host.end_turn()
    await shows_as(world, "idle")
    assert standing(world) == Standing("waiting", on=("human",))
    assert (len(host.turns), a.pushes[1:]) == (1, [])


async def test_an_idle_holder_is_reminded_by_one_wake_up_and_then_the_asker_is_told(world):
    host, a, _ = await at_work(world)
    host.end_turn()
    assert "build it" in await host.turn_with("Nothing else is going to wake you")
    await shows_as(world, "working")
    assert world.stored() == ["build it"]
    host.end_turn()
    await a.push_with("b has stopped, and still owes task 1")
    assert standing(world) == Standing("stalled", why="idle")
    assert len(host.turns) == 2


async def test_a_thread_whose_turn_has_failed_is_woken_to_try_again(world, monkeypatch):
    monkeypatch.setattr(failure, "FIRST_RETRY", 0)
    host, _, _ = await at_work(world)
    host.fail_turn("serverOverloaded")
    await host.turn_with("Your last turn failed")


@pytest.mark.parametrize("fault", ["refuses", "hangs up", "babbles"])
async def test_a_daemon_that_gives_no_status_leaves_the_holder_out_of_sight(world, fault):
    host, _, _ = await at_work(world)
    host.fault = fault
    await shows_as(world, None)
    assert standing(world) == Standing("working")
    host.fault = None
    await shows_as(world, "working")
    assert len(host.turns) == 1
