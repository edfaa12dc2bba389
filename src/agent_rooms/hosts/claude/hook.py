"""The hidden tool that the Claude Code plugin's hooks call.

A hook passes "" for any missing field. The answer is JSON in Claude Code's hook output format.
"""

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from attrs import frozen

from agent_rooms.clock import now
from agent_rooms.common import frames
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError, explain
from agent_rooms.delivery import pushes
from agent_rooms.hosts.claude import permissions
from agent_rooms.hosts.claude.failures import failure_of
from agent_rooms.hosts.claude.transcript import Prompts
from agent_rooms.messages.names import split_list
from agent_rooms.messages.quoting import OUR_TAG
from agent_rooms.server import naming, results
from agent_rooms.server.tool import Context
from agent_rooms.session import approvals
from agent_rooms.session.agent_state import ActivityRecord

if TYPE_CHECKING:
    from agent_rooms.session.agent import Agent

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "UserPromptExpansion", "Stop", "StopFailure"),
    *("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure", "Interrupt"),
)
_JOIN = "/rooms:join"
_EDITING_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_JOB_ENDED = "<task-notification"
_ENDED = ("completed", "failed", "killed", "stopped", "cancelled")


@frozen
class Hook:
    """One hook event, with the arguments that `hooks.json` passes."""

    event: str
    session: str = ""
    # The prompt, a command's arguments, or why a turn failed.
    text: str = ""
    prompt_id: str = ""
    transcript: str = ""
    subagent: str = ""
    tool: str = ""
    call: str = ""
    command: str = ""
    file: str = ""
    notebook: str = ""
    cwd: str = ""
    # At the end of a turn: the last message or error, and the background jobs and timers as JSON.
    said: str = ""
    jobs: str = ""
    crons: str = ""
    # For `PermissionRequest`: the tool's arguments as JSON.
    input: str = ""

    @property
    def is_a_join(self) -> bool:
        return self.text.startswith(_JOIN)

    async def answer(self, context: Context, prompts: Prompts) -> Data:
        """Handle the event. On a prompt, also show the user any pending notices."""
        await self._track_session(context)
        answer, session = await self._answer(context, prompts), context.session
        if session.agent:
            self._record_progress(session.agent, answer)
            session.agent.usage.note()
            # An input that is too long for one line is missing, and so the page could not show it.
            if self.event == "PermissionRequest" and self.input:
                return await self._ask_the_page(context)
        if self.event == "UserPromptSubmit" and session.for_the_user:
            if session.agent is None:
                answer = self._add_context(pushes.from_us([session.why_nameless]))
            answer["systemMessage"], session.for_the_user = "\n".join(session.for_the_user), []
        return answer

    async def _ask_the_page(self, context: Context) -> Data:
        agent, arguments = context.agent, frames.parse(self.input)
        prompt = approvals.Prompt(
            agent=agent.name,
            by_subagent=bool(self.subagent),
            folder=self.cwd,
            tool=self.tool,
            arguments=arguments,
            questions=permissions.questions_of(self.tool, arguments),
        )
        main = _main_argument(*map(arguments.get, ("command", "file_path", "notebook_path")))
        is_open = agent.activity.watch_dialog(self.tool, main)
        answer = await approvals.ask(context.session.base, prompt, is_open)
        return permissions.hook_output(prompt, answer) if answer else {}

    async def _track_session(self, context: Context) -> None:
        host, session = context.route.host, context.session
        is_new = bool(self.session) and self.session != host.session
        host.session = self.session or host.session
        if agent := session.agent:
            if is_new:
                agent.in_session(self.session)
            if is_new and self.event != "SessionStart":
                # After /resume, the conversation may be one in which the model had another name.
                agent.tell(pushes.from_us(await naming.introduction(context)))
                agent.pin_delivery.forget()
        elif is_new or (self.event == "UserPromptSubmit" and session.may_ask_again()):
            said = await naming.restore_name(context, in_turn=self.event == "UserPromptSubmit")
            if said:
                context.agent.tell(pushes.from_us(said))
        # A subagent's folder is not recorded, since it may have a worktree of its own.
        if session.agent and os.path.isabs(self.cwd) and not self.subagent:
            session.agent.works_in(self.cwd)

    async def _answer(self, context: Context, prompts: Prompts) -> Data:
        if self.event == "UserPromptExpansion":
            return {"continue": False, "stopReason": await self._join(context)}
        if (agent := context.session.agent) is None or self.is_a_join:
            return {}
        # These two events depend on who began the turn, so they wait for the transcript.
        for time in await prompts.take_typed(wait=self.event in ("PreToolUse", "Stop")):
            agent.prompted(time)
        if self.event == "UserPromptSubmit":
            return self._add_context("\n".join(await self._prompted(agent, prompts)))
        if self.event == "Stop" and not self.subagent:
            # Like a `decision`, added context keeps the turn going, but is not shown as an error.
            return self._add_context("\n".join(await self._stopped(agent)))
        if self.event == "SessionStart":
            agent.pin_delivery.forget()
            lines = [*await naming.introduction(context), *agent.pin_delivery.take_news()]
            return self._add_context(pushes.from_us(lines))
        self._record_activity(agent)
        if self.event == "PostToolUse":
            agent.mailbox.result_reached_the_model(self.call)
        # The host ignores a stop after a failed call, so deny the next call instead.
        can_end = self.event in ("PreToolUse", "PostToolUse")
        if can_end:
            await agent.usage.settle()
        if can_end and (why := await agent.halt.ends_this_turn(is_subagent=bool(self.subagent))):
            why = pushes.from_us([why])
            denial = self._deny(why) if self.event == "PreToolUse" else {}
            return {"continue": False, "stopReason": why} | denial
        path = self.file or self.notebook
        is_an_edit = self.event == "PreToolUse" and self.tool in _EDITING_TOOLS
        return self._before_edit(agent, path) if is_an_edit and path else {}

    def _record_progress(self, agent: "Agent", answer: Data) -> None:
        progress = agent.activity.progress
        if not self.subagent:
            progress.transcript = self.transcript or progress.transcript
        is_denied = "permissionDecision" in answer.get("hookSpecificOutput", ())
        if self.event == "PreToolUse" and not is_denied:
            main = _main_argument(self.command, self.file, self.notebook)
            progress.call_began(self.call, self.tool, main)
        else:
            progress.call_ended(self.call)
        if self.subagent or agent.activity.record.state in ("working", "blocked"):
            progress.moved()

    async def _prompted(self, agent: "Agent", prompts: Prompts) -> list[str]:
        """Record that a prompt reached the model, and return the context to add to it."""
        agent.halt.turn_begins()
        if agent.mailbox.prompt_reached_the_model(self.text):
            agent.activity.update(agent.activity.record.turn_began(now(), by_user=False))
            return []
        # Take these before the turn begins: a deferred message would wake a working agent.
        deferred, talk = await agent.mailbox.take_prompt_context()
        record = agent.activity.record
        if self.text.startswith(_JOB_ENDED):
            record = record.got_news(now())
        prompts.add(self.prompt_id, self.text, now(), self.transcript)
        agent.activity.update(record.turn_began(now(), by_user=False))
        along = [pushes.context(talk, agent.name, now())] if talk.total else []
        return [*agent.outbox.take_notes(), *pushes.deferred(deferred, agent.name, now()), *along]

    async def _stopped(self, agent: "Agent") -> list[str]:
        ended = partial(
            ActivityRecord.turn_ended,
            now=now(),
            last_words=self.said,
            has_background_job=bool(_unfinished(self.crons) or _unfinished(self.jobs)),
            has_pending_wake_up=agent.outbox.has_waiting_post(),
        )
        return await agent.tracker.turn_ended(ended)

    def _record_activity(self, agent: "Agent") -> None:
        activity = agent.activity
        if self.event == "PermissionRequest":
            asks = permissions.in_one_line(self.tool, self.input)
            activity.update(activity.record.blocked(now(), asks))
            activity.blocked_subagent = self.subagent
        elif self.subagent:  # It may run in the background while the main agent is idle.
            if self.subagent == activity.blocked_subagent:
                activity.set("working", only_if="blocked")
            activity.update(activity.record.note_activity(now()))
        elif self.event == "StopFailure":
            failure = failure_of(self.text, self.said, now())
            activity.update(activity.record.turn_failed(now(), failure))
        elif self.event == "Interrupt":
            is_queued = agent.outbox.has_waiting_post()
            activity.update(activity.record.interrupted(now(), has_pending_wake_up=is_queued))
        elif activity.has_a_blocked_subagent():
            activity.update(activity.record.model_answered(now()))
        else:
            activity.update(activity.record.model_answered(now()).in_state("working", now()))

    def _before_edit(self, agent: "Agent", path: str) -> Data:
        """Warn of other agents' edits of a file, and deny the edit if it is the same copy.

        A warning alone would reach the model only after the edit had been made.
        """
        collisions = agent.activity.about_to_edit(os.path.realpath(path))
        said = "\n".join(
            results.collision(each.agent, each.path, each.time, now(), same_file=each.same_file)
            for each in collisions
        )
        if not any(collision.same_file for collision in collisions):
            return self._add_context(said)
        return self._deny(said)

    def _deny(self, why: str) -> Data:
        denial = {"permissionDecision": "deny", "permissionDecisionReason": why}
        return {"hookSpecificOutput": {"hookEventName": self.event} | denial}

    async def _join(self, context: Context) -> str:
        """Run `/rooms:join NAME [ROOM...]`, and return the text for the user."""
        name, *rooms = split_list(self.text) or [""]
        if not name:
            return f"Give a name, and any rooms: {_JOIN} backend general"
        try:
            said = await naming.auto_register(context, name, " ".join(rooms))
        except (UserError, OSError) as problem:
            return explain(problem)
        context.agent.tell(pushes.from_us(said))
        warnings = [line for line in said[1:] if not line.startswith(OUR_TAG)]
        return " ".join([results.now_named(context.agent.name, context.agent.rooms), *warnings])

    def _add_context(self, text: str) -> Data:
        added = {"hookEventName": self.event, "additionalContext": text}
        return {"hookSpecificOutput": added} if text else {}


def _main_argument(*candidates: object) -> str:
    return str(next(filter(None, candidates), ""))


def _unfinished(listed: str) -> list[Data]:
    """Parse a JSON list of background jobs or timers, dropping those that have ended."""
    with suppress(UserError):
        entries = frames.parse_any(listed)
        if isinstance(entries, list):
            return [e for e in entries if isinstance(e, dict) and e.get("status") not in _ENDED]
    return []
