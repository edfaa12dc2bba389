"""Running a test of a real host again, in namespaces of its own.

There the only network is loopback, and every process ends with the test.
"""

import os
import subprocess
import sys

import pytest

# Set only for the run inside the namespaces.
SCRATCH = os.environ.get("AGENT_ROOMS_TEST_SCRATCH")
UNSHARE = ("unshare", "--net", "--pid", "--mount-proc", "--kill-child")


def run_isolated(test, variable):
    """Answer `pytest_pyfunc_call` for a test whose host program is named by `variable`."""
    if SCRATCH:
        return None
    environment = {k: v for k, v in os.environ.items() if k.startswith("AGENT_ROOMS_TEST_")}
    environment |= {k: os.environ[k] for k in ("PATH", "PYTHONPATH") if k in os.environ}
    environment[variable] = os.path.abspath(environment[variable])
    environment["AGENT_ROOMS_TEST_SCRATCH"] = environment["HOME"] = str(test.funcargs["home"])
    command = [*UNSHARE, sys.executable, "-m", "pytest", "-qs", "--tb=short", test.nodeid]
    if subprocess.run(command, env=environment, cwd=test.config.rootpath).returncode:
        pytest.fail("It failed inside the namespaces: see the output.", pytrace=False)
    return True
