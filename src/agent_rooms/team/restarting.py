"""Decides what happens after a host crashes. `in_pane.py` runs this, in the agent's environment.

To restart the host, it prints a `Launch` and closes stdout. It then stays until the agent has its
name again, so that a host which stops at a dialog is reported too. Its stderr is the pane.
"""

import errno
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError, explain
from agent_rooms.hosts.known import launchers
from agent_rooms.server.listings import attach_command
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base
from agent_rooms.store.log import log_to
from agent_rooms.supervisor import supervision
from agent_rooms.team import ending, restart_limits, screens, started, starting, tmux
from agent_rooms.team.in_pane import Launch
from agent_rooms.team.pending_work import pending_work
from agent_rooms.team.plan import Plan
from agent_rooms.team.started import Started

log = logging.getLogger("agent_rooms.team.restarting")

# Leave the alternate screen, turn off extended keys, and reset the rest, such as mouse reports.
_RESET_TERMINAL = "\033[?1049l\033[>4m\033[<u\033c"


@frozen(kw_only=True)
class _Crash:
    name: str
    # The mark of the pane, and when the host was launched in it.
    mark: str
    launched_at: int
    at: int
    code: int
    screen: str
    runs_in_a_daemon: bool

    def describe(self, host: str) -> str:
        if self.code > 0:
            return f"{host} exited with status {self.code}."
        with suppress(ValueError):
            return f"{host} was killed by {signal.Signals(-self.code).name}."
        return f"{host} was killed by signal {-self.code}."


class _Paused(Exception):
    pass


def _record_of(base: Base, name: str, mark: str) -> Started | None:
    """Return the pane's record, unless `down` has ended the agent or `start` has replaced it."""
    record = started.read(base, name)
    return record if record and record.pane.mark == mark and not record.ended_at else None


def _is_of_this_pane(agent: AgentRecord, record: Started, crash: _Crash) -> bool:
    """Return True if the last session to take the name was the one in the record's pane."""
    origin = agent.origin
    if record.conversation in agent.sessions:
        return True
    if not crash.runs_in_a_daemon:
        return (origin.tmux_socket, origin.tmux_pane) == (record.pane.socket, record.pane.id)
    is_same_folder = os.path.realpath(origin.folder) == os.path.realpath(record.folder)
    return not record.conversation and origin.host == record.host and is_same_folder


def _decide(base: Base, crash: _Crash) -> Launch | None:
    """Record the crash, and return what to run next, if anything."""
    record, agent = _record_of(base, crash.name, crash.mark), agent_records.read(base, crash.name)
    if record is None or agent is None or not agent.pid:  # It has never had its name.
        return None
    is_ours = _is_of_this_pane(agent, record, crash)
    # A daemon keeps the name through a restart, so its session does not register again.
    is_kept = crash.runs_in_a_daemon and locks.is_held(base, crash.name)
    has_registered = agent.registered_at >= times.iso(crash.launched_at)
    if agent.registered_at > times.iso(crash.at) or (has_registered and not is_ours):
        return None  # Another session has taken the name.
    if had_its_name := is_ours and (has_registered or is_kept):
        if record.crashed_at != crash.at:
            record = evolve(record, crashed_at=crash.at, not_restarted="", restart_is_waiting=False)
            started.write(base, record)
    elif not record.restarts:
        return None
    if not (work := pending_work(base, agent)).rooms:
        return None

    # If the server never learns the id, only `record` has it.
    conversation = agent.origin.conversation or record.conversation
    awake = supervision.awake_time(base)
    try:
        if not had_its_name:
            raise UserError("That was the attempt to resume it after a crash.")
        if limit := restart_limits.limit_reached(record.restarts, work.tasks, awake):
            raise UserError(limit)
        if all(pauses.is_paused(base, room) for room in work.rooms):
            raise _Paused
        launch = starting.launch_of(base, _plan(record, conversation), record.pane)
    except UserError as why:
        _report(base, record, f"{crash.describe(record.host)} {why} {crash.screen}")
        return None
    restarts = restart_limits.with_restart(record.restarts, work.tasks, awake)
    started.write(base, evolve(record, restarts=restarts, conversation=conversation))
    log.info("restarting %s: %s", crash.name, crash.describe(record.host))
    return launch


