import tempfile
from pathlib import Path

import pytest
import trio
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import World  # noqa: E402  # After the line above, or asserts explain nothing.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def home():
    """Shorter than `tmp_path`, so that `nc` and `socat` can take a socket's address in it."""
    with tempfile.TemporaryDirectory(prefix="ar-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def shell(home):
    """A world for tests that only run commands."""
    return World(home)


@pytest.fixture
def base(shell):
    return shell.base


@pytest.fixture
async def world(home):
    world = World(home)
    try:
        async with trio.open_nursery() as world.nursery:
            try:
                yield world
            finally:
                world.nursery.cancel_scope.cancel()
    finally:
        for connection in world.sockets:
            connection.close()
