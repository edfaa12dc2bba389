"""`agent-rooms demo`: three real servers share a job.

A lead gives a task to two agents. One is killed and resumed, and the lead is woken once, with both
results.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

import trio

from agent_rooms.driver import Driver, ServerGone, open_driver, scratch_environment
from agent_rooms.hub.probe import probe
from agent_rooms.messages import history
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision

ROOM = "general"
TIME_LIMIT = 25
_JOB = "@backend add an index on orders. @qa time the slow query."
_RESULTS = ("It takes 840 ms without the index.", "The index is in migration 0042.")
_REPORT = "@human the index is in, and the slow query is timed."


class _Script:
    def __init__(self, home: Path, say: Callable[[str], None], stack: AsyncExitStack) -> None:
        self._environment = scratch_environment(home, delivery="channel", notify="mentions")
        self._base = Base(Path(self._environment["AGENT_ROOMS_DIR"]))
        self._say = say
        self._stack = stack
        self._drivers: dict[str, Driver] = {}

    async def run(self) -> None:
        for name in ("backend", "lead", "qa"):
            await self._start(name, AGENT_ROOMS_NAME=name, AGENT_ROOMS_JOIN=ROOM)
        await self._send("lead", _JOB, task="new")
        for holder in ("backend", "qa"):
            await self._show_wake_up(holder, _JOB)
        await self._send("qa", _RESULTS[0], task="done", reply_to=1)

        process = self._drivers["backend"].process
        is_hub = (await probe(self._base)).pid == process.pid
        note = ", which is also the hub" if is_hub else ""
        self._say(f"\nkill -9 on backend's server{note}.")
        process.kill()
        await process.wait()
        self._show("lead lists the tasks:", await self._drivers["lead"].call("list_tasks"))

        self._say("\nbackend's session is resumed. Nobody tells it its name.")
        await self._start("backend")
        await self._show_wake_up("backend", _JOB)
        await self._send("backend", _RESULTS[1], task="done", reply_to=1)
        await self._show_wake_up("lead", _RESULTS[1])
        await self._send("lead", _REPORT)

    def verdict(self) -> bool:
        """Print and return whether every message was stored and the lead was woken once."""
        stored = [message.text for message in history.oldest_first(self._base, ROOM)]
        wakes = self._drivers["lead"].pushes if "lead" in self._drivers else []
        once = len(wakes) == 1 and all(result in wakes[0].content for result in _RESULTS)
        succeeded = once and stored == [_JOB, *_RESULTS, _REPORT]
        verdict = "Nothing was lost or repeated." if succeeded else "FAILED: something is missing."
        self._say(f"\nWake-ups of the lead: {len(wakes)}.")
        self._say(f"{len(stored)} messages are in the files. {verdict}")
        return succeeded

    async def _start(self, name: str, **launch: str) -> None:
        environment = self._environment | launch | {"CLAUDE_CODE_SESSION_ID": f"session-{name}"}
        driver = await self._stack.enter_async_context(open_driver(environment))
        await driver.initialize("claude-code")
        self._drivers[name] = driver
        self._say(f"{name} is in #{ROOM} (pid {driver.process.pid}).")

    async def _send(self, sender: str, text: str, **more: object) -> None:
        result = await self._drivers[sender].call("send_message", room=ROOM, text=text, **more)
        sent = next(line for line in result.splitlines() if line.startswith("Sent"))
        self._show(f"\n{sender}> {text}", sent)

    async def _show_wake_up(self, name: str, by: str) -> None:
        self._show(f"{name} is woken:", (await self._drivers[name].push_with(by)).content)

    def _show(self, title: str, text: str) -> None:
        self._say(f"{title}\n" + indent(text.replace("\n\n", "\n"), "    "))


async def _run(home: Path, say: Callable[[str], None]) -> bool:
    async with AsyncExitStack() as stack:
        script = _Script(home, say, stack)
        # The drivers that `run` opens keep their nurseries open after it returns, and trio's scopes
        # must nest. So the time limit goes on the same stack, and not in a `with` around `run`.
        stack.enter_context(trio.move_on_after(TIME_LIMIT))
        try:
            await script.run()
        except (ServerGone, RuntimeError) as error:
            say(f"The demo failed: {error!r}")
    return script.verdict()


def run_demo(say: Callable[[str], None]) -> bool:
    """Run the demo in a scratch folder, and return True if it succeeded."""
    with TemporaryDirectory(prefix="agent-rooms-demo-") as home:
        say("Three MCP servers start in a scratch folder. A script plays their models.\n")
        try:
            return trio.run(_run, Path(home), say)
        finally:
            supervision.kill(Base(Path(home, "base")))
