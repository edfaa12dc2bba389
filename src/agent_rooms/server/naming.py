"""How a session gets its name.

The model calls `register_name`, or the server registers for it: at launch, on resume, or when the
user types `/rooms:join`.
"""

from attrs import frozen

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import parse_name, parse_room, parties, split_list
from agent_rooms.server import guide, results
from agent_rooms.server.tool import Context, Tool
from agent_rooms.session.registration import Registration
from agent_rooms.tasks import task_words


def _rooms(typed: str, name: str) -> list[str]:
    """Parse the rooms to join. Direct conversations need no joining."""
    rooms = [parse_room(word, name) for word in split_list(typed)]
    return [room for room in rooms if not parties(room)]


def _warnings(context: Context, registration: Registration | None) -> list[str]:
    """Return warnings for the model, and tell the user if the name changed repository."""
    if registration and registration.elsewhere:
        context.session.for_the_user.append(
            guide.name_moved(context.agent.name, registration.elsewhere)
        )
        used = results.used_elsewhere(
            context.agent.name, registration.elsewhere, registration.missed.more
        )
        return [used, *context.warnings]
    if registration and registration.is_recovered:
        return [results.RECOVERED, *context.warnings]
    return list(context.warnings)


async def _tasks_left_behind(context: Context, new_name: str) -> list[str]:
    agent = context.session.agent
    if agent is None or agent.name == new_name:
        return []
    return task_words.left_with_the_old_name(agent.name, await agent.tracker.tasks(), now())


@frozen
class RegisterName(Tool):
    always_load = True
    for_subagents = False
    name: str
    rename: bool = False
    code: str | None = None
    join: tuple[str, ...] = ()

    async def run(self, context: Context) -> str:
        route, name = context.route, parse_name(self.name)
        rooms = _rooms(" ".join(self.join), name)
        confirmed = self.code is not None and route.finish_check(self.code)
        left_behind = await _tasks_left_behind(context, name)
        registration = await context.session.register(name, rooms, route, rename=self.rename)
        agent = context.agent
        if registration:
            agent.mark_announced(registration)
        agent.pin_delivery.forget()
        await agent.check_route()
        await route.start_check(name)
        parts = [results.registered(name, agent.rooms, again=registration is None)]
        parts += _warnings(context, registration)
        if self.code is not None:
            parts.append(results.CHANNEL_CONFIRMED if confirmed else results.WRONG_CODE)
        parts.append(results.how_reached(route.reach, route.host.advice(name)))
        if not route.host.reads_instructions:
            parts.append(guide.RULES)
        if registration and registration.missed.newest:
            parts.append(results.missed(registration.missed, name, now()))
        parts += task_words.overview(await agent.tracker.tasks(are_shown=True), name, now())
        return "\n".join([*parts, *left_behind])


async def auto_register(
    context: Context, typed: str, join: str = "", *, in_turn: bool = False
) -> list[str]:
    """Register without a tool call, and return the lines to tell the model.

    This costs no turn, unless mentions or tasks are waiting. With `in_turn`, the lines go into a
    running turn, so the tasks that they list need no wake-up.
    """
    name = parse_name(typed)
    left_behind = await _tasks_left_behind(context, name)
    registration = await context.session.register(
        name, _rooms(join, name), context.route, rename=True
    )
    if registration:
        context.agent.catch_up()
    await context.agent.check_route()
    return [
        *await introduction(context, in_turn=in_turn),
        *_warnings(context, registration),
        *left_behind,
    ]


async def restore_name(context: Context, *, in_turn: bool = False) -> list[str]:
    """Take the launch name, or else the session's last. Return [] if no name was taken."""
    session, host = context.session, context.route.host
    name = context.launch_name
    try:
        if name:
            name = parse_name(name)
        elif host.session and (record := await session.record_of(host.session)):
            name = record.name
            if host.session not in record.sessions:
                raise UserError(guide.name_went_to_another(name, record.project))
        else:
            return []
        return await auto_register(context, name, context.launch_rooms, in_turn=in_turn)
    except (UserError, OSError) as problem:
        session.deny(name, problem)
        return []


async def introduction(context: Context, *, in_turn: bool = False) -> list[str]:
    agent, route = context.agent, context.route
    how = results.how_reached(route.reach, route.host.advice(agent.name))
    who = f"{results.registered(agent.name, agent.rooms)} {how}"
    return [
        who,
        *task_words.overview(await agent.tracker.tasks(are_shown=in_turn), agent.name, now()),
    ]
