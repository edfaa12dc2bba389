"""Carries out what a form on the page asks for, and returns the line to show."""

from typing import Literal

import trio
from attrs import evolve, frozen

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.frontend import controls
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history, sending
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.names import HUMAN, parse_room
from agent_rooms.rooms import admin
from agent_rooms.session import roster
from agent_rooms.session.approvals import Answer, Prompt
from agent_rooms.store.base import Base
from agent_rooms.supervisor import inbox, user_state
from agent_rooms.tasks import task_lookup
from agent_rooms.usage import budget
from agent_rooms.web.prompts import Prompts


@frozen(kw_only=True)
class Form:
    action: Literal[
        "send", "forecast", "read", "dismiss", "pause", "pause_now", "resume", "budget",
        "no_budget", "allow", "deny",
    ]  # fmt: skip
    room: str = ""
    text: str = ""
    step: Literal["", "new", "done", "dropped", "assign"] = ""
    to: str = ""
    # The message that it is about. A room that has been cleared uses a `seq` again, but no `at`.
    seq: int = 0
    at: int = 0
    # What the page showed: the key of the inbox item, and how many steps the task had.
    item: str = ""
    steps: int | None = None
    # The browser keeps these until it has a reply, so that a second attempt can be recognised.
    id: str = ""
    since: int = 0
    prompt: str = ""
    # What was chosen or typed for each of a prompt's questions.
    answers: tuple[tuple[str, ...], ...] = ()


class Actions:
    def __init__(self, hub: HubClient, prompts: Prompts) -> None:
        self._hub, self._base, self._prompts = hub, hub.base, prompts
        self._sending = trio.Lock()

    async def run(self, form: Form, *, may_answer: bool) -> str:
        hub, base = self._hub, self._base
        room = roster.existing_room(base, parse_room(form.room, HUMAN)) if form.room else None
        if form.action != "send":  # A send first looks for its earlier attempt.
            await trio.to_thread.run_sync(_check_is_current, base, room, form)
        match form.action:
            case "allow" | "deny" if may_answer:
                return await self._answer(form)
            case "allow" | "deny":
                raise UserError("Only a browser paired since web --approvals began can answer.")
            case "pause" | "resume":
                return await controls.set_paused(hub, room, form.action == "pause")
            case "pause_now":
                return await controls.pause_now(hub, room)
            case "budget":
                usd = budget.parse_amount(form.text)
                note = await admin.set_budget(hub, usd)
                return f"The budget is {budget.dollars(usd)} from now. {note}"
            case "no_budget":
                return f"There is no budget now. {await admin.set_budget(hub, None)}"
            case _ if room is None:
                raise UserError("The request names no room.")
            case "send":
                return await self._send(room, form)
            case "forecast":
                report = await trio.to_thread.run_sync(sending.forecast, base, _draft(room, form))
                return f"{controls.describe_wakes(report)}. {controls.describe_warnings(report)}"
            case "read":
                at = min(form.at, history.head(base, room))
                await trio.to_thread.run_sync(user_state.mark_read, base, room, at)
                return ""
            case "dismiss":
                await trio.to_thread.run_sync(user_state.dismiss, base, room, form.at, [form.item])
                return f"Dismissed [{form.seq}]."

    async def _send(self, room: str, form: Form) -> str:
        if not form.id:
            raise UserError("The request has no id.")
        async with self._sending:  # A second attempt must wait for the outcome of the first.
            if stored := await trio.to_thread.run_sync(_stored_copy, self._base, room, form):
                return f"It was already sent, as [{stored.seq}]."
            await trio.to_thread.run_sync(_check_is_current, self._base, room, form)
            return controls.describe_sent(await sending.send(self._hub, _draft(room, form)))

    async def _answer(self, form: Form) -> str:
        held = self._prompts.find(form.prompt)
        prompt, is_allowed = held.prompt, form.action == "allow"
        answers = _answers(prompt, form) if is_allowed else {}
        await self._prompts.answer(form.prompt, Answer(is_allowed, form.text.strip(), answers))
        if held.had_company:
            return f"Sent to {prompt.agent}. It does nothing if the terminal answered first."
        if not is_allowed:
            return f"Denied. {prompt.agent} is told so."
        return f"{'Answered' if answers else 'Allowed once'}. {prompt.agent} goes on."


def _answers(prompt: Prompt, form: Form) -> dict[str, str]:
    chosen = [", ".join(filter(None, map(str.strip, each))) for each in form.answers]
    if len(chosen) != len(prompt.questions) or not all(chosen):
        raise UserError("Answer each question first.")
    return {each.text: answer for each, answer in zip(prompt.questions, chosen, strict=True)}


def _draft(room: str, form: Form) -> Draft:
    if form.step == "assign" and not form.to:
        raise UserError("Choose who should get the task.")
    draft = controls.users_draft(room, form.text, form.step or None, form.seq or None, form.to)
    return evolve(draft, id=form.id)


def _stored_copy(base: Base, room: str, form: Form) -> Message | None:
    later = history.after(base, room, min(form.since, now()) - 1)
    return next((message for message in later if message.id == form.id), None)


def _check_is_current(base: Base, room: str | None, form: Form) -> None:
    """Refuse a form that was drawn before something that it is about changed."""
    about = history.message(base, room, form.seq) if room else None
    if form.seq and (about is None or about.at != form.at):
        raise UserError(f"Nothing was done: message {form.seq} has been removed from the room.")
    if form.item and all(item.key != form.item for item in inbox.inbox_items(base)):
        raise UserError("Nothing was done: that has been dealt with, and has left your inbox.")
    is_a_step = about is not None and about.step == "new" and form.steps is not None
    if about and is_a_step and len(task_lookup.task_of(base, about).steps) != form.steps:
        raise UserError(f"Nothing was done: task {form.seq} has just changed. Look at it again.")
