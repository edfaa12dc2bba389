"""The part of `setup` that offers a desktop notification as the `alert_command`."""

import json
import os
import shutil

import click

from agent_rooms.cli.common import report
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hosts.files import read, rewrite
from agent_rooms.settings import top_folder

_APPLE_SCRIPT = (
    "on run argv",
    "display notification (item 2 of argv) with title (item 1 of argv)",
    "end run",
)
_COMMANDS = (
    ["notify-send", "--"],
    ["osascript", *(word for line in _APPLE_SCRIPT for word in ("-e", line))],
)


def offer_alerts(*, may_ask: bool) -> None:
    """Ask whether to add the setting. Where no question may be asked, only name it."""
    try:
        _offer(may_ask=may_ask)
    except click.Abort:
        report("\nalert_command was not added.")
    except (UserError, OSError) as error:
        report(f"alert_command was not added. {explain(error)}")


def _offer(*, may_ask: bool) -> None:
    command = next((words for words in _COMMANDS if shutil.which(words[0])), None)
    path = top_folder(os.environ) / "config.toml"
    # A line that sets it to nothing, or is commented out, is a choice already made.
    if (
        command is None
        or b"alert" in read(path).lower()
        or "AGENT_ROOMS_ALERT_COMMAND" in os.environ
    ):
        return
    line = f"alert_command = {json.dumps(command)}"
    if not may_ask or not os.isatty(0):
        report(f"To be notified when something needs you, add this to {path}:\n  {line}")
    elif click.confirm(f"Notify you with {command[0]} when something needs you?", default=True):
        rewrite(path, b"\n".join(filter(None, [read(path).rstrip(), line.encode()])) + b"\n")
        report(f"Added alert_command to {path}.")
