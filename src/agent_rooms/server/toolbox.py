"""The table of tools, and the steps common to every call."""

import json
import logging
from collections.abc import Mapping
from contextvars import ContextVar

import trio
from attrs import evolve

from agent_rooms import settings as configured
from agent_rooms.clock import now
from agent_rooms.common.convert import Data, load_typed
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import well_formed
from agent_rooms.delivery import pushes
from agent_rooms.delivery.call import Call
from agent_rooms.delivery.route import Notifier, Route
from agent_rooms.hosts.known import recognise
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages.names import split_seqs
from agent_rooms.server import acting, guide, naming, reading, results
from agent_rooms.server.tool import Context, Tool, fields_of
from agent_rooms.session.agent_record import Origin
from agent_rooms.session.host import Caller, Host
from agent_rooms.session.session import Session
from agent_rooms.settings import Settings

log = logging.getLogger(__name__)

TOOLS: dict[str, type[Tool]] = {
    "register_name": naming.RegisterName,
    "join_room": acting.JoinRoom,
    "leave_room": acting.LeaveRoom,
    "send_message": acting.SendMessage,
    "read_history": reading.ReadHistory,
    "list_rooms": reading.ListRooms,
    "list_agents": reading.ListAgents,
    "list_tasks": reading.ListTasks,
    "clear_room": acting.ClearRoom,
    "wait_for_messages": acting.WaitForMessages,
    "search_messages": reading.SearchMessages,
    "set_status": acting.SetStatus,
}
HOOK = "hook"

_call_of_this_task: ContextVar[tuple[Session, Call]] = ContextVar("call")


