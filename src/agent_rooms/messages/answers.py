"""When a mention asks for something, and when it has been answered."""

import re
from collections.abc import Set
from typing import NamedTuple

from agent_rooms.messages.mentions import has_a_question, prose_of
from agent_rooms.messages.message import Message
from agent_rooms.messages.names import ALL, is_user, without_machine
from agent_rooms.tasks.task import CHECKING, ENDING_STEPS, FAILED, REQUEUED


def _mentions_explicitly(message: Message, name: str) -> bool:
    """Return True if the sender mentioned `name` explicitly, and not only by replying."""
    whole_name = rf"@{re.escape(without_machine(name))}(?![-_]*[a-z0-9])"
    return (
        bool(re.search(whole_name, prose_of(message.text).lower())) or message.has_chosen_mentions
    )


def asks(message: Message, name: str) -> bool:
    """Return True if a message that mentions `name` expects an answer.

    Replies mention an author automatically, so one asks only if it names them or has a question.
    """
    if message.is_notice or message.step not in (None, "new"):
        return False
    is_a_reply = message.reply_to and message.step != "new"
    return not is_a_reply or _mentions_explicitly(message, name) or has_a_question(message.text)


def asks_by_name(mention: Message, name: str) -> bool:
    return name in mention.mentions and asks(mention, name)


class Answered(NamedTuple):
    """Which of the mentions of its author a message answers."""

    # The one that it replies to.
    seq: int | None
    # All those that these names wrote.
    authors: Set[str]
    # All those that did not ask the author by name.
    remarks: bool = False
    everything: bool = False

    def covers(self, seq: int | None, author: str, is_asked_by_name: bool) -> bool:
        is_the_reply = seq is not None and seq == self.seq
        is_a_remark = self.remarks and not is_asked_by_name
        return is_the_reply or author in self.authors or self.everything or is_a_remark


def answered_by(later: Message, replied_author: str | None = None) -> Answered:
    """Work out which mentions a message answers.

    A reply answers only the message that it replies to. Any other message to an author answers all
    of that author's mentions. So does an agent's message to the room, but not a user's or a
    subagent's, since they may not have read them. A mention that did not ask the agent by name is
    answered by the agent's next message.

    `replied_author` is the author of the message that `later` replies to, if that one was open.
    """
    addressed = set(later.mentions)
    # Every reply mentions the author that it replies to, which must not answer that author's other
    # mentions. A step that ends a task does answer them.
    if replied_author and later.step not in ENDING_STEPS:
        addressed.discard(replied_author)
    # The user's reply to something else, such as a link, is no evidence of an answer.
    if is_user(later.author) and later.reply_to and later.step not in ENDING_STEPS:
        addressed = {name for name in addressed if _mentions_explicitly(later, name)}
    if is_user(later.author) or later.extra.get("subagent"):
        return Answered(later.reply_to, addressed)
    is_to_the_room = not later.reply_to and not later.step and addressed <= {ALL}
    return Answered(later.reply_to, addressed, remarks=True, everything=is_to_the_room)


def answers(later: Message, mention: Message, replied_author: str | None = None) -> bool:
    """Return True if `later`, from someone whom `mention` mentions, answers it."""
    is_asked_by_name = asks_by_name(mention, later.author)
    return answered_by(later, replied_author).covers(mention.seq, mention.author, is_asked_by_name)


def ends_the_wait_for(question: Message, later: Message) -> bool:
    """Return True if a send that is waiting for an answer should return `later`.

    This accepts more than `answers`: the next message from someone who was asked by name may be a
    question in return, which the sender could not see while blocked.
    """
    if later.room != question.room or later.at <= question.at or later.sender == question.sender:
        return False
    is_an_early_failure = later.step == FAILED and not later.is_for(question.sender)
    if later.step in ("taken", "assign", CHECKING, REQUEUED) or is_an_early_failure:
        return False
    if later.reply_to == question.seq or {later.sender, later.author} & set(question.mentions):
        return True
    if ALL not in question.mentions:
        return False
    is_for_the_asker = question.author in later.mentions
    return is_for_the_asker or (question.step != "new" and later.kind != "script")
