"""A message: a `Draft` before it is stored, and a `Message` afterwards."""

from collections.abc import Iterable
from typing import Literal

from attrs import evolve, field, frozen

from agent_rooms.common import times
from agent_rooms.common.convert import RARE, Data
from agent_rooms.common.errors import UserError
from agent_rooms.messages.names import ALL, HUMAN, SCRIPT, is_remote

SenderKind = Literal["agent", "human", "script"]

# Values of `brake` (see `brakes/chains.py`).
CLOSE = "close"
STOP = "stop"
# The notice that a message could not be sent to the other machines.
UNSENT = "unsent"
# The notice that lists the tasks and results removed with a room's messages.
CLEARED = "cleared"
# The `format` in the `extra` of a task or a step.
TASK_FORMAT = 4
MAX_AFTER = 50
_MAX_SEQ = 10**10


@frozen(kw_only=True)
class Message:
    """A stored message: one file in its room's folder.

    `at` strictly increases within a room, and cursors are `at` values. `seq` numbers the file, and
    is what people quote. Legacy messages (see `store/old_formats.py`) have no `seq`. The hub stores
    and forwards `extra` untouched, so a new kind of message needs no new hub.
    """

    sender: str = field(metadata={"key": "from"})
    room: str
    text: str
    depth: int = 0
    ts: str
    seq: int | None = None
    at: int = 0
    id: str = ""
    kind: str = "agent"
    mentions: tuple[str, ...] = ()
    reply_to: int | None = None
    brake: str | None = None
    extra: Data = field(factory=dict, hash=False, metadata=RARE)
    # Names whose answers have been pruned or archived (see `rooms/threads.py`).
    answered: tuple[str, ...] = field(default=(), eq=False, metadata=RARE)

    def __attrs_post_init__(self) -> None:
        """Date a delayed remote message by `extra["sent"]`, since the hub sets `ts` on arrival."""
        sent = self.extra.get("sent")
        if type(sent) is int and 0 < sent < times.END_OF_TIME and is_remote(self.sender):
            object.__setattr__(self, "ts", times.iso(sent))

    @property
    def time(self) -> int:
        """When it was sent. Unlike `at`, this follows a clock that steps back."""
        return times.from_iso(self.ts)

    @property
    def author(self) -> str:
        """The name that mentions the sender: `human` for the local user, whatever `sender` is."""
        return _author(self.sender, self.kind)

    @property
    def step(self) -> str | None:
        """What it does to a task, such as `new` or `done`."""
        return _step(self.extra)

    @property
    def after(self) -> tuple[int, ...]:
        """The `seq` of each task that this task is queued behind."""
        return _after(self.extra) if self.step == "new" else ()

    @property
    def tied_to(self) -> tuple[int, ...]:
        """The tasks in `after`, and the last open task that its asker gave in the same turn.

        An asker gets the results of tasks that are tied together in one wake-up.
        """
        beside = _number(self.extra, "beside") if self.step == "new" else None
        return (*self.after, beside) if beside and beside not in self.after else self.after

    @property
    def has_new_rules(self) -> bool:
        """Whether the task rules of format 4 apply to it. Older steps keep their meaning."""
        return self.extra.get("format") == TASK_FORMAT

    def ids_in(self, key: str) -> tuple[int, ...]:
        """Read a field of `extra` that names other messages by `tasks.remote.origin_at`."""
        return _numbers(self.extra.get(key), times.END_OF_TIME)

    @property
    def assigned(self) -> int:
        """How many of an `assign` step's first mentions are the new holders.

        A count, unlike a list of names, stays valid on a machine that knows them by other names.
        """
        return _number(self.extra, "holders") or 0

    @property
    def has_chosen_mentions(self) -> bool:
        """True for a reply whose sender chose its mentions with `to`."""
        return self.extra.get("to") is True

    @property
    def chain_length(self) -> int:
        """The *length* of `brakes/chains.py`. It is stored only if it differs from `depth`."""
        return _number(self.extra, "chain") or self.depth

    @property
    def is_notice(self) -> bool:
        """True for an automatic message about what happened to a task or a message."""
        return "notice" in self.extra

    @property
    def is_unsent_notice(self) -> bool:
        return self.extra.get("notice") == UNSENT and not is_remote(self.sender)

    @property
    def is_history(self) -> bool:
        """True if it was sent on another machine before this one shared the room.

        Such a message can be read, but wakes nobody.
        """
        return self.extra.get("history") is True and is_remote(self.sender)

    def check_times(self) -> None:
        try:
            if 0 <= self.time < times.END_OF_TIME and 0 <= self.at < times.END_OF_TIME:
                return
        except ValueError:
            pass
        raise UserError("ts or at is not a time")

    def is_shown_to(self, agent: str | None) -> bool:
        return not self.is_notice or agent in self.mentions

    def is_from(self, agent: str | None) -> bool:
        return self.sender == agent and self.kind == "agent"

    def is_only_for_others(self, name: str) -> bool:
        return bool(self.mentions) and not self.is_for(name)

    def is_for(self, name: str) -> bool:
        return self.sender != name and (name in self.mentions or ALL in self.mentions)


