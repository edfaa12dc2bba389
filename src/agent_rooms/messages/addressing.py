"""Deciding whom a message mentions, and rejecting one that cannot be sent.

Mentions are computed once, before sending, and stored in `Message.mentions`. `delivery/waking.py`
then decides whom the message wakes. A message never mentions its own sender.

If the sender passes `to`, those names are the mentions, even in a reply. Otherwise:

- An ordinary message mentions each known `@name` in its text (see `mentions.py`) and, in a direct
  conversation, the other party.
- A reply also mentions the author of the message that it replies to, but nobody else whom that
  message mentioned. There is one exception: a holder's reply to its own task that names someone,
  and is not a step, does not mention the asker.
- A new task or an `assign` mentions the new holders: the other party of a direct conversation, or
  else the names in the text, where a user counts only if no one else is named. A new task that
  names nobody goes to the author that it replies to, unless that is a script, or else to `@all`.

An `assign` of a task with a missing part moves only that part, so it keeps the present holders.

With or without `to`, `taken` mentions nobody, and every other step adds the task's asker.
`TaskBook.concerned_by` also adds the holders, if the step reassigns the task or ends it for all of
them, and the askers of queued tasks that are dropped with it.
"""

from attrs import evolve, frozen

from agent_rooms.brakes import stops
from agent_rooms.bridge import links, machines
from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import check_text
from agent_rooms.messages import history
from agent_rooms.messages.mentions import Mention, find_mentions
from agent_rooms.messages.message import TASK_FORMAT, Draft, Message
from agent_rooms.messages.names import (
    ALL,
    HUMAN,
    SCRIPT,
    check_visible,
    fold,
    is_remote,
    is_user,
    label,
    near,
    parties,
    split_list,
    visible_to,
    without_machine,
)
from agent_rooms.messages.reports import Outcome
from agent_rooms.session import agent_records, roster
from agent_rooms.store.base import Base
from agent_rooms.tasks import step_fields, task_lookup, task_words
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.task import Task

# More unknown names than this suggest a pasted log, so stop looking for likely typos.
_MAX_UNKNOWN = 10


class UsableNames:
    """The names that can be mentioned in one room, on this machine and on linked ones."""

    def __init__(self, base: Base, room: str) -> None:
        self.local = agent_records.Registered(base)
        self._own_suffix = f"@{link.machine}" if (link := links.read(base)) else "@"
        views = machines.remote_agents(base, users=True) if link else []
        self.remote = {view.name for view in views}
        # The room's remote members, keyed by their name without `@machine`.
        self._remote_members: dict[object, list[str]] = {}
        for view in views:
            if room in view.rooms:
                self._remote_members.setdefault(without_machine(view.name), []).append(view.name)

    def __contains__(self, name: object) -> bool:
        if name in self.remote or name in self._remote_members:
            return True
        short = str(name).removesuffix(self._own_suffix)
        return short == HUMAN or short in self.local

    def meant_by(self, name: str) -> list[str]:
        """Resolve a name to the local agent, or else to every remote member with that name."""
        is_here = name not in self._remote_members or name == HUMAN or name in self.local
        return [name.removesuffix(self._own_suffix)] if is_here else self._remote_members[name]


@frozen(kw_only=True)
class Address:
    """A draft's mentions, plus the facts that its `SendReport` will need."""

    mentions: tuple[str, ...]
    names: UsableNames
    # The mentions in the text, or None if the sender chose the names with `to`.
    in_text: list[Mention] | None
    # The names in the text that are unknown or ambiguous.
    unclear: tuple[Outcome, ...]
    replied: Message | None
    # If the room is new, the existing rooms with a similar name. Otherwise None.
    similar: list[str] | None
    # The task that the draft replies to.
    task: Task | None
    # What a step adds to its `extra` (see `tasks/step_fields.py`).
    fields: Data
    # True for a user's message that will lift a live agent's stop.
    lifts_a_stop: bool

    @property
    def is_narrow(self) -> bool:
        """True if the report can be made without reading every agent record."""
        return 0 < len(self.mentions) < 4 and ALL not in self.mentions and self.similar is None


