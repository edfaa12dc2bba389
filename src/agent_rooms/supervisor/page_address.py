"""The address of the web page, which alerts link to while `agent-rooms web --url` runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agent_rooms.common.errors import UserError
from agent_rooms.store.base import Base, make_folder
from agent_rooms.store.flock import FileLock, is_locked


@contextmanager
def published(base: Base, url: str) -> Iterator[FileLock]:
    """Hold the lock that allows one page for each base folder. `url` is empty if there is none."""
    make_folder(base.web)
    lock = FileLock(base.web / "lock")
    try:
        if not lock.try_acquire():
            time.sleep(0.1)  # `read` takes the lock for an instant.
            if not lock.try_acquire():
                raise UserError(
                    "agent-rooms web is already running for these rooms. "
                    "To pair another browser, press Enter in its terminal."
                )
        base.replace(base.web / "url", url.encode(), durable=False)
        yield lock
    finally:
        lock.release()


def read(base: Base) -> str:
    with suppress(OSError):
        if is_locked(base.web / "lock"):
            return (base.web / "url").read_text("utf-8", "replace")
    return ""
