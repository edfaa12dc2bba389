"""`to`, `after`, `assign` and a holder's standing, between real sessions on two machines."""

import pytest

from agent_rooms.rooms import admin
from agent_rooms.supervisor.inbox import inbox_items
from tests.support import move_all_to_the_archive, settled
from tests.support.network import until
from tests.support.turns import (
    begin_turn,
    end_turn,
    idle_agents,
    rows,
    stall,
    standings,
    states,
    tick,
    tick_until,
)


@pytest.fixture
async def two_machines(net):
    """The worlds of machines a and b, then lead, which is on a, and api and web, which are on b."""
    a, b = await net.sites("a", "b")
    here, there = a.world(), b.world()
    agents = await idle_agents(here, "lead") + await idle_agents(there, "api", "web")
    await a.sees("api@b", "web@b")
    await b.sees("lead@a")
    return here, there, *agents


async def test_to_names_the_holder_on_both_machines(two_machines):
    here, there, lead, api, web = two_machines
    await lead.say("the log says: @web failed", task="new", to=["api"])
    await begin_turn(api, "the log says")
    assert (states(here), states(there)) == ([("taken", ("api@b",))], [("taken", ("api",))])
    assert web.pushes == []


async def test_a_queued_task_waits_for_an_earlier_one_on_another_machine(two_machines):
    here, there, lead, api, web = two_machines
    await lead.say("build the backend", task="new", to=["api"])
    await lead.say("build the frontend", task="new", to=["web"], after=1)
    await until(lambda: standings(there).get("web") == "queued")
    await settled()
    assert web.pushes == []
    await api.say("it is on port 80", task="done", reply_to=1)
    assert "it is on port 80" in await begin_turn(web, "build the frontend")
    await web.say("the page is up", task="done", reply_to=2)
    assert "it is on port 80" in await begin_turn(lead, "the page is up")
    assert (len(lead.pushes), states(here)) == (1, [("done", ())] * 2)


async def test_assign_moves_a_task_on_both_machines(two_machines):
    here, there, lead, api, web = two_machines
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await lead.say("take over", task="assign", reply_to=1, to=["web"])
    assert "build it" in await begin_turn(web, "take over")
    await api.push_with("You no longer owe")
    assert (states(here), states(there)) == ([("taken", ("web@b",))], [("taken", ("web",))])


async def test_a_remote_holder_may_wait_in_a_room_that_is_not_shared(two_machines):
    here, _, lead, api, _ = two_machines
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await api.say("draw it", room="@web", task="new")
    assert await end_turn(api) == ""
    await tick_until(lambda: standings(here)["api@b"].startswith("waiting"))
    assert (lead.pushes, rows(here)) == ([], [])


async def test_an_asker_is_told_of_a_remote_holder_after_its_reminder(two_machines):
    here, _, lead, api, _ = two_machines
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api, said="I give up.")
    await tick_until(lambda: lead.pushes)
    assert "I give up." in await begin_turn(lead, "api@b has stopped")
    assert (standings(here), len(lead.pushes)) == ({"api@b": "stalled idle"}, 1)


async def test_after_names_the_same_task_where_its_seq_is_another(net):
    a, b = await net.site("a"), await net.site("b", "other")
    for number in range(3):
        await b.say(f"local {number}", by="web", task="new")
    b.share("general")
    await a.say("first", by="lead", task="new")
    await a.say("second", by="lead", task="new", extra={"after": 1})
    first, second = await b.gets("first"), await b.gets("second")
    assert (first.seq, second.after) == (4, (4,))
    await b.say("third", by="web", task="new", extra={"after": second.seq})
    await b.say("behind a local one", by="web", task="new", extra={"after": 1})
    assert (await a.gets("third")).after == (2,)
    assert (await a.gets("behind a local one")).after == ()


async def test_a_stall_is_told_although_the_holders_machine_has_lost_the_task(two_machines):
    _, there, lead, api, _ = two_machines
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    move_all_to_the_archive(there.base, "general")
    assert await end_turn(api) == ""
    await tick_until(lambda: lead.pushes)
    await lead.push_with("api@b has stopped")


async def test_a_result_that_crosses_an_assign_still_wakes_the_asker(net):
    a, b = await net.sites("a", "b")
    (lead,) = await idle_agents(a.world(), "lead")
    for name in ("api", "web"):
        b.agent(name)
    await a.sees("api@b", "web@b")
    await lead.say("@api build it", task="new")
    await b.gets("@api build it")
    await b.stop()
    await b.say("it is built", task="done", reply_to=1)
    await lead.say("take over", task="assign", reply_to=1, to=["web"])
    await b.start()
    await lead.push_with("it is built")
    await b.gets("take over")
    assert states(a.world()) == states(b.world()) == [("done", ())]


