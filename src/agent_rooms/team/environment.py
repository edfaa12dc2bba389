"""The environment that a started agent gets: the caller's, without what belongs to the caller."""

import os
from contextlib import suppress

import psutil

from agent_rooms.hosts.declared import SESSION_VARIABLES
from agent_rooms.hosts.known import launchers
from agent_rooms.hosts.launcher import Launcher
from agent_rooms.team import in_pane

# These describe the caller's terminal and shell, and would be wrong in the agent's pane.
_TERMINAL_VARIABLES = (*in_pane.TMUX_VARIABLES, "COLUMNS", "LINES", "PWD", "OLDPWD")


def for_an_agent() -> dict[str, str]:
    left_out = SESSION_VARIABLES.union(_TERMINAL_VARIABLES)
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    for launcher in launchers().values():
        added = [k for k, v in launcher.command_variables.items() if environment.get(k) == v]
        if added and any(map(os.environ.get, launcher.agent_variables)):
            original = _of_the_host(launcher)
            environment = {k: v for k, v in environment.items() if k not in added}
            environment |= {name: original[name] for name in added if name in original}
    return environment


def _of_the_host(launcher: Launcher) -> dict[str, str]:
    """Return the environment of the host that runs this command, which has the user's values."""
    with suppress(psutil.Error):
        for process in psutil.Process().parents():
            # The host sets these only for its commands, so it is the first to lack one.
            if not os.environ.keys() & launcher.agent_variables <= process.environ().keys():
                return process.environ()
    return {}
