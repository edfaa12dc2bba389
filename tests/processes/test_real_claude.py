"""Opt-in: set AGENT_ROOMS_TEST_CLAUDE to a `claude` program. Needs root, `unshare` and `ip`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import SCRIPT

CLAUDE = os.environ.get("AGENT_ROOMS_TEST_CLAUDE")


@pytest.mark.skipif(not CLAUDE, reason="AGENT_ROOMS_TEST_CLAUDE is not set")
@pytest.mark.timeout(240)
def test_after_setup_a_mention_wakes_an_idle_session(shell):
    (shell.home / "bin").mkdir()
    (shell.home / "bin/claude").symlink_to(Path(CLAUDE).absolute())
    environment = shell.environment(
        PATH=f"{shell.home}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        ANTHROPIC_API_KEY="made-up",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        **dict.fromkeys(("TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR"), str(shell.home)),
    )
    scenario = Path(__file__).with_name("scripted_claude.py")
    command = ["unshare", "--net", sys.executable, scenario, "claude", SCRIPT]
    done = subprocess.run(command, env=environment, cwd=shell.home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