@pytest.mark.parametrize("step", [{"task": "new", "after": 1}, {"task": "assign", "reply_to": 1}])
async def test_a_task_from_before_sharing_cannot_be_needed_on_another_machine(net, step):
    a, b = await net.site("a", "other"), await net.site("b")
    lead, _ = await idle_agents(a.world(), "lead", "api")
    await lead.say("@api build it", task="new")
    a.share("general")
    b.agent("web")
    await a.sees("web@b")
    refusal = await lead.refusal("send_message", room="general", text="go", to=["web"], **step)
    assert "from before the room was shared" in refusal
    await lead.say("go", to=["api"], **step)


async def test_a_link_that_is_down_here_is_named_as_the_cause(net, clock):
    a, b = await net.sites("a", "b")
    b.agent("api")
    await a.sees("api@b")
    await a.say("@api build it", by="human", task="new")
    await a.stop()
    clock.advance(91)
    (row,) = inbox_items(a.base)
    assert (row.why, row.command) == ("offline", "agent-rooms status")
    assert "no bridge is running" in row.text


async def test_a_remote_holder_that_leaves_is_reported_after_an_earlier_stall(two_machines):
    here, _, lead, api, _ = two_machines
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api)
    await tick_until(lambda: lead.pushes, lead)
    await lead.say("@api go on")
    await begin_turn(api, "go on")
    await api.stop()
    await until(lambda: standings(here) == {"api@b": "stalled offline"})
    await tick(lead)
    await lead.push_with("gone offline")


@pytest.mark.parametrize("what_goes", ["machine", "session", "membership"])
async def test_a_remote_holder_is_reported_each_time_that_it_goes(net, clock, what_goes):
    a, b = await net.sites("a", "b")
    here, there = a.world(), b.world()
    (lead,), (api,) = await idle_agents(here, "lead"), await idle_agents(there, "api")
    await a.sees("api@b")
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    for count in (1, 2):
        await until(lambda: standings(here) == {"api@b": "working"})
        if what_goes == "machine":
            await b.stop()
            clock.advance(91)
        elif what_goes == "session":
            await api.stop()
        else:
            await api.call("leave_room", room="general")
        await until(lambda: standings(here) == {"api@b": "stalled offline"})
        await tick()
        assert sum("stalls" in message.extra for message in a.messages()) == count
        await a.stop()  # The server's clock has not advanced, so measure the difference again.
        if what_goes == "machine":
            await b.start()
        else:
            if what_goes == "session":
                (api,) = await there.agents("api")
            else:
                await api.call("join_room", room="general")
            await api.hook("UserPromptSubmit", text="go on")
            await api.hook("PreToolUse", tool="Bash")  # Only now is the prompt known to be typed.
        await a.start()


@pytest.mark.parametrize("link", ["up", "down"])
@pytest.mark.parametrize("how", ["clear", "archive"])
async def test_emptying_the_askers_room_cancels_its_tasks_on_other_machines(net, how, link):
    a, b = await net.sites("a", "b")
    here, there = a.world(), b.world()
    (lead, tidy), (api,) = await idle_agents(here, "lead", "tidy"), await idle_agents(there, "api")
    await a.sees("api@b")
    await lead.say("@api build it", task="new")
    await lead.say("@api ship it", task="new", after=1)
    await begin_turn(api, "build it")
    await b.gets("@api ship it")
    if link == "down":
        await a.stop()
    if how == "clear":
        await tidy.call("clear_room", room="general")
    else:
        assert "2 unfinished tasks ended" in await admin.archive(a.hub, "general")
    await lead.push_with("ends 2 tasks of yours")
    if link == "down":
        await a.start()
    else:
        assert a.texts() == []
    await api.push_with("This task is cancelled")
    assert states(there) == [("dropped", ())] * 2


async def test_emptying_a_room_also_cancels_a_task_that_is_held_on_the_same_machine(net):
    a, b = await net.sites("a", "b")
    lead, api, tidy = await idle_agents(a.world(), "lead", "api", "tidy")
    there = b.world()
    await lead.say("@api build it", task="new")
    await begin_turn(api, "build it")
    await b.gets("@api build it")
    await tidy.call("clear_room", room="general")
    await until(lambda: states(there) == [("dropped", ())])
