"""What the supervisor should do in a given state. These are pure functions.

`stall_rules.py` says which stalls are reported, to whom, and after how long. This module adds the
delays that count from when the supervisor first saw something. They restart with the supervisor.

Notices. An offline holder is reported to its asker 30 s after it was first seen offline. An asker
gets one notice for all its stalls that are due, or will be within 5 s, up to 60 stalls.

Alerts. Each inbox item is alerted once, as soon as it appears, except as follows:

- An item about an offline or blocked agent waits 30 s, since it often clears by itself. One about
  an agent that the user interrupted waits 2 minutes.
- If the user is watching its room, it waits until 2 minutes after it was first seen.
- It is skipped if the user presses a key in the chat screen after it appeared (and after that
  wait), or if it is about an agent that the user ended with `down`.
- None of these applies to a stopped chain.
"""

from collections.abc import Callable, Container, Mapping, Sequence

from attrs import Factory, define, frozen

from agent_rooms.common.times import SECOND
from agent_rooms.messages.message import Draft
from agent_rooms.messages.names import ALL, SCRIPT, is_remote, parse_room, parties
from agent_rooms.supervisor import stall_rules, stall_words
from agent_rooms.supervisor.forwarding import Forward, notice_id
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.supervisor.stall_rules import PATIENCE, Stall, stalls
from agent_rooms.supervisor.user_state import WATCHING_LASTS
from agent_rooms.tasks import offers
from agent_rooms.tasks.standings import Facts, Standings

# Reporting stalls together saves the asker a wake-up.
_TOGETHER = 5 * SECOND
# A notice lists its stalls in `extra`, which holds 4 KiB. Any others go in the next notice.
_MAX_STALLS = 60
# The stored names of these causes in a notice's `extra`.
_NOTICE_KINDS = {"idle": "silent", "offline": "left"}


@frozen(kw_only=True)
class State:
    standings: Standings
    # The results that have yet to be forwarded, and the inbox items that have yet to be alerted.
    forwards: Sequence[Forward] = ()
    items: Sequence[InboxItem] = ()
    # The agents that the user has ended with `down`.
    ended: Container[str] = ()
    # The rooms that the user is watching ("*" is all), and the time of their last key press.
    watched: Container[str] = ()
    last_key: int = 0


@define
class Due:
    # Each notice, with the key to mark as done. A stall notice needs none: it is its own record.
    notices: list[tuple[Draft, str | None]] = Factory(list)
    # The agents whose sessions should remind them of their tasks, or push an offer to them.
    reminders: list[str] = Factory(list)
    has_offers: bool = False
    alerts: list[InboxItem] = Factory(list)
    # The keys of the items that need no alert.
    skipped: list[str] = Factory(list)
    # The time until each future deadline.
    waits: list[int] = Factory(list)
    # When each offline stall and inbox item was first seen. Input to the next pass.
    first_seen: dict[str, int] = Factory(dict)


def what_is_due(state: State, first_seen: Mapping[str, int]) -> Due:
    due, standings = Due(), state.standings

    def seen_at(key: str) -> int:
        return due.first_seen.setdefault(key, first_seen.get(key, standings.facts.time.now))

    holders = {
        name for task in standings.facts.tasks for name in task.holders if not is_remote(name)
    }
    due.reminders = [name for name in sorted(holders) if stall_rules.to_remind_of(standings, name)]
    _add_offers(due, standings.facts)
    _add_notices(due, state, seen_at)
    _add_alerts(due, state, seen_at)
    return due


def _add_offers(due: Due, facts: Facts) -> None:
    due.has_offers = bool(offers.next_offers(facts))
    for task in offers.open_tasks(facts):
        if offer := offers.current(facts, task):
            due.waits.append(offers.OFFER_LASTS - facts.time.since(offer.at))
        # Whoever made an offer may have been killed before it told the agent's session.
        made = offers.made_of(task, facts.offers)
        unpushed = (each.name for each in made if offers.is_new_to(facts, each.name, task))
        due.reminders += (name for name in unpushed if facts.agents[name].can_be_woken)


