"""Formatting an alert, and running the user's `alert_command` with it."""

import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL

import trio

from agent_rooms.common.text import one_line
from agent_rooms.messages.names import ALL, HUMAN, label
from agent_rooms.supervisor.inbox import InboxItem

log = logging.getLogger(__name__)

# Timeout in seconds: enough for a request to a push notification service on a slow network.
DEADLINE = 20.0
# How many items a merged alert quotes. It counts the rest.
_QUOTED = 10
_TITLES = {
    "result": "{sender} has a result",
    "abandoned": "{sender} is stalled ({why})",
    "stopped": "A chain was stopped",
    "blocked": "{sender} waits at its terminal",
    "limited": "{sender} is out of quota",
    "failed": "The turns of {sender} fail",
    "outdated": "{sender} needs a restart",
    "damaged": "A file is damaged",
}


def format_alert(items: Sequence[InboxItem]) -> tuple[str, str]:
    """Return a title and a body. Each has a fixed prefix, so neither is parsed as an option."""
    first = items[0]
    title = _TITLES.get(first.kind, "{sender} needs you").format(sender=first.sender, why=first.why)
    if len(items) > 1:
        title = f"{len(items)} messages need you"
    elif first.sender == ALL:
        title = "Nobody is taking a task"
    lines = [_line(item) for item in items[:_QUOTED]]
    if len(items) > _QUOTED:
        lines.append(f"And {len(items) - _QUOTED} more. Run: agent-rooms inbox")
    return f"agent-rooms: {one_line(title)}", "\n".join(lines)


def _line(item: InboxItem) -> str:
    where = f"{label(item.room, HUMAN)} {item.seq}" if item.room else item.kind
    return one_line(f"[{where}] {item.sender}: {item.gist}", 600)


async def run(command: Sequence[str], items: Sequence[InboxItem]) -> bool:
    """Raise one alert for these items, and return True if the command succeeded."""
    try:
        child = await trio.lowlevel.open_process(
            [*command, *format_alert(items)],
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        log.warning("alert_command could not be started: %s", error)
        return False
    try:
        with trio.move_on_after(DEADLINE):
            await child.wait()
    finally:
        if child.returncode is None:
            log.warning("alert_command was still running, and has been ended")
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            with trio.CancelScope(shield=True):
                await child.wait()
    if child.returncode:
        log.warning("an alert failed: %s ended with status %d", command[0], child.returncode)
    return not child.returncode
