"""The tasks of one room, and how `after` ties them together. `task.py` has one task's own rules.

- A task is queued until every task in its `after` is complete: done, with no part missing.
- It also needs whatever those still needed when it was sent. So a task that is finished while it is
  itself queued starts nothing early.
- It is dropped if a task that it needs is dropped, even if it had started, unless it is done.
- If a task that it needs is reopened, it waits again, unless the reopening lists it as started.
  That also brings back a task that was dropped with it.

The state depends only on the set of steps, so machines that have seen the same steps agree.
"""

from collections.abc import Callable, Iterable

from attrs import evolve

from agent_rooms.messages.message import Message
from agent_rooms.tasks.remote import origin_at
from agent_rooms.tasks.task import REQUEUED, Context, Task, imported_context, is_offered, task_from


class TaskBook:
    """Built by adding a room's messages in their order."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.tasks: dict[int | None, Task] = {}
        # Each step's task as it stood just before that step, by the step's `seq`.
        self.before: dict[int | None, Task] = {}
        self.contexts: dict[int | None, Context] = {}
        # For each task, those that it names in `after`, and those that name it.
        self._parents: dict[int | None, list[int | None]] = {}
        self._followers: dict[int | None, list[int | None]] = {}
        # For each task, those that it is tied to (`Message.tied_to`), in either direction.
        self._ties: dict[int | None, list[int | None]] = {}
        # The tasks that have been queued directly behind each task.
        self._queued: dict[int | None, dict[int | None, None]] = {}
        # Sets of tasks are bit masks, or a queue of 1,000 would take seconds to build. A task gets
        # its bit once another names it in `after`.
        self._bits: dict[int | None, int] = {}
        self._needs: dict[int | None, int] = {}
        self._incomplete = self._dropped = 0
        # By a task's `origin_at`, the reopened tasks that list it as started.
        self._waived: dict[int, int] = {}
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        if message.step == "new":
            self._open(message)
        elif message.step and (task := self.tasks.get(seq := message.reply_to)):
            self.before[message.seq] = task
            self.contexts[message.seq] = task.context_of(message)
            self.tasks[seq] = changed = task.after(message)
            self._update_masks(changed, task)
            is_reopened = changed.round > 0 and message.step == "assign"
            if is_reopened:
                self._follow(changed, message)
            is_dropped = [each.outcome == "dropped" for each in (task, changed)]
            if changed.is_complete and not (task.is_complete or is_reopened or any(is_dropped)):
                self._release(changed, message)
            elif is_reopened or len(set(is_dropped)) > 1 or task.is_complete != changed.is_complete:
                for later in self.later(changed):
                    self._follow(later, message)

    def concerned_by(self, task: Task, who: str, step: str) -> list[str]:
        """Return the names that a step must mention, whatever its text says."""
        for_all = task.is_ended_for_all(who, step)
        names = [task.asker, *task.holders] if for_all or step == "assign" else [task.asker]
        if step == "dropped" and (for_all or (task.holders == (who,) and not task.results)):
            names += (later.asker for later in self.later(task) if later.unfinished)
        return names

    def earlier(self, task: Task) -> list[Task]:
        """Return the tasks that this one comes after, directly or not, the nearest first."""
        return self._reached(task, lambda seq: self._parents[seq])

    def needed_by(self, task: Task) -> list[Task]:
        """Return the tasks that must be complete before this one starts, the nearest first."""
        needed = self._needed(task)
        return [each for each in self.earlier(task) if self._bit(each) & needed]

    def later(self, task: Task) -> list[Task]:
        """Return the tasks that depend on this one, directly or through others."""
        bit, followers = self._bit(task), self._followers
        return self._reached(
            task, lambda seq: (n for n in followers.get(seq, ()) if self._needs[n] & bit)
        )

    def givers(self, task: Task, name: str) -> list[Message]:
        """Return the messages that have given or offered a task to `name`, oldest first."""

        def gives(step: Message) -> bool:
            if step.step == REQUEUED:
                return step.is_for(name)
            is_named = step.step == "assign" and name in step.mentions[: step.assigned]
            return is_named and name not in self.before[step.seq].holders

        first = [task.message] if is_offered(task.message, name) else []
        return first + [step for step, _ in task.steps if gives(step)]

    def queue_of(self, task: Task) -> list[Task]:
        """Return a task, and all that are tied to it, in either direction."""
        tied = self._reached(task, self._ties.__getitem__)
        return sorted([task, *tied], key=lambda each: each.message.at)

    def waiting_for(self, task: Task) -> list[Task]:
        """Return the tasks that are queued behind this one, directly or not."""
        bit = self._bit(task)
        return [each for each in self.later(task) if each.behind and bit & self._needed(each)]

    def undecided(self) -> list[Task]:
        """Return the tasks with a missing part that keeps another task queued."""
        return [task for task in self.tasks.values() if task.missing and self.waiting_for(task)]

    def _bit(self, task: Task) -> int:
        return self._bits.get(task.message.seq, 0)

    def _needed(self, task: Task) -> int:
        return self._needs[task.message.seq] & ~self._waived.get(origin_at(task.message), 0)

    def _needs_a_dropped_task(self, task: Task) -> bool:
        return bool(self._needs[task.message.seq] & self._dropped)

    def _update_masks(self, task: Task, was: Task) -> None:
        if bit := self._bit(task):
            self._incomplete = self._incomplete & ~bit | (0 if task.is_complete else bit)
            self._dropped = self._dropped & ~bit | (bit if task.outcome == "dropped" else 0)
            for id in was.started_before_reopening if was.round else ():
                self._waived[id] = self._waived.get(id, 0) & ~bit
            for id in task.started_before_reopening if task.round else ():
                self._waived[id] = self._waived.get(id, 0) | bit

    def _reached(
        self, task: Task, neighbours: Callable[[int | None], Iterable[int | None]]
    ) -> list[Task]:
        """Walk the graph breadth first, and return what is reached, without `task` itself."""
        found, known = [task.message.seq], {task.message.seq}
        for seq in found:
            new = [each for each in neighbours(seq) if each not in known]
            found += new
            known.update(new)
        return [self.tasks[seq] for seq in found[1:]]

    def _open(self, message: Message) -> None:
        # A script on the socket can store any number in `after`.
        parents = [self.tasks[seq] for seq in message.after if seq in self.tasks]
        self._parents[message.seq] = [each.message.seq for each in parents]
        self._ties[message.seq] = [seq for seq in message.tied_to if seq in self.tasks]
        for seq in self._ties[message.seq]:
            self._ties[seq].append(message.seq)
        context = imported_context(message) or self._context(message, parents)
        self.contexts[message.seq], needs = context, 0
        for each in parents:
            self._followers.setdefault(seq := each.message.seq, []).append(message.seq)
            if seq not in self._bits:
                self._bits[seq] = 1 << len(self._bits)
                self._update_masks(each, each)
            if context.depends_on > 0:
                needs |= self._bits[seq]
            if context.depends_on > 1 and origin_at(each.message) not in context.finished:
                needs |= self._needs[seq]
        self._needs[message.seq] = needs
        self.tasks[message.seq] = task = task_from(message)
        if parents:
            self._follow(task, message)

    def _context(self, message: Message, parents: list[Task]) -> Context:
        if not message.has_new_rules:
            parents = [each for each in parents if each.state != "dropped"]
        # A task that goes on although one that it needs was dropped counts as finished here.
        going = [p for p in parents if p.unfinished and not self._needs_a_dropped_task(p)]
        unfinished = [self.contexts[each.message.seq].depends_on for each in going]
        seqs = {each.message.seq for each in going}
        finished = (origin_at(each.message) for each in parents if each.message.seq not in seqs)
        depends_on = 1 + max(unfinished, default=0) if parents else 0
        return Context(depends_on=depends_on, finished=tuple(finished) if depends_on > 1 else ())

    def _release(self, complete: Task, cause: Message) -> None:
        """A task has become complete, which affects only the tasks directly behind it."""
        seq = complete.message.seq
        for task in map(self.tasks.__getitem__, self._queued.pop(seq, ())):
            rest = tuple(each for each in task.behind if each != seq)
            if rest and not self._needs[seq] & self._incomplete:
                self.tasks[task.message.seq] = evolve(task, behind=rest)
            else:
                self._follow(task, cause)

    def _follow(self, task: Task, cause: Message) -> None:
        """Queue, start or drop a task that has not ended by itself, according to those it needs."""
        if task.outcome:
            return
        needed = self._needed(task)
        if needed & self._dropped:
            if task.unfinished:
                dropped = self._nearest(task, needed & self._dropped)[0]
                task = task.ended("dropped", self.tasks[dropped].ended_by)
        else:
            was_waiting = bool(task.behind) or not task.unfinished
            behind = self._nearest(task, needed & self._incomplete)
            task = task.with_its_holders(cause) if not task.unfinished else task
            task = evolve(task, behind=behind)
            if was_waiting and not behind:
                task = evolve(task, given_by=dict.fromkeys(task.holders, cause))
            for seq in behind:
                self._queued.setdefault(seq, {})[task.message.seq] = None
        self.tasks[task.message.seq] = task

    def _nearest(self, task: Task, wanted: int) -> tuple[int, ...]:
        """Return the first of the `wanted` tasks on each path back from `task`."""

        def onwards(seq: int | None) -> Iterable[int | None]:
            is_the_end = self._bits.get(seq, 0) & wanted or not self._needs[seq] & wanted
            return () if is_the_end else self._parents[seq]

        reached = (each.message.seq for each in self._reached(task, onwards))
        return tuple(seq for seq in reached if seq and self._bits[seq] & wanted)


def linked_to(
    seq: int | None,
    read: Callable[[int], Message | None],
    following: Callable[[Message], Iterable[Message]],
) -> list[Message]:
    """Return a task and all that are tied to it by `after`, with their steps, in order.

    `following` yields a task's steps, and the tasks that name it in `after`.
    """
    found: dict[int | None, Message] = {}
    tasks, known = [seq], {seq}
    for each in tasks:
        task = found.get(each) or (read(each) if each else None)
        if task is None or task.step != "new":
            continue
        later = list(following(task))
        found |= {message.seq: message for message in (task, *later)}
        earlier = (seq for seq in task.tied_to if seq < (task.seq or 0))
        tied = [n for n in (*earlier, *(m.seq for m in later if m.step == "new")) if n not in known]
        tasks += tied
        known.update(tied)
    return sorted(found.values(), key=lambda message: message.at)
