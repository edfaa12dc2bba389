"""Machines that have seen the same steps agree on their tasks, whatever the order of arrival."""

import random
from functools import partial
from itertools import count

import pytest
from attrs import evolve

from agent_rooms.bridge.records import rename
from agent_rooms.common.convert import dump
from agent_rooms.messages.message import TASK_FORMAT
from agent_rooms.tasks.book import TaskBook
from agent_rooms.tasks.remote import origin_at
from tests.support import message
from tests.tasks.random_work import SEEDS

MACHINES = "abc"
AGENTS = ["api@a", "web@b", "db@c", "qa@b"]
LEAD = "lead@a"


class Machine:
    """A room on one machine. Tasks go by their text, and names by their full form."""

    def __init__(self, label, clock=0, tick=1):
        self.label, self.clock = label, count(10**9 + clock, tick)
        self.book, self.seqs, self.published = TaskBook(), {}, []

    def _store(self, who, step, text, about, names, id, extra):
        seq, local = len(self.seqs) + 1, [rename(name, "", self.label) for name in (who, *names)]
        extra |= {"task": step, "holders": len(names) if step == "assign" else 0}
        after = [about] if isinstance(about, str) else about or []
        stored = message(
            who if id and who.startswith("script") else local[0],
            text,
            at=next(self.clock),
            seq=seq,
            kind="human" if who.startswith("human") else "agent",
            mentions=tuple(local[1:]),
            reply_to=None if step == "new" else self.seqs[about],
            extra=extra | ({"after": [self.seqs[text] for text in after]} if step == "new" else {}),
        )
        finished = {seq for seq, task in self.book.tasks.items() if not task.unfinished}
        self.seqs[text] = seq
        self.book.add(evolve(stored, id=id) if id else stored)
        assert extra.get("reopens") or not any(self.book.tasks[seq].unfinished for seq in finished)
        return stored

    def send(self, who, step, about=None, names=(), text=None, **extra):
        text = text or f"{self.label}{len(self.published)}"
        stored = self._store(who, step, text, about, names, None, dict(extra))
        context = dump(self.book.contexts[stored.seq])
        context |= {key: list(context.get(key, ())) for key in ("seen", "finished")}
        extra["context"] = context
        sent = who, step, text, about, names, f"{self.label}:{stored.at}", extra
        self.published.append((set(self.seqs) - {text}, sent))

    def take_from(self, other):
        """Import the other's next message, if all that its sender had seen is here."""
        for seen, sent in other.published:
            if sent[2] not in self.seqs:
                return seen <= self.seqs.keys() and self._store(*sent[:-1], dict(sent[-1]))
        return None

    def full(self, name):
        return name if "@" in name else f"{name}@{self.label}"

    def view(self):
        texts = {seq: text for text, seq in self.seqs.items()}
        return {
            task.message.text: (
                task.state,
                set(map(self.full, task.holders)),
                {result.text for result in task.results},
                set(map(texts.get, task.behind)),
                {step.text for step in task.missing},
                {
                    self.full(name): step.text
                    for name in task.holders
                    if (step := task.checking(name))
                },
                {self.full(name) for name in task.holders if task.has_failed_for_good(name)},
            )
            for task in self.book.tasks.values()
        }


def exchange(machines, chance):
    pairs = [(one, other) for one in machines for other in machines if other is not one]
    while any(one.take_from(other) for one, other in chance.sample(pairs, len(pairs))):
        pass


def act(machine, chance):
    """Send a random step. Most are ones that the machine accepts, and the rest lost a race."""
    tasks = list(machine.book.tasks.values())
    task = chance.choice([task for task in tasks if task.unfinished] or tasks or [None])
    here = [name for name in (*AGENTS, LEAD) if name.endswith(machine.label)]
    users = [*here, *here, f"human@{machine.label}"]
    if task is None or chance.random() < 0.15:
        after = task.message.text if task and task.state != "dropped" else None
        names = chance.sample(AGENTS, chance.randrange(3))
        machine.send(chance.choice(users), "new", after, names)
        return
    for _ in range(4):
        who = chance.choice(users)
        step = chance.choice(["done", "done", "assign", "assign", "dropped", "taken"])
        if not task.objection(rename(who, "", machine.label), step):
            break
    names = chance.sample(AGENTS, chance.randint(1, 2)) if step == "assign" else ()
    machine.send(who, step, task.message.text, names)


