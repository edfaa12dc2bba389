"""The supervisor's process. Its arguments are the base folder and the lock that it inherits."""

import logging
import os
import sys
from pathlib import Path

import trio

from agent_rooms.common import installation
from agent_rooms.store.base import Base
from agent_rooms.store.log import log_to
from agent_rooms.supervisor import supervision
from agent_rooms.supervisor.loop import Supervisor


async def _supervise(base: Base, fd: int) -> None:
    async with trio.open_nursery() as nursery:
        await Supervisor(base, supervision.open_lock(base, fd), nursery).run()
        nursery.cancel_scope.cancel()


def main() -> None:
    base = Base(Path(sys.argv[1]))
    log_to(base.log)
    os.chdir(supervision.working_folder())
    try:
        installation.preload_modules()
        trio.run(_supervise, base, int(sys.argv[2]))
    except Exception:
        logging.getLogger(__name__).exception("the supervisor crashed")


if __name__ == "__main__":
    main()
