"""Notifies senders that their messages did not reach other machines."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from attrs import evolve

from agent_rooms.bridge import link_words
from agent_rooms.clock import now
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import history
from agent_rooms.messages.message import UNSENT, Draft, Message
from agent_rooms.messages.names import HUMAN, is_remote
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base, token


def is_local_only(message: Message) -> bool:
    return is_remote(message.sender) or message.is_unsent_notice


def outgoing(base: Base, room: str, after: int, until: int = END_OF_TIME) -> Iterator[Message]:
    """Yield the messages with `after < at <= until` that are meant for other machines."""
    within = takewhile(lambda message: message.at <= until, history.after(base, room, after))
    return (message for message in within if not is_local_only(message))


def notice_recipient(base: Base, message: Message) -> str:
    """Return the agent that sent a message, or the user if no agent in the room did."""
    record = agent_records.read(base, message.sender) if message.kind == "agent" else None
    return record.name if record and record.is_in(message.room) else HUMAN


async def tell(hub: HubClient, name: str, draft: Draft) -> None:
    await hub.send(evolve(draft, mentions=(name,), extra={"notice": UNSENT}))


async def notify_senders(hub: HubClient, messages: Iterable[Message], where: str, why: str) -> None:
    """Send one notice to each sender of these messages, which are all from one room."""
    by_name: dict[str, list[Message]] = {}
    for message in messages:
        by_name.setdefault(notice_recipient(hub.base, message), []).append(message)
    for name, own in by_name.items():
        text = link_words.undelivered(own, where, why)
        await tell(hub, name, Draft(room=own[0].room, text=text, id=token(), since=now()))
