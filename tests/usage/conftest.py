import pytest

from agent_rooms.usage import counter


@pytest.fixture(autouse=True)
def count_without_gaps(monkeypatch):
    monkeypatch.setattr(counter, "_GAP", 0.01)
