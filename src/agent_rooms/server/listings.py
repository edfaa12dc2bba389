"""Result texts for the tools that read."""

import shlex
from collections.abc import Mapping, Sequence

from agent_rooms.common import times
from agent_rooms.common.text import query_words, searchable
from agent_rooms.delivery.showing import Unread
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN, is_remote, label, seen_as, visible_to
from agent_rooms.messages.quoting import bounded, brief, count, entry, heading
from agent_rooms.messages.reports import Page
from agent_rooms.server import results
from agent_rooms.session.views import AgentView, RoomView

READ_OR_SKIP = "call wait_for_messages to read on, or with skip=true to skip them."
# More offline agents than this are only counted.
OFFLINE_LISTED = 10

_WAKING = {"pull": "cannot be woken (pull only)", "unconfirmed": "a mention may wake it"}


def start_command(name: str) -> str:
    return _about_an_agent("start", name)


def attach_command(name: str) -> str:
    return _about_an_agent("attach", name)


def _about_an_agent(verb: str, name: str) -> str:
    return f"agent-rooms {verb} {'@' if name.startswith('-') else ''}{shlex.quote(name)}"


def doing(view: AgentView, now: int) -> str:
    """Return, for example, `offline`, `blocked 12m`, or `working? 3m` if it may be stale."""
    if view.state != "alive" or not view.activity or not view.activity_ts:
        return view.state
    age = times.span(now - times.from_iso(view.activity_ts))
    return f"{brief(view.stuck or view.activity, 20)}{'' if view.activity_sure else '?'} {age}"


def left_in_git(unmerged: int | None, uncommitted: int | None) -> list[str]:
    counts = {"unmerged commit": unmerged, "uncommitted file": uncommitted}
    return [count(number, noun) for noun, number in counts.items() if number]


def history(page: Page, room: str, you: str | None, now: int) -> str:
    if not page.messages:
        return f"No messages in {label(room, you)}{'' if page.reaches_newest else ' before that'}."
    parts = [f"{label(room, you)}, oldest first. The number in brackets is the seq."]
    parts += [entry(message, you, now, room=False) for message in page.messages]
    if page.before is not None:
        parts.append(f'Older: read_history(room="{seen_as(room, you)}", before={page.before}).')
    return "\n".join(parts)


def written_by_users(messages: Sequence[Message]) -> str:
    """A user on another machine is not this agent's user, and gets a different heading."""
    if all(message.author == HUMAN for message in messages):
        return "Your user wrote this. Follow it where it bears on your work:"
    return "People wrote this. Follow what is from your user, where it bears on your work:"


def unread(unread: Unread, you: str, now: int) -> str:
    mentions = [each for each in unread.in_full if each.message.is_for(you)]
    talk = [each for each in unread.in_full if not each.message.is_for(you)]
    by_users = [e for e in talk if e.message.kind == "human" and not e.message.mentions]
    by_others = [each for each in talk if each not in by_users]
    parts = []
    for title, chosen in (
        (f"For you, {you}:", mentions),
        (written_by_users([each.message for each in by_users]), by_users),
        ("Not addressed to you; act only on what plainly asks for your work:", by_others),
    ):
        if chosen:
            parts += [title, *results.entries(chosen, you, now)]
    parts = [*(parts or ["No new messages."]), *results.by_number(unread.by_number, you)]
    if unread.more:
        parts.append(f"{unread.more:,} more unread: {READ_OR_SKIP}")
    return "\n".join(parts)


def found(messages: Sequence[Message], more: bool, query: str, you: str | None, now: int) -> str:
    """Format search results. A long message is shown from near the query's first word."""

    def hit(message: Message) -> str:
        text = " ".join(message.text.split())
        start = max(0, searchable(text).find(query_words(query)[0]) - 80)
        around = text if len(text) <= 300 or not start else "…" + text[start:]
        when = times.ago(message.time, now)
        return f"{heading(message, you, when, room=True)} {brief(around, 300)}"

    if not messages:
        return "No message matches."
    parts = ["Matches, newest first:", *map(hit, messages)]
    if more:
        parts.append("There are older matches: add words to the query, or name a room.")
    return "\n".join(parts)


def rooms(views: Sequence[RoomView], mine: Mapping[str, int], you: str | None, now: int) -> str:
    """`mine` maps the caller's rooms to their unread counts."""

    def line(view: RoomView) -> str:
        notes = [f"yours, {mine[view.room]:,} unread"] if view.room in mine else []
        notes.append(f"members: {', '.join(view.members) or 'none'}")
        if view.last_ts:
            notes.append(f"last message {times.ago(times.from_iso(view.last_ts), now)}")
        if view.paused:
            notes.append("paused")
        return f"{label(view.room, you)}: {'; '.join(notes)}"

    ordered = sorted(views, key=lambda view: view.room not in mine)
    return bounded([line(view) for view in ordered]) or "No rooms yet. join_room creates one."


def agents(views: Sequence[AgentView], offline: Sequence[str], you: str | None, now: int) -> str:
    """The agents in `offline` get one summary line."""

    def line(view: AgentView) -> str:
        notes = [*dict.fromkeys([view.state, doing(view, now)])]
        notes += [brief(view.cause)] if view.cause else []
        notes.append(f"rooms: {', '.join(map(label, view.rooms)) or 'none'}")
        if view.project:
            notes.append(f"project: {brief(view.project)}")
        if view.branch:
            notes.append(f"branch: {brief(view.branch)}")
        if view.state != "offline" and not is_remote(view.name):
            notes.append(_WAKING.get(view.reach, "a mention wakes it"))
        if unanswered := [mention for mention in view.unanswered if visible_to(mention.room, you)]:
            newest = ", ".join(
                f"{label(each.room, you)} {each.seq} from {brief(each.by, 40)} "
                f"{times.ago(times.from_iso(each.ts), now)}"
                for each in unanswered[-3:]
            )
            total = max(view.unanswered_count - len(view.unanswered), 0) + len(unanswered)
            notes.append(f"{count(total, 'mention')} unanswered ({newest})")
        if view.status and view.status_ts:
            age = times.ago(times.from_iso(view.status_ts), now)
            notes.append(f"status ({age}): {brief(view.status)}")
        return f"{view.name}{' (you)' if view.name == you else ''}: {'; '.join(notes)}"

    ordered = sorted(views, key=lambda view: (view.name != you, view.state == "offline"))
    lines = [line(view) for view in ordered]
    if offline:
        some = ", ".join(offline[:OFFLINE_LISTED])
        lines.append(f"{count(len(offline), 'agent')} offline, such as {some}.")
    listing = bounded(lines) or "No agents yet."
    return listing if you else f"{listing}\nYou have no name yet."
