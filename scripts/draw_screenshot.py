"""Draw docs/chat.svg: the real chat screen, over real servers that a script makes talk.

The script stands in for the hosts' hooks, and afterwards moves each message back in time.
"""

import asyncio
import json
import re
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.driver import open_driver, scratch_environment
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.rooms import admin
from agent_rooms.session import activity
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import user_state
from agent_rooms.tui.app import ChatApp

TARGET = Path(__file__).parents[1] / "docs/chat.svg"
# Each agent's rooms, status, activity and the minutes since that began.
AGENTS = {
    "lead": (("general", "release"), "planning v2.3", "idle", 12),
    "backend": (("general", "db"), "migration 0042", "working", 4),
    "frontend": (("general",), "orders page", "working", 19),
    "qa": (("general", "release"), "running the suite", "blocked", 7),
    "docs": (("release",), "release notes", "idle", 41),
}
PLAN = """\
## Why `/orders` is slow
It reads **every order** to find one customer's.
| query | rows read | time |
|---|---|---|
| today | 8,412,947 | 3,981 ms |
| with an index | 40 | 2 ms |
```diff
@@ -14,2 +14,2 @@ class Order(Model):
-    customer_id: Mapped[int] = column()
+    customer_id: Mapped[int] = column(index=True)
```"""
QUESTION = """\
@human the fix is ready:
- migration 0042 adds the index, *without locking* the table
- `orders/__init__.py` now returns `list[Order]` a page at a time
May we run it on staging?"""
# Minutes ago, room, sender, text, and what else the send says. The person left after the third.
TALK = (
    (171, "release", "lead", "@docs draft the notes for v2.3", {"task": "new"}),
    (164, "general", "human", "@lead the orders page takes 4 s. Have it fixed today.", {}),
    (163, "general", "lead", "@backend find out why /orders is slow", {"task": "new"}),
    (131, "db", "backend", "Reproduced on a copy of staging.", {}),
    (96, "general", "backend", PLAN, {"task": "done", "reply_to": 2}),
    (93, "general", "lead", "@frontend paginate the orders list", {"task": "new"}),
    (58, "db", "backend", "Migration 0042 builds the index concurrently.", {}),
    (41, "release", "docs", "The draft is in CHANGELOG.md.", {"task": "done", "reply_to": 1}),
    (33, "release", "lead", "@qa run the suite on the branch", {"task": "new"}),
    (12, "general", "lead", QUESTION, {"reply_to": 1}),
)


@asynccontextmanager
async def open_morning(home, talk=TALK):
    environment, base = scratch_environment(home, delivery="channel"), Base(home / "base")
    async with AsyncExitStack() as stack:
        hosts = {name: await stack.enter_async_context(open_driver(environment)) for name in AGENTS}
        for name, (rooms, status, _, _) in AGENTS.items():
            await hosts[name].initialize()
            await hosts[name].call("register_name", name=name)
            await hosts[name].call("set_status", text=status)
            for room in rooms:
                await hosts[name].call("join_room", room=room, notify="mentions")
        link = await stack.enter_async_context(open_hub_client(base))
        for minutes, room, name, text, more in talk:
            if name == "human":
                await sending.send(link, Draft(sender=name, kind="human", room=room, text=text))
            else:
                await hosts[name].call("send_message", room=room, text=text, **more)
            log = RoomLog(base, room)
            file = Path(log.slot(log.head().seq))
            then = times.iso(now() - minutes * (times.MINUTE + times.SECOND))
            file.write_text(json.dumps(json.loads(file.read_text()) | {"ts": then}))
            if minutes >= TALK[2][0]:
                user_state.mark_read(base, room, log.head().at)
        admin.pin(base, "general", "Never touch production. Ask before any migration.")
        for name, (_, _, state, minutes) in AGENTS.items():
            since, status_file = now() - minutes * times.MINUTE, home / f"{name}.json"
            status = {"working": "busy", "blocked": "waiting"}.get(state, state)
            status_file.write_text(json.dumps({"status": status, "statusUpdatedAt": since // 1000}))
            pid = hosts[name].process.pid
            record = activity.ActivityRecord(
                pid=pid, state=state, since=since, status_file=str(status_file)
            )
            activity.write(base, name, record)
        yield base, hosts


async def photograph(base):
    app = ChatApp(base, None)
    async with app.run_test(size=(104, 36)) as pilot:
        await pilot.press(*"Yes, staging only. @backend go ahead")
        while "backend" not in str(app.composer.border_subtitle):
            await pilot.pause(0.05)
        await pilot.pause(0.3)
        # The web fonts would make every reader of the README call a third party.
        return re.sub(r"@font-face \{.*?\}\s*", "", app.export_screenshot(), flags=re.DOTALL)


async def main(home):
    async with open_morning(home) as (base, _):
        picture = await trio.to_thread.run_sync(asyncio.run, photograph(base))
    # Without this, some viewers drop the spaces that line up the columns.
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    TARGET.write_text(re.sub(r" +$", "", picture, flags=re.MULTILINE))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, Path(folder))
