"""The one way to send a message, for an agent, the user or a script.

`send` computes a draft's mentions, has the hub store it, and reports on delivery to each name.
The draft passes through:

    HubClient.send      hub/hub_client.py    writes it to the hub socket
    _send               hub/handlers.py      validates it, in whichever process is the hub
    Hub.publish         hub/publishing.py    commits it, and then notifies subscribers
    RoomWriter.commit   hub/room_writer.py   writes rooms/<room>/<seq>.json
"""

from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from agent_rooms.bridge import bridge_process
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import well_formed
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import addressing, send_report
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.reports import SendReport
from agent_rooms.store.base import Base, token
from agent_rooms.tasks import crossed_steps, open_tasks, task_lookup, task_words
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.offers import is_up_for_offer
from agent_rooms.tasks.task import CHECKING, Task


def forecast(base: Base, draft: Draft) -> SendReport:
    """Return what `send` would report now, without sending anything."""
    to = addressing.address(base, draft)
    message = _completed(draft, to).stamp(seq=0, after=0, now=now())
    book = _book_with(base, message, to)
    offered = open_tasks.would_be_offered_to(base, message) if _is_open(message, book) else []
    return send_report.report(base, message, to, book, offered)


def _is_open(message: Message, book: TaskBook) -> bool:
    return message.step == "new" and is_up_for_offer(book.tasks[message.seq])


async def address(base: Base, draft: Draft) -> Address:
    """Address a draft, in a thread if that means finding a task's steps, which can be slow."""
    if draft.reply_to or "after" in draft.extra:
        return await trio.to_thread.run_sync(addressing.address, base, draft)
    return addressing.address(base, draft)


async def send(hub: HubClient, draft: Draft, to: Address | None = None) -> SendReport:
    """Pass `to` if the draft has already been addressed."""
    to = to or await address(hub.base, draft)
    if to.task and to.task.state == "open" and draft.step in ("taken", "done", CHECKING):
        holder = await bridge_process.holder_of(hub.base, to.task.message, draft.author)
        if holder != draft.author:
            raise UserError(task_words.refused(to.task, f"is held by {holder}"))
    try:
        message, watched = await hub.send(_completed(draft, to))
    except UserError as error:
        raise UserError(f"Not sent. {error}") from None
    book, offered = TaskBook(), []
    if message.step:
        book = await trio.to_thread.run_sync(_book_with, hub.base, message, to)
        if message.after and not (task := book.tasks[message.seq]).unfinished:
            await hub.send(crossed_steps.notice(task, message, [], drops=True))
            raise UserError(task_words.dropped_meanwhile(message))
        if to.task and message.extra.get("reopens"):
            arguments = hub.base, to.task.message, message
            for notice in await trio.to_thread.run_sync(crossed_steps.after_reopening, *arguments):
                with suppress(UserError):  # The step is stored, and a holder is also reminded.
                    await hub.send(notice)
        if _is_open(message, book):
            offered = await _offer(hub, book.tasks[message.seq])
    report = partial(send_report.report, hub.base, message, to, book, offered, is_watched=watched)
    is_quick = to.is_narrow and not message.step
    return report() if is_quick else await trio.to_thread.run_sync(report)


async def _offer(hub: HubClient, task: Task) -> list[str]:
    """Offer a new open task at once. If that fails, the supervisor does it."""
    with suppress(UserError, OSError):
        for name in await trio.to_thread.run_sync(open_tasks.offer_all, hub.base):
            await hub.announce(name)
    return open_tasks.offered_to(hub.base, task)


def _completed(draft: Draft, to: Address) -> Draft:
    is_a_chosen_reply = bool(draft.mentions and draft.reply_to and not draft.step)
    return evolve(
        draft.with_extra(**to.fields, to=is_a_chosen_reply),
        text=well_formed(draft.text),
        id=draft.id or token(),
        since=now(),
        mentions=to.mentions,
        reply_to=draft.reply_to or None,
    )


def _book_with(base: Base, message: Message, to: Address) -> TaskBook:
    """Return the tasks related to a message, with the message applied.

    Two conflicting steps may both pass `address`. The first stored wins, and the other raises here.
    """
    if message.step == "new":
        return (
            task_lookup.book_of(base, message, message.at - 1)
            if message.after
            else TaskBook([message])
        )
    related = to.task.message if to.task and message.step else None
    book = task_lookup.book_of(base, related, message.at - 1) if related else TaskBook()
    book.add(message)
    before = book.before.get(message.seq)
    if before and (objection := before.objection_to(message)):
        raise UserError(task_words.overtaken(before, objection, message))
    return book
