"""The run's own record of a team, and the check of the three promises against it.

Nothing here asks the product who is working or waiting. The record is built from what the stand-ins
did, and each reminder, notice and inbox row is compared with it.

A server learns of a change a moment after it happens. So an alarm counts as false only if its
holder was working or waiting for the whole of the time in which it could have been decided.
"""

import math
import time
from collections import defaultdict
from itertools import pairwise

from attrs import Factory, define, frozen

USER = "human"
# How long after a server has read the standings its reminder or notice may appear, in seconds.
LAG = 1.5


@define(eq=False)
class Job:
    """A task. It is called a job here to keep it apart from the product's idea of it."""

    seq: int
    mark: str
    asker: str
    # For each holder, the `seq` of the message that gave it the job.
    holders: dict[str, int]
    behind: "Job | None" = None
    # No model ever gets anywhere with a hopeless job.
    is_hopeless: bool = False
    results: list[str] = Factory(list)

    @property
    def head(self):
        return self.behind.head if self.behind else self


@define(eq=False)
class Question:
    seq: int
    mark: str
    asker: str
    of: str
    # Whether the one who was asked has said anything to the asker since, which may be the answer.
    was_addressed: bool = False


@frozen
class Alarm:
    """A reminder, a notice or a row, which was decided between `earliest` and `latest`."""

    kind: str
    holder: str
    # None if it is about the agent itself, and not about one of its jobs.
    seq: int | None
    earliest: float
    latest: float


@define
class Span:
    """A time in which the same alarms would have been true."""

    began: float
    doing: dict[str, str]
    stalled: set[tuple[str, int | None]]
    ended: float = math.inf


class TeamRecord:
    def __init__(self, names):
        # Each agent is `working`, `idle`, `failed` or `offline`.
        self.doing = dict.fromkeys(names, "offline")
        self.jobs = {}
        # The questions that have had no reply.
        self.questions = []
        # The marks of the messages that each agent has been shown, and when it last got news.
        self.shown, self.news = defaultdict(set), defaultdict(list)
        self.deaths = defaultdict(list)
        self.alarms = []
        self.spans = [self._span(0, self.doing)]
        self.last_work = time.time()

    # What happens.

    def set_doing(self, name, doing):
        if "working" in (doing, self.doing[name]) or doing == "offline":
            self.last_work = time.time()
        if doing == "offline":
            self.deaths[name].append(time.time())
        self.doing = self.doing | {name: doing}
        self.spans[-1].ended = time.time()
        self.spans.append(self._span(self.spans[-1].ended, self.doing))

    def sent(self, since):
        """Note a message that was stored at some time between `since` and now.

        For that time the record keeps both readings, the one with the message and the one without.
        """
        self.last_work = time.time()
        meanwhile = [span for span in self.spans if span.ended > since]
        with_it = [self._span(max(since, s.began), s.doing, s.ended) for s in meanwhile]
        self.spans[-1].ended = self.last_work
        self.spans += with_it

    def addressed(self, author, names):
        for question in self.questions:
            question.was_addressed |= question.of == author and question.asker in names

    def end(self, job, seq, *, is_done):
        """End a job, and start or drop those that were queued behind it."""
        job.holders, job.behind = {}, None
        if not is_done:
            job.results.clear()
        for later in [later for later in self.unfinished() if later.behind is job]:
            if is_done:
                later.holders, later.behind = dict.fromkeys(later.holders, seq), None
            else:
                self.end(later, seq, is_done=False)

    def unfinished(self):
        return [job for job in self.jobs.values() if job.holders]

    # Who waits for whom.

    def _span(self, began, doing, ended=math.inf):
        """List what an alarm could truthfully be about: a holder with its job, or an agent."""
        stuck = {name for name in doing if doing[name] in ("failed", "offline")}
        stalled = {(name, None) for name in stuck}
        for job in (job for job in self.unfinished() if not job.behind):
            for name, given in job.holders.items():
                if name in stuck or (doing[name] == "idle" and not self._waits(name, given, doing)):
                    stalled.add((name, job.seq))
        return Span(began, doing, stalled, ended)

    def _waits(self, name, since, doing, through=()):
        """Say whether an agent has asked, since the message `since`, for what is surely coming."""
        if name in through:
            return False

        def will_act(other, asked):
            if other == USER or doing[other] in ("working", "failed"):
                return True
            return doing[other] == "idle" and self._waits(other, asked, doing, (*through, name))

        for job in self.unfinished():
            if job.asker == name and job.seq > since:
                for holder in job.head.holders:
                    if name not in self._leads_to([holder]) or will_act(holder, job.seq):
                        return True
        asked = (q for q in self.questions if q.asker == name and q.seq > since)
        return any(will_act(q.of, q.seq) for q in asked if not q.was_addressed)

    def _leads_to(self, names):
        """Return these agents, and all the agents that they may be waiting for."""
        found = list(names)
        for name in found:
            wanted = {q.of for q in self.questions if q.asker == name}
            wanted.update(*(job.head.holders for job in self.unfinished() if job.asker == name))
            found += wanted - {USER, *found}
        return set(found)

    # The promises.

    def unexplained(self, rows):
        """Describe the work that no row of the inbox leads to. Ask only when nobody is working."""
        listed = {row["from"] for row in rows if row["kind"] != "result"}
        found = [
            f"task {job.seq} is owed by {', '.join(job.head.holders)}"
            for job in self.unfinished()
            if not any(self._explains(row, job.head) for row in rows)
        ]
        for job in self.jobs.values():
            is_complete = not job.holders and not self._has_more_to_come(job)
            is_missed = job.asker != USER and not self.shown[job.asker].issuperset(job.results)
            if is_complete and is_missed and job.asker not in listed:
                found.append(f"the result of task {job.seq} has not reached {job.asker}")
        return found

    def _explains(self, row, job):
        """Say whether a row is about a job, or about an agent that holds it up."""
        if row["kind"] == "result":
            return False
        if row["kind"] == "abandoned" and set(job.holders) == {row["from"]}:
            # A holder's row about another job counts only if this one may hang on it.
            return row["seq"] == job.seq or len(self._leads_to(job.holders)) > 1
        return row["from"] in self._leads_to(job.holders)

    def _has_more_to_come(self, job):
        """Say whether results may be kept back until a later job of the same asker's has ended."""
        return any(each.asker == job.asker and each.seq > job.seq for each in self.unfinished())

    def false_alarms(self):
        return [
            f"a {alarm.kind} about {alarm.holder} and task {alarm.seq}"
            for alarm in self.alarms
            if not any(
                (alarm.holder, alarm.seq) in span.stalled
                for span in self.spans
                if span.began <= alarm.latest and span.ended >= alarm.earliest
            )
        ]

    def repeats(self):
        """Describe each second reminder or notice that came with no news for its holder."""
        same = defaultdict(list)
        for alarm in self.alarms:
            if alarm.kind != "row":
                same[alarm.kind, alarm.holder, alarm.seq].append(alarm)
        found = []
        for (kind, holder, seq), alarms in same.items():
            for first, second in pairwise(sorted(alarms, key=lambda alarm: alarm.latest)):
                has_news = any(
                    first.earliest <= t <= second.latest + LAG for t in self.news[holder]
                )
                # An asker that is killed as it sends a notice has not yet noted that it was told.
                deaths = self.deaths[self.jobs[seq].asker] if kind == "notice" else []
                if not has_news and not any(abs(t - first.latest) < LAG for t in deaths):
                    found.append(f"a second {kind} about {holder} and task {seq}")
        return found