@frozen(kw_only=True)
class Draft:
    """A message that the hub has not stored yet.

    `messages/sending.py` adds the mentions, `id` and `since`, and resends the same draft until a
    hub acknowledges it. It is also the body of the socket's `send` request, where the hub fills in
    whichever of those three are missing.
    """

    sender: str = field(default=SCRIPT, metadata={"key": "from"})
    room: str
    text: str
    id: str = ""
    # The sender's clock at the first attempt. Any stored copy has a later `at`.
    since: int = 0
    kind: SenderKind = "script"
    # The names that the sender chose with `to`. If None, they are worked out from the text.
    mentions: tuple[str, ...] | None = None
    reply_to: int | None = None
    depth: int = 0
    brake: str | None = None
    extra: Data = field(factory=dict, hash=False, metadata=RARE)
    # The key from the agent record, which proves that the sender owns the name. Not stored.
    key: str | None = field(default=None, repr=False)

    @property
    def author(self) -> str:
        return _author(self.sender, self.kind)

    @property
    def step(self) -> str | None:
        return _step(self.extra)

    @property
    def after(self) -> tuple[int, ...]:
        return _after(self.extra)

    def as_step(self, step: str | None, after: Iterable[int] = ()) -> "Draft":
        """Make it a task, perhaps queued `after` others, or a step of the task it replies to."""
        seqs = list(dict.fromkeys(filter(None, after)))
        if len(seqs) > MAX_AFTER:
            raise UserError(
                f"Not sent: after names {len(seqs):,} tasks, and the limit is {MAX_AFTER}."
            )
        if wrong := [seq for seq in seqs if not 0 < seq < _MAX_SEQ]:
            raise UserError(
                f"Not sent: seq {wrong[0]} is not a task. Correct after, or leave it out."
            )
        return self.with_extra(task=step, after=seqs[0] if len(seqs) == 1 else seqs)

    def with_extra(self, **fields: object) -> "Draft":
        """Add the truthy `fields` to `extra`."""
        given = {key: value for key, value in fields.items() if value}
        return evolve(self, extra=self.extra | given) if given else self

    def stamp(self, *, seq: int, after: int, now: int) -> Message:
        """Make the message for slot `seq` of a room whose newest `at` is `after`."""
        return self.stored(seq=seq, at=max(now, after + 1, self.since + 1), ts=times.iso(now))

    def stored(self, *, seq: int, at: int, ts: str) -> Message:
        return Message(
            sender=self.sender,
            room=self.room,
            text=self.text,
            depth=self.depth,
            ts=ts,
            seq=seq,
            at=at,
            id=self.id,
            kind=self.kind,
            mentions=self.mentions or (),
            reply_to=self.reply_to,
            brake=self.brake,
            extra=self.extra,
        )


def _author(sender: str, kind: str) -> str:
    return HUMAN if kind == "human" and not is_remote(sender) else sender


def _step(extra: Data) -> str | None:
    step = extra.get("task")
    return step if isinstance(step, str) else None


def _number(extra: Data, key: str) -> int | None:
    value = extra.get(key)
    return value if type(value) is int and 0 < value < _MAX_SEQ else None


def _numbers(value: object, limit: int) -> tuple[int, ...]:
    """Read a number or a list of them. A script on the socket can store anything in `extra`."""
    listed = value if isinstance(value, list) else [value]
    return tuple(dict.fromkeys(n for n in listed if type(n) is int and 0 < n < limit))


def _after(extra: Data) -> tuple[int, ...]:
    return _numbers(extra["after"], _MAX_SEQ)[:MAX_AFTER] if "after" in extra else ()
