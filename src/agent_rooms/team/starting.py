"""Carries out a `Plan`: opens the agent's window, and waits until the agent has its name.

If the host stops at a dialog, the window stays for the user to answer it. On any other failure the
window is closed. Either way the error quotes the screen.
"""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import evolve

from agent_rooms import clock
from agent_rooms.common.errors import UserError
from agent_rooms.server.listings import attach_command
from agent_rooms.session import agent_records, locks
from agent_rooms.store.base import Base, make_folder, remove, token
from agent_rooms.team import ending, environment, in_pane, screens, started, tmux, worktrees
from agent_rooms.team.plan import Plan, project_of
from agent_rooms.team.started import NO_PANE, Pane, Started
from agent_rooms.team.worktrees import Worktree

# How many started agents may be alive at once. The user may exceed this, but an agent may not.
MAX_STARTED = 12
# A host that learns its name from a prompt needs a whole model turn.
NAME_SECONDS = 120
# A host may start its MCP servers, and so take the name, just before it fails.
_SURVIVAL_SECONDS = 0.5


class AtADialog(UserError):
    """The host still runs, and the agent will come up once the user has answered."""


class _Exited(UserError):
    pass


def check_the_limit(base: Base) -> None:
    alive = [record for record in started.read_all(base) if tmux.is_running(record.pane)]
    if len(alive) >= MAX_STARTED:
        raise UserError(
            f"{len(alive)} started agents are alive, and only the user can start more than "
            f"{MAX_STARTED}. End one first with: agent-rooms down NAME"
        )


def start(base: Base, plan: Plan) -> str:
    """Start an agent, and return the message for the user."""
    if last := started.read(base, plan.name):
        tmux.close(last.pane)  # A dead pane may be left.
        if ending.has_lost_its_window(base, plan.name):
            for _, problem in ending.end(base, [last], by_user=False):
                if problem:
                    raise UserError(problem)
    notes = [*(_make_worktree(base, plan, plan.worktree) if plan.worktree else ()), *plan.notes]
    host = shlex.join([plan.launcher.program, *plan.arguments])
    try:
        if missing := plan.launcher.missing_in(plan.folder):
            raise UserError(missing)
        how = _resume_or_begin(base, plan)
    except UserError as error:
        raise type(error)(" ".join([*notes, str(error)])) from None
    return " ".join(
        [f"Started {plan.name}: {host}, in {plan.folder}{how}", *notes, *_reach(base, plan)]
    )


def _reach(base: Base, plan: Plan) -> list[str]:
    agent, why = agent_records.read(base, plan.name), plan.launcher.why_not_woken
    if agent and agent.reach == "pull" and why:
        return [f"Nothing can wake it, so it hears a mention only when it calls a tool. {why}"]
    return []


def _make_worktree(base: Base, plan: Plan, worktree: Worktree) -> list[str]:
    worktrees.create(worktree)
    if worktree.command:  # Record that now, since the host may yet fail to start.
        record = started.read(base, plan.name) or _new_record(plan, NO_PANE)
        branch = worktree.branch if worktree.starts_from else record.made_branch
        started.write(base, evolve(record, made_worktree=worktree.folder, made_branch=branch))
    return [worktrees.describe(worktree), *worktrees.fill(worktree)]


def _resume_or_begin(base: Base, plan: Plan) -> str:
    """Launch the host, and return the end of the sentence that says so."""
    launcher, why = plan.launcher, ""
    for conversation in plan.conversations():
        if launcher.is_conversation_gone(conversation, plan.folder, environment.for_an_agent()):
            why = why or (
                f"Its last one could not be resumed: {launcher.program} does not have "
                f"{conversation}."
            )
            continue
        try:
            _launch(base, plan, conversation)
            return f", with its conversation. {launcher.after_resuming}".rstrip()
        except _Exited as failure:
            ending.wait_until_free(base, plan.name)
            why = why or (
                "That is normal if it was never prompted. "
                f"Its last one, {conversation}, could not be resumed: {failure}"
            )
    _launch(base, plan, "")
    if plan.resumes and plan.resumes in plan.elsewhere_after("").values():
        variables = " and ".join(launcher.store_variables)
        why += f" To get it back, end {plan.name}, and start it with the {variables} that it had."
    elif plan.replaces_an_unknown_host:
        why = "Its last host is not one that start knows."
    return f", in a new conversation. {why}" if why else "."


