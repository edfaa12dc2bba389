"""This is the one way to send a message, for an agent, a person or a script.

`send` works out whom a draft is for, has the hub store it, alerts the person if they are needed,
and reports what is known about its reaching each name.

The send becomes a file in `Ledger.commit`, in `hub/ledger.py`. It gets there by these calls:

    HubClient.send   client/hub_client.py   writes the draft to the hub's socket
    _send            hub/requests.py        checks it, in whichever process is the hub
    Hub.publish      hub/state.py           commits it, and then tells the subscribers
    Ledger.commit    hub/ledger.py          writes rooms/<room>/<seq>.json
"""

from functools import partial

import trio
from attrs import evolve

from agent_rooms import alerts
from agent_rooms.client import bridge_process
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Draft, Message
from agent_rooms.core.messages.reports import Delivery, SendReport
from agent_rooms.core.text import well_formed
from agent_rooms.core.words import task_words
from agent_rooms.queries import addressing, send_report, task_lookup
from agent_rooms.queries.addressing import Address
from agent_rooms.store.base import Base, now, token


def forecast(base: Base, draft: Draft) -> SendReport:
    """Return what `send` would report now, without sending anything."""
    to = addressing.address(base, draft)
    return send_report.report(base, _completed(draft, to).stamp(seq=0, after=0, now=now()), to)


async def address(base: Base, draft: Draft) -> Address:
    """Work out whom a draft is for. Finding a task's steps may take long, so that uses a thread."""
    if draft.step in (None, "new"):
        return addressing.address(base, draft)
    return await trio.to_thread.run_sync(addressing.address, base, draft)


async def send(hub: HubClient, draft: Draft, to: Address | None = None) -> SendReport:
    """Send a draft. A caller that has already needed its address passes that as `to`."""
    to = to or await address(hub.base, draft)
    if to.task and to.task.state == "open" and draft.step != "dropped":
        holder = await bridge_process.holder_of(hub.base, to.task.message, draft.author)
        if holder != draft.author:
            raise Refusal(task_words.refused(to.task, f"is held by {holder}"))
    try:
        message, watched = await hub.send(_completed(draft, to))
    except Refusal as refusal:
        raise Refusal(f"Not sent. {refusal}") from None
    if to.task:
        to = await trio.to_thread.run_sync(_check_stored_step, hub.base, message, to)
    alerted = alerts.consider(hub.base, message, watched)
    person: Delivery = "pushed" if watched else "alerted" if alerted else "unwatched"
    report = partial(send_report.report, hub.base, message, to, person)
    return report() if to.is_narrow else await trio.to_thread.run_sync(report)


def _completed(draft: Draft, to: Address) -> Draft:
    """Return the draft with its mentions, and the `id` and `since` that make a resend safe."""
    return evolve(
        draft,
        text=well_formed(draft.text),
        id=token(),
        since=now(),
        mentions=to.mentions,
        reply_to=draft.reply_to or None,
    )


def _check_stored_step(base: Base, step: Message, to: Address) -> Address:
    """Check a task's step again now that it is stored, and refuse it if it lost a race.

    Two steps may both pass `address`, and then their order in the room decides. Returns the address
    with the task as this step leaves it.
    """
    assert to.task and step.step
    before = task_lookup.task_of(base, to.task.message, step.at - 1)
    if objection := before.objection(step.author, step.step):
        raise Refusal(task_words.overtaken(before, objection, step))
    return evolve(to, task=before.after(step))
