import os

import pytest

from tests.supervisor.desktop import Desktop


@pytest.fixture
def desktop(shell, monkeypatch):
    monkeypatch.setattr(os, "environ", shell.environment(AGENT_ROOMS_DIR=str(shell.home / "own")))
    desktop = Desktop(shell.base, shell.home)
    yield desktop
    os.close(desktop.fd)
