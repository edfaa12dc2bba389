"""The `wait` command exits when an agent has an unread mention.

This can wake any host that runs commands in the background. It marks no message as seen.
"""

import os
from math import inf

import click
import trio

from agent_rooms.cli import common
from agent_rooms.cli.talk import NO_ANSWER
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import SECOND
from agent_rooms.delivery.stored_backlog import has_waking_mention
from agent_rooms.hosts.declared import DECLARED, running_this_command
from agent_rooms.hub.feed import Feed
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.hub.protocol import Subscription
from agent_rooms.messages import history
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import did_you_mean, near, parse_name
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.settings import load_settings
from agent_rooms.store.base import Base


@click.command()
@click.argument("name", shell_complete=common.complete_agent)
@click.option("--timeout", type=common.SPAN, help="Then give up, with status 3. 0 only checks.")
def wait(name: str, timeout: int | None) -> int:
    """It prints no message text, which a host might present to its model as the user's."""
    base, name = common.open_base(), parse_name(name)
    if name not in (known := agent_records.known_names(base)):
        raise UserError(f"There is no agent {name}.{did_you_mean(near(name, known))}")
    if load_settings(os.environ).delivery == "pull":
        raise UserError('The setting delivery = "pull" turns waking off. Use wait_for_messages.')
    if not trio.run(await_mention, base, name, inf if timeout is None else timeout / SECOND):
        click.echo(f"agent-rooms: Nothing came for {name} in time.", err=True)
        return NO_ANSWER
    common.write(f"{name} has an unread mention. Call wait_for_messages with timeout=0.")
    return 0


async def await_mention(base: Base, name: str, seconds: float) -> bool:
    """Return True if the agent has, or gets within `seconds`, a mention that should wake it."""

    async def check() -> None:
        if await trio.to_thread.run_sync(has_waking_mention, base, name):
            mentioned.cancel()

    async def consider(message: Message) -> None:
        # Other messages can release a mention that was held back: a user's message lifts a stop,
        # and the last step of a task releases the results that came before it.
        if message.is_for(name) or message.kind == "human" or message.step:
            await check()

    async def mark_as_waiting(record: AgentRecord) -> None:
        """Hold the lock by which senders know that a mention will wake the agent."""
        while not (lock := locks.try_lock(base, name, locks.wait_of(record))):
            await trio.sleep(0.2)  # A reader or another wait has it.
        try:
            await trio.sleep_forever()
        finally:
            if mentioned.cancel_called:
                locks.note_that_a_wait_woke(base, name)
            lock.delete()

    with trio.CancelScope() as mentioned:
        subscription = Subscription(history.heads(base, base.room_names()), "all")
        await check()
        with trio.move_on_after(seconds):
            async with open_hub_client(base) as hub:
                await hub.status()  # Fail now if no hub can start. The feed would retry.
                async with trio.open_nursery() as nursery:
                    if (record := agent_records.read(base, name)) and _would_wake(record):
                        nursery.start_soon(mark_as_waiting, record)
                    await Feed(hub, subscription).run(consider, check)
    return mentioned.cancel_called


def _would_wake(record: AgentRecord) -> bool:
    """Return True if the agent's own host runs this command, and starts a turn when it exits."""
    host = DECLARED.get(record.origin.host)
    return host is not None and host.is_woken_by_wait and host in running_this_command(os.environ)
