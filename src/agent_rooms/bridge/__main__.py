"""The bridge process, which `bridge_process.py` starts.

`FOLDER carry LOCK` syncs the shared rooms until stdin closes. `LOCK` is the descriptor of the
bridge's lock. `FOLDER claim ROOM SEQ NAME` claims an open task for `NAME`, and prints its holder.
"""

import logging
import os
import sys
from pathlib import Path

import trio

from agent_rooms.bridge import links, require_nats
from agent_rooms.common.errors import UserError, explain
from agent_rooms.store.base import Base
from agent_rooms.store.log import log_to

log = logging.getLogger("agent_rooms.bridge")


async def _main(base: Base, job: str, arguments: list[str]) -> str:
    require_nats()
    from agent_rooms.bridge import bridge

    if job == "claim":
        room, seq, who = arguments
        return await bridge.claim(base, links.require(base), room, int(seq), who)
    async with trio.open_nursery() as nursery:

        async def end_with_the_session() -> None:
            await trio.lowlevel.wait_readable(0)
            # Leave time to publish the session's last messages, and a presence without it.
            await trio.sleep(1.5 * bridge.TICK)
            nursery.cancel_scope.cancel()

        nursery.start_soon(end_with_the_session)
        await bridge.carry(base, links.bridge_lock(base, int(arguments[0])))
        nursery.cancel_scope.cancel()
    return ""


if __name__ == "__main__":
    folder = Base(Path(sys.argv[1]))
    log_to(folder.log)
    status = 1
    try:
        answer, status = trio.run(_main, folder, sys.argv[2], sys.argv[3:]), 0
    except (UserError, OSError) as error:
        answer = explain(error)
        log.warning("the bridge failed: %s", answer)
    except Exception:
        log.exception("the bridge failed")
        answer = f"see {folder.log}"
    os.write(1, answer.encode())
    os._exit(status)
