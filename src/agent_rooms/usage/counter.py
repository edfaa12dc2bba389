"""Counts what one agent spends: it reads its host's requests, prices them, and enforces the budget.

This runs in the background after a hook or a poll. A hook waits for it only while a budget is set,
since its answer may then have to end the turn.
"""

import logging
import math
from contextlib import suppress
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.session import polling
from agent_rooms.session.host import Host
from agent_rooms.supervisor import supervision
from agent_rooms.usage import budget, counting, records
from agent_rooms.usage.records import UsageRecord

log = logging.getLogger(__name__)

# The seconds between two counts, unless a hook is waiting.
_GAP = 0.5
# The seconds before each further count after the last event. A host writes its last rows after its
# last hook, and the last count is late enough to notice that it has written none.
FOLLOW_UPS = (0.1, 1.0, 4.0)
# A hook has 3 s. The first price takes 0.3 s, to load the table.
_HOOK_WAITS = 1.5
# The rest between two parts of a long transcript. A part holds the GIL for about 3 ms, and a hook
# that comes meanwhile waits.
_REST = 0.02


class Counter:
    def __init__(self, hub: HubClient, read_state: ReadState, host: Host) -> None:
        self._hub = hub
        self._base = hub.base
        self._read_state = read_state
        self._host = host
        self._name = read_state.you
        self._record: UsageRecord | None = None
        self._stored: UsageRecord | None = None
        self._is_behind = False
        self._was_low_under: budget.Budget | None = None
        self._noted = trio.Event()
        self._hurry = trio.Event()
        # Set once a count that began after the last `settle` has finished.
        self._settled = trio.Event()

    def note(self) -> None:
        """Record that the model may have been asked something."""
        self._noted.set()

    async def settle(self) -> None:
        """If there is a budget, count now. Do not wait for the backlog of a long transcript."""
        if self._host.reports_usage and not self._is_behind and budget.read(self._base):
            self._noted.set()
            self._hurry.set()
            with trio.move_on_after(_HOOK_WAITS):
                await self._settled.wait()

    async def run(self) -> NoReturn:
        if not self._host.reports_usage:
            self._stop_counting()
            await trio.sleep_forever()
        # A poll may get no answer, and does not show a subagent whose parent is idle.
        is_polled = self._host.is_polled
        at_rest = polling.IDLE_POLL_SECONDS if is_polled else math.inf
        # The first count picks up what the last session left unread.
        follow_ups: list[float] = []
        while True:
            follow_ups = list(FOLLOW_UPS) if self._noted.is_set() else follow_ups[1:]
            settled = self._settled
            self._noted, self._hurry, self._settled = trio.Event(), trio.Event(), trio.Event()
            before = self._record
            try:
                while await self._count(is_open=bool(follow_ups) or is_polled):
                    self._is_behind = True
                    settled.set()
                    await trio.sleep(_REST)
            finally:
                self._is_behind = False
                settled.set()
            if before and self._record and before.tokens != self._record.tokens and is_polled:
                self.note()  # The next request may come with no event either.
            with trio.move_on_after(_GAP):
                await self._hurry.wait()
            with trio.move_on_after(follow_ups[0] if follow_ups else at_rest):
                await self._noted.wait()

    def _stop_counting(self) -> None:
        """The agent has come back in a host that reports nothing, so its totals are now too low."""
        if record := records.read(self._base, self._name):
            why = records.NOT_REPORTED
            self._store(evolve(record.with_a_loss(why, now()), problem=why))

    async def _count(self, *, is_open: bool) -> bool:
        """Count one reading. Return True if there is more."""
        base = self._base
        record = self._record or records.read(base, self._name) or UsageRecord(began=now())
        record, has_more = await counting.count(base, self._read_state.record, record, self._host)
        self._record = evolve(record, is_open=is_open or has_more)
        if not (has_more and self._is_behind):  # Of a long transcript, the start and the end.
            self._store(self._record)
        await self._enforce_the_budget(self._record)
        return has_more

    def _store(self, record: UsageRecord) -> None:
        if record != self._stored:
            try:
                self._record = self._stored = records.write(self._base, self._name, record)
            except OSError as error:
                log.warning("cannot record the usage of %s: %s", self._name, error)

    async def _enforce_the_budget(self, record: UsageRecord) -> None:
        if budget.read(self._base) is None:
            return
        status = await trio.to_thread.run_sync(budget.status, self._base, (self._name, record))
        with suppress(OSError, UserError):
            has_changed = await trio.to_thread.run_sync(budget.enforce, self._base, status)
            if status and status.is_low and (has_changed or status.budget != self._was_low_under):
                self._was_low_under = status.budget
                supervision.want(self._base)
            if has_changed:
                await self._hub.announce()
