"""`Session`: one conversation in a host, which starts without a name.

It claims a name, passes the feed's messages to the resulting `Agent`, and restores the name's files
if a reset deletes them.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import trio
from attrs import evolve, frozen

from agent_rooms.brakes.chains import RateLimit
from agent_rooms.clock import now
from agent_rooms.common import installation
from agent_rooms.common.errors import UserError, explain
from agent_rooms.delivery.route import Route
from agent_rooms.hub.election import RESET_GRACE
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.hub.protocol import RESTART, Subscription
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import check_new_name, is_name
from agent_rooms.server import guide
from agent_rooms.session import agent_records, locks, nameless, registration
from agent_rooms.session.agent_record import AgentRecord, Origin
from agent_rooms.session.identity import Identity, claim
from agent_rooms.session.registration import Registration
from agent_rooms.settings import Settings
from agent_rooms.store.base import token
from agent_rooms.team import started

if TYPE_CHECKING:
    from agent_rooms.session.agent import Agent

log = logging.getLogger(__name__)


@frozen
class _Named:
    agent: "Agent"
    identity: Identity
    running: trio.CancelScope
    since: int


class Session:
    def __init__(
        self,
        hub: HubClient,
        settings: Settings,
        environ: Mapping[str, str],
        origin: Origin,
        nursery: trio.Nursery,
    ) -> None:
        self._environ = environ
        self.base = hub.base
        self._hub = hub
        self._settings = settings
        self._origin = origin
        self._nursery = nursery
        self._named: _Named | None = None
        # Even a nameless session follows the hub, so that it can take over when the hub dies.
        self._feed = Feed(hub, Subscription(), self._receive_second_copy)
        self._rate = RateLimit(settings.rate_limit)
        self._naming = trio.Lock()
        self.has_had_a_name = trio.Event()
        # The error for a tool that needs a name, while there is none.
        self.why_nameless = guide.REGISTER_FIRST
        # The name that automatic registration failed to get.
        self._denied: str | None = None
        self._key = token()
        # Lines for the user's next prompt.
        self.for_the_user: list[str] = []
        # Set from when the lock or the record is found missing until `_restore` has run.
        self._files_missing = trio.Event()
        # By this time, every live agent should have put its files back.
        self._settled_at = 0.0

    @property
    def agent(self) -> "Agent | None":
        return self._named.agent if self._named else None

    @property
    def name(self) -> str | None:
        return self._named.agent.name if self._named else None

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_name)
                nursery.start_soon(self._keep_checking)
                await self._feed.run(self._receive, self._check_markers)
        finally:
            await self._give_up_name()
            if self._denied:
                with suppress(OSError):
                    nameless.withdraw(self.base, self._key)

    async def settle(self) -> None:
        """Wait for live agents to restore their files after a reset, and for any registration."""
        self._check_files()
        if self._settled_at > trio.current_time():
            await trio.sleep_until(self._settled_at)
        if self._naming.locked():
            async with self._naming:
                pass

    def require_agent(self) -> "Agent":
        if self._named is None:
            raise UserError(self.why_nameless)
        return self._named.agent

    def deny(self, name: str, problem: UserError | OSError) -> None:
        """Record why `name` was not taken, for the model, the user and `doctor`."""
        why = explain(problem)
        if self.why_nameless != guide.not_registered(why):
            self.why_nameless = guide.not_registered(why)
            self.for_the_user = [guide.name_denied(name, why)]
        self._denied = name
        with suppress(OSError):
            nameless.record(self.base, self._key, name, self._origin.folder, why)

    def may_ask_again(self) -> bool:
        """Return True if the name that was denied has become free."""
        name = self._denied
        return name is not None and is_name(name) and not locks.is_held(self.base, name)

    async def record_of(self, session: str) -> AgentRecord | None:
        return await trio.to_thread.run_sync(registration.record_of_session, self.base, session)

    async def register(
        self, name: str, rooms: Sequence[str], route: Route, *, rename: bool = False
    ) -> Registration | None:
        """Take a name and join rooms. Return the registration, or None if the name was ours."""
        async with self._naming:
            if self.name not in (None, name) and not rename:
                raise UserError(guide.already_named(self.name))
            registered = None if self.name == name else await self._take(name, route)
            agent = self.require_agent()
            await agent.take_membership_changes()
            for room in rooms:
                agent.join(room, None)
            await agent.saved()
            return registered

    async def _take(self, name: str, route: Route) -> Registration:
        """Claim a name and start its agent. Any old name is given up only once that has worked."""
        if not installation.is_usable():
            raise UserError(RESTART)
        from agent_rooms.session.agent import Agent  # Most sessions never get a name.

        if not agent_records.path_of(self.base, name).exists():
            check_new_name(name)
        prepare = partial(
            registration.prepare,
            origin=evolve(self._origin, host=route.host.program, conversation=route.host.session),
            sessions=(route.first_session, route.host.session),
            reach=route.reach,
            notify=self._settings.notify,
        )
        try:
            lock = await claim(self.base, name)
        except UserError:
            holder = agent_records.read(self.base, name)
            raise UserError(guide.name_taken(name, holder.project if holder else "")) from None
        try:
            registered = await trio.to_thread.run_sync(prepare, self.base, name)
            await trio.to_thread.run_sync(
                agent_records.write, self.base, registered.read_state.record
            )
        except BaseException:
            lock.release()
            raise
        if self._named:
            self._named.agent.update(sessions=())
        await self._give_up_name()
        identity = Identity(self.base, lock, registered.read_state)
        agent = Agent(
            registered,
            identity,
            self._hub,
            self._feed,
            route,
            self._settings,
            self._rate,
            self._environ,
        )
        self._named = _Named(agent, identity, trio.CancelScope(), now())
        self._nursery.start_soon(self._run_agent, self._named)
        self._hub.rearm(identity.path)
        self.has_had_a_name.set()
        if self._denied:
            self._denied, self.for_the_user = None, []
            nameless.withdraw(self.base, self._key)
        return registered

    @staticmethod
    async def _run_agent(named: _Named) -> None:
        with named.running:
            await named.agent.run()

    async def _give_up_name(self) -> None:
        if named := self._named:
            self._named = None
            named.running.cancel()
            self._hub.unwatch(named.identity.path)
            self._feed.subscription = Subscription()
            self._feed.resubscribe()
            await named.identity.release()

    async def _receive(self, message: Message) -> None:
        if self._named:
            await self._named.agent.receive(message)

    def _receive_second_copy(self, message: Message) -> None:
        if self._named:
            self._named.agent.receive_second_copy(message)

    async def _check_markers(self) -> None:
        if (named := self._named) and started.was_ended(self.base, named.agent.name, named.since):
            # A Codex thread outlives the window that `down` has closed, and so does this server.
            await named.agent.halt.interrupt()
            if named is self._named:
                self.why_nameless = guide.REGISTER_FIRST
                await self._give_up_name()
        elif named:
            await named.agent.check_markers()

    def _check_files(self) -> None:
        if (
            self._named
            and not self._files_missing.is_set()
            and not self._named.identity.is_intact()
        ):
            self._settled_at = trio.current_time() + 3 * RESET_GRACE
            self._files_missing.set()

    async def _keep_checking(self) -> NoReturn:
        while True:
            await self._hub.folder_changed()
            self._check_files()

    async def _keep_name(self) -> NoReturn:
        """Restore the name's files whenever they go missing, after giving the reset time to end."""
        while True:
            await self._files_missing.wait()
            async with self._naming:
                await trio.sleep(RESET_GRACE)
                restored = await self._restore()
            self._files_missing = trio.Event()
            if restored:
                self._hub.rearm()  # The folders may be new ones, which nothing watches yet.
                self._check_files()

    async def _restore(self) -> bool:
        """Restore the name's files, or give the name up if another session has taken it.

        Return False if there is no name, or if the files could not be written.
        """
        if (named := self._named) is None:
            return False
        try:
            await named.identity.restore()
            named.agent.activity.write()
        except UserError:
            log.warning("lost the name %s to another session", named.agent.name)
            self.why_nameless = guide.name_lost(named.agent.name)
            await self._give_up_name()
        except OSError as error:
            log.warning("cannot restore the agent record of %s: %s", named.agent.name, error)
            return False
        return True
