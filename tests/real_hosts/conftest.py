"""Opt-in: set AGENT_ROOMS_TEST_PI, _QWEN, _KILO or _COPILOT to that host's program.

It needs root, unshare, ip and tmux. pi and Qwen Code also need Node 22 on `PATH`.
"""

import os
from pathlib import Path

import pytest

from tests.isolation import SCRATCH, run_isolated
from tests.real_hosts.stage import PROGRAMS, Stage


def variable_of(host):
    return f"AGENT_ROOMS_TEST_{host.upper()}"


@pytest.fixture(params=PROGRAMS)
def stage(request, home):
    if not (path := os.environ.get(variable := variable_of(request.param))):
        pytest.skip(f"{variable} is not set")
    return Stage(Path(SCRATCH), request.param, path) if SCRATCH else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_isolated(pyfuncitem, variable_of(pyfuncitem.callspec.params["stage"]))
