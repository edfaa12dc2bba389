"""Bridges of this version beside a real hub and a real bridge of version 0.2.0.

These run only if `RELEASE_0_2_0` names a virtual environment that has that version and nats-py.
"""

import os

import pytest
import trio

from agent_rooms.bridge import bridge
from agent_rooms.bridge.server import STREAM, SUBJECTS
from agent_rooms.core import times
from agent_rooms.driver import open_driver, scratch_environment
from agent_rooms.store import links
from agent_rooms.store.base import Base, now
from scripts.harness.network import until
from scripts.harness.rig import fill_room

VENV = os.environ.get("RELEASE_0_2_0")
pytestmark = pytest.mark.skipif(not VENV, reason="RELEASE_0_2_0 is not set")


async def old_session(net, folder):
    """Start a session of 0.2.0 called `old`, which becomes the hub of `folder/base`."""
    (net.home / folder).mkdir(exist_ok=True)
    environment = scratch_environment(net.home / folder, delivery="channel", notify="mentions")
    environment.pop("PYTHONPATH", None)

    async def keep(task_status):
        async with open_driver(environment, [f"{VENV}/bin/agent-rooms", "serve"]) as host:
            task_status.started(host)
            await trio.sleep_forever()

    host = await net.nursery.start(keep)
    await host.initialize()
    await host.call("register_name", name="old")
    await host.call("join_room", room="general")
    await host.call("send_message", room="general", text="I am the hub")
    return host


async def test_age_and_history_work_through_a_hub_of_0_2_0(net):
    a, witness = await net.site("a", start=False), await net.site("witness")
    fill_room(a.base.path, "general", 1, age=2 * times.HOUR)
    await a.start()
    await a.say("@all stop everything")
    await witness.gets("@all stop everything")
    old = await old_session(net, "b")
    lock = links.bridge_lock(Base(net.home / "b/base"))
    lock.acquire()  # Keep the old session from running its own bridge.
    b = await net.site("b", "other", folder="b/base", start=False)
    b.share("general")
    net.nursery.start_soon(bridge.carry, b.base, lock)
    assert (await b.gets("@all stop everything")).is_history
    await a.say("@all welcome")
    await until(lambda: old.pushes)
    assert old.pushes[0].content.startswith("@all welcome")
    assert round((now() - b.messages()[1].time) / times.HOUR) == 2
    assert (await b.hub.status()).pid == old.process.pid
    lock.release()


async def test_a_bridge_of_0_2_0_and_a_new_one_read_each_others_records(net):
    subjects = [f"{SUBJECTS}.>"]
    await net.server.do(lambda js: js.add_stream(name=STREAM, subjects=subjects, max_msg_size=9000))
    (net.home / "b").mkdir()
    a, b = await net.site("a"), net.folder("b/base", "b")
    fill_room(b.base.path, "general", 1, age=2 * times.HOUR)
    await old_session(net, "b")
    await a.gets("I am the hub")
    assert round((now() - a.messages()[0].time) / times.HOUR) == 2
    await a.say("x" * 10_000)
    await a.say("next")
    await b.gets("next")
    assert ["too large" in text for text in b.texts()[2:]] == [True, False]
