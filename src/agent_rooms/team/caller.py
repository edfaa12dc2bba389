"""Finding the agent that runs this command.

Variables alone do not tell: `AGENT_ROOMS_NAME` stays after a rename, and whatever an agent starts
inherits them all. So the caller is the live agent whose host is the nearest ancestor of this
process. Where one daemon runs many sessions, the host's session variable must match instead.
"""

import os
from contextlib import suppress

import psutil

from agent_rooms.hosts.known import launchers
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base


def calling_agent(base: Base) -> AgentRecord | None:
    live = list(agent_records.read_live(base))
    daemons = {
        host: os.environ.get(launchers()[host].session_variable)
        for host in launchers().keys() & {agent.origin.host for agent in live}
        if launchers()[host].runs_in_a_daemon()
    }
    by_variable = [agent for agent in live if daemons.get(agent.origin.host) in agent.sessions]
    hosts = {agent.name: _host_of(agent) for agent in live}
    candidates = by_variable  # A sandbox may hide the ancestors.
    for ancestor in psutil.Process().parents():
        if hosted := [agent for agent in live if hosts[agent.name] == ancestor.pid]:
            candidates = [a for a in hosted if a.origin.host not in daemons or a in by_variable]
            break
    return candidates[0] if len(candidates) == 1 else None


def _host_of(agent: AgentRecord) -> int | None:
    """Return the pid of the server's parent, skipping wrappers such as `uvx agent-rooms serve`."""
    with suppress(psutil.Error):
        for process in psutil.Process(agent.pid).parents():
            if not " ".join(process.cmdline()).endswith(("agent-rooms serve", "agent_rooms serve")):
                return process.pid
    return None
