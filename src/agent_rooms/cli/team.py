"""The `start`, `up`, `attach` and `down` commands run a team of agents in tmux."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import click
import trio
from attrs import define, evolve, field

from agent_rooms.cli import common
from agent_rooms.cli.main import with_sandbox_remedy
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import check_text, escape_controls, one_line
from agent_rooms.hosts.declared import DEFAULT_HOST
from agent_rooms.hosts.known import launchers
from agent_rooms.messages.names import (
    did_you_mean,
    near,
    parse_name,
    parse_room,
    parties,
    split_list,
)
from agent_rooms.server.listings import attach_command, left_in_git
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base
from agent_rooms.team import (
    caller,
    ending,
    first_task,
    started,
    starting,
    terminals,
    tmux,
    unmerged,
)
from agent_rooms.team import plan as planning
from agent_rooms.team.plan import Plan, StartOptions

_NO_TMUX = (
    "tmux is not on PATH, so nothing was started. Run each line above in a terminal of its own."
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Only print the shell lines.")


def _report(text: str) -> None:
    common.report(one_line(text, 2000))


@contextmanager
def team_lock(
    base: Base, if_interrupted: str = "No agent was left half started."
) -> Iterator[None]:
    """Serialise the commands that start or end agents, and let a signal run their cleanup."""
    lock = started.lock(base)
    if not lock.try_acquire():
        click.echo("agent-rooms: Waiting for another start, up, down or retire.", err=True)
        lock.acquire()
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise UserError(f"Interrupted. {if_interrupted}") from None
    finally:
        lock.release()


def parse_names(words: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(parse_name, split_list(" ".join(words)))))


def _start_or_print(base: Base, plan: Plan, *, only_print: bool) -> None:
    if only_print:
        first = evolve(plan, resumes=next(iter(plan.conversations()), ""))
        common.report("\n".join(map(escape_controls, first.shell_lines())))
        for note in plan.notes:
            click.echo(f"agent-rooms: {plan.name}: {one_line(note, 2000)}", err=True)
        return
    if common.sender_kind(0) != "human":
        starting.check_the_limit(base)
    _report(starting.start(base, plan))


@define
class _Outcome:
    """The names of the agents that are up, that wait at a dialog, and that failed."""

    up: list[str] = field(factory=list)
    waiting: list[str] = field(factory=list)
    failed: list[str] = field(factory=list)

    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        """Report a failure to start one agent, so that the others can still start."""
        try:
            yield
            self.up.append(name)
        except (UserError, OSError) as error:
            cause = with_sandbox_remedy(one_line(explain(error), 2000))
            click.echo(f"agent-rooms: {name}: {cause}", err=True)
            (self.waiting if isinstance(error, starting.AtADialog) else self.failed).append(name)

    def finish(self, *, only_print: bool, dry_run: bool) -> None:
        if self.up and only_print and not dry_run:
            raise UserError(_NO_TMUX)
        if self.up and not only_print:
            _suggest_attach(self.up[0])
        groups = {"Not started": self.failed, "Waiting for your answer": self.waiting}
        if problems := [f"{what}: {', '.join(names)}." for what, names in groups.items() if names]:
            raise UserError(" ".join(problems))


def _suggest_attach(name: str) -> None:
    if not tmux.current_socket():
        _report(f"It runs in a detached tmux session. To go there, run: {attach_command(name)}")


@click.command()
@click.argument(
    "words",
    metavar="NAME... [-- ARGS]",
    nargs=-1,
    required=True,
    shell_complete=common.complete_agent,
)
@click.option(
    "--host",
    type=click.Choice(list(launchers()), case_sensitive=False),
    help=f"By default its last one, or else {DEFAULT_HOST}.",
)
@click.option(
    "--join",
    multiple=True,
    metavar="ROOM",
    shell_complete=common.complete_room,
    help="A room to join. A new agent joins general by default.",
)
@click.option(
    "--worktree", is_flag=True, help="Make or reuse a git worktree and branch of its name."
)
@click.option("--branch", metavar="NAME", help="Use this branch. It implies --worktree.")
@click.option("--task", metavar="TEXT", help="Give this task. Several agents hold it together.")
@click.option("--fresh", is_flag=True, help="Start here, in a new conversation.")
@_dry_run_option
def start(
    words: tuple[str, ...],
    host: str | None,
    join: tuple[str, ...],
    worktree: bool,
    branch: str | None,
    task: str | None,
    fresh: bool,
    dry_run: bool,
) -> None:
    """ARGS go to the host. A known agent comes back with its folder, ARGS and conversation."""
    after_the_dashes = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    names_end = max(0, len(words) - after_the_dashes)
    base, names, arguments = common.open_base(), parse_names(words[:names_end]), words[names_end:]
    if not names:
        raise click.UsageError("Give a NAME, before any --.")
    if branch is not None and (len(names) > 1 or not branch):
        raise click.UsageError("--branch needs a branch's name, and takes only one agent.")
    rooms = tuple(dict.fromkeys(parse_room(word, names[0]) for word in split_list(" ".join(join))))
    if any(map(parties, rooms)):
        raise UserError(
            "A direct conversation needs no joining. Give --join a room, such as general."
        )
    if task is not None:
        check_text(task)
    options = partial(
        StartOptions,
        host=host or "",
        rooms=rooms,
        arguments=arguments,
        worktree=worktree,
        branch=branch or "",
        fresh=fresh,
    )
    only_print, outcome = dry_run or not tmux.is_installed(), _Outcome()
    asker = _asker(base) if task is not None and not only_print else None
    with nullcontext() if only_print else team_lock(base):
        plans = [planning.plan_for(base, options(name=name)) for name in names]
        for plan in plans:
            with outcome.of(plan.name):
                _start_or_print(base, plan, only_print=only_print)
    holders = [plan for plan in plans if plan.name not in outcome.failed]
    if task is not None and holders and only_print:
        room = first_task.room_for(base, holders, None)
        line = ["agent-rooms", "send", "--task", "new", "--to", ",".join(names), "--", room, task]
        common.report(escape_controls(shlex.join(line)))
    elif task is not None and holders:
        _report(trio.run(first_task.give, base, holders, task, common.sender_kind(0), asker))
    outcome.finish(only_print=only_print, dry_run=dry_run)


def _asker(base: Base) -> AgentRecord | None:
    """Return the agent that runs this command, or None if the user or a script does."""
    if common.sender_kind(0) == "human":
        return None
    if (agent := caller.calling_agent(base)) is None and common.run_by_agent():
        raise UserError(
            "Nothing was started. It is not known which agent runs this command, so the task's "
            "result would reach nobody. Run it without --task, and then give the task with the "
            'send_message tool and task="new". If you have no name yet, call register_name first.'
        )
    return agent


@click.command()
@click.argument("words", metavar="[NAME]...", nargs=-1, shell_complete=common.complete_agent)
@_dry_run_option
def up(words: tuple[str, ...], dry_run: bool) -> None:
    """With no NAME, it starts those last active within a day of the most recently active one."""
    base, names = common.open_base(), parse_names(words)
    known = agent_records.known_names(base)
    for name in (name for name in names if name not in known):
        raise UserError(
            f"Nothing was started. There is no agent {name}.{did_you_mean(near(name, known))} "
            f"To make a new one, run: agent-rooms start {name}"
        )
    only_print, outcome = dry_run or not tmux.is_installed(), _Outcome()
    with nullcontext() if only_print else team_lock(base):
        names = names or [record.name for record in planning.team_of(base, planning.here())]
        if not names:
            click.echo(
                "No agent has worked here yet. Start one with: agent-rooms start NAME", err=True
            )
        for name in names:
            if locks.is_held(base, name) and not ending.has_lost_its_window(base, name):
                say = partial(click.echo, err=True) if only_print else _report
                say(f"{name} is live already.")
                continue
            with outcome.of(name):
                plan = planning.plan_for(base, StartOptions(name=name))
                _start_or_print(base, plan, only_print=only_print)
    outcome.finish(only_print=only_print, dry_run=dry_run)


@click.command()
@click.argument("name", shell_complete=common.complete_agent)
@_dry_run_option
def attach(name: str, dry_run: bool) -> None:
    """The agent must be running in tmux, but need not have been launched by start."""
    base = common.open_base()
    command = terminals.attach_argv(base, name.lower() if "@" in name[1:] else parse_name(name))
    if dry_run:
        _report(shlex.join(command))
    elif "attach-session" in command and not os.isatty(0):
        _report(shlex.join(command))
        raise UserError("There is no terminal to attach. Run the line above in one.")
    else:
        terminals.go(command)


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=common.complete_agent)
@click.option("-y", "--yes", is_flag=True, help="Do not ask, even if one is working.")
@_dry_run_option
def down(names: tuple[str, ...], yes: bool, dry_run: bool) -> None:
    """With no NAME, it ends those of this repository. Their conversations and tasks are kept."""
    base = common.open_base()
    with team_lock(base):
        chosen, problems = _agents_to_end(base, parse_names(names))
        if dry_run:
            for record in chosen:
                command = ["tmux", "-S", record.pane.socket, "kill-pane", "-t", record.pane.id]
                _report(shlex.join(command))
            return
        working = [record.name for record in chosen if ending.is_in_a_turn(base, record.name)]
        must_ask = working and not yes and os.isatty(0) and os.isatty(2)
        question = f"In a turn now: {', '.join(working)}. End anyway?"
        if must_ask and not click.confirm(question, err=True):
            raise UserError("Nothing was ended.")
        # If an agent runs this, closing its own pane may end this process, so that comes last.
        own = [record for record in chosen if tmux.is_current(record.pane)]
        try:
            problems += _end(base, [record for record in chosen if record not in own])
        finally:
            problems += _end(base, own)
    if problems:
        raise UserError(" ".join(problems))
    if not chosen:
        _report("It is not running." if names else "No agent that was started here is running.")


def _end(base: Base, records: Sequence[started.Started]) -> list[str]:
    """End the agents, and return an error sentence for each one that could not be ended."""
    outcomes = dict(ending.end(base, records, by_user=common.sender_kind(0) == "human"))
    ended = [name for name, problem in outcomes.items() if not problem]
    works = unmerged.of_agents(base, ended)
    for name in ended:
        work = works.get(name)
        left = " and ".join(left_in_git(work.unmerged, work.uncommitted)) if work else ""
        _report(f"Ended {name}." + (f" It has {left} in {work.folder}." if work and left else ""))
    return list(filter(None, outcomes.values()))


def _agents_to_end(base: Base, names: Sequence[str]) -> tuple[list[started.Started], list[str]]:
    """Return the running agents to end, and an error for each whose tmux is unreachable."""
    records = {record.name: record for record in started.read_all(base)}
    if names:
        asked = [records[name] for name in dict.fromkeys(names) if name in records]
    else:
        project = planning.project_of(planning.here())
        asked = [record for record in records.values() if record.project == project]
    running = {record.name: record for record in asked if ending.is_running(base, record)}
    others = (record for record in asked if record.name not in running)
    unreachable = {r.name: why for r in others if (why := terminals.why_unreachable(base, r))}
    for name in (name for name in names if name not in running and name not in unreachable):
        if locks.is_held(base, name):
            raise UserError(
                f"Nothing was ended. {name} was not launched by start or up: "
                "end it at its terminal."
            )
        if agent_records.read(base, name) is None:
            meant = did_you_mean(near(name, records))
            raise UserError(f"Nothing was ended. There is no agent {name}.{meant}")
    return list(running.values()), [
        ending.not_ended(name, why) for name, why in unreachable.items()
    ]
