"""Lists the commands, runs the chosen one, and turns errors into exit statuses."""

import gc
import inspect
import io
import os
import signal
import sys
from contextlib import suppress
from copy import copy
from importlib import import_module
from typing import NoReturn

import click

from agent_rooms import __version__
from agent_rooms.common.errors import SANDBOX_ERRORS, UserError, explain
from agent_rooms.common.text import one_line
from agent_rooms.hosts.declared import running_this_command
from agent_rooms.messages.names import did_you_mean, near

# Heading -> command -> (module, summary). With the summaries here, `--help` imports no command.
_GROUPS = {
    "Start here": {
        "setup": ("setup", "Connect the coding agents on this machine."),
        "chat": ("launch", "Open the chat screen."),
        "web": ("web", "Serve a page for your phone."),
        "inbox": ("inbox", "List what needs you."),
        "who": ("overview", "List the agents, and what each is doing."),
        "send": ("talk", "Send a message, or hand out a task."),
    },
    "A team in tmux": {
        "start": ("team", "Start an agent in a tmux window, or bring one back."),
        "up": ("team", "Bring back this repository's offline agents."),
        "attach": ("team", "Go to an agent's terminal."),
        "down": ("team", "End the agents launched by start or up."),
        "retire": ("retire", "Forget an agent, and remove its merged worktree."),
    },
    "Read": {
        "history": ("read", "Show the last messages."),
        "tail": ("talk", "Follow one room, or all of them."),
        "search": ("read", "Find messages, newest first."),
        "tasks": ("work", "List the tasks, or show one in full."),
        "receipts": ("work", "Show a message's delivery stage for each agent."),
        "rooms": ("overview", "List the rooms."),
        "export": ("read", "Write a whole room as Markdown or JSON Lines."),
    },
    "Control": {
        "pause": ("control", "Hold wake-ups, and with --now end running turns."),
        "resume": ("control", "Deliver what was held, and lift stopped chains."),
        "pin": ("control", "Give a room a standing note."),
        "check": ("check", "Set the command that must pass before a task is done."),
        "budget": ("budget", "Limit what the agents may spend, or show what is left."),
        "invite": ("control", "Put an agent in a room."),
        "kick": ("control", "Take an agent out of a room."),
        "notify": ("control", "Choose what wakes agents: all, or mentions."),
        "space": ("space", "Give this repository rooms and names of its own."),
    },
    "Maintenance": {
        "status": ("overview", "Show the hub, pauses and stopped chains."),
        "doctor": ("doctor", "Diagnose setup and delivery problems."),
        "archive": ("control", "Retire a room."),
        "prune": ("prune", "Remove old messages, offline agents and empty rooms."),
    },
    "Other machines": {
        "connect": ("machines", "Link this machine to your NATS server."),
        "share": ("machines", "Share a room with the other machines."),
        "unshare": ("machines", "Stop sharing a room."),
        "disconnect": ("machines", "Remove the link."),
        "bridge": ("machines", "Sync the shared rooms, with no session running."),
    },
    "For hosts and testing": {
        "wait": ("wait", "Exit when an agent has an unread mention."),
        "demo": ("launch", "Watch three servers share a job."),
        "serve": ("launch", "Run the MCP server on stdin and stdout."),
    },
}
_COMMANDS = {name: entry for group in _GROUPS.values() for name, entry in group.items()}


class _Commands(click.Group):
    """A click group that imports each command's module lazily."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if not ctx.resilient_parsing:
                ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(near(cmd_name, _COMMANDS))}")
            return None
        module, summary = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"agent_rooms.cli.{module}"), cmd_name)
        command.short_help = summary
        command.help = f"{summary}\n\n{inspect.cleandoc(command.help or '')}"
        gc.freeze()
        gc.set_threshold(20_000)  # The default of 700 slows a large read by a quarter.
        gc.enable()  # `__main__` turned the collector off, to make the imports faster.
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeated_options(command, arguments)
        return name, command, arguments

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, group in _GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, (_, text) in group.items()])


def _refuse_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """Reject two values for a single-valued option, because click would keep only the last.

    The arguments are parsed with a copy of the command whose options collect every value.
    """
    trial = copy(command)
    trial.params = list(map(copy, command.params))
    single = [
        option
        for option in trial.params
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
    ]
    for option in single:
        option.multiple = True
    context = click.Context(trial, resilient_parsing=True, **command.context_settings)
    given, _, _ = trial.make_parser(context).parse_args(list(arguments))
    for option in single:
        if len(values := set(given.get(str(option.name), ()))) > 1:
            raise click.UsageError(
                f"{option.opts[-1]} takes one value, and was given {len(values)}. Nothing was done."
            )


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
    """Run a command line, report any failure in one line, and end the process."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    # Files are written atomically, so Ctrl-C can end the process at once, with nothing to clean up.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        status = program.main(arguments, "agent-rooms", standalone_mode=False) or 0
        sys.stdout.flush()
    except click.Abort:
        status = _fail("No answer was given, so nothing was changed. Pass --yes to agree.", 1)
    except BrokenPipeError:
        status = 0
    except click.ClickException as error:
        status = _fail(error.format_message(), error.exit_code)
    except (UserError, OSError) as error:
        status = _fail(explain(error), 1)
    # Everything is flushed, so skip the interpreter's slow teardown.
    os._exit(status)


def _fail(cause: str, status: int) -> int:
    with suppress(OSError):
        sys.stdout.flush()
    line = with_sandbox_remedy(one_line(cause, 1500))
    print(f"agent-rooms: {line}", file=sys.stderr, flush=True)
    return status


def with_sandbox_remedy(cause: str) -> str:
    """Name the host's setting if an agent's command was denied access.

    This goes by the error's text, since tmux and git give us only that.
    """
    is_denied = any(os.strerror(number) in cause for number in SANDBOX_ERRORS)
    remedies = [h.sandbox_remedy for h in running_this_command(os.environ) if h.sandbox_remedy]
    if not is_denied or not remedies:
        return cause
    likely = [] if "a sandbox" in cause else ["The likely cause is a sandbox."]
    return " ".join([f"{cause.rstrip('.')}.", *likely, *remedies])
