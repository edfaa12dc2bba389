import pytest
import trio

from agent_rooms.bridge import bridge, machines
from agent_rooms.common.times import DAY
from agent_rooms.hub import handlers
from agent_rooms.supervisor import alert_command, loop, supervision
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
    # A bridge writes its health in real time, so a test that advances the clock would outrun it.
    monkeypatch.setattr(machines, "_FROZEN_AFTER", DAY)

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

    async def alert(alerter, command, items):
        for item in items:
            raised.append((alerter._base.path.name, alert_command.format_alert([item])[1]))
            supervision.mark_done(alerter._base, item.key)
        alerter.is_running = False

    for module in (loop, handlers):
        monkeypatch.setattr(module, "alert_command_of", lambda _: ("x",))
    monkeypatch.setattr(loop.Alerter, "_alert", alert)
    return raised
