"""The supervisor as a process: when it starts and exits, and what a kill at any step costs."""

import os
import shutil
import signal
import sys

import psutil
import pytest
import trio

from agent_rooms.session.liveness import start_of
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import keepalive, supervision
from tests.support import settled
from tests.support.network import until
from tests.support.turns import begin_turn, end_turn, idle_agents, stall, tick

SPAWN = supervision.spawn

# A real supervisor that kills itself at the step of its first pass that `kill-at` names, once.
FAULTY = """
import inspect, os, signal, sys
from pathlib import Path
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.supervisor import supervision
from agent_rooms.supervisor import __main__, alert_command, loop

plan = Path(sys.argv[1], "kill-at")
owner, name, when, nth = plan.read_text().split() if plan.exists() else ("os", "abort", "", 0)
owner, calls = globals()[owner], []
real = getattr(owner, name)

def check(moment):
    if moment == when:
        calls.append(moment)
        if len(calls) == int(nth):
            plan.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

async def call_async(*arguments):
    check("before")
    result = await real(*arguments)
    check("after")
    return result

def call(*arguments):
    check("before")
    result = real(*arguments)
    check("after")
    return result

setattr(owner, name, call_async if inspect.iscoroutinefunction(real) else call)
supervision.LINGER = 0
__main__.main()
"""
STEPS = [
    "loop read_standings after 1",
    "loop what_is_due after 1",
    *(f"HubClient send {when} {nth}" for nth in (1, 2) for when in ("before", "after")),
    "alert_command run before 1",
    "alert_command run after 1",
    *(f"supervision mark_done {when} {nth}" for nth in (1, 2) for when in ("before", "after")),
]


@pytest.fixture
def real_processes(monkeypatch, desktop):
    """`desktop` gives this process the scratch environment, which a supervisor inherits."""
    monkeypatch.setattr(supervision, "spawn", SPAWN)
    monkeypatch.setattr(supervision, "PROGRAM", (sys.executable, "-c", FAULTY))
    monkeypatch.setattr(keepalive, "_CHECK_SECONDS", 0.05)


@pytest.mark.stress
@pytest.mark.parametrize("step", STEPS)
async def test_a_kill_at_any_step_repeats_no_notice_and_loses_no_alert(
    world, desktop, real_processes, monkeypatch, step
):
    monkeypatch.setattr(keepalive, "_FROZEN_AFTER_CHECKS", 10**6)
    (world.base.path / "supervisor").mkdir()
    lock = supervision.open_lock(world.base)
    lock.acquire()  # No supervisor starts until all three kinds of work are due.
    lead, api, web, qa = await idle_agents(world, "lead", "api", "web", "qa")
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api)
    await qa.say("@web draw it", task="new")
    await qa.call("leave_room", room="general")
    await web.say("drawn", task="done", reply_to=2)
    await web.say("@human ship it?")
    (plan := world.base.path / "kill-at").write_text(step)
    lock.release()
    await until(lambda: not plan.exists())
    await begin_turn(lead, "api has stopped")
    await qa.push_with("drawn")
    await until(desktop.has_an_alert)
    assert "ship it?" in desktop.next()[2]
    await until(lambda: len(list(world.base.path.glob("alerted/*.done"))) == 2)
    await lead.say("never mind", task="dropped", reply_to=1)
    await end_turn(lead)  # A turn may hang, so it too is open work.
    await until(lambda: not supervision.is_open(world.base) and not supervision.pid(world.base))
    notices = [file for file in world.files() if "notice" in file.get("extra", ())]
    assert (len(notices), len(world.files("@qa+script"))) == (1, 1)


async def test_it_runs_before_a_task_is_stored_and_plain_talk_starts_none(
    world, real_processes, monkeypatch
):
    lead, _ = await world.agents("lead", "api")
    await lead.say("@api hello")
    assert not supervision.pid(world.base)
    link, was_running = os.link, []
    monkeypatch.setattr(
        os, "link", lambda *paths: (was_running.append(supervision.pid(world.base)), link(*paths))
    )
    await lead.say("@api build it", task="new")
    assert all(was_running) and was_running


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_live_session_replaces_one_that_is_dead_or_frozen(world, real_processes, number):
    lead, _ = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    os.kill(first := supervision.pid(world.base), number)
    await until(lambda: supervision.pid(world.base) not in (None, first))
    await until(lambda: start_of(first) is None)


async def test_it_exits_with_the_last_session_and_comes_back_with_the_next(
    world, desktop, real_processes, monkeypatch
):
    monkeypatch.setattr(keepalive, "_FROZEN_AFTER_CHECKS", 10**6)
    desktop.configure("")
    lead, api = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    for agent in (lead, api):
        await agent.stop()
    await until(lambda: not supervision.pid(world.base))
    await world.agent("bystander")
    await until(lambda: supervision.pid(world.base))


async def test_it_exits_when_the_base_folder_is_deleted(world, shell, desktop):
    assert (await world.command("send", "general", "--task", "new", "anyone?")).returncode == 0
    pid = supervision.pid(world.base)
    await until(lambda: supervision.last_beat(world.base))
    shutil.rmtree(world.base.path)
    await until(lambda: start_of(pid) is None)
    assert not world.base.path.exists()


async def test_work_that_comes_as_it_exits_keeps_it_running(world, supervisors, monkeypatch):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    await api.say("built", task="done", reply_to=1)
    set_open, exiting = supervision.set_open, trio.Event()

    def want_meanwhile(base, is_open):
        set_open(base, is_open)
        if not is_open and not exiting.is_set():
            exiting.set()
            supervision.want(base)

    monkeypatch.setattr(supervision, "set_open", want_meanwhile)
    while not exiting.is_set():
        await tick(seconds=10)
        await lead.hook("PostToolUse")
        await lead.hook("Stop")
        await trio.sleep(0.05)
    await settled()
    assert supervisors.running and supervision.is_open(world.base)


async def test_it_stays_until_an_open_task_that_nobody_takes_is_alerted(
    world, desktop, supervisors
):
    await world.user("anyone?", task="new")
    await tick(seconds=15)
    wait, _ = await supervisors.running[world.base.path].make_a_pass()
    assert wait is not None
    await tick(seconds=15)
    assert (await desktop.alert())[0] == "Nobody is taking a task"


async def test_a_result_is_open_work_until_it_is_pushed(world, supervisors):
    lead, api = await world.agent("lead", delivery="pull"), await world.agent("api")
    await lead.say("@api build it", task="new")
    await api.say("built", task="done", reply_to=1)
    make_a_pass = supervisors.running[world.base.path].make_a_pass
    assert await make_a_pass() == (None, True)
    await lead.call("wait_for_messages")
    assert await make_a_pass() == (None, False)


async def test_damage_starts_it_for_the_alert(world, desktop):
    await (await world.agent("api")).say("hello")
    world.base.rooms.joinpath("general", "0000000001.json").write_text("{")
    assert RoomLog(world.base, "general").read(1, remember=False) is None
    await until(desktop.has_an_alert)


async def test_it_gets_nothing_of_the_session_that_starts_it(world, real_processes, monkeypatch):
    private = {"AGENT_ROOMS_TOKEN", "AGENT_ROOMS_WAKE_SOCKET", "AGENT_ROOMS_NAME", "API_KEY"}
    for name in private:
        monkeypatch.setenv(name, "private")
    await world.user("anyone?", task="new")
    await until(lambda: supervision.last_beat(world.base))
    given = psutil.Process(supervision.pid(world.base)).environ()
    assert "HOME" in given and private.isdisjoint(given)
