"""The supervisor's loop: reading the state, carrying out what is due, and deciding when to exit."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

import trio
from attrs import evolve

from agent_rooms import clock
from agent_rooms.bridge import links
from agent_rooms.common import installation, times
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.file_watch import Changes, Interest
from agent_rooms.common.times import MINUTE, SECOND
from agent_rooms.delivery.stored_backlog import rooms_of
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.hub.probe import probe
from agent_rooms.messages.names import is_name
from agent_rooms.session import activity, agent_records, locks
from agent_rooms.settings import alert_command_of
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock
from agent_rooms.supervisor import alert_command, forwarding, supervision, user_state
from agent_rooms.supervisor.due import Due, State, what_is_due
from agent_rooms.supervisor.inbox import InboxItem, inbox_items
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Standings
from agent_rooms.team import started

log = logging.getLogger(__name__)

# Poll this often, because no file changes when a host is suspended or drops a wake-up.
_LONGEST_SLEEP = 5 * SECOND
# After a change, wait this many seconds for the rest of a burst, or for an `rm -rf` to finish.
_SETTLE = 0.05
# To limit CPU use, rest this many times as long as a pass took, for at most 2 s.
_REST_FACTOR = 4
# The minimum time between alerts, about as long as a desktop shows one. It doubles on each failure.
_ALERT_GAP = 5 * SECOND
_LONGEST_ALERT_GAP = 10 * MINUTE


class Supervisor:
    def __init__(self, base: Base, lock: FileLock, nursery: trio.Nursery) -> None:
        self._base = base
        self._lock = lock
        self._nursery = nursery
        # This state affects only timing, so a successor needs none of it.
        self._first_seen: dict[str, int] = {}
        self._reminded_at: dict[str, int] = {}
        self._is_alerting = False
        self._next_alert_at = 0
        self._alert_failures = 0
        self._wanted, self._wanted_at = 0, clock.awake()

    async def run(self) -> None:
        """Make passes until there is nothing left to do, or the base folder is deleted."""
        self._nursery.start_soon(self._keep_beating)
        with closing(_Sources(self._base)) as sources:
            while self._lock.is_in_place() and not installation.was_replaced():
                began, wanted = trio.current_time(), supervision.wanted_at(self._base)
                if wanted != self._wanted:
                    self._wanted, self._wanted_at = wanted, clock.awake()
                sources.watch()
                try:
                    wait, is_open = await self.make_a_pass()
                    if wait is None and self._may_exit(is_open):
                        return
                except (UserError, OSError) as error:
                    log.warning("the supervisor will try again: %s", explain(error))
                    wait = None
                rest = min(2, _REST_FACTOR * (trio.current_time() - began))
                with trio.move_on_after(min(wait or _LONGEST_SLEEP, _LONGEST_SLEEP) / SECOND):
                    await trio.sleep(rest)
                    await sources.changed()
                await trio.sleep(_SETTLE)

    async def make_a_pass(self) -> tuple[int | None, bool]:
        """Do what is due. Return the time to the next deadline, and whether any work is open."""
        state, command = await trio.to_thread.run_sync(self._read)
        if state.items:
            state = evolve(state, watched=(await probe(self._base)).watched)
        due = await trio.to_thread.run_sync(what_is_due, state, self._first_seen)
        self._first_seen = due.first_seen
        for key in due.skipped:
            supervision.mark_done(self._base, key)
        # An alert may have ended while this pass was reading.
        if alerts := [item for item in due.alerts if not supervision.is_done(self._base, item.key)]:
            if not self._is_alerting and clock.awake() >= self._next_alert_at:
                self._is_alerting = True
                self._nursery.start_soon(self._alert, command, alerts)
            due.waits.append(max(self._next_alert_at - clock.awake(), SECOND))
        await self._send(due)
        waits = [*due.waits, SECOND] if due.notices or self._is_alerting else due.waits
        is_open = await trio.to_thread.run_sync(_has_open_work, self._base, state.standings)
        return min(waits, default=None), is_open

    def _read(self) -> tuple[State, Sequence[str]]:
        base, command = self._base, alert_command_of(self._base.path)
        standings = read_standings(base)
        forwards = list(forwarding.forwards(base, agent_records.read_all(base)))
        items = inbox_items(base, standings) if command else []
        if command:
            supervision.forget_all_but(base, [*(f.key for f in forwards), *(i.key for i in items)])
        items = [item for item in items if not supervision.is_done(base, item.key)]
        state = State(
            standings=standings,
            forwards=[each for each in forwards if not supervision.is_done(base, each.key)],
            items=items,
            ended={item.sender for item in items if _was_ended(base, item)},
            last_key=user_state.last_key(base),
        )
        return state, command

    async def _send(self, due: Due) -> None:
        """Send the notices. Ask a session for its reminder at most once every 5 s."""
        now = clock.awake()
        self._reminded_at = {n: t for n, t in self._reminded_at.items() if n in due.reminders}
        to_remind = [n for n in due.reminders if self._reminded_at.get(n, 0) < now - _LONGEST_SLEEP]
        if not due.notices and not to_remind:
            return
        # Close the client after each pass, so that this process does not remain the hub.
        async with open_hub_client(self._base) as hub:
            for name in to_remind:
                await hub.announce(name)
                self._reminded_at[name] = now
            for draft, key in due.notices:
                try:
                    await hub.send(evolve(draft, since=min(draft.since, clock.now())))
                except UserError as error:
                    log.warning("cannot send a notice to %s: %s", draft.mentions, error)
                else:
                    if key:
                        supervision.mark_done(self._base, key)

    async def _alert(self, command: Sequence[str], items: list[InboxItem]) -> None:
        began, succeeded = clock.awake(), False
        with suppress(OSError):
            if await alert_command.run(command, items) and self._lock.is_in_place():
                for item in items:
                    supervision.mark_done(self._base, item.key)
                succeeded = True
        self._alert_failures = 0 if succeeded else self._alert_failures + 1
        gap = _ALERT_GAP * 2 ** min(self._alert_failures, 10)
        self._next_alert_at = began + min(gap, _LONGEST_ALERT_GAP)
        self._is_alerting = False

    def _may_exit(self, is_open: bool) -> bool:
        """Release the lock and return True, unless work could then go unsupervised."""
        base = self._base
        if clock.awake() < self._wanted_at + supervision.LINGER:
            return False
        if is_open and (any(agent_records.live_names(base)) or links.has_bridge(base)):
            return False
        supervision.set_open(base, is_open)
        # Unlock first, so that a `want` after the check finds the lock free and starts a successor.
        self._lock.unlock()
        if supervision.wanted_at(base) == self._wanted:
            return True
        # An error here would skip taking the lock back, and leave the loop running without it.
        with suppress(OSError):
            supervision.set_open(base, True)
        return not self._lock.try_acquire()

    async def _keep_beating(self) -> NoReturn:
        while True:
            if self._lock.is_in_place():
                with suppress(OSError):
                    supervision.beat(self._base)
            await trio.sleep(_LONGEST_SLEEP / SECOND)


def _has_open_work(base: Base, standings: Standings) -> bool:
    """Return True if something could become due without a new message."""
    stuck = (a.doing in ("blocked", "failed", "limited") for a in standings.facts.agents.values())
    # An asker may die, or stop being reachable, before its results are pushed to it.
    undelivered = (
        task_lookup.undelivered_results(work, asker)
        for asker in agent_records.read_live(base)
        for work in index.open_work_in(base, rooms_of(base, asker))
    )
    return bool(standings.facts.tasks) or any(stuck) or any(undelivered)


def _was_ended(base: Base, item: InboxItem) -> bool:
    """Return True if an item is about an agent that the user has ended with `down`."""
    if item.why != "offline" or not is_name(item.sender) or locks.is_held(base, item.sender):
        return False
    record, agent_record = started.read(base, item.sender), agent_records.read(base, item.sender)
    if record is None or agent_record is None:
        return False
    return record.ended_by_user and times.iso(record.ended_at) >= agent_record.registered_at


class _Sources:
    """Watches the files that trigger a pass. If watching fails, a pass still runs every 5 s."""

    def __init__(self, base: Base) -> None:
        self._base = base
        self._changes: Changes | None = None

    def watch(self) -> None:
        base = self._base
        live = list(agent_records.read_live(base))
        status_files = {activity.read(base, agent.name, agent.pid).status_file for agent in live}
        folders = [
            base.path,
            base.rooms,
            base.agents,
            base.activity,
            base.paused,
            base.membership_changes,
        ]
        folders += (base.rooms / room for room in base.room_names())
        paths: dict[Path, Interest] = dict.fromkeys(folders, "entries")
        paths |= dict.fromkeys([base.locks, *map(Path, filter(None, status_files))], "writes")
        with suppress(OSError, ValueError):
            self._changes = self._changes or Changes()
            self._changes.arm(paths, [agent.pid for agent in live])

    async def changed(self) -> None:
        await (self._changes.wait() if self._changes else trio.sleep_forever())

    def close(self) -> None:
        if self._changes:
            self._changes.close()
