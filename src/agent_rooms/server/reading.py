"""Read-only tools, which work without a name."""

from collections.abc import Callable
from itertools import islice

import trio
from attrs import frozen

from agent_rooms.bridge import machines
from agent_rooms.clock import now
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import visible_to
from agent_rooms.messages.quoting import BUDGET
from agent_rooms.server import listings, results
from agent_rooms.server.tool import Context, Tool
from agent_rooms.session import roster
from agent_rooms.tasks import task_words

MAX_FOUND = 20


def _rooms(context: Context, typed: str | None) -> list[str]:
    base = context.session.base
    if typed:
        return [roster.existing_room(base, context.room(typed))]
    return [room for room in base.room_names() if visible_to(room, context.session.name)]


def _is_shown(context: Context) -> Callable[[Message], bool]:
    return lambda message: message.is_shown_to(context.session.name)


@frozen
class ReadHistory(Tool):
    read_only = always_load = True
    room: str
    count: int = history.DEFAULT_COUNT
    before: int | None = None

    async def run(self, context: Context) -> str:
        session, room = context.session, context.room(self.room)
        roster.existing_room(session.base, room)
        count = min(self.count, history.MAX_COUNT)
        page = await trio.to_thread.run_sync(
            history.read_page, session.base, room, count, self.before, BUDGET, _is_shown(context)
        )
        parts = [listings.history(page, room, session.name, now())]
        if (agent := session.agent) and not context.call.by_subagent:
            passed = await agent.read(page, context.call)
            parts += results.in_full(passed.in_full, agent.name, now())
            parts += results.by_number(passed.by_number, agent.name)
        return "\n".join(parts)


@frozen
class ListRooms(Tool):
    read_only = True

    async def run(self, context: Context) -> str:
        agent, you = context.session.agent, context.session.name
        views = await trio.to_thread.run_sync(roster.rooms, context.session.base)
        mine = await agent.mailbox.unread_counts() if agent else {}
        return listings.rooms(
            [view for view in views if visible_to(view.room, you)], mine, you, now()
        )


@frozen
class ListAgents(Tool):
    read_only = True

    async def run(self, context: Context) -> str:
        base = context.session.base

        def describe() -> str:
            offline = roster.offline_names(base)
            many = len(offline) > listings.OFFLINE_LISTED
            views = roster.agents_with_unanswered(base, live_only=many)
            views += machines.remote_agents(base)
            return listings.agents(views, offline if many else [], context.session.name, now())

        return await trio.to_thread.run_sync(describe)


@frozen
class ListTasks(Tool):
    read_only = True
    room: str | None = None

    async def run(self, context: Context) -> str:
        base = context.session.base

        def describe() -> str:
            from agent_rooms.tasks.facts import read_standings  # Not needed to list the tools.

            standings, rooms = read_standings(base), set(_rooms(context, self.room))
            tasks = [task for task in standings.facts.tasks if task.message.room in rooms]
            return task_words.listing(tasks, standings, context.session.name, now())

        return await trio.to_thread.run_sync(describe)


@frozen
class SearchMessages(Tool):
    read_only = True
    query: str
    room: str | None = None

    async def run(self, context: Context) -> str:
        def describe() -> str:
            rooms, check = _rooms(context, self.room), trio.from_thread.check_cancelled
            matches = history.search(context.session.base, rooms, self.query, check=check)
            found = list(islice(filter(_is_shown(context), matches), MAX_FOUND + 1))
            you = context.session.name
            return listings.found(found[:MAX_FOUND], len(found) > MAX_FOUND, self.query, you, now())

        return await trio.to_thread.run_sync(describe)
