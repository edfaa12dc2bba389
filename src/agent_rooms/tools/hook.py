"""This is the one tool that the Claude Code plugin's hooks call. No model sees or calls it.

A hook gives "" for whatever it does not have. The answer is JSON in the form that hooks print.
"""

import os

from attrs import frozen

from agent_rooms.agent.agent import Agent
from agent_rooms.core.convert import Data
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.words import pushes, results, task_words
from agent_rooms.core.words.quoting import OUR_TAG
from agent_rooms.store.base import now
from agent_rooms.tools import naming
from agent_rooms.tools.tool import Context

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "UserPromptExpansion", "Stop", "StopFailure"),
    *("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure"),
)
_JOIN = "/rooms:join"
_OUT_OF_QUOTA = ("rate_limit", "billing_error")


@frozen
class Hook:
    """A hook is one event in the host's session, with the arguments that the plugin passes."""

    event: str
    session: str = ""
    # The prompt, a command's arguments, or why a turn failed.
    text: str = ""
    subagent: str = ""
    tool: str = ""
    call: str = ""
    file: str = ""
    notebook: str = ""
    cwd: str = ""

    async def answer(self, context: Context) -> Data:
        """Handle the event, and at a prompt add whatever the person has yet to be shown."""
        await self._follow_the_session(context)
        answer, session = await self._answer(context), context.session
        if self.event == "UserPromptSubmit" and session.for_the_person:
            if session.agent is None:
                answer = self._adding(pushes.from_us([session.why_nameless]))
            answer["systemMessage"], session.for_the_person = "\n".join(session.for_the_person), []
        return answer

    async def _follow_the_session(self, context: Context) -> None:
        """Notice a new session id or folder, and take back a name that is this session's."""
        host, session = context.route.host, context.session
        is_new = bool(self.session) and self.session != host.session
        host.session = self.session or host.session
        if agent := session.agent:
            if is_new:
                agent.in_session(self.session)
            if is_new and self.event != "SessionStart":
                # After /resume, the conversation may be one in which the model had another name.
                agent.tell(pushes.from_us(await naming.whereabouts(context)))
        elif is_new or (self.event == "UserPromptSubmit" and session.may_ask_again()):
            said = await naming.come_back(context)
            if said:
                context.agent.tell(pushes.from_us(said))
        # A subagent's folder is not recorded, since it may have a worktree of its own.
        if session.agent and os.path.isabs(self.cwd) and not self.subagent:
            session.agent.works_in(self.cwd)

    async def _answer(self, context: Context) -> Data:
        """Do what this kind of event calls for, and return the answer for the host."""
        if self.event == "UserPromptExpansion":
            return {"continue": False, "stopReason": await self._join(context)}
        if (agent := context.session.agent) is None or self.text.startswith(_JOIN):
            return {}
        self._record(agent)
        if self.event == "SessionStart":
            return self._adding(pushes.from_us(await naming.whereabouts(context)))
        if self.event == "UserPromptSubmit":
            is_our_post = agent.mailbox.prompt_reached_the_model(self.text)
            if is_our_post:
                return {}
            talk = await agent.mailbox.take_quiet_talk()
            along = [pushes.context(talk, agent.name, now())] if talk.total else []
            return self._adding("\n".join([*agent.mailbox.outbox.take_notes(), *along]))
        trusted = context.route.reach == "channel"
        if self.event == "Stop" and (owed := await agent.duties.turn_ended(trust_pushes=trusted)):
            agent.activity.set("working")
            # Like a `decision`, added context keeps the turn going, but it is not shown as an
            # error.
            return self._adding(task_words.reminder(owed, agent.name, now()))
        if self.event == "PostToolUse":
            agent.mailbox.result_reached_the_model(self.call)
        path = self.file or self.notebook
        return self._before_edit(agent, path) if self.event == "PreToolUse" and path else {}

    def _record(self, agent: Agent) -> None:
        """Record what the event says that the agent is doing."""
        if self.event == "PermissionRequest":
            agent.activity.set("blocked")
        elif self.subagent:  # It may be at work in the background, while the main agent is idle.
            agent.activity.set("working", only_if="blocked")
        elif self.event in ("Stop", "StopFailure"):
            agent.activity.set("limited" if self.text in _OUT_OF_QUOTA else "idle")
        elif self.event != "SessionStart":
            agent.activity.set("working")

    def _before_edit(self, agent: Agent, path: str) -> Data:
        """Warn of other agents' edits of a file, and refuse the edit if it is the very same file.

        A warning alone would reach the model only after the edit had been made.
        """
        collisions = agent.activity.about_to_edit(os.path.realpath(path))
        said = "\n".join(
            results.collision(each.agent, each.path, each.time, now(), same_file=each.same_file)
            for each in collisions
        )
        if not any(collision.same_file for collision in collisions):
            return self._adding(said)
        refusal = {"permissionDecision": "deny", "permissionDecisionReason": said}
        return {"hookSpecificOutput": {"hookEventName": self.event} | refusal}

    async def _join(self, context: Context) -> str:
        """Carry out `/rooms:join NAME [ROOM...]`, and return what the person is shown."""
        name, *rooms = naming.words(self.text) or [""]
        if not name:
            return f"Give a name, and any rooms: {_JOIN} backend general"
        try:
            said = await naming.take_unasked(context, name, " ".join(rooms))
        except (Refusal, OSError) as problem:
            return explain(problem)
        context.agent.tell(pushes.from_us(said))
        warnings = [line for line in said[1:] if not line.startswith(OUR_TAG)]
        return " ".join([results.now_named(context.agent.name, context.agent.rooms), *warnings])

    def _adding(self, text: str) -> Data:
        """Return the answer that adds `text`, if there is any, to the model's context."""
        added = {"hookEventName": self.event, "additionalContext": text}
        return {"hookSpecificOutput": added} if text else {}
