"""Opt-in: set AGENT_ROOMS_TEST_CODEX to a `codex` program. Needs root, unshare, ip and tmux."""

import os
from pathlib import Path

import pytest

from tests.isolation import SCRATCH, run_isolated
from tests.real_codex.stage import Stage

VARIABLE = "AGENT_ROOMS_TEST_CODEX"


@pytest.fixture
def stage(home):
    if not os.environ.get(VARIABLE):
        pytest.skip(f"{VARIABLE} is not set")
    return Stage(Path(SCRATCH), os.environ[VARIABLE]) if SCRATCH else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_isolated(pyfuncitem, VARIABLE)


@pytest.fixture
def scratch_folder():
    """Codex's sandbox has a /dev of its own, so it cannot run a command from a home in /dev/shm."""
    return "/tmp"
