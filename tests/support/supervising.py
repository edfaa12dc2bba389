"""A clock that tests advance, and supervisors that run in the test's own process."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trio

from agent_rooms import clock
from agent_rooms.common.times import SECOND
from agent_rooms.store.base import Base
from agent_rooms.supervisor import supervision
from agent_rooms.supervisor.loop import Supervisor


class MovableClock(clock.Clock):
    """Real time, plus however far the test has moved it."""

    def __init__(self):
        self._wall = self._awake = 0

    def now(self):
        return super().now() + self._wall

    def awake(self):
        return super().awake() + self._awake

    def advance(self, seconds):
        self.jump(seconds)
        self._awake += int(seconds * SECOND)

    def jump(self, seconds):
        """Move only the wall clock, as sleep does, or setting the time."""
        self._wall += int(seconds * SECOND)


class Steerable(Supervisor):
    """A test can ask it for a pass, between those of its own loop."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._passing = trio.Lock()

    async def make_a_pass(self):
        async with self._passing:
            return await super().make_a_pass()


class Supervisors:
    """Stands in for `supervision.spawn`, and runs each supervisor as a task of the current run."""

    def __init__(self):
        self.clock = MovableClock()
        self.running = {}

    def spawn(self, base, lock):
        ours = supervision.open_lock(base, os.dup(lock.fd))

        def start():
            trio.lowlevel.spawn_system_task(self._run, base, ours)

        if trio.lowlevel.in_trio_run():
            start()
            return
        try:
            trio.from_thread.run_sync(start)
        except RuntimeError:  # There is no run to put it in.
            ours.release()

    async def _run(self, base, lock):
        try:
            async with trio.open_nursery() as nursery:
                self.running[base.path] = supervisor = Steerable(base, lock, nursery)
                try:
                    await supervisor.run()
                finally:
                    self.running.pop(base.path, None)
                nursery.cancel_scope.cancel()
        finally:
            lock.release()

    async def make_a_pass(self):
        for supervisor in list(self.running.values()):
            await supervisor.make_a_pass()


# The autouse fixture `supervisors` replaces this for each test.
current = Supervisors()


@contextmanager
def scratch_folder(**options):
    """Make a temporary folder, whose supervisors are ended before it is deleted."""
    with tempfile.TemporaryDirectory(**options) as folder:
        try:
            yield folder
        finally:
            for root, folders, _ in os.walk(folder):
                if "supervisor" in folders:
                    supervision.kill(Base(Path(root)))
                folders[:] = set(folders) - {"rooms", "archive", "node_modules"}
