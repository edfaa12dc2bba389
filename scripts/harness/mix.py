"""This checkout and an installed release in one folder, with each side as the hub."""

import json
import os
import signal
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import trio

from agent_rooms.client.feed import Feed
from agent_rooms.client.hub_client import open_hub_client
from agent_rooms.client.probe import probe
from agent_rooms.core.messages.message import Draft
from agent_rooms.core.wire.requests import PROTOCOL
from agent_rooms.core.wire.subscription import Subscription
from agent_rooms.driver import PROGRAM, open_driver, scratch_environment
from agent_rooms.store.base import Base, now, token
from agent_rooms.store.room import RoomLog
from scripts.harness import releases
from scripts.harness.rig import fill_room

EXTRA = {"mark": ["é", 1]}
# Seconds for the whole run, which takes about five.
LIMIT = 120


def check(claim, holds):
    print("ok    " if holds else "FAILED", claim, flush=True)
    if not holds:
        raise AssertionError(claim)


class Mix:
    def __init__(self, home, release, stack):
        self.base, self.stack = Base(home / "base"), stack
        self.programs = {"old": [f"{release}/bin/agent-rooms"], "new": PROGRAM}
        ours = scratch_environment(home, rate_limit=0, delivery="channel")
        theirs = {name: value for name, value in ours.items() if name != "PYTHONPATH"}
        self.environments = {"old": theirs, "new": ours}

    async def server(self, side):
        driver = open_driver(self.environments[side], [*self.programs[side], "serve"])
        host = await self.stack.enter_async_context(driver)
        await host.initialize()
        await host.call("register_name", name=side)
        await host.call("join_room", room="general")
        return host

    async def command(self, side, *words):
        command, environment = [*self.programs[side], *words], self.environments[side]
        return (await trio.run_process(command, env=environment, capture_stdout=True)).stdout

    async def hub(self):
        return (await probe(self.base)).pid

    async def until_hub(self, host):
        while await self.hub() != host.process.pid:
            await trio.sleep(0.05)

    async def talk(self, sender, text, receiver):
        await sender.call("send_message", room="general", text=text)
        await receiver.push_with(text)

    async def run(self):
        print((await self.command("old", "--version")).decode().strip(), flush=True)
        old = await self.server("old")
        await self.until_hub(old)
        await self.command("new", "send", "general", "@old one")
        await old.push_with("one")
        check("a new command sends through an old hub", await self.hub() == old.process.pid)

        async with open_hub_client(self.base) as link:
            is_outdated = (await link.status()).protocol < PROTOCOL
            fields = {"id": token(), "since": now(), "kind": "agent", "extra": EXTRA}
            sent, _ = await link.send(Draft(sender="a@far", room="general", text="two", **fields))
            expected = os.getpid() if is_outdated else old.process.pid
            check(
                "one that needs extra replaces only an outdated hub", await self.hub() == expected
            )
            await old.push_with("two")
        check("extra is in the file", RoomLog(self.base, "general").read(2).extra == EXTRA)
        await self.until_hub(old)
        async with open_hub_client(self.base) as link, trio.open_nursery() as nursery:
            give, take = trio.open_memory_channel(1)
            nursery.start_soon(Feed(link, Subscription({"general": sent.at - 1})).run, give.send)
            check("a new command reads it through an old hub", await take.receive() == sent)
            check("which stays", await self.hub() == old.process.pid)
            nursery.cancel_scope.cancel()

        new = await self.server("new")
        if not is_outdated:  # A new server leaves such a hub in place, so make it silent instead.
            await self.talk(new, "@old two-and-a-half", old)
            check("a new server is served by an old hub", await self.hub() == old.process.pid)
            old.process.send_signal(signal.SIGSTOP)
            await new.call("send_message", room="elsewhere", text="anyone?")
            old.process.send_signal(signal.SIGCONT)
        await self.until_hub(new)
        await self.talk(old, "@new three", new)
        await self.talk(new, "@old four", old)
        await self.command("old", "send", "general", "@new five")
        await new.push_with("five")
        check("a new server takes over and serves both", await self.hub() == new.process.pid)

        new.process.kill()
        await new.process.wait()
        await old.call("send_message", room="general", text="six")
        check("an old server takes over from a dead one", await self.hub() == old.process.pid)
        between = [] if is_outdated else ["two-and-a-half"]
        for side in self.programs:
            lines = (await self.command(side, "history", "general", "--json")).splitlines()
            texts = [json.loads(line)["text"].split()[-1] for line in lines]
            said = ["one", "two", *between, "three", "four", "five", "six"]
            check(f"the {side} history is whole", texts == said)
        pushed = [push.content.split()[-1] for push in old.pushes]
        expected = ["one", "two", *between, "four", "five"]
        check("the old server got each message once", pushed == expected)
        if not is_outdated:  # A release with an outdated protocol has no tasks.
            await self.share_work(old, await self.server("new"))

    async def share_work(self, old, new):
        """Each side holds a task of the other's, in a room that is long enough to be indexed."""
        fill_room(self.base.path, "work", 100)
        for host in (old, new):
            await host.call("join_room", room="work", notify="mentions")
        await new.call("send_message", room="work", text="build it", task="new", to=["old"])
        await old.push_with("build it")
        await old.call("send_message", room="work", text="@new test it", task="new")
        await new.push_with("test it")
        await self.command("old", "tasks")
        indexes = {path: path.stat().st_mtime_ns for path in self.base.path.glob("index/messages*")}
        holders = [
            json.loads(line)["holders"]
            for line in (await self.command("new", "tasks", "--json")).splitlines()
        ]
        check("both sides' tasks are listed", holders == [["old"], ["new"]])
        check(
            "the old index is left alone",
            indexes and all(path.stat().st_mtime_ns == at for path, at in indexes.items()),
        )
        check(
            "an old holder raises no false alarm",
            await self.command("new", "inbox", "--count") == b"0\n",
        )
        said = await self.command("new", "pause", "--now")
        check(
            "pause --now says that it cannot stop an old session",
            b"Could not stop new, old" in said,
        )
        sent = await old.call("send_message", room="work", text="built", task="done", reply_to=101)
        check("an old session heeds that pause", "paused" in sent)
        await self.command("old", "resume")
        await new.call("send_message", room="work", text="tested", task="done", reply_to=102)
        await new.push_with("built")
        await old.push_with("tested")
        check("each asker gets its result", not await self.command("old", "tasks", "--json"))


async def main(release):
    with tempfile.TemporaryDirectory(prefix="agent-rooms-mix-") as home, trio.fail_after(LIMIT):
        async with AsyncExitStack() as stack:
            await Mix(Path(home), release, stack).run()


if __name__ == "__main__":
    for venv in sys.argv[1:] or map(releases.venv_of, releases.COMMITS):
        trio.run(main, str(venv))
