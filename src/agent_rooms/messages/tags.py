"""Message tags, which let a scan of the files and the index select the same messages."""

from attrs import frozen

from agent_rooms.messages.message import STOP, Message
from agent_rooms.messages.names import ALL, HUMAN

# The index stores these tags, so change `store.database.FILE` whenever they change.
ANY = "any"
STOPPED = "stopped"
# A user wrote it, on any machine. The local user's messages are also `by(HUMAN)`.
USER = "person"
# A task, or a step of one.
TASK = "task"
FOLLOWS = "follows:"
NOTICE = "notice"
# A result that awaits its check. The verdict repeats it, so no agent is shown it.
UNCHECKED = "unchecked"
HISTORY = "history"
# It ends a task, or one holder's part of it, and mentions the local user.
RESULT_FOR_THE_USER = "result"
# It mentions `@all`, and is neither a task, a step nor a notice.
CALL_TO_ALL = "call"


def to(name: str) -> str:
    return f"to:{name}"


def by(agent: str) -> str:
    return f"by:{agent}"


def follows(seq: int | None) -> str:
    """Return the tag of a task's steps, and of the tasks that are queued behind it."""
    return f"{FOLLOWS}{seq}"


def replies_to(seq: int | None) -> str:
    return f"reply:{seq}"


def tags(message: Message) -> set[str]:
    found = {ANY, *(to(name) for name in message.mentions if name != message.sender)}
    if message.kind == "agent":
        found.add(by(message.sender))
    elif message.kind == "human":
        found.update((USER, by(message.author)))
    if message.brake == STOP:
        found.add(STOPPED)
    if message.step:
        found.add(TASK)
        earlier = message.tied_to if message.step == "new" else (message.reply_to,)
        found.update(map(follows, filter(None, earlier)))
    if message.reply_to:
        found.add(replies_to(message.reply_to))
    if message.step in ("done", "dropped") and HUMAN in message.mentions:
        found.add(RESULT_FOR_THE_USER)
    if message.step == "checking":
        found.add(UNCHECKED)
    if message.is_history:
        found.add(HISTORY)
    if message.is_notice:
        found.add(NOTICE)
    elif ALL in message.mentions and not message.step:
        found.add(CALL_TO_ALL)
    return found


@frozen
class Selection:
    """Selects the messages that have a tag in `any_of`, and no tag in `none_of`."""

    any_of: tuple[str, ...] = (ANY,)
    none_of: tuple[str, ...] = ()

    def matches(self, message: Message) -> bool:
        found = tags(message)
        return found.isdisjoint(self.none_of) and not found.isdisjoint(self.any_of)
