"""A real hub that sends itself a signal at one step of committing the message "trap".

usage: faulty_hub.py STEP SIGNAL
"""

import os
import signal
import sys

import trio

from agent_rooms.common.streams import LineWriter
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.hub.peer import Peer
from agent_rooms.hub.room_writer import RoomWriter
from agent_rooms.settings import base_folder
from agent_rooms.store.base import Base

STEPS = {
    "before the temporary file": (Base, "write_temporary", "before"),
    "after the temporary file": (Base, "write_temporary", "after"),
    "before the link": (os, "link", "before"),
    "after the link": (os, "link", "after"),
    "before the first subscriber": (Peer, "offer", "before"),
    "after the first subscriber": (Peer, "offer", "after"),
    "before the acknowledgement": (LineWriter, "send", "before"),
    "after the acknowledgement": (LineWriter, "send", "after"),
}


def set_trap(step, number):
    owner, name, when = STEPS[step]
    real, commit, armed = getattr(owner, name), RoomWriter.commit, []

    def arm(self, drafts):
        if any(draft.text == "trap" for draft, _ in drafts):
            armed.append(True)
        return commit(self, drafts)

    def spring(moment):
        if armed and moment == when:
            armed.clear()
            os.kill(os.getpid(), number)

    def call(*arguments):
        spring("before")
        result = real(*arguments)
        spring("after")
        return result

    async def call_async(*arguments):
        spring("before")
        await real(*arguments)
        spring("after")

    RoomWriter.commit = arm
    setattr(owner, name, call_async if name == "send" else call)


async def main():
    async with open_hub_client(Base(base_folder(os.environ))) as link:
        await link.request({"op": "status"})
        print("hub", flush=True)
        await trio.sleep_forever()


if __name__ == "__main__":
    set_trap(sys.argv[1], signal.Signals[sys.argv[2]])
    trio.run(main)
