"""The one way to send a message, for an agent, the user or a script.

`send` computes a draft's mentions, has the hub store it, and reports on delivery to each name.
The draft passes through:

    HubClient.send      hub/hub_client.py    writes it to the hub socket
    _send               hub/handlers.py      validates it, in whichever process is the hub
    Hub.publish         hub/publishing.py    commits it, and then notifies subscribers
    RoomWriter.commit   hub/room_writer.py   writes rooms/<room>/<seq>.json
"""

from functools import partial

import trio
from attrs import evolve

from agent_rooms.bridge import bridge_process
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import well_formed
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.messages import addressing, history, send_report
from agent_rooms.messages.addressing import Address
from agent_rooms.messages.message import Draft, Message
from agent_rooms.messages.reports import SendReport
from agent_rooms.store.base import Base, token
from agent_rooms.tasks import crossed_steps, task_lookup, task_words
from agent_rooms.tasks.task import TaskBook


def forecast(base: Base, draft: Draft) -> SendReport:
    """Return what `send` would report now, without sending anything."""
    to = addressing.address(base, draft)
    message = _completed(draft, to).stamp(seq=0, after=0, now=now())
    return send_report.report(base, message, to, _book_with(base, message, to))


async def address(base: Base, draft: Draft) -> Address:
    """Address a draft, in a thread if that means finding a task's steps, which can be slow."""
    if draft.reply_to or "after" in draft.extra:
        return await trio.to_thread.run_sync(addressing.address, base, draft)
    return addressing.address(base, draft)


async def send(hub: HubClient, draft: Draft, to: Address | None = None) -> SendReport:
    """Pass `to` if the draft has already been addressed."""
    to = to or await address(hub.base, draft)
    if to.task and to.task.state == "open" and draft.step in ("taken", "done"):
        holder = await bridge_process.holder_of(hub.base, to.task.message, draft.author)
        if holder != draft.author:
            raise UserError(task_words.refused(to.task, f"is held by {holder}"))
    try:
        message, watched = await hub.send(_completed(draft, to))
    except UserError as error:
        raise UserError(f"Not sent. {error}") from None
    book = TaskBook()
    if message.step:
        book = await trio.to_thread.run_sync(_book_with, hub.base, message, to)
        if message.after and (was := book.tasks.get(message.after)) and was.state == "dropped":
            await hub.send(crossed_steps.notice(book.tasks[message.seq], message, [], drops=True))
            raise UserError(task_words.dropped_meanwhile(message))
    report = partial(send_report.report, hub.base, message, to, book, is_watched=watched)
    is_quick = to.is_narrow and not message.step
    return report() if is_quick else await trio.to_thread.run_sync(report)


def _completed(draft: Draft, to: Address) -> Draft:
    is_a_chosen_reply = bool(draft.mentions and draft.reply_to and not draft.step)
    return evolve(
        draft.with_extra(holders=to.assigned, to=is_a_chosen_reply),
        text=well_formed(draft.text),
        id=token(),
        since=now(),
        mentions=to.mentions,
        reply_to=draft.reply_to or None,
    )


def _book_with(base: Base, message: Message, to: Address) -> TaskBook:
    """Return the tasks related to a message, with the message applied.

    Two conflicting steps may both pass `address`. The first stored wins, and the other raises here.
    """
    related = history.message(base, message.room, message.after)
    if to.task and message.step not in (None, "new"):
        related = to.task.message
    book = task_lookup.book_of(base, related, message.at - 1) if related else TaskBook()
    book.add(message)
    before = book.before.get(message.seq)
    if before and (objection := before.objection(message.author, str(message.step))):
        raise UserError(task_words.overtaken(before, objection, message))
    return book
