"""Reads a snapshot: what the chat screen and the web page show, except a room's messages."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from agent_rooms import settings
from agent_rooms.bridge import links, machines
from agent_rooms.common.errors import UserError
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import HUMAN, is_remote, parties, visible_to
from agent_rooms.messages.receipts import receipts
from agent_rooms.messages.reports import Receipt
from agent_rooms.rooms import pins
from agent_rooms.session import activity, roster
from agent_rooms.session.views import AgentView, RoomView
from agent_rooms.store.base import Base, make_folder
from agent_rooms.supervisor import inbox, unread
from agent_rooms.supervisor.inbox import InboxItem
from agent_rooms.tasks.facts import read_standings
from agent_rooms.tasks.standings import Standings
from agent_rooms.tasks.task import Task


@frozen(kw_only=True)
class Snapshot:
    agents: Sequence[AgentView]
    rooms: Mapping[str, RoomView]
    unread: Mapping[str, int]
    inbox_items: Sequence[InboxItem]
    pins: Mapping[str, str]  # Room -> text.
    standings: Standings
    receipts: Mapping[Message, Sequence[Receipt]]
    # Why the link to other machines is down, or "".
    outage: str

    @property
    def tasks(self) -> Sequence[Task]:
        return self.standings.facts.tasks

    @property
    def tasks_and_undecided(self) -> list[Task]:
        """The unfinished tasks, and the ended ones whose missing part keeps another queued."""
        ended = (task for task in self.standings.facts.undecided if not task.unfinished)
        return sorted([*self.tasks, *ended], key=lambda task: task.message.at)

    def room_names(self, *more: str) -> list[str]:
        """List the rooms and `more`: named rooms, the user's direct conversations, then agents'."""
        return sorted(
            {*more, *self.rooms},
            key=lambda room: (bool(parties(room)), not visible_to(room, HUMAN), room),
        )

    def item_after(self, last: InboxItem | None) -> InboxItem:
        """Return the inbox item after `last`, even if `last` is gone. The list wraps around."""
        if not (items := self.inbox_items):
            raise UserError("Nothing needs you.")
        if last in items:
            return items[(items.index(last) + 1) % len(items)]
        return next((item for item in items if last and item.time >= last.time), items[0])

    def agents_for(self, room: str) -> list[AgentView]:
        """List all the agents: live ones first, and within each group the room's members first."""
        return sorted(self.agents, key=lambda a: (a.state == "offline", not is_in(a, room)))


@frozen
class OtherSpace:
    name: str
    item_count: int


def other_spaces(base: Base) -> list[OtherSpace]:
    """List the other spaces that have inbox items, skipping unreadable ones."""
    spaces, found = settings.spaces(os.environ), []
    if base.path not in spaces.values():
        return []
    for name, path in spaces.items():
        with suppress(UserError, OSError):
            if path != base.path and (items := inbox.inbox_items(Base(path))):
                found.append(OtherSpace(name, len(items)))
    return found


def is_in(agent: AgentView, room: str) -> bool:
    return room in agent.rooms or agent.name in parties(room)


def take(base: Base, sent: Sequence[Message] = ()) -> Snapshot:
    """Read a snapshot from the files, with the receipts of the messages in `sent`."""
    rooms = {view.room: view for view in roster.rooms(base)}
    standings = read_standings(base)
    return Snapshot(
        agents=[*roster.agents(base), *machines.remote_agents(base)],
        rooms=rooms,
        unread=unread.counts(base),
        inbox_items=inbox.inbox_items(base, standings),
        pins={room: pin.text for room in pins.rooms(base) if (pin := pins.read(base, room))},
        standings=standings,
        receipts={message: receipts(base, message) for message in sent},
        outage=machines.link_problem(base) if links.read(base) else "",
    )


def prepare_sources(base: Base) -> None:
    """Create the user's folders, so that their parent need not be watched.

    Key presses update a file in that parent, and must not trigger a snapshot.
    """
    for folder in _user_folders(base):
        make_folder(folder)


def _user_folders(base: Base) -> list[Path]:
    return [base.path / "person/read", base.path / "person/dismissed"]


def sources(base: Base, agents: Sequence[AgentView]) -> list[Path]:
    """Return the paths that a snapshot reads, which must be watched for changes.

    Each folder follows its parent, whose watch reports it if it is created in between.
    """
    user_folder = base.path / "person"
    paths = [
        base.path,
        base.agents,
        base.locks,
        base.activity,
        base.membership_changes,
        base.paused,
    ]
    paths += [base.resumed, base.rooms, base.pins, links.folder(base)]
    if not all(folder.is_dir() for folder in _user_folders(base)):
        paths.append(user_folder)
    paths += _user_folders(base)
    records = (activity.read(base, name, pid) for name, pid in pids(agents).items())
    status_files = (Path(record.status_file) for record in records if record.status_file)
    return [*paths, *user_folder.glob("dismissed/*"), *status_files]


def pids(agents: Sequence[AgentView]) -> dict[str, int]:
    """Return the process id of each live agent on this machine, by name."""
    return {
        a.name: a.pid for a in agents if a.pid and a.state != "offline" and not is_remote(a.name)
    }
