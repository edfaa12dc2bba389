"""The `setup` command plans every change to the hosts, asks once, and then applies them."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

import click

from agent_rooms.cli.common import report
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import one_line
from agent_rooms.hosts.claude.alias import SHELLS
from agent_rooms.hosts.declared import DEFAULT_HOST
from agent_rooms.hosts.files import Change, Plan, chain_plans, read, rewrite
from agent_rooms.hosts.installer import NAME, SETUP, Installer, Options
from agent_rooms.hosts.known import installers
from agent_rooms.session import agent_records
from agent_rooms.settings import (
    DEFAULT_SPACE,
    alert_command_of,
    project_folder,
    relative_folder_warning,
    spaces,
    top_folder,
)
from agent_rooms.store.base import Base, names_in
from agent_rooms.supervisor import alert_command, alerter

HOSTS = installers()
_APPLE_SCRIPT = (
    "on run argv",
    "display notification (item 2 of argv) with title (item 1 of argv)",
    "end run",
)
_ALERT_COMMANDS = (
    ["notify-send", "--"],
    ["osascript", *(word for line in _APPLE_SCRIPT for word in ("-e", line))],
)


def found_hosts() -> list[Installer]:
    """Return the installed hosts, or the default one if there are none."""
    return [host for host in HOSTS.values() if host.is_found()] or [HOSTS[DEFAULT_HOST]]


@click.command()
@click.option(
    "--host",
    "chosen",
    type=click.Choice(list(HOSTS), case_sensitive=False),
    multiple=True,
    help="Only this host. By default, every one that is found.",
)
@click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    show_default=True,
    help="All your projects, or this folder's .mcp.json.",
)
@click.option("--shell", type=click.Choice(SHELLS), help="By default, the one in $SHELL.")
@click.option("--no-allow", is_flag=True, help="Leave the hosts' permission rules alone.")
@click.option("--remove", is_flag=True, help="Undo it. Your rooms are kept.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
def setup(
    chosen: tuple[str, ...],
    scope: str,
    shell: str | None,
    no_allow: bool,
    remove: bool,
    yes: bool,
    dry_run: bool,
) -> None:
    """It lets each host call our tools without asking, and is safe to run again."""
    project_folder({})  # Raises if the working folder was deleted.
    options = Options(scope, shell, not no_allow, remove)
    # Setup fails unless these are registered. The fallback of `found_hosts` is optional.
    required: list[Installer] = [HOSTS[name] for name in dict.fromkeys(chosen)]
    required = required or [host for host in HOSTS.values() if remove or host.is_found()]
    try:
        hosts = required or found_hosts()
        is_complete = _plan_and_apply(hosts, options, may_ask=not yes, dry_run=dry_run)
    finally:
        _list_sessions_to_restart()
    if dry_run:
        return
    if remove and not is_complete:
        raise UserError("Not everything was removed. The lines above say what is left.")
    if not remove and (missing := [h.title for h in required if not _is_registered(h, scope)]):
        raise UserError(f"The server is not registered in {' or '.join(missing)}.")


def _plan_and_apply(
    hosts: list[Installer], options: Options, *, may_ask: bool, dry_run: bool
) -> bool:
    """Make every change that can be made, and return True if nothing is left for the user."""
    top, remove, plans = Base(top_folder(os.environ)), options.remove, {}
    if not remove:
        _refuse_a_cached_copy()
        # The settings come first, because a host that is being set up may start a server.
        plans["Rooms"] = _plan_settings(top)
    plans |= {host.title: host.plan(options) for host in hosts}
    steps = [(title, step) for title, plan in plans.items() for step in chain_plans(plan)]
    changes = [(title, step) for title, step in steps if isinstance(step, Change)]
    notes = [step for _, step in steps if isinstance(step, str)]

    if changes:
        report("This would:" if dry_run else "This will:")
    for title, change in changes:
        report(f"  - {title}: {change.description}")
    is_applied = bool(changes) and not dry_run
    if is_applied:
        if may_ask and not click.confirm("Go ahead?", default=True):
            raise UserError("Nothing was changed.")
        notes += _apply([change for _, change in changes])
    # In a dry run with changes, the checks would only report what those changes would fix.
    if not remove and (is_applied or not changes):
        notes = [problem for host in hosts for problem in _problems(host, notes)] + notes
    if is_applied:
        report("Done, except:" if notes else "Done.")
        if not remove and not notes:
            programs = " or ".join(host.program for host in hosts)
            report(f'Start {programs} and say: "you are backend, join #general".')
    if not notes and not changes:
        report("Nothing needs to change.")
    for note in dict.fromkeys(notes):
        report(note)
    if remove:
        rooms = f"your rooms and settings, in {top.path}, and " if top.path.exists() else ""
        report(f"This leaves {rooms}the program itself, in {sys.prefix}.")
    else:
        _offer_alerts(may_ask=may_ask and not dry_run)
    return not notes


def _apply(changes: list[Change]) -> list[str]:
    """Apply the changes, and return a note for each one that failed and must be made by hand."""
    left = []
    for change in changes:
        try:
            change.apply()
        except (UserError, OSError) as error:
            cause = explain(error).rstrip(".\n")
            left.append(f"Could not {change.description}\n{cause}. {change.by_hand}".rstrip())
    return left


def _list_sessions_to_restart() -> None:
    """List the live sessions, in every space, that an earlier release started."""
    lines: list[str] = []
    for space, path in spaces(os.environ).items():
        where = "" if space == DEFAULT_SPACE else f" (space {space})"
        with suppress(OSError):
            old = (record for record in agent_records.read_live(Base(path)) if record.needs_restart)
            lines += (
                one_line(f"{record.name}{where}, in {record.project}", 1000) for record in old
            )
    if lines:
        report("Restart these sessions. They run an earlier version, and cannot send or be woken:")
        for line in sorted(lines):
            report(f"  - {line}")
        report("Sessions that have no name yet need a restart too.")


def _is_registered(host: Installer, scope: str) -> bool:
    with suppress(UserError, OSError):  # A note has already said why its file cannot be read.
        return host.is_registered(scope)
    return False


def _problems(host: Installer, notes: list[str]) -> list[str]:
    """Return `doctor`'s warnings and failures for a host, except those already in `notes`."""
    problems = []
    for name, check in host.checks().items():
        try:
            texts = [text for level, text in check() if level != "ok"]
        except (UserError, OSError) as error:
            texts = [explain(error)]
        label = host.title if name == host.title else f"{host.title}, {name}"
        for text in texts:
            # If a change failed, its note is more useful than the advice to run setup again.
            if not any(text in note or text.endswith(SETUP) for note in notes):
                problems.append(f"{label}: {text}")
    return problems


