"""The tasks of one room, and how `after` ties them together. `task.py` has one task's own rules.

- A task is queued until every task in its `after` is complete: done, with no part missing.
- It also needs whatever those still needed when it was sent. So a task that is finished while it is
  itself queued starts nothing early.
- It is dropped if a task that it needs is dropped, even if it had started, unless it is done.
- If a task that it needs is reopened, it waits again, unless the reopening lists it as started.
  That also brings back a task that was dropped with it.

The state depends only on the set of steps, so machines that have seen the same steps agree.
"""

from collections.abc import Callable, Iterable, Iterator

from attrs import evolve

from agent_rooms.messages.message import Message
from agent_rooms.tasks.remote import origin_at
from agent_rooms.tasks.task import Context, Task, imported_context, task_from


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
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        if message.step == "new":
            self._open(message)
        elif message.step and (task := self.tasks.get(seq := message.reply_to)):
            self.before[message.seq] = task
            self.contexts[message.seq] = task.context_of(message)
            self.tasks[seq] = changed = task.after(message)
            is_reopened = changed.round > 0 and message.step == "assign"
            if is_reopened:
                self._follow(changed, message)
            if is_reopened or (changed.outcome, changed.is_complete) != (
                task.outcome,
                task.is_complete,
            ):
                # A first result affects only the tasks directly behind this one.
                affects_all = changed.round or changed.outcome == "dropped"
                for later in self.later(changed):
                    if affects_all or seq in later.behind:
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
        id = origin_at(task.message)
        return [each for each in self._needs(task) if id not in each.started_before_reopening]

    def later(self, task: Task) -> list[Task]:
        """Return the tasks that depend on this one, directly or through others."""

        def dependants(seq: int | None) -> Iterator[int | None]:
            for each in self._followers.get(seq, ()):
                is_direct = seq == task.message.seq and self._depends(each)
                if is_direct or self._depends_through(each, seq):
                    yield each

        return self._reached(task, dependants)

    def queue_of(self, task: Task) -> list[Task]:
        """Return a task, and all that are tied to it, in either direction."""
        tied = self._reached(task, self._ties.__getitem__)
        return sorted([task, *tied], key=lambda each: each.message.at)

    def waiting_for(self, task: Task) -> list[Task]:
        """Return the tasks that are queued behind this one, directly or not."""
        return [each for each in self.later(task) if each.behind and task in self.needed_by(each)]

    def undecided(self) -> list[Task]:
        """Return the tasks with a missing part that keeps another task queued."""
        return [task for task in self.tasks.values() if task.missing and self.waiting_for(task)]

    def _depends(self, seq: int | None) -> bool:
        return self.contexts[seq].depends_on > 0

    def _depends_through(self, seq: int | None, parent: int | None) -> bool:
        """Return True if a task also needs whatever one of its parents needs."""
        context = self.contexts[seq]
        was_finished = origin_at(self.tasks[parent].message) in context.finished
        return context.depends_on > 1 and not was_finished

    def _needs(self, task: Task) -> list[Task]:
        def through(seq: int | None) -> Iterator[int | None]:
            return (each for each in self._parents[seq] if self._depends_through(seq, each))

        passing_on = (each.message.seq for each in [task, *self._reached(task, through)])
        needed = (each for seq in passing_on if self._depends(seq) for each in self._parents[seq])
        return [self.tasks[seq] for seq in dict.fromkeys(needed)]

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
        for each in parents:
            self._followers.setdefault(each.message.seq, []).append(message.seq)
        self.contexts[message.seq] = imported_context(message) or self._context(message, parents)
        self.tasks[message.seq] = task = task_from(message)
        if parents:
            self._follow(task, message)

    def _context(self, message: Message, parents: list[Task]) -> Context:
        if not message.has_new_rules:
            parents = [each for each in parents if each.state != "dropped"]
        unfinished = [self.contexts[p.message.seq].depends_on for p in parents if p.unfinished]
        finished = (origin_at(each.message) for each in parents if not each.unfinished)
        depends_on = 1 + max(unfinished, default=0) if parents else 0
        return Context(depends_on=depends_on, finished=tuple(finished) if depends_on > 1 else ())

    def _follow(self, task: Task, cause: Message) -> None:
        """Queue, start or drop a task that has not ended by itself, according to those it needs."""
        if task.outcome:
            return
        needed = self.needed_by(task)
        if dropped := next((each for each in needed if each.outcome == "dropped"), None):
            task = task.ended("dropped", dropped.ended_by) if task.unfinished else task
        else:
            was_waiting = bool(task.behind) or not task.unfinished
            task = evolve(
                task.with_its_holders(cause), behind=self._nearest_incomplete(task, needed)
            )
            if was_waiting and not task.behind:
                task = evolve(task, given_by=dict.fromkeys(task.holders, cause))
        self.tasks[task.message.seq] = task

    def _nearest_incomplete(self, task: Task, needed: list[Task]) -> tuple[int, ...]:
        """Return the first incomplete task on each path back from `task`."""
        incomplete = {each.message.seq for each in needed if not each.is_complete}
        reached = self._reached(task, lambda seq: () if seq in incomplete else self._parents[seq])
        return tuple(seq for each in reached if (seq := each.message.seq) and seq in incomplete)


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
