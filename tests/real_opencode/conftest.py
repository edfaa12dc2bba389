"""Opt-in: set AGENT_ROOMS_TEST_OPENCODE to an `opencode` program of version 1 or 2.

It needs root, unshare, ip and tmux.
"""

import os
from pathlib import Path

import pytest

from tests.isolation import SCRATCH, run_isolated
from tests.real_opencode.stage import Stage

VARIABLE = "AGENT_ROOMS_TEST_OPENCODE"


@pytest.fixture
def stage(home):
    if not os.environ.get(VARIABLE):
        pytest.skip(f"{VARIABLE} is not set")
    return Stage(Path(SCRATCH), os.environ[VARIABLE]) if SCRATCH else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_isolated(pyfuncitem, VARIABLE)