def _plan_settings(top: Base) -> Plan:
    """Plan the first `config.toml`, which lets only mentions wake agents.

    Only a new folder gets it, so that existing agents keep their behaviour.
    """
    if warning := relative_folder_warning(os.environ):
        yield warning
    elif set(names_in(top.path)) <= {top.log.name}:
        path, line = top.path / "config.toml", 'notify = "mentions"'
        yield Change(
            f"write {line} to {path}, so that only a mention wakes an agent",
            lambda: top.replace(path, f"{line}\n".encode()),
            "Run: agent-rooms doctor",
        )


def _refuse_a_cached_copy() -> None:
    """Raise if this program runs from a cache, as under `uvx` or `pipx run`.

    Hosts store the program's path, and would lose the server when the cache is emptied.
    """
    if any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).parents):
        origin = json.loads(distribution(NAME).read_text("direct_url.json") or "{}")
        source = ("git+" if "vcs_info" in origin else "") + origin.get("url", "PATH_OR_GIT_URL")
        raise UserError(
            "This copy is in a cache, which may be emptied. Install it permanently, "
            f"and run setup again: uv tool install {shlex.quote(source)}"
        )


def _offer_alerts(*, may_ask: bool) -> None:
    """Offer desktop notifications as the `alert_command`, and then a test of whichever is set."""
    may_ask, top = may_ask and os.isatty(0), top_folder(os.environ)
    was_set = bool(alert_command_of(top))
    try:
        _offer_alert_command(may_ask=may_ask)
    except click.Abort:
        report("\nalert_command was not added.")
    except (UserError, OSError) as error:
        report(f"alert_command was not added. {explain(error)}")
    if may_ask and (command := alert_command_of(top)):
        _offer_a_test_alert(command, default=not was_set)


def _offer_a_test_alert(command: Sequence[str], *, default: bool) -> None:
    try:
        if click.confirm(f"Send a test alert with {command[0]}?", default=default):
            alert_command.send_test(command)
            alerter.forget_failure(Base(top_folder(os.environ)))
            report("Sent. If you did not get it, check your notification settings.")
    except click.Abort:
        report("\nNo test alert was sent.")
    except (UserError, OSError) as error:
        report(f"The test alert failed. {explain(error)}")
        report("To try again, run: agent-rooms doctor --alert")


def _offer_alert_command(*, may_ask: bool) -> None:
    command = next((words for words in _ALERT_COMMANDS if shutil.which(words[0])), None)
    path = top_folder(os.environ) / "config.toml"
    # An empty or commented-out setting means that the user has already decided.
    if (
        command is None
        or b"alert" in read(path).lower()
        or "AGENT_ROOMS_ALERT_COMMAND" in os.environ
    ):
        return
    line = f"alert_command = {json.dumps(command)}"
    if not may_ask:
        report(f"To be notified when something needs you, add this to {path}:\n  {line}")
    elif click.confirm(f"Notify you with {command[0]} when something needs you?", default=True):
        rewrite(path, b"\n".join(filter(None, [read(path).rstrip(), line.encode()])) + b"\n")
        report(f"Added alert_command to {path}.")
