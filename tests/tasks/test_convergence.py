"""Machines that have seen the same steps agree on their tasks, whatever the order of arrival."""

import random
from itertools import count

import pytest
from attrs import evolve

from agent_rooms.bridge.records import rename
from agent_rooms.common.convert import dump
from agent_rooms.tasks.book import TaskBook
from tests.support import message

MACHINES = "abc"
AGENTS = ["api@a", "web@b", "db@c", "qa@b"]
LEAD = "lead@a"


class Machine:
    """A room on one machine. Tasks go by their text, and names by their full form."""

    def __init__(self, label, clock=0):
        self.label, self.clock = label, count(10**9 + clock)
        self.book, self.seqs, self.published = TaskBook(), {}, []

    def _store(self, who, step, text, about, names, id, extra):
        seq, local = len(self.seqs) + 1, [rename(name, "", self.label) for name in (who, *names)]
        extra |= {"task": step, "holders": len(names) if step == "assign" else 0}
        stored = message(
            local[0],
            text,
            at=next(self.clock),
            seq=seq,
            kind="human" if who.startswith("human") else "agent",
            mentions=tuple(local[1:]),
            reply_to=None if step == "new" else self.seqs[about],
            extra=extra | ({"after": self.seqs[about]} if step == "new" and about else {}),
        )
        finished = {seq for seq, task in self.book.tasks.items() if not task.unfinished}
        self.seqs[text] = seq
        self.book.add(evolve(stored, id=id) if id else stored)
        assert not any(self.book.tasks[seq].unfinished for seq in finished)
        return stored

    def send(self, who, step, about=None, names=(), text=None):
        text = text or f"{self.label}{len(self.published)}"
        stored = self._store(who, step, text, about, names, None, {})
        context = dump(self.book.contexts[stored.seq])
        context |= {"seen": list(context.get("seen", ()))}
        sent = who, step, text, about, names, f"{self.label}:{stored.at}", {"context": context}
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


@pytest.mark.parametrize("first_seed", [0, 50])
def test_any_order_of_delivery_gives_the_same_tasks(first_seed):
    for seed in range(first_seed, first_seed + 50):
        chance = random.Random(seed)
        machines = [Machine(label, chance.choice([0, 5, 10**8])) for label in MACHINES]
        for _ in range(40):
            one, other = chance.sample(machines, 2)
            if chance.random() < 0.4:
                act(one, chance)
            else:
                one.take_from(other)
        exchange(machines, chance)
        late = Machine("d")
        exchange([*machines, late], chance)
        assert [machine.view() for machine in machines] == [late.view()] * 3, seed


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
