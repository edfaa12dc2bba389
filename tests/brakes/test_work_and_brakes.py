"""The brakes let real work through, and stop what only looks like work."""

import re

import pytest

from agent_rooms.brakes import chains
from tests.support import settled, texts
from tests.support.turns import begin_turn, idle_agents, states, tick

# A chain's length is then stopped at 20.
LOW = {"max_thread_depth": 2, "stop_thread_depth": 2}


async def test_sixty_tasks_in_a_row_meet_no_brake(world):
    lead, api = await idle_agents(world, "lead", "api")
    for number in range(60):
        await lead.say(f"@api job {number}.", task="new")
        await api.push_with(f"job {number}.")
        await api.say(f"result {number}.", task="done", reply_to=2 * number + 1)
        await lead.push_with(f"result {number}.")
    assert "Close it" not in "".join(texts(lead) + texts(api))


async def test_the_rate_limit_lets_a_burst_of_work_through(world):
    lead, api = await idle_agents(world, "lead", "api", rate_limit=10)
    for number in range(15):
        await lead.say(f"@api job {number}", task="new")
    for seq in range(1, 7):
        for step in ("taken", "done"):
            await api.say(step, task=step, reply_to=seq)
    assert [state for state, _ in states(world)] == ["done"] * 6 + ["taken"] * 9


async def test_tasks_have_a_limit_of_their_own_which_never_refuses_an_ending(world):
    lead, _ = await idle_agents(world, "lead", "api", rate_limit=1)
    for number in range(6):
        await lead.say(f"@api job {number}", task="new")
    refusal = await lead.refusal("send_message", room="general", text="@api more", task="new")
    assert "6 tasks a minute" in refusal
    await lead.say("talk is counted apart")
    assert "is dropped" in await lead.say("never mind", task="dropped", reply_to=1)


async def test_handing_a_task_to_a_dead_holder_again_and_again_is_stopped(world):
    lead, api = await idle_agents(world, "lead", "api", stop_thread_depth=4, max_thread_depth=2)
    await api.stop()
    for _ in range(45):
        if "Chain stopped" in (sent := await lead.say("@api build it", task="new")):
            break
        seq = int(re.search(r"as seq (\d+)", sent)[1])  # Its notice may be stored already.
        await tick(lead)
        await lead.push_with(f"still owes task {seq} ")
        await lead.say("try again", task="dropped", reply_to=seq)
    else:
        pytest.fail("the loop was never stopped")
    woken = len(lead.pushes)
    await tick(lead)
    assert len(lead.pushes) == woken


async def exchange(a, b, count):
    """Have two agents mention each other in turn. Return how many messages went before a stop."""
    for number in range(count):
        sender, name, receiver = (b, "a", a) if number % 2 else (a, "b", b)
        text = f"@{name} again, after {len(receiver.pushes)} pushes"
        if "Chain stopped" in await sender.say(text):
            return number
        await receiver.push_with(text)
        await settled()
    return count


async def test_a_slow_loop_is_stopped_at_ten_times_the_depth(world, monkeypatch):
    monkeypatch.setattr(chains, "PARENT_WINDOW", 0)
    assert await exchange(*await idle_agents(world, "a", "b", **LOW), 30) == 20


@pytest.mark.parametrize("how", ["message", "resume", "prompt"])
async def test_the_user_gives_a_long_chain_a_fresh_start(world, monkeypatch, how):
    monkeypatch.setattr(chains, "PARENT_WINDOW", 0)
    a, b = await idle_agents(world, "a", "b", **LOW)
    assert await exchange(a, b, 16) == 16
    await begin_turn(a, "again")
    if how == "prompt":
        await a.hook("UserPromptSubmit", text="go on")
        await a.hook("PreToolUse")
    else:
        await (world.resume() if how == "resume" else world.user("go on"))
    await settled()
    assert await exchange(a, b, 16) == 16
