"""The supervisor's loop: reading the state, carrying out what is due, and deciding when to exit."""

import logging
import math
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
from agent_rooms.session.agent_state import STUCK
from agent_rooms.settings import alert_command_of
from agent_rooms.store import index
from agent_rooms.store.base import Base
from agent_rooms.store.flock import FileLock
from agent_rooms.supervisor import forwarding, supervision, user_state
from agent_rooms.supervisor.alerter import Alerter, Backoff
from agent_rooms.supervisor.due import Due, State, what_is_due
from agent_rooms.supervisor.inbox import InboxItem, about_the_budget, inbox_items
from agent_rooms.tasks import open_tasks, task_lookup
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Standings
from agent_rooms.team import started
from agent_rooms.usage import budget

log = logging.getLogger(__name__)

# Poll this often, because no file changes when a host is suspended or drops a wake-up.
_LONGEST_SLEEP = 5 * SECOND
# After a change, wait this many seconds for the rest of a burst, or for an `rm -rf` to finish.
_SETTLE = 0.05
# To limit CPU use, rest this many times as long as a pass took, for at most 2 s.
_REST_FACTOR = 4
# A pass that takes longer than this many seconds is stuck, and the sessions should replace us.
# It is long enough to build the index of a year's messages.
_LONGEST_PASS = 180
# With no live session, stop after passes have failed for this long. The next command starts anew.
_GIVE_UP_AFTER = 10 * MINUTE


class Supervisor:
    def __init__(self, base: Base, lock: FileLock, nursery: trio.Nursery) -> None:
        self._base = base
        self._lock = lock
        self._nursery = nursery
        # This state affects only timing, so a successor needs none of it.
        self._first_seen: dict[str, int] = {}
        self._reminded_at: dict[str, int] = {}
        self.alerter = Alerter(base, nursery, lock.is_in_place, self._mark_done)
        self._sending = Backoff(0, MINUTE)
        # The keys that are done, but could not be marked on a full disk.
        self._unmarked: set[str] = set()
        self._pass_began = math.inf
        self._wanted, self._wanted_at = 0, clock.awake()

    async def run(self) -> None:
        """Make passes until there is nothing left to do, or the base folder is deleted."""
        self._nursery.start_soon(self._keep_beating)
        passed_at = clock.awake()
        with closing(_Sources(self._base)) as sources:
            while self._lock.is_in_place() and not installation.was_replaced():
                began, wanted = trio.current_time(), supervision.wanted_at(self._base)
                if wanted != self._wanted:
                    self._wanted, self._wanted_at = wanted, clock.awake()
                sources.watch()
                self._pass_began = began
                try:
                    wait, is_open = await self.make_a_pass()
                    passed_at = clock.awake()
                    if wait is None and self._may_exit(is_open):
                        return
                except (UserError, OSError) as error:
                    log.warning("the supervisor will try again: %s", explain(error))
                    wait = None
                    if clock.awake() - passed_at > _GIVE_UP_AFTER and self._may_exit(True):
                        return
                rest = min(2, _REST_FACTOR * (trio.current_time() - began))
                with trio.move_on_after(min(wait or _LONGEST_SLEEP, _LONGEST_SLEEP) / SECOND):
                    await trio.sleep(rest)
                    await sources.changed()
                await trio.sleep(_SETTLE)

    async def make_a_pass(self) -> tuple[int | None, bool]:
        """Do what is due. Return the time to the next deadline, and whether any work is open."""
        await self._enforce_the_budget()
        state, command = await trio.to_thread.run_sync(self._read)
        if state.items:
            state = evolve(state, watched=(await probe(self._base)).watched)
        due = await trio.to_thread.run_sync(what_is_due, state, self._first_seen)
        self._first_seen = due.first_seen
        for key in (*due.skipped, *self._unmarked):
            self._mark_done(key)
        # An alert may have ended while this pass was reading.
        if alerts := [item for item in due.alerts if not self._is_done(item.key)]:
            due.waits.append(self.alerter.offer(command, alerts))
        await self._send(due, await self._make_offers() if due.has_offers else [])
        waits = [*due.waits, SECOND] if self.alerter.is_running else due.waits
        waits += [max(self._sending.time_left(), SECOND)] if due.notices else []
        is_open = await trio.to_thread.run_sync(_has_open_work, self._base, state.standings)
        return min(waits, default=None), is_open

    async def _enforce_the_budget(self) -> None:
        base = self._base
        with suppress(UserError, OSError):  # The alerts must still go out.
            if await trio.to_thread.run_sync(lambda: budget.enforce(base, budget.status(base))):
                async with open_hub_client(base) as hub:
                    await hub.announce()

    def _read(self) -> tuple[State, Sequence[str]]:
        base, command = self._base, alert_command_of(self._base.path)
        standings = read_standings(base)
        forwards = list(forwarding.forwards(base, agent_records.read_all(base)))
        items = inbox_items(base, standings) if command else []
        if command and (status := budget.status(base)) and status.is_low and not status.is_spent:
            items.append(about_the_budget(base, status))
        supervision.forget_all_but(base, [*(f.key for f in forwards), *(i.key for i in items)])
        items = [item for item in items if not self._is_done(item.key)]
        state = State(
            standings=standings,
            forwards=[each for each in forwards if not self._is_done(each.key)],
            items=items,
            ended={item.sender for item in items if _was_ended(base, item)},
            last_key=user_state.last_key(base),
        )
        return state, command

    async def _make_offers(self) -> list[str]:
        try:
            return await trio.to_thread.run_sync(open_tasks.offer_all, self._base)
        except OSError as error:  # The notices must still go out.
            log.warning("cannot offer the open tasks: %s", explain(error))
            return []

    async def _send(self, due: Due, offered: list[str]) -> None:
        """Send the notices. Ask a session for its reminder at most once every 5 s."""
        now = clock.awake()
        self._reminded_at = {n: t for n, t in self._reminded_at.items() if n in due.reminders}
        to_remind = [n for n in due.reminders if self._reminded_at.get(n, 0) < now - _LONGEST_SLEEP]
        to_remind += offered
        notices = due.notices if self._sending.time_left() <= 0 else []
        if not notices and not to_remind:
            return
        refused = False
        # Close the client after each pass, so that this process does not remain the hub.
        async with open_hub_client(self._base) as hub:
            for name in to_remind:
                await hub.announce(name)
                self._reminded_at[name] = now
            for draft, key in notices:
                try:
                    await hub.send(evolve(draft, since=min(draft.since, clock.now())))
                except UserError as error:
                    log.warning("cannot send a notice to %s: %s", draft.mentions, error)
                    refused = True
                else:
                    if key:
                        self._mark_done(key)
        if notices:
            self._sending.record(now, succeeded=not refused)

    def _is_done(self, key: str) -> bool:
        return key in self._unmarked or supervision.is_done(self._base, key)

    def _mark_done(self, key: str) -> None:
        self._unmarked.add(key)
        with suppress(OSError):
            supervision.mark_done(self._base, key)
            self._unmarked.remove(key)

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
            is_stuck = trio.current_time() - self._pass_began > _LONGEST_PASS
            if self._lock.is_in_place() and not is_stuck:
                with suppress(OSError):
                    supervision.beat(self._base)
            await trio.sleep(_LONGEST_SLEEP / SECOND)


def _has_open_work(base: Base, standings: Standings) -> bool:
    """Return True if something could become due without a new message."""
    # A turn may hang.
    stuck = (a.doing in STUCK or a.is_in_a_turn for a in standings.facts.agents.values())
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
