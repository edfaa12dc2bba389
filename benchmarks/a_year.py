"""Writes a folder as a year of work would leave it, from a fixed seed."""

import json
import random
from collections import defaultdict

from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.store.room import BOUND_STEP, LARGE

MESSAGES, ROOMS, AGENTS = 100_000, 200, 300
TASKS, UNFINISHED = 5_000, 300
QUESTIONS, OPEN = 3_000, 600
FILLER = " The orders page needs its totals checked against the ledger before we ship." * 2


class Writer:
    def __init__(self, base):
        self.base, self.heads, self.at = base, defaultdict(int), now() - 365 * times.DAY
        self.ats = {}

    def write(self, room, sender, text, mentions=(), reply_to=None, task=None):
        self.heads[room] += 1
        self.at += 364 * times.DAY // MESSAGES
        self.ats[room], seq = self.at, self.heads[room]
        message = {"from": sender, "room": room, "text": text + FILLER, "depth": 0, "seq": seq}
        message |= {"ts": times.iso(self.at), "at": self.at, "id": f"{room}-{seq}"}
        message |= {"kind": "human" if sender == "human" else "agent", "reply_to": reply_to}
        message |= {"mentions": list(mentions)} | ({"extra": {"task": task}} if task else {})
        (self.base / "rooms" / room / f"{seq:010}.json").write_text(json.dumps(message, indent=2))
        return seq

    def finish(self):
        """Leave the bound that the hub keeps in a large room."""
        for room, head in self.heads.items():
            if head > LARGE:
                (self.base / "rooms" / room / ".bound").write_text(f"{head + BOUND_STEP // 2}\n")


def write_a_year(base):
    """Half of the messages are in #general. Each agent is there, and in two other rooms.

    Every ordinary message mentions an agent. Few of those are answered, and only by chance.
    """
    chance, writer = random.Random(1), Writer(base)
    rooms = ["general", *(f"room{number}" for number in range(1, ROOMS))]
    members = defaultdict(list)
    for number in range(AGENTS):
        for room in ("general", *(rooms[1 + (number + step) % (ROOMS - 1)] for step in (0, 1))):
            members[room].append(f"agent{number}")
    for folder in (
        base,
        *(base / f for f in ("agents", "activity", "rooms", *(f"rooms/{r}" for r in rooms))),
    ):
        folder.mkdir(0o700, parents=True)

    events = ["task"] * (TASKS - UNFINISHED) + ["unfinished"] * UNFINISHED
    events += ["question"] * (QUESTIONS - OPEN) + ["open"] * OPEN
    events += ["talk"] * (MESSAGES - 2 * len(events) + UNFINISHED + OPEN)
    chance.shuffle(events)
    for event in events:
        room = "general" if chance.random() < 0.5 else chance.choice(rooms[1:])
        one, other = chance.sample(members[room], 2)
        if event in ("task", "unfinished"):
            seq = writer.write(room, one, f"@{other} build it.", [other], task="new")
            if event == "task":
                writer.write(room, other, "It is built.", [one], seq, "done")
        elif event in ("question", "open"):
            seq = writer.write(room, one, "@human may I?", ["human"])
            if event == "question":
                writer.write(room, "human", "Yes.", [one], seq)
        else:
            other = chance.choice([name for name in members["general"] if name != one])
            writer.write(room, one, f"@{other} can you look?", [other])
    writer.finish()

    for name in members["general"]:
        joined = [room for room in rooms if name in members[room]]
        positions = {r: {"notify": "mentions", "joined": 0, "read": writer.ats[r]} for r in joined}
        # No process has this id: it is past Linux's largest.
        agent_record = {"name": name, "pid": 2**22 + 1, "registeredAt": times.iso(writer.at)}
        agent_record |= {"rooms": joined, "places": positions, "stoppedIn": None, "stops": {}}
        (base / "agents" / f"{name}.json").write_text(json.dumps(agent_record))
        record = {
            "pid": agent_record["pid"],
            "state": "idle",
            "since": writer.at,
            "last_words": "Done.",
        }
        (base / "activity" / f"{name}.json").write_text(json.dumps(record))
