import os
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, settings

from agent_rooms import clock as clocks
from agent_rooms.delivery import outbox
from agent_rooms.hub import publishing
from agent_rooms.supervisor import supervision

pytest.register_assert_rewrite("tests.support")

from tests.support import WATCHDOG, World, supervising  # noqa: E402  # Must follow that.
from tests.support.turns import idle_agents  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Syncing a real disk would double the suite's time. The chaos runs and the benchmark use one.
SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"


@pytest.fixture(autouse=True)
def commits_run_in_threads(monkeypatch):
    """Have a hub in this process commit as it does on a disk, which is what users get."""
    monkeypatch.setattr(publishing, "is_in_memory", lambda path: False)


@pytest.fixture(autouse=True)
def supervisors(monkeypatch):
    """Give this process a clock that can be moved, and run its supervisors in it."""
    monkeypatch.setattr(supervising, "current", current := supervising.Supervisors())
    monkeypatch.setattr(supervision, "spawn", current.spawn)
    clocks.use(current.clock)
    yield current
    clocks.use(clocks.Clock())


@pytest.fixture
def clock(supervisors):
    return supervisors.clock


@pytest.fixture
def scratch_folder():
    return SCRATCH


@pytest.fixture
def home(scratch_folder):
    """Shorter than `tmp_path`, so that `nc` and `socat` can take a socket's address in it."""
    with supervising.scratch_folder(prefix="ar-", dir=scratch_folder) as folder:
        yield Path(folder)


@pytest.fixture
def shell(home):
    """A world for tests that only run commands."""
    return World(home)


@pytest.fixture
def base(shell):
    return shell.base


async def watchdog():
    """Ends a stuck test from inside trio, which also ends the processes that it started."""
    await trio.sleep(WATCHDOG)
    pytest.fail("the test is stuck")


@pytest.fixture
async def world(home):
    world = World(home)
    try:
        async with trio.open_nursery() as world.nursery:
            world.nursery.start_soon(watchdog)
            try:
                yield world
            finally:
                world.nursery.cancel_scope.cancel()
    finally:
        for connection in world.sockets:
            connection.close()


@pytest.fixture(autouse=True)
def posts_are_not_paced(request, monkeypatch):
    """Post without delay, so that `settled()` covers a post. A test marked `paced` opts out."""
    if not request.node.get_closest_marker("paced"):
        monkeypatch.setattr(outbox, "GAP_SECONDS", 0)
        monkeypatch.setattr(outbox, "REFILL_SECONDS", 0)


@pytest.fixture
async def idle_team(world):
    return await idle_agents(world, "lead", "api", "web")
