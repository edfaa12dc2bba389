"""Reading what earlier releases stored. All conversion from earlier formats is here.

Formats 2 and 3 only added files and fields, which have defaults. So two things need converting:
agent files, and the *legacy* messages of the Node program that came before format 1. An agent file
is converted on every read, until its next session saves it in the current format.
"""

from attrs import evolve, field, frozen

from agent_rooms.common.convert import Data, load
from agent_rooms.delivery.position import CATEGORIES, STAGES, cover, uncover
from agent_rooms.messages.message import Message
from agent_rooms.session.agent_record import EARLIER_RELEASES

# The name of a message file of the Node program: the time in milliseconds, and six hex digits.
NODE_MESSAGE = r"\d{13}-[0-9a-f]{6}\.json"


def node_message(message: Message, room: str, file: str) -> Message:
    """Complete a message of the Node program from its file's name. It has no `seq`."""
    stem = file.removesuffix(".json")
    return evolve(message, room=room, seq=None, at=int(file[:13]) * 1000, id=stem)


@frozen
class _OldPosition:
    """The messages seen are those up to `read`, except `skipped`, plus those in `seen`."""

    read: int = 0
    seen: tuple[int, ...] = ()
    skipped: tuple[int, ...] = ()


@frozen
class _OldAgent:
    positions: dict[str, Data] = field(factory=dict, metadata={"key": "places"})
    # Format 1 has only the room of the last stop, and not the stop's `at`.
    stopped_in: str | None = field(default=None, metadata={"key": "stoppedIn"})
    origin: Data | None = None
    sessions: tuple[str, ...] = ()
    former_rooms: tuple[str, ...] = ()


def agent_file(data: Data, written: int) -> Data:
    """Convert an agent file to the current format. `written` is its modification time."""
    if (version := str(data.get("version", ""))) and not version.startswith(EARLIER_RELEASES):
        return data
    old = load(_OldAgent, data)
    new = {key: value for key, value in data.items() if key not in ("stoppedIn", "told")}
    if old.stopped_in and not data.get("stops"):
        # The stopped send moved `read` to its own `at`, so `read` stands in for that.
        new["stops"] = {old.stopped_in: old.positions.get(old.stopped_in, {}).get("read") or 1}
    # Format 3 has no position in a room that was left. Its results were forwarded as they came.
    left = {room: {"read": written} for room in old.former_rooms}
    positions = {room: _position(position) for room, position in (left | old.positions).items()}
    return new | {"places": positions, "origin": _origin(old, data)}


def has_a_stop(data: Data) -> bool:
    """Return True if an agent file of any format has a stop, without converting the file."""
    return bool(data.get("stops") or data.get("stoppedIn"))


def _position(data: Data) -> Data:
    old = load(_OldPosition, data)
    edges = cover((), 0, old.read)
    for at in old.skipped:
        edges = uncover(edges, at - 1, at)
    for at in old.seen:
        edges = cover(edges, at - 1, at)
    marks = data.get("marks") or {
        f"{s} {category}": list(edges) for s in STAGES for category in CATEGORIES
    }
    # Format 1 does not record who chose `notify`. Its default was `all`, so `mentions` was chosen.
    chosen = data.get("chosen", data.get("notify") == "mentions")
    kept = {key: value for key, value in data.items() if key not in ("read", "seen", "skipped")}
    return kept | {"marks": marks, "chosen": chosen}


def _origin(old: _OldAgent, data: Data) -> Data:
    """Return where the session ran. Format 3's `origin` is stale if another pid wrote the file."""
    if old.origin and old.origin.get("pid", data.get("pid")) == data.get("pid"):
        return old.origin
    reach = data.get("reach")
    host = "claude" if old.sessions or reach == "inbox" else ""
    return {
        "host": reach if reach in ("codex", "opencode") else host,
        "folder": data.get("project", ""),
        "conversation": "".join(old.sessions[-1:]),
    }
