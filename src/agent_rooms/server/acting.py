"""Tools that act as an agent, and so need a name."""

import trio
from attrs import frozen

from agent_rooms.bridge import machines
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.messages import history
from agent_rooms.messages.mentions import has_a_question
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import HUMAN
from agent_rooms.server import listings, results
from agent_rooms.server.tool import Context, Tool
from agent_rooms.session import roster
from agent_rooms.session.agent_record import Notify
from agent_rooms.tasks import task_words
from agent_rooms.tasks.task import Step


@frozen
class JoinRoom(Tool):
    for_subagents = False
    room: str
    notify: Notify | None = None

    async def run(self, context: Context) -> str:
        agent, base, room = context.agent, context.session.base, context.room(self.room)
        similar = await trio.to_thread.run_sync(roster.similar_if_new, base, room)
        notify = agent.join(room, self.notify)

        def describe() -> str:
            live, offline = roster.members(base, room)
            live += [view for view in machines.remote_agents(base) if room in view.rooms]
            others = [view for view in live if view.name != agent.name]
            newest = next(history.newest_first(base, room), None)
            return results.joined(room, notify, others, offline, newest, similar, now())

        return "\n".join([await trio.to_thread.run_sync(describe), *await _owed_in(context, room)])


async def _owed_in(context: Context, room: str) -> list[str]:
    """List the agent's tasks in a room. Those given before it joined are never pushed."""
    agent = context.agent
    owed = [
        task
        for task in await agent.tracker.tasks()
        if task.message.room == room and task.is_owed_by(agent.name)
    ]
    agent.tracker.mark_known(task.message for task in owed)
    return [task_words.owed(owed, agent.name, now())] if owed else []


@frozen
class LeaveRoom(Tool):
    for_subagents = False
    room: str

    async def run(self, context: Context) -> str:
        context.agent.leave(room := context.room(self.room))
        return results.left(room)


@frozen
class SendMessage(Tool):
    always_load = True
    room: str
    text: str
    reply_to: int | None = None
    wait: float = 0
    task: Step | None = None
    to: tuple[str, ...] = ()
    after: tuple[int, ...] = ()

    @property
    def blocks(self) -> bool:
        return self.wait > 0

    async def run(self, context: Context) -> str:
        agent, room = context.agent, context.room(self.room)
        wait = context.seconds("wait", self.wait)
        draft = Draft(room=room, text=self.text, reply_to=self.reply_to, mentions=self.to or None)
        try:
            sent = await agent.send(draft.as_step(self.task, self.after), wait, context.call)
        except UserError as refusal:
            if self.task != "taken" or context.call.by_subagent:
                raise
            others = await agent.still_open()
            agent.outbox.nudge()
            raise UserError("\n".join([str(refusal), *others])) from None
        report, task = sent.report, sent.task
        parts = [results.sent(report, joined=sent.joined)]
        # If this send started a queued task, report that before showing the task.
        along = results.in_full(sent.passed.in_full, agent.name, now())
        parts = parts + along if report.followers else along + parts
        parts += results.by_number(sent.passed.by_number, agent.name)
        parts += sent.still_open
        is_to_the_asker = task is not None and task.asker in report.message.mentions
        may_be_a_result = is_to_the_asker and not self.task and not has_a_question(self.text)
        if task and may_be_a_result and (task.is_owed_by(agent.name) or task.state == "open"):
            parts.append(task_words.still_owed(task.message))
        if sent.joined:
            parts += await _owed_in(context, room)
        is_only_an_answer = sent.replied and report.message.mentions == (sent.replied.author,)
        asks = self.task in ("new", "assign") or not (self.task or is_only_an_answer)
        is_heard = report.message.mentions and (report.woken or HUMAN in report.message.mentions)
        if wait:
            parts.append(results.answer(sent.answer, wait, agent.name, now()))
        elif is_heard and asks and not context.call.by_subagent:
            parts.append(
                results.after_asking(context.route.reach, context.route.host.how_to_be_woken)
            )
        return "\n".join(parts)


@frozen
class ClearRoom(Tool):
    destructive = True
    for_subagents = False
    room: str

    async def run(self, context: Context) -> str:
        agent, room = context.agent, context.room(self.room)
        plan = await agent.clear(room)
        cleared = results.cleared(room, agent.name, len(plan.files), len(plan.ended))
        return "\n".join([cleared, *plan.notes])


@frozen
class WaitForMessages(Tool):
    read_only = always_load = True
    for_subagents = False
    timeout: float | None = None
    skip: bool = False

    @property
    def blocks(self) -> bool:
        return True

    async def run(self, context: Context) -> str:
        agent, host = context.agent, context.route.host
        default = 0 if self.skip else host.default_wait
        seconds = context.seconds("timeout", default if self.timeout is None else self.timeout)
        parts = [results.skipped(await agent.mailbox.skip())] if self.skip else []
        unread = await agent.wait(seconds, context.call)
        parts.append(listings.unread(unread, agent.name, now()))
        return "\n".join([*parts, *agent.outbox.take_notes(), *host.after_wait(seconds)])


@frozen
class SetStatus(Tool):
    for_subagents = False
    text: str

    async def run(self, context: Context) -> str:
        return results.status_set(context.agent.set_status(self.text))
