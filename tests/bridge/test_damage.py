"""A shared room waits while one of its files is damaged, and then loses nothing."""

import pytest
import trio

from agent_rooms.bridge import machines
from agent_rooms.tasks import task_lookup
from tests.store.test_damage import damaged


def slot(site, seq):
    return site.base.rooms / "general" / f"{seq:010}.json"


async def until_stopped(site):
    while "is damaged" not in machines.outage(site.base, "general"):
        await trio.sleep(0.02)


async def test_a_damaged_message_crosses_once_it_is_mended(net):
    a, b = await net.sites("a", "b")
    await a.say("one")
    await b.gets("one")
    await a.stop()
    for text in ("two", "three"):
        await a.say(text)
    with damaged(slot(a, 2)):
        await a.start()
        await until_stopped(a)
    await b.gets("three")
    assert b.texts() == ["one", "two", "three"]


@pytest.mark.parametrize("where", ["asker", "holder"])
async def test_a_step_keeps_its_task_although_the_tasks_file_was_damaged(net, where):
    a, b = await net.sites("a", "b")
    a.agent("lead")
    b.agent("api")
    await a.sees("api@b")
    await a.say("@api build", by="lead", task="new")
    await b.gets("@api build")
    await b.stop()
    await b.say("built", by="api", task="done", reply_to=1)
    site = a if where == "asker" else b
    with damaged(slot(site, 1)):
        await b.start()
        await until_stopped(site)
    await a.gets("built")
    for each in (a, b):
        assert [task.state for task in task_lookup.every(each.base, "general")] == ["done"]
