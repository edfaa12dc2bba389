"""Carries out a `Plan`: opens the agent's window, and waits until the agent has its name.

On failure the window is closed, and the error quotes its screen.
"""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.hosts.variables import SESSION_VARIABLES
from agent_rooms.server.listings import attach_command
from agent_rooms.session import agent_records, locks
from agent_rooms.store.base import Base, make_folder, remove, token
from agent_rooms.team import in_pane, screens, started, tmux, worktrees
from agent_rooms.team.plan import Plan, project_of
from agent_rooms.team.started import Pane, Started

# How many started agents may be alive at once. The user may exceed this, but an agent may not.
MAX_STARTED = 12
# A host that learns its name from a prompt needs a whole model turn.
NAME_SECONDS = 120
# A trust prompt counts only after this long, since a resumed conversation may quote one.
TRUST_SECONDS = 3
# A host may start its MCP servers, and so take the name, just before it fails.
_SURVIVAL_SECONDS = 0.5
_TRUST = re.compile(r"do you trust|trust (this|the) (folder|directory|project|workspace)", re.I)
# These describe the caller's terminal and shell, and would be wrong in the agent's pane.
_TERMINAL_VARIABLES = (*in_pane.TMUX_VARIABLES, "COLUMNS", "LINES", "PWD", "OLDPWD")


class _Exited(UserError):
    pass


def check_the_limit(base: Base) -> None:
    alive = [
        r for r in started.read_all(base) if locks.is_held(base, r.name) and tmux.is_running(r.pane)
    ]
    if len(alive) >= MAX_STARTED:
        raise UserError(
            f"{len(alive)} started agents are alive, and only the user can start more than "
            f"{MAX_STARTED}. End one first with: agent-rooms down NAME"
        )


def start(base: Base, plan: Plan) -> str:
    """Start an agent, and return the message for the user."""
    if plan.worktree:
        worktrees.make(plan.worktree)
    if last := started.read(base, plan.name):
        if tmux.is_running(last.pane):
            raise UserError(
                f"{plan.name} is offline, but its window is still open. Look at it with "
                f"`{attach_command(plan.name)}`, or close it with `agent-rooms down {plan.name}`."
            )
        tmux.close(last.pane)
    host = shlex.join([plan.launcher.program, *plan.arguments])
    said = f"Started {plan.name}: {host}, in {plan.folder}"
    if not plan.resumes:
        _launch(base, plan)
        if plan.replaces_an_unknown_host:
            return f"{said}, in a new conversation. Its last host is not one that start knows."
        return f"{said}."
    if plan.launcher.is_conversation_gone(plan.resumes, plan.folder, _environment()):
        _launch(base, evolve(plan, resumes=""))
        return (
            f"{said}, in a new conversation. Its last one could not be resumed: "
            f"{plan.launcher.program} no longer has {plan.resumes}."
        )
    try:
        _launch(base, plan)
    except _Exited as failure:
        wait_until_free(base, plan.name)
        _launch(base, evolve(plan, resumes=""))
        return (
            f"{said}, in a new conversation. That is normal if it was never prompted. "
            f"Its last one, {plan.resumes}, could not be resumed: {failure}"
        )
    return f"{said}, with its conversation. {plan.launcher.after_resuming}".rstrip()


def _environment() -> dict[str, str]:
    left_out = SESSION_VARIABLES.union(_TERMINAL_VARIABLES)
    return {name: value for name, value in os.environ.items() if name not in left_out}


@contextmanager
def _private_fifo(base: Base) -> Iterator[str]:
    make_folder(base.tmp)
    path = f"{base.tmp}/start-{token()}"
    try:
        os.mkfifo(path, 0o600)
        yield path
    finally:
        remove(path)


def _launch(base: Base, plan: Plan) -> None:
    with _private_fifo(base) as fifo:
        _open_and_wait(base, plan, fifo)


def _open_and_wait(base: Base, plan: Plan, fifo: str) -> None:
    last = started.read(base, plan.name)
    pane = tmux.open_window(plan.name, in_pane.command(fifo), project_of(plan.folder))
    record = Started(
        name=plan.name,
        host=plan.launcher.program,
        folder=plan.folder,
        project=project_of(plan.folder),
        arguments=plan.arguments,
        conversation=plan.resumes or plan.new_id,
        pane=pane,
        is_starting=True,
    )
    try:
        started.write(base, record)  # First, so that `down` finds the pane if we are killed.
        _wait_for_its_name(base, plan, pane, fifo)
        if (agent_record := agent_records.read(base, plan.name)) and agent_record.sessions:
            record = evolve(record, conversation=agent_record.sessions[-1])
        started.write(base, evolve(record, is_starting=False))
        tmux.close_on_exit(pane)
    except BaseException:
        tmux.close(pane)
        if last:
            started.write(base, last)
        else:
            started.path_of(base, plan.name).unlink(missing_ok=True)
        raise


def launch_of(base: Base, plan: Plan, pane: Pane) -> in_pane.Launch:
    """Describe a run of the host. Its variables are only those that the plan adds."""
    program, *arguments = plan.command()
    command = [os.path.abspath(shutil.which(program) or program), *arguments]
    # `-P` keeps a project's own modules, in the working folder, out of the restarter.
    restarter = [sys.executable, "-P", "-m", "agent_rooms.team.restarting"]
    after_crash = [*restarter, str(base.path), plan.name, pane.mark, str(now())]
    return in_pane.Launch(plan.folder, command, plan.variables(), after_crash)


def _wait_for_its_name(base: Base, plan: Plan, pane: Pane, fifo: str) -> None:
    """Send the host's command to the pane once that is listening, and wait for the agent's name."""
    program, launch, is_sent = plan.launcher.program, launch_of(base, plan, pane), False
    launch = launch._replace(variables=_environment() | plan.variables())
    nameless_at = no_prompt_at = began = time.monotonic()
    while (now := time.monotonic()) < began + NAME_SECONDS:
        is_sent = is_sent or in_pane.try_send(fifo, launch)
        if not tmux.is_running(pane):
            raise _Exited(f"{program} exited at once. {_quote_screen(pane)}")
        if not _has_its_name(base, plan):
            nameless_at = now
        elif now > nameless_at + _SURVIVAL_SECONDS:
            return
        if not _TRUST.search(" ".join(tmux.screen(pane))):
            no_prompt_at = now
        elif now > no_prompt_at + TRUST_SECONDS:
            raise UserError(
                f"{program} asks whether you trust the folder, which only you can answer. Do so "
                f"once with `cd {shlex.quote(plan.folder)} && {program}`, and then start "
                f"{plan.name} again. {_quote_screen(pane)}"
            )
        time.sleep(0.1)
    raise UserError(
        f"{program} did not take the name {plan.name} within {NAME_SECONDS} s, and was closed. "
        f"`agent-rooms doctor` checks its set-up. {_quote_screen(pane)}"
    )


def _has_its_name(base: Base, plan: Plan) -> bool:
    return locks.is_held(base, plan.name) and agent_records.read(base, plan.name) is not None


def _quote_screen(pane: Pane) -> str:
    return screens.quote(tmux.screen(pane, history=50))


def wait_until_free(base: Base, name: str, seconds: float = 10) -> bool:
    """Wait for a closed host's server to release its name. Return False on timeout."""
    deadline = time.monotonic() + seconds
    while locks.is_held(base, name) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not locks.is_held(base, name)
