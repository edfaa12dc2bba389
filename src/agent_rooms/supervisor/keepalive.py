"""Run by each session: replaces a supervisor that has died, or has been frozen for 40 s."""

import logging
from typing import NoReturn

import trio

from agent_rooms.hub.hub_client import HubClient
from agent_rooms.supervisor import supervision

log = logging.getLogger(__name__)

_CHECK_SECONDS = 5
# Count checks, not seconds, or a session resuming from suspension would kill a healthy supervisor.
_FROZEN_AFTER_CHECKS = 8


async def keep_supervisor(hub: HubClient) -> NoReturn:
    """Check the supervisor every 5 s while work is open. Otherwise no timer runs."""
    base, last_seen, unchanged = hub.base, None, 0
    while True:
        while not supervision.is_open(base):
            await hub.folder_changed()
        supervision.start(base)
        seen = supervision.signs_of_life(base)
        last_seen, unchanged = seen, unchanged + 1 if seen == last_seen else 0
        if unchanged >= _FROZEN_AFTER_CHECKS:
            log.warning("the supervisor is frozen, and is being replaced")
            supervision.kill(base)
            unchanged = 0
        await trio.sleep(_CHECK_SECONDS)
