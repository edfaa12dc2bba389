"""The chat screen's layout and key handling."""

import asyncio
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

import trio
from attrs import evolve
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Footer, OptionList, Static

from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import one_line
from agent_rooms.frontend import controls, snapshot
from agent_rooms.frontend.snapshot import OtherSpace, Snapshot
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history, sending
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.names import (
    HUMAN,
    SCRIPT,
    label,
    parse_name,
    parse_room,
    parties,
    visible_to,
)
from agent_rooms.messages.reports import SendReport
from agent_rooms.session import roster
from agent_rooms.store.base import Base
from agent_rooms.supervisor import user_state
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.team import terminals
from agent_rooms.tui import actions, commands
from agent_rooms.tui.backend import Backend
from agent_rooms.tui.commands import Line
from agent_rooms.tui.composer import Composer
from agent_rooms.tui.listing import Listing
from agent_rooms.tui.sidebar import Sidebar, Target
from agent_rooms.tui.transcript import Notes, Transcript

# Messages that arrive within this time are drawn together.
_FRAME_SECONDS = 0.03
# How many of the user's newest messages show receipts.
_RECEIPTS = 10
_STANDINGS_SECONDS = 15
_INPUT_EVENTS = (
    events.Key,
    events.Paste,
    events.MouseDown,
    events.MouseScrollDown,
    events.MouseScrollUp,
)
_HINTS = {
    "question": "A question for you: answer it, or /dismiss.",
    "task": "Your task: /done {seq} RESULT, or /drop {seq}.",
    "result": "A result of your task. /dismiss when you have read it.",
    "stalled": "{sender} is stalled ({why}): write to it, /assign {seq} NAME, or /drop {seq}.",
    "retrying": "{sender} is being retried ({why}): wait, /assign {seq} NAME, or /drop {seq}.",
    "check": "{sender}'s check keeps failing. /done {seq} NOTE accepts the work, "
    "/assign {seq} NAME has it tried again, and /drop {seq} cancels it.",
    "gave_up": "{sender} gave up its part. /assign {seq} NAME hands it on, "
    "/done {seq} NOTE goes on without it, and /drop {seq} cancels what is queued.",
    "stopped": "This chain was stopped: write here, or /resume.",
}