def address(base: Base, draft: Draft, *, force: bool = False) -> Address:
    """Compute a draft's mentions, or raise `UserError` if the draft is invalid.

    With `force`, a new task whose only names are likely typos is accepted, and is open to all.
    """
    sender, room, step = draft.sender, draft.room, draft.step
    check_text(draft.text)
    check_visible(room, sender)
    names = UsableNames(base, room)
    for other in set(parties(room)) - {sender, HUMAN, SCRIPT}:
        if other not in names.local:
            roster.existing_room(base, room, known=sender)
    replied = _replied(base, draft)
    book = task_lookup.book_of(base, replied) if replied and replied.step == "new" else None
    task = book.tasks[replied.seq] if book and replied else None
    earlier = _earlier_tasks(base, draft)
    if step not in (None, "new"):
        _check_step(draft, replied, task, book)

    if draft.mentions:
        in_text, mentions = None, _chosen(base, draft, names)
    else:
        in_text = list(find_mentions(draft.text, names))
        meant = (names.meant_by(mention.name) for mention in in_text if mention.known)
        named = [options[0] for options in meant if len(options) == 1]
        mentions = _implied(draft, [name for name in named if name != sender], replied, task)
    mentions = list(dict.fromkeys(mentions))
    unclear = _unclear_names(base, names, in_text or [], mentions, sender)
    typos = [each for each in unclear if each.near or is_remote(each.name)]
    if step in ("new", "assign") and typos and not mentions and not force:
        raise UserError(task_words.for_nobody(typos[0].name, typos[0].near))

    if step == "new" and not mentions:
        mentions = [ALL]

    if any(map(is_remote, mentions)):
        unfinished = (each for each in earlier if not each.is_complete)
        for needed_there in [task] if task and step == "assign" else unfinished:
            _check_is_shared(base, needed_there.message)

    fields: Data = {"format": TASK_FORMAT} if step else {}
    if book and task and step and step != "new":
        if step == "assign":
            mentions = _holders_after_assign(draft, task, mentions)
            fields["holders"] = len(mentions)
        fields |= step_fields.of(base, draft, task, book)
        mentions = (
            [] if step == "taken" else [*mentions, *book.concerned_by(task, draft.author, step)]
        )
    return Address(
        mentions=tuple(name for name in dict.fromkeys(mentions) if name != sender),
        names=names,
        in_text=in_text,
        unclear=tuple(unclear),
        replied=replied,
        similar=roster.similar_if_new(base, room),
        task=task,
        fields=fields,
        lifts_a_stop=draft.kind == "human" and _has_a_stop(base, room),
    )


def _chosen(base: Base, draft: Draft, names: UsableNames) -> list[str]:
    """Resolve the names in `to`, which may be typed as `@API` or as `api, web`."""
    chosen = []
    for typed in split_list(" ".join(draft.mentions or ())):
        name = fold(typed.lstrip("@＠"))
        is_known = name in (ALL, HUMAN) or name in names
        if len(options := names.meant_by(name) if is_known else []) != 1:
            everyone = {*agent_records.known_names(base), *names.remote, ALL, HUMAN} - {
                draft.sender
            }
            raise UserError(task_words.unknown_in_to(name, options or near(name, everyone)))
        chosen += parties(draft.room) if name == ALL and parties(draft.room) else options
    for name in chosen:
        if not visible_to(draft.room, name):
            raise UserError(task_words.outside_the_conversation(name))
    if others := [name for name in chosen if name not in (draft.sender, draft.author)]:
        return others
    raise UserError(task_words.ONLY_FOR_YOURSELF)


