"""Running the commands that link a folder, in this process."""

import trio
from click.testing import CliRunner

from agent_rooms.cli import machines as commands
from agent_rooms.common.errors import UserError
from agent_rooms.store.base import Base


def runner(home, monkeypatch):
    """Return a function that runs a command, and returns what it said or why it refused."""
    monkeypatch.delenv("AGENT_ROOMS_TOKEN", raising=False)

    async def run(name, *arguments, folder="a", stdin=None):
        monkeypatch.setattr(commands.common, "open_base", lambda: Base(home / folder))
        words = list(map(str, arguments))
        result = await trio.to_thread.run_sync(
            lambda: CliRunner().invoke(getattr(commands, name), words, input=stdin)
        )
        if isinstance(result.exception, UserError):
            return f"{result.output}refused: {result.exception}"
        assert result.exit_code == 0, result.output or result.exception
        return result.output

    return run