@contextmanager
def _private_fifo(base: Base) -> Iterator[str]:
    make_folder(base.tmp)
    path = f"{base.tmp}/start-{token()}"
    try:
        os.mkfifo(path, 0o600)
        yield path
    finally:
        remove(path)


def _new_record(plan: Plan, pane: Pane) -> Started:
    return Started(
        name=plan.name,
        host=plan.launcher.program,
        folder=plan.folder,
        project=project_of(plan.folder),
        arguments=plan.arguments,
        pane=pane,
    )


def _launch(base: Base, plan: Plan, conversation: str) -> None:
    """Run the host in a new window. With no `conversation`, it begins a new one."""
    last = started.read(base, plan.name)
    with _private_fifo(base) as fifo:
        pane = tmux.open_window(plan.name, in_pane.command(fifo), project_of(plan.folder))
        record = evolve(
            _new_record(plan, pane),
            conversation=conversation or plan.new_id,
            store=plan.store,
            elsewhere=plan.elsewhere_after(conversation),
            made_worktree=last.made_worktree if last else "",
            made_branch=last.made_branch if last else "",
        )
        # Until a resume has worked, nothing new is known about where the conversation is.
        unproven = record
        if conversation:
            unproven = evolve(
                record, conversation=plan.resumes, store=plan.last_store, elsewhere=plan.elsewhere
            )
        try:
            # First, so that `down` finds the pane if we are killed.
            started.write(base, evolve(unproven, is_starting=True))
            dialog = _wait_for_its_name(base, evolve(plan, resumes=conversation), pane, fifo)
            agent_record = agent_records.read(base, plan.name)
            if agent_record and agent_record.sessions:
                record = evolve(record, conversation=agent_record.sessions[-1])
            started.write(base, unproven if dialog else record)
            tmux.close_on_exit(pane)
        except BaseException:
            tmux.close(pane)
            tmux.wait_until_closed(pane)
            if last:
                started.write(base, last)
            else:
                remove(started.path_of(base, plan.name))
            raise
    if dialog:
        raise AtADialog(
            f"{plan.launcher.program} seems to be waiting for you, so its window stays open. "
            f"To answer it, run `{attach_command(plan.name)}`. {dialog}"
        )


def launch_of(base: Base, plan: Plan, pane: Pane) -> in_pane.Launch:
    """Describe a run of the host. Its variables are only those that the plan adds."""
    program, *arguments = plan.command()
    command = [os.path.abspath(shutil.which(program) or program), *arguments]
    # `-P` keeps a project's own modules, in the working folder, out of the restarter.
    restarter = [sys.executable, "-P", "-m", "agent_rooms.team.restarting"]
    after_crash = [*restarter, str(base.path), plan.name, pane.mark, str(clock.now())]
    return in_pane.Launch(plan.folder, command, plan.variables(), after_crash)


def _wait_for_its_name(base: Base, plan: Plan, pane: Pane, fifo: str) -> str:
    """Send the host's command to the pane once that is listening, and wait for the agent's name.

    Return "", or the quoted screen if the host waits at a dialog instead.
    """
    program, launch, is_sent = plan.launcher.program, launch_of(base, plan, pane), False
    launch = launch._replace(variables=environment.for_an_agent() | plan.variables())
    watch = screens.DialogWatch()
    nameless_at = began = time.monotonic()
    while (now := time.monotonic()) < began + NAME_SECONDS:
        is_sent = is_sent or in_pane.try_send(fifo, launch)
        if not tmux.is_running(pane):
            raise _Exited(f"{program} exited at once. {_quote_screen(pane)}")
        if not _has_its_name(base, plan):
            nameless_at = now
            if watch.is_waiting(screen := tmux.screen(pane), now):
                return screens.quote(screen)
        elif now > nameless_at + _SURVIVAL_SECONDS:
            return ""
        time.sleep(0.1)
    raise UserError(
        f"{program} did not take the name {plan.name} within {NAME_SECONDS} s, and was closed. "
        f"`agent-rooms doctor` checks its set-up. {_quote_screen(pane)}"
    )


def _has_its_name(base: Base, plan: Plan) -> bool:
    record = agent_records.read(base, plan.name)
    return record is not None and record.pid != 0 and locks.is_held(base, plan.name)


def _quote_screen(pane: Pane) -> str:
    return screens.quote(tmux.screen(pane, history=50))
