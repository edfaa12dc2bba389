"""Formatting an alert, and running the user's `alert_command` with it."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from subprocess import DEVNULL

import trio

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line
from agent_rooms.messages.names import ALL, HUMAN, label
from agent_rooms.supervisor import supervision
from agent_rooms.supervisor.inbox import InboxItem

# Timeout in seconds: enough for a request to a push notification service on a slow network.
DEADLINE = 20.0
# How many items a merged alert quotes. It counts the rest.
_QUOTED = 10
_TITLES = {
    "result": "{sender} has a result",
    "stalled": "{sender} is stalled ({why})",
    "retrying": "{sender} is being retried ({why})",
    "undecided": "The task of {sender} needs a decision ({why})",
    "stopped": "A chain was stopped",
    "hung": "{sender} is hung",
    "blocked": "{sender} waits at its terminal",
    "limited": "{sender} is out of quota",
    "failed": "The turns of {sender} fail",
    "outdated": "{sender} needs a restart",
    "budget": "The budget is running out",
    "damaged": "A file is damaged",
}


def format_alert(items: Sequence[InboxItem], link: str = "", space: str = "") -> tuple[str, str]:
    """Return a title and a body. Each has a fixed prefix, so neither is parsed as an option."""
    first = items[0]
    title = _TITLES.get(first.word, "{sender} needs you").format(
        sender=first.sender, why=first.cause
    )
    if len(items) > 1:
        title = f"{len(items)} messages need you"
    elif first.gave_up:
        title = f"{first.sender} gave up"
    elif first.sender == ALL:
        title = "Nobody is taking a task"
    lines = [_line(item, with_kind=len(items) > 1) for item in items[:_QUOTED]]
    if len(items) > _QUOTED:
        lines.append(f"And {len(items) - _QUOTED} more. Run: agent-rooms inbox")
    title += f" (in {space})" if space else ""
    return f"agent-rooms: {one_line(title)}", "\n".join([*lines, link] if link else lines)


def _line(item: InboxItem, *, with_kind: bool) -> str:
    where = f"{label(item.room, HUMAN)} {item.seq}" if item.room else item.kind
    kind = f" ({item.cause or item.word})" if item.room and with_kind else ""
    return one_line(f"[{where}] {item.sender}{kind}: {item.gist}", 900)


async def run(command: Sequence[str], title: str, body: str, *, is_a_test: bool = False) -> None:
    """Raise one alert, or else `UserError`. A test shows the command's errors on our stderr."""
    try:
        child = await trio.lowlevel.open_process(
            [*command, title, body],
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=None if is_a_test else DEVNULL,
            env=supervision.environment(),
            cwd=supervision.working_folder(),
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise UserError(f"alert_command could not be started: {error}.") from None
    try:
        with trio.move_on_after(DEADLINE) as deadline:
            await child.wait()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            with trio.CancelScope(shield=True):
                await child.wait()
    if deadline.cancelled_caught:
        raise UserError(f"{command[0]} was still running after {DEADLINE:g} s, and has been ended.")
    if child.returncode:
        raise UserError(f"{command[0]} ended with status {child.returncode}.")


def send_test(command: Sequence[str]) -> None:
    """Run the command as the supervisor would, or raise `UserError` with why it failed."""
    body = "This is a test. An alert like this one comes when an agent needs you."
    trio.run(partial(run, command, "agent-rooms: Alerts work", body, is_a_test=True))
