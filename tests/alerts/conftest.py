import os

import pytest

from agent_rooms.agent import outbox
from agent_rooms.alerts import command
from agent_rooms.core.work import remedies
from tests.alerts.desktop import Desktop


@pytest.fixture
def desktop(shell, monkeypatch):
    monkeypatch.setattr(os, "environ", shell.environment(AGENT_ROOMS_DIR=str(shell.home / "own")))
    monkeypatch.setattr(command, "GAP", 0)
    desktop = Desktop(shell.base, shell.home)
    os.environ["PATH"] = f"{desktop.bin}:{os.environ['PATH']}"
    yield desktop
    desktop.close()


@pytest.fixture
def no_delays(monkeypatch):
    monkeypatch.setattr(remedies, "PATIENCE", 0)
    monkeypatch.setattr(outbox, "GAP_SECONDS", 0)