class Toolbox:
    """One session's tools. The session starts at once, so it follows the hub before any call."""

    def __init__(
        self,
        hub: HubClient,
        settings: Settings,
        environ: Mapping[str, str],
        notify: Notifier,
        nursery: trio.Nursery,
    ) -> None:
        self._settings = settings
        self._environ = environ
        self._notify = notify
        origin = Origin(
            folder=configured.project_folder(environ),
            tmux_socket=environ.get("TMUX", "").rsplit(",", 2)[0],
            tmux_pane=environ.get("TMUX_PANE", ""),
        )
        session = Session(hub, settings, environ, origin, nursery)
        warning = configured.relative_folder_warning(environ)
        route = Route(settings.delivery, Host(), notify)
        self._context = Context(
            session,
            route,
            warnings=(f"{results.WARNING} {warning}",) if warning else (),
            launch_name=environ.get("AGENT_ROOMS_NAME", "").strip(),
            launch_rooms=environ.get("AGENT_ROOMS_JOIN", ""),
        )
        # If its host drops the instructions: what the first result adds to an introduction.
        self._after_introduction: list[str] = []
        nursery.start_soon(session.run)

    @property
    def host(self) -> Host:
        return self._context.route.host

    async def greet(self, client: str) -> str:
        """Recognise the host, restore the session's name, and return the instructions."""
        route = Route(self._settings.delivery, recognise(client, self._environ), self._notify)
        self._context = evolve(self._context, route=route)
        lines = await naming.restore_name(self._context)
        warnings = [line for line in lines if line.startswith(results.WARNING)]
        if lines and route.host.session:
            # A resumed conversation keeps its old instructions, so send changes as notes too.
            agent = self._context.agent
            if self._context.launch_name:
                agent.tell(pushes.you_are(agent.name))
            if warnings:
                agent.tell(pushes.from_us(warnings))
        if lines and not route.host.reads_instructions:
            self._after_introduction = [*warnings, guide.RULES]
        return guide.instructions(lines)

    def outdated(self) -> None:
        if agent := self._context.session.agent:
            agent.outdated()

    def ready(self) -> None:
        self._context.route.open.set()

    async def named(self) -> None:
        await self._context.session.has_had_a_name.wait()

    async def call(
        self, tool: str, arguments: Data, meta: Data, caller: Caller | None = None
    ) -> tuple[str, bool]:
        self.ready()
        if tool == HOOK:
            return json.dumps(await self._hook(arguments)), False
        call, failed = Call(by_subagent=caller is not None and caller.is_subagent), True
        # The result of `register_name` has those lines itself.
        is_introduced = call.by_subagent or TOOLS[tool] is naming.RegisterName
        parts: list[str] = []
        _call_of_this_task.set((self._context.session, call))
        route = self._context.route
        route.open_calls += 1
        try:
            if self._after_introduction and not is_introduced and self._context.session.agent:
                parts += [*await naming.introduction(self._context), *self._after_introduction]
            await self._run(TOOLS[tool], arguments, meta, caller, call, parts)
            failed = False
        except (UserError, OSError) as error:
            parts.append(explain(error))
        except Exception as error:
            log.exception("%s failed", tool)
            where = self._context.session.base.log
            parts.append(f"{tool} failed ({type(error).__name__}). Details are in {where}.")
        finally:
            route.open_calls -= 1
            self.ready()
        if not call.by_subagent and not (is_introduced and failed):
            self._after_introduction = []
        if unknown := sorted(
            arguments.keys() - {*fields_of(TOOLS[tool]), *self.host.own_arguments}
        ):
            parts.append(results.ignored(unknown))
        return well_formed("\n".join(parts)), failed

    @staticmethod
    def call_cancelled() -> None:
        session, call = _call_of_this_task.get((None, None))
        if session and call and session.agent:
            session.agent.mailbox.cancelled(call)

    async def _run(
        self,
        kind: type[Tool],
        arguments: Data,
        meta: Data,
        caller: Caller | None,
        call: Call,
        parts: list[str],
    ) -> None:
        """Run one tool. Result lines are appended to `parts`, so they survive an exception."""
        session, host = self._context.session, self._context.route.host
        known_session = host.session
        call.id = host.called(meta)  # On some hosts this also changes `host.session`.
        call.by_subagent |= host.is_by_a_subagent(call.id)
        # A window may hold several sessions. Wake-ups move to another only if it registers.
        registers = kind is naming.RegisterName and not call.by_subagent
        if caller and (registers or not host.session or not session.agent):
            host.session = caller.session
        context = evolve(self._context, call=call)
        await session.settle()
        is_new_session = host.session != known_session
        if is_new_session and session.agent:
            session.agent.in_session(host.session)
            session.agent.pin_delivery.forget()
        elif is_new_session and call.by_subagent:
            if lines := await naming.restore_name(context):
                context.agent.tell(pushes.from_us(lines))
        elif (is_new_session or session.may_ask_again()) and not registers and not call.by_subagent:
            # Hold pushes back until this call ends, since its result may show the same messages.
            context.route.open = trio.Event()
            parts += await naming.restore_name(context, in_turn=True)
        # Models often pass a string where the schema asks for a list.
        lists = {key: arguments.get(key) for key in ("join", "to")}
        arguments = arguments | {key: [v] for key, v in lists.items() if v and isinstance(v, str)}
        if type(after := arguments.get("after")) in (int, float, str):
            arguments["after"] = split_seqs(str(after))
        tool = load_typed(kind, arguments)
        if (subagent := call.by_subagent) and not tool.for_subagents:
            raise UserError(results.NOT_FOR_SUBAGENTS)
        if session.agent and not subagent:
            session.agent.mailbox.note_call()
            session.agent.tracker.note_call()
            session.agent.usage.note()
        parts.append(await tool.run(context))
        if (agent := session.agent) and not subagent and not tool.blocks:
            is_known = agent.activity.record.state is not None
            overdue = await agent.mailbox.overdue(call, is_in_a_known_turn=is_known)
            parts += results.overdue(overdue, agent.name, now())
        if agent and not subagent:
            parts += agent.pin_delivery.take_news()
        if agent and not tool.read_only:  # A read position may be written late.
            await agent.saved()

    async def _hook(self, arguments: Data) -> Data:
        """Answer a hook. Unknown events and errors get `{}`, so that the turn never fails."""
        try:
            return await self.host.answer_hook(arguments, self._context)
        except (UserError, OSError, ValueError) as problem:
            log.warning("ignored a hook: %s", problem)
        except Exception:
            log.exception("a hook failed")
        return {}