def _implied(
    draft: Draft, named: list[str], replied: Message | None, task: Task | None
) -> list[str]:
    """Return the mentions of a draft with no `to`. `named` are the names in its text."""
    other_party = [name for name in parties(draft.room) if name != draft.sender]
    if draft.step in ("new", "assign"):
        # These names will hold the task. "Ask @human if unsure" must not make the user a holder.
        holders = other_party or [name for name in named if not is_user(name)] or named
        if not holders and draft.step == "new" and replied and replied.kind != "script":
            return [replied.author] if replied.author != draft.author else []
        return holders
    # A holder that replies to its task to ask a colleague something need not wake the asker.
    asks_a_colleague = task and draft.author in task.holders and named and not draft.step
    if replied is None or asks_a_colleague:
        return named + other_party
    author = SCRIPT if without_machine(replied.author) == SCRIPT else replied.author
    return [*named, *other_party, author]


def _holders_after_assign(draft: Draft, task: Task, names: list[str]) -> list[str]:
    if not names or not {ALL, SCRIPT, task.asker, draft.author}.isdisjoint(names):
        raise UserError(task_words.ASSIGN_NEEDS_NAMES)
    # "@api has gone, so @web take over" must not leave the task with api too.
    kept = [name for name in names if name in task.holders]
    if not draft.mentions and 0 < len(kept) < len(names):
        raise UserError(task_words.assign_is_unclear(kept[0]))
    return list(dict.fromkeys([*names, *task.holders])) if task.missing else names


def mentions_of(base: Base, draft: Draft) -> tuple[str, ...]:
    """Compute the mentions of a draft from the hub socket, whose `extra` is not validated."""
    return address(base, evolve(draft, extra={})).mentions


def _unclear_names(
    base: Base, names: UsableNames, in_text: list[Mention], mentions: list[str], sender: str
) -> list[Outcome]:
    unknown = dict.fromkeys(m.name for m in in_text if not m.known and m.name not in mentions)
    everyone = {*agent_records.known_names(base), *names.remote, ALL, HUMAN} if unknown else set()
    unclear = [
        Outcome(name, "unknown", tuple(near(name, everyone - {sender})))
        for name in list(unknown)[:_MAX_UNKNOWN]
    ]
    for name in dict.fromkeys(mention.name for mention in in_text if mention.known):
        options = names.meant_by(name)
        if len(options) > 1 and set(options).isdisjoint(mentions):
            unclear.append(Outcome(name, "unknown", tuple(options)))
    return unclear


def _replied(base: Base, draft: Draft) -> Message | None:
    if not draft.reply_to:
        return None
    if replied := history.message(base, draft.room, draft.reply_to):
        return replied
    raise UserError(
        f"Not sent: {label(draft.room, draft.sender)} has no message with seq {draft.reply_to}. "
        "Correct reply_to, or leave it out."
    )


def _check_step(
    draft: Draft, replied: Message | None, task: Task | None, book: TaskBook | None
) -> None:
    if replied is None:
        raise UserError(task_words.needs_reply_to(str(draft.step)))
    if task is None or book is None:
        raise UserError(task_words.no_task(replied))
    if objection := task.objection(draft.author, str(draft.step), reopens=True):
        raise UserError(task_words.refused(task, objection))
    if draft.step == "assign" and not task.unfinished:
        for dropped in (each for each in book.needed_by(task) if each.outcome == "dropped"):
            raise UserError(task_words.comes_after_a_dropped_task(task, dropped))


def _earlier_tasks(base: Base, draft: Draft) -> list[Task]:
    if draft.after and draft.step != "new":
        raise UserError(task_words.AFTER_NEEDS_NEW)
    known: dict[int | None, Task] = {}
    for seq in draft.after:
        earlier = history.message(base, draft.room, seq)
        if earlier and earlier.step == "new" and seq not in known:
            known |= task_lookup.book_of(base, earlier).tasks
        if seq not in known or known[seq].state == "dropped":
            raise UserError(task_words.cannot_come_after(seq, earlier, is_dropped=seq in known))
    return [known[seq] for seq in draft.after]


def _check_is_shared(base: Base, asked: Message) -> None:
    link = links.read(base)
    if link and not is_remote(asked.sender) and asked.at <= link.rooms.get(asked.room, 0):
        raise UserError(task_words.not_shared(asked.seq))


def _has_a_stop(base: Base, room: str) -> bool:
    return any(room in stops.holding(base, record) for record in agent_records.read_live(base))
