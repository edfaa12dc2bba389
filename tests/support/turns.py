"""Playing a host's turns through the hooks, and reading what the user would see."""

import trio

from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.facts import read_standings
from tests.support import settled, supervising


async def idle_agents(world, *names, **settings):
    """Return members of #general that only mentions wake, and whose first turn has ended."""
    agents = await world.agents(*names, notify="mentions", **settings)
    for agent in agents:
        await end_turn(agent)
    return agents


async def begin_turn(agent, text):
    """Wait for the wake-up that holds `text`, start a turn with it, and return all of it."""
    push = await agent.push_with(text)
    await settled()
    prompt = f'<channel source="rooms">{push.content}</channel>' if push.meta else push.content
    await agent.hook("UserPromptSubmit", origin="peer", text=prompt)
    return push.content


async def end_turn(agent, **fields):
    """End a turn. Return the reminder that keeps it going, or "" if there is none."""
    await settled()
    answer = await agent.hook("Stop", **fields)
    return answer["hookSpecificOutput"]["additionalContext"] if answer else ""


async def stall(agent, **fields):
    """End a turn with a task still owed, and end it again after the reminder."""
    assert "You owe these tasks" in await end_turn(agent)
    assert await end_turn(agent, **fields) == ""


async def tick(*agents, seconds=30):
    """Let time pass, by default until a stall is reported, and have everyone act on what is due."""
    for step in (0, seconds):
        await settled()
        supervising.current.clock.advance(step)
        if step:
            await supervising.current.make_a_pass()
        for agent in agents:
            await settled()
            await agent.tools._context.agent._identity.try_to_write()
            agent.tools._context.agent.activity.check()
            agent.tools._context.agent.tracker.changed()
        await settled()
        await supervising.current.make_a_pass()
        await settled()


async def tick_until(holds, *agents):
    """Let time pass in small steps, for what also takes real time, as crossing a link does."""
    while not holds():
        await tick(*agents, seconds=1)
        await trio.sleep(0.05)


def rows(world):
    return [(row.kind, row.sender, row.why) for row in inbox_items(world.base)]


def states(world, room="general"):
    return [(task.state, task.holders) for task in task_lookup.every(world.base, room)]


def standings(world):
    """Return each holder's standing, as in `working`, `waiting web` or `stalled idle`."""
    standings = read_standings(world.base)
    return {
        holder: " ".join([each.standing, *([each.why] if each.why else each.on)])
        for task in standings.facts.tasks
        for holder, each in standings.of_task(task).items()
    }
