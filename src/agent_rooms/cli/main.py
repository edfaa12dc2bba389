"""The command table, and how every command ends."""

import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from agent_rooms import __version__
from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.text import one_line

# Each command's module and summary. `--help` imports none of the modules.
_COMMANDS = {
    "setup": ("setup", "Register with Claude Code and add the crooms alias."),
    "doctor": ("doctor", "Find out why something is silent."),
    "chat": ("launch", "Open the full-screen client."),
    "send": ("talk", "Send a message."),
    "tail": ("talk", "Follow one room, or all of them."),
    "history": ("read", "Show a room's last messages."),
    "search": ("read", "Find messages, newest first."),
    "export": ("read", "Write a whole room as Markdown or JSON Lines."),
    "who": ("overview", "List the agents."),
    "rooms": ("overview", "List the rooms."),
    "status": ("overview", "Show the hub, pauses and stopped chains."),
    "pause": ("talk", "Hold wake-ups, in one room or in all."),
    "resume": ("talk", "Deliver what was held, and lift stopped chains."),
    "prune": ("prune", "Remove old messages and offline badges."),
    "demo": ("launch", "Watch three servers talk and survive a hub kill."),
    "serve": ("launch", "Run the MCP server on stdin and stdout."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, summary = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"agent_rooms.cli.{module}"), cmd_name)
        command.short_help = summary
        command.help = f"{summary}\n\n{command.help or ''}"
        gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(
    cls=_Commands, invoke_without_command=True, context_settings={"max_content_width": 100}
)
@click.version_option(__version__, prog_name="agent-rooms")
@click.pass_context
def program(context: click.Context) -> None:
    """Chat rooms for the coding agents on this machine, and for you."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def run(arguments: list[str]) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Every write is whole or absent: just stop.
    try:
        status = program.main(arguments, "agent-rooms", standalone_mode=False) or 0
        sys.stdout.flush()
    except click.Abort:
        status = _fail("No answer was given, so nothing was changed. Pass --yes to agree.", 1)
    except BrokenPipeError:
        status = 0
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except (Refusal, OSError) as error:
        status = _fail(explain(error), 1)
    # Everything is flushed, and the interpreter's teardown would only keep a script waiting.
    os._exit(status)


def _fail(cause: str, status: int) -> int:
    print(f"agent-rooms: {one_line(cause, 1000)}", file=sys.stderr, flush=True)
    return status
