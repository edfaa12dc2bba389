"""`offers.json`: the agents that each open task has been offered to. `offers.py` has the rules.

The sender of an open task makes the first offer, to save a delay, and the supervisor makes the
rest. An agent that is told which tasks are still open gets an offer too, so that two agents who
finish together do not go for the same task.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from attrs import evolve, field, frozen

from agent_rooms.common.errors import UserError
from agent_rooms.store.base import Base, read_cached, read_value, to_json
from agent_rooms.store.flock import FileLock
from agent_rooms.tasks.offers import Offer, key_of
from agent_rooms.tasks.standings import Facts


@frozen
class _File:
    # By `offers.key_of`.
    offers: dict[str, tuple[Offer, ...]] = field(factory=dict)


def read(base: Base) -> Mapping[str, tuple[Offer, ...]]:
    """A damaged file counts as empty, which at worst offers a task to a second agent."""
    with suppress(UserError):
        return (read_cached(f"{base.path}/offers.json", _parse) or _File()).offers
    return {}


def _parse(path: str) -> _File | None:
    return read_value(_File, path)


def make(
    base: Base, read_facts: Callable[[], Facts], choose: Callable[[Facts], dict[str, str]]
) -> tuple[Facts, dict[str, str]]:
    """Store the offers that `choose` returns, by task key. Return the new facts, and them."""
    lock = base.retry_if_disk_full(lambda: FileLock(base.path / "offers.lock"))
    try:
        while True:
            # The lock is not held while the facts are read, since this process might be suspended.
            facts = read_facts()
            if not (chosen := choose(facts)):
                return facts, chosen
            keys = {task.key: key_of(task) for task in facts.tasks if task.state == "open"}
            kept = set(keys.values())
            offers = {key: tuple(made) for key, made in facts.offers.items() if key in kept}
            for key, name in ((keys[key], name) for key, name in chosen.items()):
                offers[key] = (*offers.get(key, ()), Offer(name, facts.time.now))
            _acquire(lock)
            if read(base) == facts.offers:
                base.overwrite(base.path / "offers.json", to_json(_File(offers)))
                return evolve(facts, offers=offers), chosen
            lock.unlock()
    finally:
        lock.release()


def _acquire(lock: FileLock) -> None:
    """Go on without the lock after a second, since a clash costs only a turn."""
    deadline = time.monotonic() + 1
    while not lock.try_acquire() and time.monotonic() < deadline:
        time.sleep(0.002)
