import pytest

from agent_rooms.agent import outbox
from agent_rooms.core.work import remedies
from tests.agent.turns import idle_agents


@pytest.fixture
def no_delays(monkeypatch):
    """Make whatever is due happen at the next `tick`, so that silence after one means something."""
    monkeypatch.setattr(remedies, "PATIENCE", 0)
    monkeypatch.setattr(outbox, "GAP_SECONDS", 0)


@pytest.fixture
async def idle_team(world, no_delays):
    return await idle_agents(world, "lead", "api", "web")
