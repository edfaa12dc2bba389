"""A session whose installed files are replaced either keeps working or asks for a restart."""

import shutil
import sys
from pathlib import Path

import pytest

import agent_rooms


@pytest.fixture
def installed(home):
    package = Path(agent_rooms.__file__).parent
    return Path(shutil.copytree(package, home / "lib/agent_rooms"))


async def server_from(world, installed, name=None):
    command = (sys.executable, "-m", "agent_rooms", "serve")
    how = {"client": "claude-code", "command": command}
    return await world.server(name, **how, PYTHONPATH=str(installed.parent))


def upgrade(installed):
    """Leave nothing that can be imported."""
    for module in installed.rglob("*.py"):
        module.unlink()
        module.write_text("raise ImportError('of another release')")


async def test_a_session_in_use_keeps_working_past_the_size_that_needs_the_index(world, installed):
    api = await server_from(world, installed, "api")
    upgrade(installed)
    raw = world.raw()
    for number in range(70):
        await raw.ask(f"say general {number}")
    await world.user("@api build it", task="new")
    for tool in ("list_agents", "list_tasks", "list_rooms"):
        assert "general" in await api.call(tool)
    assert "build it" in await api.call("search_messages", query="build")
    assert "done" in await api.call(
        "send_message", room="general", text="ok", task="done", reply_to=71
    )
    assert "Moved 70" in await api.call("clear_room", room="general")


async def test_a_session_that_had_not_been_used_asks_for_a_restart(world, installed):
    host = await server_from(world, installed)
    upgrade(installed)
    result = await host.attempt("register_name", name="api")
    assert (result.is_error, "restart the session" in result.text) == (True, True)
    assert "restart the session" in await host.call("hook", event="UserPromptExpansion", text="api")
    assert not world.base.agents.exists()