class ChatApp(App[str]):
    """The chat screen. If it exits because of an error, `run` returns the reason."""

    TITLE = "agent-rooms"
    CSS_PATH = Path(__file__).with_name("app.tcss")
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (60, "wide")]  # noqa: RUF012
    # These only label the footer and handle clicks on it. Key presses go from the composer to
    # `_intercept`, which keeps them in order with typed text.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+g", "key('ctrl+g')", "needs you"),
        Binding("ctrl+n", "key('ctrl+n')", "next room"),
        # `check_action` shows one of these two at a time.
        Binding("ctrl+s", "pause_all", "pause all"),
        Binding("ctrl+s", "resume_all", "resume all"),
        Binding("f1", "key('f1')", "help"),
        Binding("ctrl+q", "quit", "quit", priority=True),
    ]

    def __init__(self, base: Base, room: str | None) -> None:
        super().__init__()
        self._base = base
        self._backend = Backend(base, self)
        self.snapshot = snapshot.take(base)
        named = [view for view in self.snapshot.rooms.values() if not parties(view.room)]
        busiest = max(named, key=lambda view: view.last_ts or "", default=None)
        self.room = room or (busiest.room if busiest else "general")
        self._opening_item = next(
            (item for item in self.snapshot.inbox_items if item.room and not room), None
        )
        # Unsent text in each room except the open one.
        self._unsent: dict[str, str] = {}
        # The selected inbox item in each room, until it leaves the inbox.
        self._current_items: dict[str, InboxItem] = {}
        self._last_item: InboxItem | None = None
        # The keys of the inbox items already shown. Any other item rings the bell.
        self._announced = {item.key for item in self.snapshot.inbox_items}
        self._other_spaces: Sequence[OtherSpace] = ()
        self._arrived: list[Message] = []
        self._notice_text = self._warnings = ""
        self._footer_offers_resume = controls.is_all_paused(base)
        self.transcript = Transcript(base, self.room)
        self.composer = Composer(self._intercept, self._choices)
        self.sidebar = Sidebar(self._go_to)
        self.listing = Listing()
        self.pin = Static(id="pin")
        self.notice = Static(id="notice")

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield self.sidebar
            yield Vertical(self.pin, self.transcript, self.listing, self.notice, self.composer)
        yield Footer()

    def on_mount(self) -> None:
        self._standings_timer = self.set_interval(_STANDINGS_SECONDS, self._refresh_standings)
        self._backend.start()
        if self._opening_item:
            self._go_to(self._opening_item)
        else:
            self._open(self.room)
        self.composer.focus()
        self.set_interval(60, self._draw)  # Updates the ages without reading files.

    async def on_unmount(self) -> None:
        await self._backend.stop()

    # The `backend.Screen` protocol.

    def message_arrived(self, message: Message) -> None:
        if not self._arrived and self.is_running:
            self.set_timer(_FRAME_SECONDS, self._draw_arrivals)
        self._arrived.append(message)

    def own_messages(self) -> Sequence[Message]:
        """Return the user's newest messages with mentions, for which receipts are shown."""
        own = [m for m in self.transcript.messages if m.author == HUMAN and m.mentions]
        return own[-_RECEIPTS:]

    def snapshot_read(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._current_items = {
            room: item for room, item in self._current_items.items() if item in snapshot.inbox_items
        }
        if fresh := {item.key for item in snapshot.inbox_items} - self._announced:
            self._announced |= fresh
            self.call_later(self.bell)
        self.call_later(self._standings_timer.reset)
        self.call_later(self._draw_snapshot)

    def other_spaces_read(self, spaces: Sequence[OtherSpace]) -> None:
        if list(spaces) != list(self._other_spaces):
            self._other_spaces = spaces
            self.call_later(self._draw)

    def typed_draft(self) -> Draft | None:
        """Return the message that Enter would send now, if it would send one."""
        with suppress(UserError):
            line = self._parse(self.composer.text)
            room = parse_room(f"@{line.name}", HUMAN) if line.command == "dm" else self.room
            return actions.draft_of(room, line)
        return None

    def forecast_made(self, report: SendReport | str) -> None:
        """Show whom the typed message would wake. A string is the reason it cannot be sent."""
        if isinstance(report, str):
            self.composer.border_subtitle, self._warnings = "cannot be sent", report
        else:
            self.composer.border_subtitle = controls.describe_wakes(report)
            self._warnings = controls.describe_warnings(report)
        self.call_later(self._draw_composer)

    def show_notice(self, text: str, *, error: bool = False) -> None:
        """Show a notice above the composer, until the next key is pressed."""
        self._notice_text = text
        self.notice.set_class(error, "error")
        self.call_later(self._draw_composer)

    def backend_failed(self, reason: str) -> None:
        self.exit(reason)

    # User input.

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, _INPUT_EVENTS):
            if not self.screen_stack:
                return  # It was still queued when the app closed.
            self._backend.note_key()
            self.transcript.touched = time.monotonic()
            self.transcript.mark_read()
        await super().on_event(event)

    def on_app_focus(self) -> None:
        # No file changes when an agent is suspended, so check when the user returns.
        self._backend.refresh.request()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw_composer)  # The sidebar may have been shown or hidden.

    def on_text_area_changed(self) -> None:
        if not self.typed_draft():
            self.composer.border_subtitle = self._warnings = ""
        self._backend.forecast.request()
        self._draw_composer()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if message := self.listing.rows[event.option_index][1]:
            self._go_to(message)

    def action_key(self, key: str) -> None:
        self._intercept(key)

    def action_pause_all(self) -> None:
        self._intercept("ctrl+s")

    # A second name lets the footer give the same key a second label.
    action_resume_all = action_pause_all

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Tell Textual which bindings to show in the footer."""
        hidden = "pause_all" if self._footer_offers_resume else "resume_all"
        return action != hidden

    def _intercept(self, key: str) -> bool:
        """Handle a key that belongs to the screen. Return False to leave it to the composer."""
        composer, transcript, listing = self.composer, self.transcript, self.listing
        if self._notice_text:
            self.show_notice("")
        if not composer.text and listing.act_on_key(key):
            return True
        match key:
            case "enter" if composer.text.strip():
                self._run_line(composer.text, composer.take())
            case "enter":
                pass
            case "escape":
                if not listing.rows:
                    self._current_items.pop(self.room, None)
                listing.show("", ())
                self._draw()
                self._backend.forecast.request()
            case "ctrl+g":
                self._run_line("/next", "")
            case "ctrl+t":
                self._run_line("/attach", "")
            case "ctrl+n" | "ctrl+p":
                rooms = self.snapshot.room_names(self.room, *self._unsent)
                step = 1 if key == "ctrl+n" else -1
                self._open(rooms[(rooms.index(self.room) + step) % len(rooms)])
            case "pageup" | "pagedown":
                transcript.page(1 if key == "pagedown" else -1)
            case "end" if composer.cursor_at_end_of_line and not listing.rows:
                transcript.go_to_newest(all_read=True)
            case "home" if composer.cursor_at_start_of_line and not composer.text:
                transcript.go_to_unread()
            case "ctrl+o":
                transcript.fold_or_unfold(transcript.in_view())
            case "ctrl+s":
                self._queue_job(self._pause_or_resume_all)
            case "f1":
                self._run_line("/help", "")
            case _:
                return False
        return True

    async def _pause_or_resume_all(self, hub: HubClient) -> str:
        notice = await actions.pause_or_resume_all(hub)
        self.call_later(self._draw_footer)  # The next snapshot may be seconds away.
        return notice

    def _choices(self, left: str) -> tuple[str, Sequence[str]]:
        names = [agent.name for agent in self.snapshot.agents_for(self.room)]
        rooms = [label(room, HUMAN) for room in self.snapshot.room_names(self.room)]
        return commands.choices(left, names, rooms)

    def _question_answered_by(self, typed: str) -> InboxItem | None:
        """Return the selected question, unless `typed` starts with a mention or a command."""
        item = self._current_items.get(self.room)
        if not item or item.kind != "question" or not visible_to(self.room, HUMAN):
            return None
        if typed.lstrip().startswith("@") or commands.is_command(typed):
            return None
        return item

    def _parse(self, typed: str) -> Line:
        line, question = commands.parse(typed), self._question_answered_by(typed)
        return evolve(line, seq=question.seq) if question else line

    def _run_line(self, text: str, typed: str) -> None:
        """Run the command or send the message in `text`.

        On failure, `typed` is restored to the composer. It is empty for a key or a click.
        """
        try:
            line = self._parse(text)
            match line.command:
                case "join":
                    self._open(parse_room(line.room, HUMAN))
                case "dm":
                    room = parse_room(f"@{line.name}", HUMAN)
                    self._open(roster.existing_room(self._base, room))
                case "next":
                    self._go_to(self.snapshot.item_after(self._last_item))
                case "attach":
                    name = parse_name(line.name) if line.name else self._selected_agent()
                    self.run_worker(self._go_to_terminal(terminals.attach_argv(self._base, name)))
                case "dismiss":
                    self._dismiss(line.seq)
                case "who" | "tasks" | "search" | "help":
                    self._queue_job(lambda hub: self._show_listing(line), typed)
                case "pin" if not line.text.strip():
                    width = self.composer.size.width - 1
                    self.listing.show("/pin", actions.pin_rows(self._base, self.room, width))
                case "invite" | "kick" | "notify" | "pause" | "resume" | "pin" | "unpin":
                    room = self.room
                    self._queue_job(lambda hub: actions.run_admin_command(hub, room, line), typed)
                case "quit":
                    self.exit()
            if draft := actions.draft_of(self.room, line):
                self._send(draft, typed)
        except (UserError, OSError) as error:
            self._show_failure(error, self.room, typed)

    def _selected_agent(self) -> str:
        """Return the sender of the selected inbox item, or the agent of a direct conversation."""
        item = self._last_item
        if item and item in self.snapshot.inbox_items and item.room in (None, self.room):
            return item.sender
        if others := [name for name in parties(self.room) if name != HUMAN]:
            return others[0]
        raise UserError("No agent is selected. Click one in the sidebar, or write /attach NAME.")

    async def _go_to_terminal(self, command: list[str]) -> None:
        """Attach in a thread, because this process may be the hub and must keep serving."""
        try:
            with self.suspend() if "attach-session" in command else nullcontext():
                await asyncio.to_thread(terminals.go, command)
        except (UserError, OSError) as error:
            self.show_notice(explain(error), error=True)

    def _send(self, draft: Draft, typed: str) -> None:
        async def send(hub: HubClient) -> str:
            return controls.describe_sent(await sending.send(hub, draft))

        self.listing.show("", ())
        item = self._current_items.pop(self.room, None)
        if item and item.kind == "question" and item.seq == draft.reply_to:
            self._drop_item(item)
        # Answering an old question does not mean that the user has read what came after it.
        if not item or self.transcript.following:
            self.transcript.go_to_newest(all_read=not draft.reply_to)
        self._queue_job(send, typed)

    def _dismiss(self, seq: int | None) -> None:
        """Dismiss the inbox item at `seq`, or else the room's selected item or its only one."""
        items = self.snapshot.inbox_items
        here = [item for item in items if item.room == self.room and item.kind != "stopped"]
        if seq:
            chosen = [item for item in here if item.seq == seq]
        else:
            current = self._current_items.get(self.room)
            chosen = [item for item in here if item.seq == seq or item == current] or here
        if len({item.seq for item in chosen}) != 1:
            numbers = ", ".join(dict.fromkeys(str(item.seq) for item in here)) or "nothing"
            raise UserError(f"Write it as: /dismiss SEQ. What can be dismissed here: {numbers}.")
        keys = [item.key for item in here if item.seq == chosen[0].seq]
        dismiss = partial(user_state.dismiss, self._base, self.room, chosen[0].at, keys)
        self._drop_item(chosen[0])
        self._queue_job(lambda hub: trio.to_thread.run_sync(dismiss))
        self.show_notice(f"Dismissed [{chosen[0].seq}].")

    def _drop_item(self, handled: InboxItem) -> None:
        """Remove an inbox item now, so that keys typed before the next snapshot cannot reuse it.

        If the item still applies, as when the answer is rejected, that snapshot restores it.
        """
        remaining = [item for item in self.snapshot.inbox_items if item != handled]
        self.snapshot_read(evolve(self.snapshot, inbox_items=remaining))
        self._backend.refresh.request()

    async def _show_listing(self, line: Line) -> str:
        rows = await actions.listing(self._base, self.snapshot, line, self.composer.size.width - 2)
        self.call_later(self.listing.show, f"/{line.command} {line.text}", rows)
        return ""

    def _queue_job(
        self, job: Callable[[HubClient], Awaitable[str | None]], typed: str = ""
    ) -> None:
        """Run a job in the backend and show its result. If it fails, restore `typed`."""
        room = self.room

        async def guarded(hub: HubClient) -> None:
            try:
                if (notice := await job(hub)) is not None:
                    self.show_notice(notice)
            except (UserError, OSError) as error:
                self.call_later(self._show_failure, error, room, typed)

        self._backend.do(guarded)

    def _show_failure(self, error: UserError | OSError, room: str, typed: str) -> None:
        """Show the error, and restore the typed text in the room where it was typed."""
        self.show_notice(explain(error), error=True)
        if typed and room == self.room:
            self.composer.swap(f"{typed}\n{self.composer.text}".removesuffix("\n"))
        elif typed:
            self._unsent[room] = f"{typed}\n{self._unsent.get(room, '')}".removesuffix("\n")

    def _go_to(self, target: Target) -> None:
        if isinstance(target, str):
            self._run_line(target, "")
        elif isinstance(target, Message):
            self._open(target.room, target)
        elif isinstance(target, OtherSpace):
            command = f"AGENT_ROOMS_SPACE={shlex.quote(target.name)} agent-rooms chat"
            self.show_notice(f"Another space needs you. Open it with: {command}")
        else:
            self._last_item = target
            if target.room:
                self._current_items[target.room] = target
                self._open(target.room, history.message(self._base, target.room, target.seq))
            else:
                is_an_agent = target.sender != SCRIPT
                hint = "Ctrl-T goes to its terminal." if is_an_agent else f"Run: {target.command}"
                self.show_notice(f"{target.sender}: {target.text} {hint}")

    def _open(self, room: str, target: Message | None = None) -> None:
        """Show a room, at `target` if there is one. Each room keeps its own unsent text."""
        if room != self.room:
            if unsent := self.composer.swap(self._unsent.pop(room, "")):
                self._unsent[self.room] = unsent
            self.room = room
        self.listing.show("", ())
        self.transcript.open(room, target)
        self._draw_snapshot()
        self._backend.refresh.request()

    # Drawing.

    def _refresh_standings(self) -> None:
        """Refresh while a task is open or an agent is blocked: time alone can cause a stall."""
        if self.snapshot.tasks or any(agent.stuck for agent in self.snapshot.agents):
            self._backend.refresh.request()

    def _draw_arrivals(self) -> None:
        arrived, self._arrived = self._arrived, []
        if here := [message for message in arrived if message.room == self.room]:
            self.transcript.add(here)
            self._backend.refresh.request()

    def _draw(self) -> None:
        view = self.snapshot.rooms.get(self.room)
        item = self._current_items.get(self.room)
        self.sidebar.show(self.snapshot, self.room, item, self._unsent.keys(), self._other_spaces)
        pinned = self.snapshot.pins.get(self.room, "")
        self.pin.display = bool(pinned)
        _set_text(self.pin, Text.assemble(("pin ", "bold yellow"), one_line(pinned, 400)))
        paused = " (paused)" if view and view.paused else ""
        _set_title(self.transcript, label(self.room, HUMAN) + paused)
        self._draw_composer()

    def _draw_snapshot(self) -> None:
        self.transcript.annotate(Notes(self.snapshot, self.room))
        self._draw_footer()
        self._draw()

    def _draw_footer(self) -> None:
        """Label Ctrl-S from the pause file, since the snapshot may predate the last key press."""
        all_paused = controls.is_all_paused(self._base)
        if all_paused != self._footer_offers_resume:
            self._footer_offers_resume = all_paused
            self.refresh_bindings()

    def _draw_composer(self) -> None:
        """Draw the composer's title, and the most urgent notice or hint above it."""
        composer = self.composer
        question = self._question_answered_by(composer.text)
        title = f"reply to {question.sender} [{question.seq}] · Esc cancels" if question else ""
        _set_title(composer, one_line(title))
        options = composer.completions()
        command = commands.describe(composer.text)
        hint = "Tab: " + " ".join(options) if options else self._warnings or command
        if item := self._current_items.get(self.room):
            advice = _HINTS[str(item.why) if item.word == "undecided" else item.word]
            hint = hint or advice.format(seq=item.seq, sender=item.sender, why=item.cause)
        if self.snapshot.inbox_items and not self.sidebar.display:
            hint = hint or f"Needs you: {len(self.snapshot.inbox_items):,} (Ctrl-G)"
        outage = self.snapshot.outage and f"The link is down: {self.snapshot.outage}."
        _set_text(self.notice, Text(one_line(self._notice_text or hint or outage, 400)))


def _set_text(line: Static, text: Text) -> None:
    """Skip unchanged text, because an update makes Textual lay out the whole screen."""
    if line.content != text:
        line.update(text)


def _set_title(widget: Widget, title: str) -> None:
    """Skip an unchanged title, because setting it makes Textual redraw the whole widget."""
    if widget.border_title != (content := Content(title)).markup:
        widget.border_title = content
