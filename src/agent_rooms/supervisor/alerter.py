"""Raises the supervisor's alerts, one at a time, and tries again until the command succeeds."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import frozen

from agent_rooms import clock
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import MINUTE, SECOND
from agent_rooms.settings import space_of
from agent_rooms.store.base import Base, read_value, remove, to_json
from agent_rooms.supervisor import alert_command, page_address
from agent_rooms.supervisor.inbox import InboxItem

log = logging.getLogger(__name__)


class Backoff:
    """Doubles the gap between attempts with each failure, starting from 10 s."""

    def __init__(self, gap_after_success: int, longest_gap: int) -> None:
        self._gap_after_success = gap_after_success
        self._longest_gap = longest_gap
        self._failures = 0
        self._next_at = 0

    def time_left(self) -> int:
        return self._next_at - clock.awake()

    def record(self, began: int, *, succeeded: bool) -> None:
        self._failures = 0 if succeeded else self._failures + 1
        gap = min(5 * SECOND * 2 ** min(self._failures, 10), self._longest_gap)
        self._next_at = began + (self._gap_after_success if succeeded else gap)


@frozen
class FailedAlert:
    """`supervisor/failed-alert.json`, which exists from a failure until the next success."""

    at: int
    why: str


def _path(base: Base) -> Path:
    return base.path / "supervisor" / "failed-alert.json"


def last_failure(base: Base) -> FailedAlert | None:
    with suppress(UserError):
        return read_value(FailedAlert, _path(base))
    return None


def forget_failure(base: Base) -> None:
    remove(_path(base))


class Alerter:
    def __init__(
        self,
        base: Base,
        nursery: trio.Nursery,
        is_in_charge: Callable[[], bool],
        mark_done: Callable[[str], None],
    ) -> None:
        self._base = base
        self._nursery = nursery
        self._is_in_charge = is_in_charge
        self._mark_done = mark_done
        # A desktop shows an alert for about 5 s.
        self._backoff = Backoff(5 * SECOND, 10 * MINUTE)
        self.is_running = False

    def offer(self, command: Sequence[str], items: list[InboxItem]) -> int:
        """Start one alert for these items if it is time. Return when to offer what is left."""
        if not self.is_running and self._backoff.time_left() <= 0:
            self.is_running = True
            self._nursery.start_soon(self._alert, command, items)
        return max(self._backoff.time_left(), SECOND)

    async def _alert(self, command: Sequence[str], items: list[InboxItem]) -> None:
        began, failure = clock.awake(), None
        try:
            link = page_address.read(self._base)
            space = space_of(self._base.path)
            await alert_command.run(command, *alert_command.format_alert(items, link, space))
        except UserError as error:
            log.warning("an alert failed: %s", error)
            failure = FailedAlert(clock.now(), str(error))
        self._backoff.record(began, succeeded=failure is None)
        self.is_running = False
        if not self._is_in_charge():
            return  # A write would bring back a base folder that has been deleted.
        with suppress(OSError):
            if failure:
                self._base.overwrite(_path(self._base), to_json(failure))
                return
            for item in items:
                self._mark_done(item.key)
            forget_failure(self._base)