def act_on_a_graph(machine, chance):
    """Send a step of the present format that the machine accepts, or a verdict that is due."""
    book, tasks = machine.book, list(machine.book.tasks.values())
    here = [name for name in (*AGENTS, LEAD, f"human@{machine.label}") if name[-1] == machine.label]
    send = partial(machine.send, format=TASK_FORMAT)
    if len(tasks) < 2 or chance.random() < 0.1:
        after = [
            t.message.text for t in tasks[-3:] if t.state != "dropped" and chance.random() < 0.6
        ]
        send(chance.choice(here), "new", after, chance.sample(AGENTS, chance.randrange(3)))
        return
    for _ in range(20):
        task, who = chance.choice(tasks[-3:]), chance.choice(here)
        step = chance.choice(["done", "assign", "dropped", "taken", "checking", "checking"])
        name, about, extra = rename(who, "", machine.label), task.message.text, {}
        if (submitted := task.checking(name)) and chance.random() < 0.7:
            verdict = {"checked": submitted.at, "final": chance.random() < 0.5}
            send(f"script@{machine.label}", "failed", about, [who], notice="check", **verdict)
            return
        if task.objection(name, step, reopens=True):
            continue
        if step == "assign" and not task.unfinished:
            running = (each for each in book.later(task) if each.holders and not each.behind)
            started = [origin_at(each.message) for each in running if chance.random() < 0.5]
            extra = {"reopens": True, "started": started}
        elif step == "done" and task.is_ended_for_all(name, step):
            failed = (task.last_submitted(n) for n in task.holders if not task.checking(n))
            extra = {"accepts": [origin_at(each) for each in failed if each]}
        names = chance.sample(AGENTS, chance.randint(1, 2)) if step == "assign" else ()
        send(who, step, about, names, **extra)
        return


def check_that_they_agree(machines, chance, act, moves, seed):
    for _ in range(moves):
        one, other = chance.sample(machines, 2)
        if chance.random() < 0.4:
            act(one, chance)
        else:
            one.take_from(other)
    exchange(machines, chance)
    late = Machine("d")
    exchange([*machines, late], chance)
    for machine in machines:
        assert machine.view() == late.view(), seed


@pytest.mark.parametrize("first_seed", [0, 50])
def test_any_order_of_delivery_gives_the_same_tasks(first_seed):
    for seed in range(first_seed, first_seed + 50):
        chance = random.Random(seed)
        machines = [Machine(label, chance.choice([0, 5, 10**8])) for label in MACHINES]
        check_that_they_agree(machines, chance, act, 40, seed)


def test_any_order_of_delivery_gives_the_same_graph():
    for seed in range(SEEDS or 60):
        chance = random.Random(seed)
        # These steps name messages by their time, so no two may have the same.
        clocks = (n + chance.choice([0, 15, 3 * 10**8]) for n in range(3))
        machines = [Machine(label, next(clocks), tick=3) for label in MACHINES]
        check_that_they_agree(machines, chance, act_on_a_graph, 90, seed)


DONE = ("web@b", "done", "1", (), "result")
CANCEL = (LEAD, "dropped", "1")
TO_DB = (LEAD, "assign", "1", ["db@c"])


@pytest.mark.parametrize(
    ("holders", "on_a", "on_b", "first", "second"),
    [
        (["web@b"], CANCEL, DONE, ("dropped", set(), {"result"}), "dropped"),
        (["web@b"], TO_DB, DONE, ("done", set(), {"result"}), "taken"),
        (["web@b"], TO_DB, ("web@b", "dropped", "1"), ("dropped", set(), set()), "dropped"),
        (["web@b"], TO_DB, ("human@b", "dropped", "1"), ("dropped", set(), set()), "dropped"),
        (
            ["web@b"],
            TO_DB,
            ("human@b", "assign", "1", ["qa@b"]),
            ("taken", {"qa@b"}, set()),
            "taken",
        ),
        ([], TO_DB, ("web@b", "taken", "1"), ("taken", {"db@c"}, set()), "taken"),
        (
            ["web@b", "qa@b"],
            (LEAD, "assign", "1", ["web@b", "db@c"]),
            DONE,
            ("taken", {"db@c"}, {"result"}),
            "taken",
        ),
    ],
)
def test_what_two_steps_that_cross_come_to(holders, on_a, on_b, first, second):
    a, b = machines = Machine("a"), Machine("b", clock=1000)
    a.send(LEAD, "new", None, holders, "1")
    a.send(LEAD, "new", "1", ["qa@b"], "2")
    exchange(machines, random.Random(0))
    a.send(*on_a)
    b.send(*on_b)
    exchange(machines, random.Random(0))
    assert a.view() == b.view()
    assert (a.view()["1"][:3], a.view()["2"][0]) == (first, second)


def test_steps_that_were_imported_without_a_context_count_in_the_order_of_arrival():
    book = TaskBook(
        [
            message("lead@a", at=1, mentions=("api",), extra={"task": "new"}),
            message("api", at=2, reply_to=1, extra={"task": "done"}),
            message("lead@a", at=3, reply_to=1, extra={"task": "dropped"}),
        ]
    )
    assert book.tasks[1].state == "done"
