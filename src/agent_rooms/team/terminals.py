"""Finding the terminal in which an agent runs."""

import os
from contextlib import suppress

import psutil

from agent_rooms.common import programs
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import did_you_mean, is_remote, near
from agent_rooms.server.listings import start_command
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.liveness import start_of
from agent_rooms.store.base import Base
from agent_rooms.team import started, tmux

# Linux derives a process's start from the time of boot, which it gives in whole seconds.
_CLOCK_ERROR_SECONDS = 2


def attach_argv(base: Base, name: str) -> list[str]:
    """Return the command that shows an agent's terminal, or raise `UserError` with the reason."""
    if is_remote(name):
        raise UserError(f"{name} runs on another machine.")
    if (record := started.read(base, name)) and tmux.is_running(record.pane):
        return tmux.attach_argv(record.pane.socket, record.pane.id)
    if (agent_record := agent_records.read(base, name)) is None:
        meant = did_you_mean(near(name, agent_records.known_names(base)))
        raise UserError(f"There is no agent {name}.{meant}")
    if not locks.is_held(base, name):
        raise UserError(f"{name} is offline. To bring it back, run: {start_command(name)}")
    origin, processes = agent_record.origin, _server_and_ancestors(agent_record)
    pane = tmux.state_of(origin.tmux_socket, origin.tmux_pane) if origin.tmux_socket else None
    # The variables may have been inherited, as by an editor that was started from that pane.
    if pane and pane.pid in (process.pid for process in processes):
        return tmux.attach_argv(origin.tmux_socket, origin.tmux_pane)
    known = [f"in {agent_record.project}", *([f"under {origin.host}"] if origin.host else [])]
    with suppress(psutil.Error, StopIteration):
        known.append(f"on {next(filter(None, (process.terminal() for process in processes)))}")
    raise UserError(f"{name} is not known to be in tmux. It runs {', '.join(known)}.")


def go(way: list[str]) -> None:
    """Run the command from `attach_argv`. Outside tmux, this returns when the user detaches."""
    is_nested = "attach-session" in way  # tmux refuses to attach while `TMUX` is set.
    environment = {k: v for k, v in os.environ.items() if not (is_nested and k == "TMUX")}
    failure = "tmux could not go there"
    programs.run(*way, failure=failure, timeout=None, env=environment, interactive=True)


def why_unreachable(base: Base, record: started.Started) -> str:
    """Return the cause if a started agent still runs but its tmux does not answer, or else ""."""
    with suppress(psutil.Error, OSError):
        # A process younger than the record has merely reused the pid.
        written = started.path_of(base, record.name).stat().st_mtime
        is_there = psutil.Process(record.pane.pid).create_time() < written + _CLOCK_ERROR_SECONDS
        if is_there and not record.ended_at and record.pane.pid and start_of(record.pane.pid):
            try:
                tmux.check(record.pane.socket)
            except UserError as error:
                return str(error)
    return ""


def _server_and_ancestors(agent_record: AgentRecord) -> list[psutil.Process]:
    with suppress(psutil.Error):
        server = psutil.Process(agent_record.pid)
        return [server, *server.parents()]
    return []
