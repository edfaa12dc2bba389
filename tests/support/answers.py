"""What a program says of a stored folder, through its commands and tools alone.

`tests.support.fixture` records a release's answers, and a test asks the checkout the same.
Wording and ages are left out, since they may change. The folder itself is never opened in place.
"""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import trio

from agent_rooms.driver import open_driver, scratch_environment
from tests.support.supervising import scratch_folder

# Git keeps no times, so every file is given this one.
_MODIFIED = 1_700_000_000
_FIELDS = {
    "inbox": ("kind", "from", "space", "room", "seq"),
    "status": ("agents", "paused", "stops"),
    "who": ("name", "state", "rooms", "project", "status", "wakes", "unanswered"),
}


@contextmanager
def _copy_of(folder, **settings):
    """Yield the environment for a copy of the folder."""
    with scratch_folder(prefix="ar-", dir="/tmp") as home:
        base = shutil.copytree(folder, Path(home, "base"))
        for path in (base, *base.rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)
            os.utime(path, (_MODIFIED, _MODIFIED))
        yield scratch_environment(Path(home), **settings)


async def _output(program, environment, words):
    done = await trio.run_process(
        [*program, *words], env=environment, cwd=environment["HOME"], capture_stdout=True
    )
    return done.stdout.decode()


async def of_command(program, folder, line):
    """Return the rows of a command such as `tasks --all`, or `lab: tasks` for one in a space."""
    space, _, words = line.rpartition(": ")
    words = words.split()
    with _copy_of(folder, **({"space": space} if space else {})) as environment:
        if words[0] == "pin":
            return (await _output(program, environment, words)).splitlines()
        output = await _output(program, environment, [*words, "--json"])
    rows = [json.loads(row) for row in output.splitlines()]
    if fields := _FIELDS.get(words[0]):
        return [{key: row[key] for key in fields if key in row} for row in rows]
    return rows


async def given_to(program, folder, name):
    """Return the room and seq of each mention, unread or a task, that a returning agent gets."""
    with _copy_of(folder, delivery="pull") as environment:
        environment["CLAUDE_PROJECT_DIR"] = "/project"
        async with open_driver(environment, [*program, "serve"]) as host:
            await host.initialize()
            shown = await host.call("register_name", name=name)
            shown += await host.call("wait_for_messages", timeout=0)
    stored = (json.loads(path.read_bytes()) for path in sorted(folder.glob("rooms/*/*.json")))
    mentions = (message for message in stored if {name, "all"} & {*message["mentions"]})
    return [f"{m['room']} {m['seq']}" for m in mentions if m["text"] in shown]
