"""Tags describe a message, so that a scan of the files and the index can pick the same ones."""

from attrs import frozen

from agent_rooms.core.messages.message import STOP, Message

# The index stores these tags, so its version goes up with any change to them.
ANY = "any"
STOPPED = "stopped"
# A person wrote it, on this machine or on another. `Message.author` tells which.
PERSON = "person"
# A task, or a step of one.
TASK = "task"
# It ends a task or is a notice, and so asks for no answer, whoever it mentions.
REPORT = "report"


def to(name: str) -> str:
    return f"to:{name}"


def by(agent: str) -> str:
    return f"by:{agent}"


def step_of(seq: int | None) -> str:
    return f"step:{seq}"


def tags(message: Message) -> set[str]:
    found = {ANY, *(to(name) for name in message.mentions if name != message.sender)}
    if message.kind == "agent":
        found.add(by(message.sender))
    elif message.kind == "human":
        found.add(PERSON)
    if message.brake == STOP:
        found.add(STOPPED)
    if message.step:
        found.update([TASK] if message.step == "new" else [TASK, step_of(message.reply_to)])
    if message.step in ("done", "dropped") or message.is_notice:
        found.add(REPORT)
    return found


@frozen
class Selection:
    """A selection picks the messages that have a tag in `any_of`, and no tag in `none_of`."""

    any_of: tuple[str, ...] = (ANY,)
    none_of: tuple[str, ...] = ()

    def matches(self, message: Message) -> bool:
        found = tags(message)
        return found.isdisjoint(self.none_of) and not found.isdisjoint(self.any_of)
