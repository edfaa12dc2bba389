from types import SimpleNamespace

import pytest
import trio

from agent_rooms.alerts import command, review
from agent_rooms.bridge import bridge
from tests.bridge.sites import Net
from tests.support.network import NATS_SERVER, NO_SERVER, open_nats


@pytest.fixture
def needs_server():
    if not NATS_SERVER:
        pytest.skip(NO_SERVER)


@pytest.fixture
async def net(needs_server, home, monkeypatch):
    """A server of the test's own, which takes a twentieth of a second to start."""
    monkeypatch.setattr(bridge, "TICK", 0.05)

    async def watchdog():
        await trio.sleep(90)
        pytest.fail("the test is stuck")

    async with open_nats(home / "nats") as server, trio.open_nursery() as nursery:
        nursery.start_soon(watchdog)
        try:
            yield Net(home, server, nursery)
        finally:
            nursery.cancel_scope.cancel()


@pytest.fixture
def alerts(monkeypatch):
    """The alerts that are raised, each as the name of its machine's folder and its body."""
    raised = []

    def alert(base, _, notes):
        raised.extend((base.path.name, body) for _, body in notes)

    monkeypatch.setattr(review, "settings_of", lambda _: SimpleNamespace(alert_command=("x",)))
    monkeypatch.setattr(command, "alert", alert)
    return raised
