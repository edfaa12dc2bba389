"""Seeded random teams of real servers, checked against the three promises about stalled work.

In each round the user hands out tasks, and the team runs until nobody is working. The inbox must
then explain all that is unfinished. The user mends some of it, and the next round begins.
"""

import argparse
import json
import os
import random
import re
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import trio

from agent_rooms.driver import scratch_environment
from tests.chaos.team_member import ROOM, Member
from tests.chaos.team_record import LAG, USER, Alarm, Job, Question, TeamRecord
from tests.support.supervising import scratch_folder

# The servers, the supervisor and the commands all start with this, which makes 30 s of the
# product's time 1 s.
LAUNCHER = """
import sys
from agent_rooms.session import agent_state, failure
from agent_rooms.common.times import SECOND
from agent_rooms.supervisor import stall_rules
from agent_rooms.tasks import standings
stall_rules.PATIENCE, failure.FIRST_RETRY = SECOND, SECOND // 3
failure.LONGEST_RETRY_GAP = 2 * SECOND
from agent_rooms.delivery import outbox
from agent_rooms.supervisor import supervision
from agent_rooms.supervisor import due, loop
due._TOGETHER, loop._LONGEST_SLEEP, outbox.REFILL_SECONDS = SECOND // 6, SECOND // 2, 0.1
supervision.PROGRAM = (*sys.orig_argv[:3], "supervise")
{sabotage}
if sys.argv[1] == "supervise":
    del sys.argv[1]
    from agent_rooms.supervisor.__main__ import main
else:
    from agent_rooms.__main__ import main
main()
"""
# Each breaks one promise, to show that the checker notices.
SABOTAGE = {
    "rows": "stall_rules.for_the_user = lambda board: []",
    "waiting": "standings.Standings._is_pending = lambda *_: False",
    "memory": "agent_state.ActivityRecord.reminded_of = lambda record, keys: record",
}
# In seconds: how long a team must be quiet for a round to end, how long the inbox then has in all
# to explain it, and how long a round may last.
QUIET, DEADLINE, LONGEST_ROUND = 2.0, 6.0, 90.0
_STALL_IN_A_NOTICE = re.compile(r"(agent\d+) [^.]*?and still owes tasks? ([\d, ]+) in")


class Person:
    """The user, who uses the command line."""

    name = USER

    def __init__(self, team):
        self.team = team

    async def run(self, *arguments):
        keyboard, terminal = os.openpty()  # With no terminal, a message is a script's.
        with open(keyboard, "rb"), open(terminal, "rb") as stdin:
            done = await trio.run_process(
                [*self.team.program, *map(str, arguments)],
                env=self.team.environment,
                cwd=self.team.home,
                stdin=stdin,
                capture_stdout=True,
            )
        return done.stdout.decode()

    async def send(self, text, to=(), **more):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in more.items()]
        return await self.run("send", ROOM, *options, *(f"--to={n}" for n in to), text)

    async def inbox(self):
        return [json.loads(line) for line in (await self.run("inbox", "--json")).splitlines()]


