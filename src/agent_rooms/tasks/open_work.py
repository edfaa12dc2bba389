"""What is still open in one room: its unfinished tasks, and the mentions that await an answer.

It is built by adding the room's messages in order. The index stores only the few messages needed to
rebuild it (`keep`), so reading it does not get slower as the room grows. That leaves out finished
tasks, so a message that refers to one makes `add` read it again.
"""

from collections.abc import Callable, Iterable

from agent_rooms.messages.answers import answered_by, asks, asks_by_name
from agent_rooms.messages.message import CLEARED, Message
from agent_rooms.messages.names import ALL, HUMAN, SCRIPT, is_user
from agent_rooms.messages.unanswered import Unanswered, UnansweredMentions
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.task import ENDING_STEPS, Task

# Markers that `keep` uses in place of a name: for a task or one of its steps, and for the newest
# result for the user. No name is empty or contains a space.
OF_A_TASK = ""
LAST_RESULT = "last result"

# Returns the messages of a task and of those tied to it, as `book.linked_to` does.
Recall = Callable[[int | None], Iterable[Message]]


class OpenWork:
    def __init__(self, kept: Iterable[tuple[Message, str]] = ()) -> None:
        """Start empty, or restore from the result of `keep`."""
        self.book = TaskBook()
        # For each name, by `seq`: the tasks that it has not answered, the results of its tasks
        # that came after its last message and, for a user, the questions. `all` holds each sender's
        # latest `@all`.
        self.awaiting: dict[str, dict[int | None, Message]] = {}
        # All other mentions of agents. `keep` leaves them out: see `index.unanswered`.
        self.mentions = UnansweredMentions()
        # Once the user has read this far, no result of theirs is unread.
        self.last_result: Message | None = None
        self._parts: dict[int | None, list[Message]] = {}
        for message, name in sorted(kept, key=lambda each: each[0].at):
            if name == OF_A_TASK:
                self._add_to_its_task(message)
            elif name == LAST_RESULT:
                self.last_result = message
            else:
                self.awaiting.setdefault(name, {})[message.seq] = message

    @classmethod
    def of(cls, messages: Iterable[Message]) -> "OpenWork":
        work = cls()
        for message in messages:
            if message.seq:
                work.add(message)
        return work

    @property
    def tasks(self) -> list[Task]:
        unfinished = (task for task in self.book.tasks.values() if task.unfinished)
        return sorted(unfinished, key=lambda task: task.message.at)

    def awaited_from(self, name: str) -> list[Message]:
        """Return the messages in `awaiting` that `name` has yet to answer, oldest first."""
        return [m for m in self.awaiting.get(name, {}).values() if self._still_awaits(m, name)]

    def add(self, message: Message, recall: Recall = lambda seq: ()) -> None:
        if step := message.step:
            for seq in message.tied_to if step == "new" else (message.reply_to,):
                for part in recall(seq) if seq not in self.book.tasks else ():
                    if part.at < message.at and part.seq not in self.book.contexts:
                        self._add_to_its_task(part)
        if message.extra.get("reopens"):  # It may bring back the tasks behind it too.
            for seq in self.book.tasks:
                self._forget_if_no_longer_awaited(seq)
        self._forget_if_no_longer_awaited(message.reply_to)
        self._settle_what_it_answers(message)
        task = self.book.tasks.get(message.reply_to) if step != "new" else None
        if step:
            self._add_to_its_task(message)
        if step in ENDING_STEPS and HUMAN in message.mentions:
            self.last_result = message
        for name in message.mentions:
            if name not in (SCRIPT, message.author) and self._awaits(message, name, task):
                self._await(message, _owed_by(name, message, task))

    def keep(self) -> list[tuple[Message, str]]:
        """Return each message that still matters, with the name that it awaits or a marker."""
        # Whether a task is queued, given or dropped depends on all the tasks that it comes after.
        # The results of the others in its queue are withheld until it has ended.
        wanted: set[int | None] = set()
        for task in self.tasks:
            if task.message.seq not in wanted:
                wanted.update(each.message.seq for each in self.book.queue_of(task))
        parts = [(part, OF_A_TASK) for seq in wanted for part in self._parts.get(seq, ())]
        parts += [(self.last_result, LAST_RESULT)] if self.last_result else []
        return parts + [(m, name) for name in self.awaiting for m in self.awaited_from(name)]

    def _await(self, message: Message, name: str) -> None:
        if name == ALL and (awaited := self.awaiting.get(ALL)):
            self._drop(awaited, [m for m in awaited.values() if m.author == message.author])
        if name in message.answered:
            return
        if message.step or name == ALL or is_user(name):
            self.awaiting.setdefault(name, {})[message.seq] = message
        else:
            self.mentions.add(Unanswered.of(message, name))

    def _add_to_its_task(self, message: Message) -> None:
        seq = message.seq if message.step == "new" else message.reply_to
        self.book.add(message)
        if seq in self.book.tasks:
            self._parts.setdefault(seq, []).append(message)

    def _forget_if_no_longer_awaited(self, seq: int | None) -> None:
        """Forget a task's mention that `keep` would leave out, so that no reply can revive it."""
        for name, awaited in self.awaiting.items() if seq in self.book.tasks else ():
            if seq in awaited and not self._still_awaits(awaited[seq], name):
                del awaited[seq]

    def _settle_what_it_answers(self, message: Message) -> None:
        author, seq = message.author, message.reply_to
        for name in {author, HUMAN} if is_user(author) else {author}:
            awaited = self.awaiting.get(name, {})
            replied = awaited.get(seq) or self.mentions.get(name, seq)
            answered = answered_by(message, replied.author if replied else None)
            self.mentions.settle(name, answered)
            covered = [
                m
                for m in awaited.values()
                if answered.covers(m.seq, m.author, answered.remarks and asks_by_name(m, author))
            ]
            self._drop(awaited, covered)

    @staticmethod
    def _awaits(message: Message, name: str, task: Task | None) -> bool:
        """Return True if a mention needs an answer. `task` is as it was before the message."""
        if message.step in ENDING_STEPS and name != ALL:
            if task is None or not task.unfinished:
                return False
            # A user who is named in someone else's result is being asked something.
            return name == task.asker or (is_user(name) and name not in task.holders)
        if message.is_unsent_notice or message.extra.get("notice") == CLEARED:
            return is_user(name)  # It wakes an agent, but reaches a user only via the inbox.
        if message.is_notice or message.step not in (None, "new"):
            return False
        if name == ALL:
            return not message.step
        if is_user(name):
            return not message.step and asks(message, name)
        return True

    def _still_awaits(self, message: Message, name: str) -> bool:
        """A task stops being an unanswered mention once `name` no longer holds it."""
        task = self.book.tasks.get(message.seq)
        return message.step != "new" or (task is not None and name in task.holders)

    @staticmethod
    def _drop(awaited: dict[int | None, Message], messages: list[Message]) -> None:
        for message in messages:
            del awaited[message.seq]


def _owed_by(name: str, message: Message, task: Task | None) -> str:
    """Return who owes an answer to a mention of `name`.

    A remote agent's `@human` arrives as a mention of its own machine's user. Any user may answer.
    """
    is_its_own_user = is_user(name) and name.partition("@")[2] == message.author.partition("@")[2]
    is_a_result = message.step in ENDING_STEPS and task is not None and name == task.asker
    return HUMAN if is_its_own_user and not is_a_result else name