def _plan(record: Started, conversation: str) -> Plan:
    """Plan to resume a conversation, or raise `UserError` if that is impossible."""
    launcher = launchers()[record.host]
    if not conversation:
        raise UserError("It cannot be resumed, because its conversation's id is not known.")
    if not os.path.isdir(record.folder):
        raise UserError(f"It cannot be resumed, because its folder has gone: {record.folder}.")
    if launcher.is_conversation_gone(conversation, record.folder, os.environ):
        raise UserError(f"It cannot be resumed, because {record.host} has lost its conversation.")
    return Plan(
        name=record.name,
        launcher=launcher,
        folder=record.folder,
        arguments=record.arguments,
        resumes=conversation,
    )


def _report(base: Base, record: Started, text: str, *, is_waiting: bool = False) -> None:
    started.write(base, evolve(record, not_restarted=text, restart_is_waiting=is_waiting))
    supervision.want(base)


def _decide_when_possible(base: Base, crash: _Crash) -> Launch | None:
    said = ""
    while True:
        paused = pauses.paused(base)
        try:
            return _decide(base, crash)
        except _Paused:
            until, seconds = "`agent-rooms resume` is run", 30
            if pauses.is_held_by_the_budget(base):
                until, seconds = "a new budget is set", 2
        except OSError as error:
            # With no room even for our record, a new session could not take its name either.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            until, seconds = "the disk has space", 2
        if said != (said := until):
            _show(f"{crash.name} has crashed. Waiting until {until}. Ctrl-C closes this window.\n")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and pauses.paused(base) == paused:
            time.sleep(0.25)


def _watch(base: Base, crash: _Crash) -> None:
    """Wait for the restarted agent to have its name, and list it for as long as it is stuck."""
    watch, deadline = screens.DialogWatch(), time.monotonic() + starting.NAME_SECONDS
    while record := _record_of(base, crash.name, crash.mark):
        if locks.is_held(base, crash.name):
            if record.not_restarted:
                _report(base, record, "")
            return
        if not record.not_restarted:
            screen, moment = tmux.screen(record.pane), time.monotonic()
            if watch.is_waiting(screen, moment) or moment > deadline:
                stuck = (
                    f"{crash.describe(record.host)} It was run again, but has not taken its name. "
                    f"To go there, run `{attach_command(crash.name)}`. {screens.quote(screen)}"
                )
                _report(base, record, stuck, is_waiting=True)
        time.sleep(0.5)


def _show(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def main(folder: str, name: str, mark: str, launched_at: str, code: str) -> None:
    base, at = Base(Path(folder)), now()
    log_to(base.log)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if (record := _record_of(base, name, mark)) is None:
        return
    if record.is_starting and started.is_being_changed(base):
        return  # `start` is still watching, and reports the exit itself.
    screen = screens.quote(tmux.screen(record.pane))
    crash = _Crash(
        name=name,
        mark=mark,
        launched_at=int(launched_at),
        at=at,
        code=int(code),
        screen=screen,
        runs_in_a_daemon=launchers()[record.host].runs_in_a_daemon(),
    )
    _show(_RESET_TERMINAL)
    if not crash.runs_in_a_daemon:
        ending.wait_until_free(base, name)  # Its server may be outside the host's process group.
    try:
        launch = _decide_when_possible(base, crash)
    except (UserError, OSError) as error:
        log.warning("cannot restart %s: %s", name, explain(error))
        if record := _record_of(base, name, mark):
            why = f"Restarting it failed: {explain(error).rstrip('.')}."
            _report(base, record, f"{crash.describe(record.host)} {why} {screen}")
        return
    if launch:
        sys.stdout.buffer.write(launch.encode())
        sys.stdout.buffer.flush()
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        _watch(base, crash)


if __name__ == "__main__":
    main(*sys.argv[1:])