class Team:
    def __init__(self, home, seed, options):
        self.home, self.seed, self.options = home, seed, options
        self.random = random.Random(seed)
        self.environment = scratch_environment(home, rate_limit=0, stop_thread_depth=0)
        launcher = LAUNCHER.format(sabotage=SABOTAGE.get(options.without, ""))
        self.program = sys.executable, "-c", launcher
        size = options.agents or self.random.randint(3, 5)
        self.record = TeamRecord([f"agent{number}" for number in range(size)])
        self.members = [Member(self, name) for name in self.record.doing]
        self.user = Person(self)
        self.done = Counter()
        # Messages go one at a time, so that the record has them in the room's order.
        self._sending = trio.Lock()
        self._marks = count(1)
        self._moves_left = 0
        self._files_read = set()
        self._started = time.time()

    def log(self, text):
        if self.options.verbose:
            print(f"{time.time() - self._started:6.2f} {text}".replace("\n", "\n         "))

    def may_misbehave(self, chance, probability):
        """Say whether to make more work or trouble. A round has only so much, so that it ends."""
        does = chance.random() < probability and self._moves_left > 0
        self._moves_left -= does
        return does

    async def run(self):
        """Run the rounds, and return a description of each fault, by its kind."""
        async with trio.open_nursery() as nursery:
            for member in self.members:
                nursery.start_soon(member.live)
            while "offline" in self.record.doing.values():
                await trio.sleep(0.05)
            for number in range(self.options.rounds):
                self._moves_left = self.options.moves
                await (self._mend() if number else self._give_a_hopeless_job())
                for member in self.random.sample(self.members, 2):
                    await self.give(self.user, [member.name])
                faults = await self._settle()
                self.done["rounds"] += 1
                if any(faults.values()):
                    break
            nursery.cancel_scope.cancel()
        self.done.update(f"{alarm.kind}s" for alarm in self.record.alarms)
        return faults

    async def _give_a_hopeless_job(self):
        """Give every team one stall, whatever else the timing brings."""
        await self.give(self.user, [self.members[0].name], is_hopeless=True)

    async def _mend(self):
        for member in self.members:
            member.outage = 0
            member.may_return.set()
        for question in [q for q in self.record.questions if q.of == USER]:
            await self.answer(self.user, question)
        for job in self.record.unfinished():
            names = [member.name for member in self.members if member.name != job.asker]
            if self.random.random() < 0.3:
                await self.assign(self.user, job, self.random.choice(names))
            elif job.is_hopeless or self.random.random() < 0.3:
                await self.cancel(job)

    async def _settle(self):
        """Watch the inbox until the team is quiet and all is explained, or a promise is broken."""
        record, round_began = self.record, time.time()
        while True:
            began = time.time()
            rows = await self.user.inbox()
            self._note_rows(rows, began)
            async with self._sending:
                self._note_notices()
                faults = {"false alarms": record.false_alarms(), "repeats": record.repeats()}
            quiet_for = 0 if "working" in record.doing.values() else began - record.last_work
            unexplained = record.unexplained(rows)
            is_endless = began - round_began > LONGEST_ROUND
            faults["silent stalls"] = unexplained if quiet_for > DEADLINE else []
            faults["endless rounds"] = ["the team never came to rest"] if is_endless else []
            if any(faults.values()) or (quiet_for > QUIET and not unexplained):
                self.done["tasks unfinished at rest"] += len(record.unfinished())
                return faults
            await trio.sleep(0.3)

    def _note_rows(self, rows, began):
        self.log(f"inbox: {[(r['kind'], r['from'], r['seq'], r.get('why')) for r in rows]}")
        for row in rows:
            if row["kind"] in ("abandoned", "failed", "limited"):
                seq = row["seq"] if row["seq"] in self.record.jobs else None
                self.record.alarms.append(Alarm("row", row["from"], seq, began, time.time()))

    def _note_notices(self):
        for path in set(self.home.glob("base/rooms/*/[!.]*.json")) - self._files_read:
            self._files_read.add(path)
            message = json.loads(path.read_bytes())
            stored = message["at"] / 1e6
            for holder, seqs in _STALL_IN_A_NOTICE.findall(message["text"]):
                for seq in map(int, seqs.split(",")):
                    self.record.alarms.append(Alarm("notice", holder, seq, stored - LAG, stored))

    # What the models and the user can do. Each is sent, and then entered in the record.

    @asynccontextmanager
    async def _move(self):
        async with self._sending:
            began = time.time()
            yield
            self.record.sent(began)

    async def _send(self, who, what, text, addressed, **arguments):
        said = await who.send(text, **arguments)
        seq = int(re.search(r"Sent to \S+ as seq (\d+)", said)[1])
        self.log(f"{who.name} sent {seq}: {text} {arguments}")
        self.record.addressed(who.name, addressed)
        self.done[what] += 1
        return seq

    async def give(self, who, names, after=None, *, is_hopeless=False):
        async with self._move():
            behind = after if after and after.holders else None
            mark, queued = f"job-{next(self._marks)}", {"after": behind.seq} if behind else {}
            what = "queued tasks" if behind else "tasks"
            seq = await self._send(who, what, mark, names, task="new", to=names, **queued)
            is_hopeless |= self.random.random() < 0.1
            job = Job(seq, mark, who.name, dict.fromkeys(names, seq), behind, is_hopeless)
            self.record.jobs[seq] = job
        return job

    async def finish(self, who, job):
        async with self._move():
            if who.name in job.holders:
                mark, step = f"result-{next(self._marks)}", {"task": "done", "reply_to": job.seq}
                seq = await self._send(who, "results", mark, [job.asker], **step)
                job.results.append(mark)
                del job.holders[who.name]
                if not job.holders:
                    self.record.end(job, seq, is_done=True)

    async def assign(self, who, job, name):
        async with self._move():
            if job.holders:
                concerned = [job.asker, name, *job.holders]
                step = {"task": "assign", "reply_to": job.seq, "to": [name]}
                seq = await self._send(who, "assignments", "Take over.", concerned, **step)
                job.holders = {name: job.holders.get(name, seq)}

    async def cancel(self, job):
        async with self._move():
            if job.holders:
                concerned = [job.asker, *job.holders]
                step = {"task": "dropped", "reply_to": job.seq}
                seq = await self._send(self.user, "cancels", "Leave it.", concerned, **step)
                self.record.end(job, seq, is_done=False)

    async def ask(self, who, name):
        async with self._move():
            mark = f"ask-{next(self._marks)}"
            seq = await self._send(who, "questions", f"{mark}: which one?", [name], to=[name])
            self.record.questions.append(Question(seq, mark, who.name, name))

    async def answer(self, who, question):
        async with self._move():
            await self._send(who, "answers", "The first.", [question.asker], reply_to=question.seq)
            self.record.questions.remove(question)


def main(teams, argv):
    parser = argparse.ArgumentParser(prog="scripts/chaos --teams N", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first team; default: 1")
    parser.add_argument("--agents", type=int, help="in each team; default: 3 to 5, by the seed")
    parser.add_argument("--rounds", type=int, default=3, help="for each team; default: 3")
    parser.add_argument("--moves", type=int, default=12, help="requests and faults in a round")
    parser.add_argument("--verbose", action="store_true", help="print all that happens")
    parser.add_argument("--without", choices=SABOTAGE, help="take a rule out; the run should fail")
    options = parser.parse_args(argv)
    if teams < 1 or options.rounds < 1 or (options.agents is not None and options.agents < 3):
        parser.error("it takes 1 team or more, 1 round or more, and 3 agents or more")
    start, done, faults = time.perf_counter(), Counter(), Counter()
    for seed in range(options.seed, options.seed + teams):
        with scratch_folder(prefix="ar-chaos-") as home:
            team = Team(Path(home), seed, options)
            found = trio.run(team.run)
        done.update(team.done)
        for kind, descriptions in found.items():
            faults[kind] += len(descriptions)
            for description in dict.fromkeys(descriptions):
                print(f"seed {seed}, {kind}: {description}", flush=True)
    for counts in (done, faults):
        print(", ".join(f"{what}: {number:,}" for what, number in sorted(counts.items())))
    failed = any(faults.values())
    print(f"{'FAILED' if failed else 'passed'} in {time.perf_counter() - start:.0f} s")
    return int(failed)
