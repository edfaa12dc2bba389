"""Cancels, on the other machines, the tasks that emptying a room ends here.

Removing a task's files ends it only on this machine. A remote holder would go on working, for an
asker that no longer has the task, and a task that is queued there would wait for ever.
"""

import trio

from agent_rooms.bridge import link_words, links, machines
from agent_rooms.clock import now
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import is_remote
from agent_rooms.tasks.task import CROSSED, Task

# Seconds to wait for the bridge. What it has not published by then is kept out of the removal.
_PUBLISHED_WITHIN = 5


async def cancel_elsewhere(hub: HubClient, room: str, ended: list[Task]) -> bool:
    """Cancel the tasks from this machine that the others know of. Return True if any."""
    base, last = hub.base, 0
    link = links.read(base)
    if link is None or room not in link.rooms:
        return False
    # Newest first, so that a queued task is cancelled before the one that it comes after.
    for task in sorted(ended, key=lambda task: -task.message.at):
        asked, holders = task.message, tuple(filter(is_remote, task.holders))
        if not is_remote(asked.sender) and asked.at > link.rooms[room]:
            notice = Draft(
                room=room,
                text=link_words.cancelled_by_removal(asked),
                id=f"removed-{asked.at}",
                since=min(asked.at, now()),
                mentions=() if task.behind else holders,
                reply_to=asked.seq,
                extra={"notice": CROSSED},
            )
            last = (await hub.send(notice.as_step("dropped")))[0].at
    with trio.move_on_after(_PUBLISHED_WITHIN):
        while (links.sent_up_to(base, room) or 0) < last and not machines.outage(base, room):
            await trio.sleep(0.02)
    return bool(last)
