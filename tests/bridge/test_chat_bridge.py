"""The chat screen runs the bridge, on a machine that has no session."""

import os
from contextlib import suppress
from functools import partial

import trio

from agent_rooms.bridge import links
from agent_rooms.driver import PROGRAM, scratch_environment
from tests.support.network import until


async def test_with_only_chat_open_messages_cross_and_the_bridge_ends_with_it(net):
    (net.home / "laptop").mkdir()
    a, laptop = await net.site("a"), net.folder("laptop/base", "laptop")
    laptop.base.make_room("general")
    await a.say("anyone there?")
    ours, theirs = os.openpty()
    shown = bytearray()

    async def watch_the_screen():
        with suppress(trio.BrokenResourceError):
            async for data in terminal:
                shown.extend(data)

    environment = scratch_environment(net.home / "laptop")
    run = partial(trio.run_process, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
    async with trio.lowlevel.FdStream(ours) as terminal, trio.open_nursery() as nursery:
        chat = await nursery.start(run, [*PROGRAM, "chat", "general"])
        os.close(theirs)
        nursery.start_soon(watch_the_screen)
        await until(lambda: b"anyone there?" in shown)
        await terminal.send_all(b"hello\r")
        assert (await a.gets("hello")).sender == "human@laptop"
        await terminal.send_all(b"\x11")  # Ctrl-Q
        await chat.wait()
    await until(lambda: not links.has_bridge(laptop.base))
