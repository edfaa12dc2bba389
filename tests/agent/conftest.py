import pytest

from agent_rooms.agent import outbox
from tests.agent.turns import idle_agents


@pytest.fixture
def no_delays(monkeypatch):
    """Post without the pause that batches posts."""
    monkeypatch.setattr(outbox, "GAP_SECONDS", 0)


@pytest.fixture
async def idle_team(world, no_delays):
    return await idle_agents(world, "lead", "api", "web")
