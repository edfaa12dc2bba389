"""This checks the last step of delivery, from a server to its model.

Under pauses, restarts and abandoned waits, a mention must be shown or stay unread.

The check sees only what a model would: pushes, and the results of its calls. At the end each agent
waits until nothing comes, and must by then have been shown every mention that was acknowledged.

Two cases are left out, since no server can know of them. No server is killed during a call whose
result the model would read. And a wait counts as abandoned only once a later call has overtaken it.
"""

import random
import re
import sys
from collections import Counter
from contextlib import suppress

import trio

from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.driver import ServerGone, open_driver, scratch_environment
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages.message import Draft
from agent_rooms.store.base import Base, token

ROOMS = ("red", "blue")
# Each agent's name, and its `delivery`.
AGENTS = {"pushed": "channel", "pulling": "pull"}
_MENTION = re.compile(r"mention-\d+-\w+")


class Model:
    def __init__(self, name, run):
        self.name, self.run = name, run
        self.random = random.Random(f"{run.options.seed}/{name}")
        self.owed, self.shown = set(), set()
        self.host = None

    def read(self, text):
        found = set(_MENTION.findall(text))
        self.shown |= found
        return found

    async def call(self, tool, **arguments):
        return self.read(await self.host.call(tool, **arguments))

    async def live(self, task_status):
        environment = self.run.environment | {"AGENT_ROOMS_DELIVERY": AGENTS[self.name]}
        for restarts_left in reversed(range(self.run.options.restarts + 1)):
            async with open_driver(environment, self.run.command) as self.host:
                await self.host.initialize()
                await self.call("register_name", name=self.name)
                if restarts_left == self.run.options.restarts:
                    for room in ROOMS:
                        await self.call("join_room", room=room)
                    task_status.started()
                for _ in range(self.run.options.steps):
                    await self.random.choice([self.think, self.wait, self.talk, self.abandon])()
                if restarts_left:
                    self.run.done["restarts"] += 1
                else:
                    await self.run.finish(self)
                    await self.drain()
                self.host.process.kill()
                with suppress(ServerGone):
                    await self.host.until(lambda: False)
                for push in self.host.pushes:
                    self.read(push.content)

    async def think(self):
        await trio.sleep(self.random.uniform(0, 0.2))

    async def wait(self):
        return await self.call("wait_for_messages", timeout=1)

    async def talk(self):
        await self.call("send_message", room=self.random.choice(ROOMS), text="working")

    async def abandon(self):
        """Start a wait, and give up on it without sending a cancel.

        Its result is read only if it comes before a later call shows that the model has moved on.
        """
        call = {"name": "wait_for_messages", "arguments": {"timeout": 600}}
        wait = await self.host.begin("tools/call", call)
        await trio.sleep(0.05)
        await self.call("list_rooms")
        await trio.sleep(0.05)
        if reply := self.host.replies.pop(wait, None):
            self.read(reply["result"]["content"][0]["text"])
        else:
            self.run.done["abandoned waits"] += 1
            await trio.sleep(self.random.uniform(0, 0.5))

    async def drain(self):
        for push in self.host.pushes:
            self.read(push.content)
        offered = set()
        while self.owed - self.shown and (found := await self.wait()) - offered:
            offered |= found


class LastStep:
    def __init__(self, home, options, command):
        self.options, self.command = options, command
        self.environment = scratch_environment(home, rate_limit=0, stop_thread_depth=0)
        self.base = Base(home / "base")
        self.random = random.Random(options.seed)
        self.models = [Model(name, self) for name in AGENTS]
        self.done = Counter()
        self._busy = set(self.models)
        self._quiet = trio.Event()

    async def run(self):
        """Returns counts of what was done, and of faults."""
        async with trio.open_nursery() as nursery:
            for model in self.models:
                await nursery.start(model.live)
            async with open_hub_client(self.base) as link:
                while self._busy:
                    await self.disturb(link)
                pauses.resume(self.base, None)
                await link.announce()
            self._quiet.set()
        lost = [mark for model in self.models for mark in sorted(model.owed - model.shown)]
        if lost:
            print("never shown:", *lost[:20], file=sys.stderr)
        return self.done, Counter({"neither shown nor unread": len(lost)})

    async def finish(self, model):
        self._busy.remove(model)
        await self._quiet.wait()

    async def disturb(self, link):
        room, model = self.random.choice(ROOMS), self.random.choice(self.models)
        if self.random.random() < 0.3:
            paused = pauses.is_paused(self.base, room)
            (pauses.resume if paused else pauses.pause)(self.base, room)
            await link.announce()
            self.done["pauses"] += not paused
        for _ in range(self.random.choice([1] * 15 + [40])):
            self.done["mentions"] += 1
            mark = f"mention-{self.done['mentions']}-{model.name}"
            fields = {"sender": "script", "kind": "script", "id": token(), "since": now()}
            await link.send(Draft(room=room, text=mark, mentions=(model.name,), **fields))
            model.owed.add(mark)
        await trio.sleep(self.random.uniform(0, 0.3))