def _add_notices(due: Due, state: State, seen_at: Callable[[str], int]) -> None:
    standings = state.standings
    due.notices = [(_forwarding(each), each.key) for each in state.forwards]
    by_asker: dict[str, dict[Stall, int]] = {}
    for stall in stalls(standings):
        left = stall_rules.time_left(standings, stall)
        if not stall_rules.needs_a_notice(standings, stall):
            due.waits += [left] if left else []  # It may become due for the user's inbox.
            continue
        # Its session may only be restarting.
        if stall.why == "offline" and not standings.state_of(stall.holder).not_restarted:
            left = PATIENCE - standings.facts.time.since(seen_at(stall.key))
        if left is not None:
            by_asker.setdefault(stall.task.asker, {})[stall] = left
    # A notice wakes its asker, which may end a stall. So such a stall waits for the next pass.
    woken = {each.asker for each in state.forwards}
    for asker, found in by_asker.items():
        waiting = {s: left for s, left in found.items() if not _could_end(standings, s, woken)}
        if waiting and min(waiting.values()) <= 0:
            woken.add(asker)
            together = [stall for stall, left in waiting.items() if left <= _TOGETHER]
            due.notices.append((_notice(standings, asker, together[:_MAX_STALLS]), None))
        due.waits += (left for left in waiting.values() if left > 0)


def _add_alerts(due: Due, state: State, seen_at: Callable[[str], int]) -> None:
    for item in {item.key: item for item in state.items}.values():
        left = _until_its_alert(state, item, seen_at(item.key))
        if left is None:
            due.skipped.append(item.key)
        elif left > 0:
            due.waits.append(left)
        else:
            due.alerts.append(item)


def _could_end(standings: Standings, stall: Stall, woken: set[str]) -> bool:
    """Waking a holder ends its stall, and so does waking anyone whom it waits for, however far."""
    if stall.holder == ALL:
        return bool(woken)
    return not woken.isdisjoint((stall.holder, *standings.reachable(stall.holder)))


def _until_its_alert(state: State, item: InboxItem, first_seen: int) -> int | None:
    """Return the time until an inbox item's alert is due, or None if it needs no alert."""
    time = state.standings.facts.time
    if item.kind == "stopped":
        return 0
    if item.why == "offline" and item.sender in state.ended:
        return None
    delay = item.alert_delay
    age = time.since(item.time if item.kind == "blocked" else first_seen)
    if state.last_key > first_seen and time.since(state.last_key) < age - delay:
        return None
    # The user may have just left the screen, so watching only delays the alert.
    if "*" in state.watched or item.room in state.watched:
        return max(delay - age, WATCHING_LASTS - time.since(first_seen))
    return delay - age


def _forwarding(forward: Forward) -> Draft:
    return Draft(
        room=parse_room(f"@{forward.asker}", SCRIPT),
        text=forward.text,
        id=notice_id([forward.key]),
        mentions=(forward.asker,),
        extra={"notice": "forwarded"},
    )


def _notice(standings: Standings, asker: str, told: list[Stall]) -> Draft:
    """Reply to the first task if all are in one of the asker's rooms, or else write directly."""
    first = told[0].task.message
    rooms = {stall.task.message.room for stall in told}
    is_a_reply = len(rooms) == 1 and not parties(first.room) and standings.is_present(asker, first)
    # The command that hangs may hold a secret, and a room may be shared with other machines.
    is_a_reply &= not any(stall.why == "hung" for stall in told)
    offline = {s.holder for s in told if standings.state_of(s.holder).doing == "offline"}
    return Draft(
        room=first.room if is_a_reply else parse_room(f"@{asker}", SCRIPT),
        text=stall_words.notice(told, standings, asker),
        id=notice_id(f"{stall.key} {stall.episode}" for stall in told),
        since=first.at if is_a_reply else 0,
        mentions=(asker,),
        reply_to=first.seq if is_a_reply else None,
    ).with_extra(
        notice=_NOTICE_KINDS.get(told[0].why, told[0].why),
        stalls={stall.digest: stall.episode for stall in told},
        offline=sorted(offline)[:10],
    )
