"""Random work on a graph of tasks, and an oracle that judges what each agent is shown.

The oracle imports nothing from the product. It keeps its own account of the tasks, and reads only
the text that reaches a model. A *stage* carries the moves out: see `test_random_graphs.py`.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from itertools import count

from attrs import Factory, define

ASKERS, WORKERS, USER = ("lead", "boss"), ("api", "web", "db"), "human"
# Set this to try more seeds than the suite has time for.
SEEDS = int(os.environ.get("AGENT_ROOMS_TEST_SEEDS", "0"))


class NotNowError(Exception):
    pass


@define(eq=False)
class Job:
    seq: int
    asker: str
    after: list
    needs: set
    owing: set
    # How its own steps ended it: "done", "dropped" or "".
    end: str = ""
    results: list = Factory(list)
    has_a_gap: bool = False
    # The reopened jobs that it does not wait for, since it had started.
    waived: set = Factory(set)
    # The workers that have been shown it since it last became theirs to start.
    told: set = Factory(set)
    # By holder: the text under check, the last text that failed, and the failures in a row.
    checking: dict = Factory(dict)
    failed: dict = Factory(dict)
    failures: Counter = Factory(Counter)

    @property
    def is_cut_off(self):
        return any(job.end == "dropped" for job in self.needs - self.waived)

    @property
    def state(self):
        return self.end or ("dropped" if self.is_cut_off else "taken" if self.owing else "open")

    @property
    def is_unfinished(self):
        return self.state in ("open", "taken")

    @property
    def may_run(self):
        needed = self.needs - self.waived
        return not self.end and all(job.end == "done" and not job.has_a_gap for job in needed)

    @property
    def needs_a_decision(self):
        if self.state == "taken":
            return all(self.failures[name] >= 3 for name in self.owing)
        return self.end == "done" and self.has_a_gap


class Play:
    def __init__(self, stage, dice):
        self.stage, self.dice = stage, dice
        self.jobs, self.numbers = [], count(1)
        self.dead, self.absent = set(), set()
        self.received = Counter()

    async def run(self, moves):
        choices = [self.give] * 5 + [self.work] * 6 + [self.judge] * 4 + [self.decide] * 4
        choices += [self.reopen, self.kill_or_restart] * 3 + [self.take, self.give_up] * 2
        choices += [self.assign, self.end_for_all, self.fail_thrice, self.leave, self.split]
        while moves:
            with suppress(NotNowError):
                await self.dice.choice(choices)()
                moves -= 1
                await self.settle()
        for name in sorted(self.dead):
            await self.restart(name)
        await self.settle()
        for job in self.jobs:
            if job.is_unfinished or job.needs_a_decision:
                await self.finish_for_all(job, USER, "done")
                await self.settle()

    # The oracle.

    async def settle(self):
        for job in (job for job in self.jobs if not job.may_run):
            job.told.clear()
        for name, text in await self.stage.shown():
            self.read(name, text)
        for job in self.jobs:
            if job.may_run:
                assert job.owing - self.dead <= job.told, f"task {job.seq} reached nobody"
            if job.may_run and not job.owing and self.stage.makes_offers:
                busy = {name for each in self.jobs if each.may_run for name in each.owing}
                assert {*WORKERS} - self.dead - busy <= job.told, f"{job.seq} was not offered"
        for asker in ASKERS:
            own = [job for job in self.jobs if job.asker == asker]
            counts = {text: self.received[asker, text] for job in own for text in job.results}
            assert max(counts.values(), default=0) <= 1, f"a result came twice: {counts}"
            if asker not in self.dead and not any(job.is_unfinished for job in own):
                assert all(counts.values()), f"a result never came: {counts}"
        assert self.stage.states() == {
            job.seq: (job.state, job.owing if job.is_unfinished else set(), job.may_run)
            for job in self.jobs
        }

    def read(self, name, text):
        text = re.sub(r"(?s)Context, not for you.*?(\n\[agent-rooms\]|\Z)", "", text)
        for job in self.jobs if name in WORKERS else ():
            if f"work-{self.jobs.index(job)}!" in text:
                assert job.may_run, f"task {job.seq} started early:\n{text}"
                lacking = [r for each in job.after for r in each.results if r not in text]
                assert name in job.told or not lacking, f"task {job.seq} lacks results:\n{text}"
                job.told.add(name)
        # An asker that is offered another's task is shown the earlier results, to start from.
        text = re.sub(r"(?s)To start from.*?\n\[agent-rooms\]", "", text)
        # A session that was killed in a turn is told again what began that turn.
        text = re.sub(r"Your turn about this message did not finish.*\n.*", "", text)
        self.received.update((name, result) for result in re.findall(r"result-\d+!", text))

    # The moves. One that is not possible now raises `NotNowError`.

    def pick(self, options):
        options = list(options)
        return self.dice.choice(options) if options else None

    def some_workers(self, *sizes):
        return self.dice.sample(WORKERS, self.dice.choice(sizes))

    def in_charge_of(self, job):
        is_away = job.asker in self.dead | self.absent
        return USER if is_away or self.dice.random() < 0.3 else job.asker

    def parts(self):
        """List each (job, holder) at which the holder is at work."""
        if self.stage.runs_one_check and any(job.checking for job in self.jobs):
            return []
        return [
            (job, name)
            for job in self.jobs
            for name in sorted(job.owing - self.dead - job.checking.keys())
            if job.may_run and job.failures[name] < 3
        ]

    def new_result(self):
        return f"result-{next(self.numbers)}!"

    def end_part(self, job, name, result=None):
        job.owing.remove(name)
        job.failed.pop(name, None)
        job.results += [result] if result else []
        job.has_a_gap |= not result
        if not job.owing:
            job.end = "done" if job.results else "dropped"

    async def give(self, after=None):
        if sum(job.is_unfinished for job in self.jobs) >= 5:
            raise NotNowError
        asker = self.pick(n for n in (*ASKERS, *ASKERS, USER) if n not in self.dead | self.absent)
        recent = [job for job in self.jobs[-5:] if job.state != "dropped"]
        after = after or self.dice.sample(
            recent, min(len(recent), self.dice.choice([0, 1, 1, 2, 3]))
        )
        going = [j for j in after if j.is_unfinished and all(n.end != "dropped" for n in j.needs)]
        needs = {*after, *(need for job in going for need in job.needs)}
        holders = self.some_workers(0, 1, 1, 2, 2)
        text, seqs = f"work-{len(self.jobs)}!", [job.seq for job in after]
        seq = await self.stage.send(asker, text, "new", to=holders, after=seqs)
        self.jobs.append(Job(seq, asker, after, needs, set(holders)))

    async def take(self):
        job = self.pick(job for job in self.jobs if job.may_run and not job.owing)
        if not job or not (name := self.pick(sorted(job.told - self.dead))):
            raise NotNowError
        await self.stage.send(name, "Mine.", "taken", job.seq)
        job.owing.add(name)

    async def work(self, part=None):
        if not (part := part or self.pick(self.parts())):
            raise NotNowError
        (job, name), text = part, self.new_result()
        if await self.stage.submit(name, text, job.seq, changes=self.dice.random() < 0.6):
            job.checking[name] = text
        else:
            self.end_part(job, name, text)

    async def judge(self, passes=None, part=None):
        due = [(job, n) for job in self.jobs for n in job.checking if n not in self.dead]
        # A holder's checks run in the order in which they were submitted.
        due.sort(key=lambda part: int(part[0].checking[part[1]][7:-1]))
        if not (part := part or next(iter(due), None)):
            raise NotNowError
        job, name = part
        passes = self.dice.random() < 0.7 if passes is None else passes
        text = job.checking.pop(name)
        await self.stage.verdict(name, job.seq, passes)
        if passes:
            self.end_part(job, name, text)
        else:
            job.failed[name] = text
            job.failures[name] += 1

    async def fail_thrice(self):
        checked = {name for job in self.jobs for name in job.checking}
        if not (part := self.pick(part for part in self.parts() if part[1] not in checked)):
            raise NotNowError
        job, name = part
        while job.failures[name] < 3:
            job.checking[name] = self.new_result()
            assert await self.stage.submit(name, job.checking[name], job.seq, changes=True)
            await self.judge(False, part)

    async def give_up(self):
        if not (part := self.pick(self.parts())):
            raise NotNowError
        await self.stage.send(part[1], "Too hard.", "dropped", part[0].seq)
        self.end_part(*part)

    async def split(self):
        """One of two holders gives up, the other finishes, and a task is to follow."""
        parts = self.parts()
        shared = (job for job, _ in parts if sum(each is job for each, _ in parts) == 2)
        if not (job := self.pick(shared)):
            raise NotNowError
        first, second = (name for each, name in parts if each is job)
        await self.give([job])
        await self.stage.send(first, "Too hard.", "dropped", job.seq)
        self.end_part(job, first)
        await self.work((job, second))

    async def assign(self, job=None):
        if not (job := job or self.pick(job for job in self.jobs if job.is_unfinished)):
            raise NotNowError
        names = self.some_workers(1, 1, 2)
        await self.stage.send(self.in_charge_of(job), "Yours.", "assign", job.seq, to=names)
        owing = {*names, *(job.owing if job.has_a_gap else ())}
        kept = owing & job.owing
        job.told &= kept
        job.checking = {name: text for name, text in job.checking.items() if name in kept}
        job.failed = {name: text for name, text in job.failed.items() if name in kept}
        job.owing, job.has_a_gap, job.end, job.failures = owing, False, "", Counter()

    async def reopen(self, job=None):
        job = job or self.pick(job for job in self.jobs[-6:] if job.end)
        if not job or job.is_cut_off:
            raise NotNowError
        later = [each for each in self.jobs if job in each.needs]
        started = [e for e in later if e.may_run and (e.owing - self.dead or e.owing & e.told)]
        job.owing = set()
        await self.assign(job)
        for each in later:
            (each.waived.add if each in started else each.waived.discard)(job)

    async def decide(self):
        if not (job := self.pick(job for job in self.jobs if job.needs_a_decision)):
            raise NotNowError
        if self.dice.random() < 0.4:
            await (self.reopen if job.end else self.assign)(job)
            return
        step = self.dice.choice(["done", "done", "dropped"])
        await self.finish_for_all(job, self.in_charge_of(job), step)

    async def end_for_all(self):
        if not (job := self.pick(job for job in self.jobs if job.is_unfinished)):
            raise NotNowError
        step = self.dice.choice(["done", "dropped", "dropped"])
        await self.finish_for_all(job, USER if step == "done" else self.in_charge_of(job), step)

    async def finish_for_all(self, job, who, step):
        failed = [text for name, text in job.failed.items() if name not in job.checking]
        accepted = failed if step == "done" else []
        text = self.new_result() if step == "done" and who != job.asker else "Enough."
        await self.stage.send(who, text, step, job.seq)
        job.results += accepted or [text] * text.startswith("result")
        job.end, job.owing, job.has_a_gap, job.checking, job.failed = step, set(), False, {}, {}

    async def kill_or_restart(self):
        if self.dead and self.dice.random() < 0.6:
            await self.restart(self.pick(sorted(self.dead)))
            return
        name = self.pick(name for name in (*ASKERS, *WORKERS) if name not in self.dead)
        if not name:
            raise NotNowError
        self.dead.add(name)
        await self.stage.kill(name)

    async def restart(self, name):
        self.dead.remove(name)
        await self.stage.start(name)

    async def leave(self):
        if "boss" in self.dead | self.absent or self.dice.random() < 0.5:
            raise NotNowError
        self.absent.add("boss")
        await self.stage.leave("boss")
