"""Linked machines under load, with bridges, hubs and the server killed, cuts and a new stream."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from time import perf_counter

import psutil
import trio

from agent_rooms.driver import PROGRAM, ServerGone, open_driver, scratch_environment
from scripts.harness.network import NATS_SERVER, NO_SERVER, Cable, open_nats, until
from scripts.harness.rig import hub_pid

ROOMS = ("red", "blue")
FAULTS = {"bridges": 40, "hubs": 10, "servers": 8, "cuts": 3, "streams": 3}
# It takes one rule out of the bridges, to show that the checker notices.
SABOTAGE = {
    "highest": "room.Cursor.count = lambda self, message: setattr(self, 'since', message.at)",
}
# Seconds without progress after which what has not crossed counts as lost.
PATIENCE = 30


def judge(acknowledged, rooms):
    """Count the faults, which must all be 0. This knows nothing of the product's code.

    `rooms` has each machine's files of one room, in order. A text starts with its machine's label.
    """
    faults = Counter(dict.fromkeys(("unstored", "lost", "repeated", "reordered", "foreign"), 0))
    order, parents = {}, {}
    for machine, files in rooms.items():
        texts = {file["seq"]: file["text"] for file in files}
        for file in files:
            if file["text"].startswith(f"{machine}/"):
                order[file["text"]] = file["seq"]
                parents[file["text"]] = texts.get(file["reply_to"])
    faults["unstored"] = len(acknowledged - order.keys())
    for files in rooms.values():
        texts = {file["seq"]: file["text"] for file in files}
        distinct = dict.fromkeys(texts.values())
        faults["lost"] += len(order.keys() - distinct)
        faults["foreign"] += len(distinct - order.keys())
        faults["repeated"] += len(files) - len(distinct)
        for origin in rooms:
            places = [order[t] for t in distinct if t in order and t.startswith(f"{origin}/")]
            faults["reordered"] += sum(first > second for first, second in pairwise(places))
        faults["wrong parent"] += sum(
            texts.get(file["reply_to"]) != parents.get(file["text"])
            for file in files
            if file["reply_to"]
        )
    return faults


async def link(home, url, label, rooms):
    """Connect a scratch home, as a person would."""
    home.mkdir(exist_ok=True)
    for words in (("connect", url, "--machine", label), *(("share", room) for room in rooms)):
        command = (*PROGRAM, *words)
        await trio.run_process(command, env=scratch_environment(home), stdout=subprocess.DEVNULL)


async def delete_stream(js):
    there = any(stream.config.name == "AGENT_ROOMS" for stream in await js.streams_info())
    return there and await js.delete_stream("AGENT_ROOMS")


class Machines:
    def __init__(self, home, number, options):
        self.home = home
        self.options = options
        self.random = random.Random(options.seed)
        self.labels = [f"m{n}" for n in range(number)]
        self.hosts, self.cables, self.killed = {}, {}, set()
        self.acknowledged = {room: set() for room in ROOMS}
        self.done, self.trouble = Counter(), Counter({"crashed": 0, "failed calls": 0})
        self.sending, self.talking = True, 0

    def sent(self):
        return sum(map(len, self.acknowledged.values()))

    def environment(self, label):
        free = {"rate_limit": 0, "stop_thread_depth": 0, "max_thread_depth": 10**8}
        environment = scratch_environment(self.home / label, notify="mentions", **free)
        if self.options.without:
            (self.home / "sitecustomize.py").write_text(
                "import sys\nif 'agent_rooms.bridge' in sys.orig_argv:\n"
                f"    from agent_rooms.bridge import room\n    {SABOTAGE[self.options.without]}\n"
            )
            paths = (str(self.home), environment.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return environment

    async def run(self):
        async with open_nats(self.home / "nats") as self.server, trio.open_nursery() as nursery:
            for label in self.labels:
                self.cables[label] = await nursery.start(Cable(self.server).run)
                await link(self.home / label, self.cables[label].url, label, ROOMS)
            for label in self.labels:
                for number in range(self.options.agents):
                    nursery.start_soon(self.keep_member, label, f"agent{number}")
            async with trio.open_nursery() as faults:
                await self.cause_faults(faults)
            await until(lambda: self.sent() >= self.options.messages)
            self.sending = False
            await until(lambda: not self.talking)
            await self.drain()
            nursery.cancel_scope.cancel()
        for room in ROOMS:
            rooms = {label: self.files(label, room) for label in self.labels}
            self.trouble.update(judge(self.acknowledged[room], rooms))
            self.done["stored"] += sum(map(len, rooms.values()))
            self.done["replies"] += sum(bool(f["reply_to"]) for fs in rooms.values() for f in fs)
        for label in self.labels:
            log = (self.home / label / "base" / "agent-rooms.log").read_text()
            self.trouble["crashed"] += log.count("the bridge failed")
        return {**self.done, "acknowledged": self.sent()}, self.trouble

    def paths(self, label, room):
        return sorted((self.home / label / "base" / "rooms" / room).glob("*.json"))

    def files(self, label, room):
        return [json.loads(path.read_bytes()) for path in self.paths(label, room)]

    async def drain(self):
        """Wait until every machine has as many messages as were sent, or nothing moves any more."""
        before, moved = None, perf_counter()
        while perf_counter() - moved < self.options.patience:
            sizes = [{len(self.paths(label, room)) for label in self.labels} for room in ROOMS]
            if sizes != before:
                before, moved = sizes, perf_counter()
            elif all(len(size) == 1 for size in sizes) and self.all_crossed():
                return
            await trio.sleep(0.3)

    def all_crossed(self):
        texts = {
            (room, frozenset(file["text"] for file in self.files(label, room)))
            for room in ROOMS
            for label in self.labels
        }
        return len(texts) == len(ROOMS)

    async def keep_member(self, label, name):
        for generation in count():
            async with open_driver(self.environment(label)) as host:
                try:
                    await host.initialize()
                    while (await host.attempt("register_name", name=name)).is_error:
                        pass
                    for room in ROOMS:
                        await host.call("join_room", room=room)
                    self.hosts[label, name] = host
                    await self.talk(host, f"{label}/{name}/{generation}")
                    await host.until(lambda: False)
                except ServerGone:
                    self.trouble["crashed"] += host not in self.killed

    async def talk(self, host, who):
        chance, newest = random.Random(f"{self.options.seed}/{who}"), {}
        self.talking += 1
        try:
            for number in count():
                if not self.sending:
                    return
                room, text = chance.choice(ROOMS), f"{who}/{number}"
                replies = room in newest and chance.random() < 0.2
                more = {"reply_to": max(1, newest[room] - chance.randrange(5))} if replies else {}
                result = await host.attempt("send_message", room=room, text=text, **more)
                host.pushes.clear()
                if result.is_error:
                    self.trouble["failed calls"] += 1
                    print(f"{who}: {result.text}", file=sys.stderr)
                else:
                    self.acknowledged[room].add(text)
                    newest[room] = int(re.search(r"seq (\d+)", result.text)[1])
                await trio.sleep(chance.uniform(0, 2 * self.options.pause))
        finally:
            self.talking -= 1

    async def cause_faults(self, nursery):
        """Cause the chosen faults in a random order, spread evenly over the messages."""
        plan = [kind for kind in FAULTS for _ in range(getattr(self.options, kind))]
        self.random.shuffle(plan)
        for step, kind in enumerate(plan, 1):
            due = self.options.messages * step / (len(plan) + 1)
            await until(lambda due=due: self.sent() >= due)
            label = self.random.choice(self.labels)
            if kind == "bridges":
                with suppress(psutil.NoSuchProcess):
                    (await until(lambda label=label: self.bridge(label))).kill()
            elif kind == "hubs":
                await until(lambda label=label: self.kill_hub(label))
            elif kind == "servers":
                await self.server.kill()
                await trio.sleep(self.random.uniform(0, 0.5))
                await self.server.start()
            elif kind == "cuts":
                nursery.start_soon(self.cut, self.cables[label], self.random.uniform(1, 12))
            else:
                while not await self.server.do(delete_stream):  # A bridge makes it anew.
                    await trio.sleep(0.1)
            self.done[kind] += 1

    def sessions(self, label):
        return [h for (at, _), h in self.hosts.items() if at == label and h not in self.killed]

    def bridge(self, label):
        """Return a machine's bridge process, once a live session's child has begun that work."""
        with suppress(psutil.Error, OSError):
            health = json.loads((self.home / label / "base/bridge/health.json").read_bytes())
            process = psutil.Process(health["pid"])
            if process.ppid() in [host.process.pid for host in self.sessions(label)]:
                return process
        return None

    def kill_hub(self, label):
        pid = hub_pid(self.home / label / "base")
        for host in self.sessions(label):
            if host.process.pid == pid:
                self.killed.add(host)
                host.process.kill()
                return True
        if (bridge := self.bridge(label)) and bridge.pid == pid:
            bridge.kill()
            return True
        return False

    async def cut(self, cable, seconds):
        cable.cut = True
        await trio.sleep(seconds)
        cable.cut = False


def main(machines, argv):
    parser = argparse.ArgumentParser(prog="scripts/chaos --machines N", description=__doc__)
    defaults = {"seed": 1, "agents": 2, "messages": 10_000, **FAULTS, "patience": PATIENCE}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--pause", type=float, default=0.05, help="mean seconds between sends")
    parser.add_argument("--without", choices=SABOTAGE, help="take a rule out; the run should fail")
    options = parser.parse_args(argv)
    if machines < 2 or options.agents < 1:
        parser.error("it takes 2 machines or more, and 1 agent or more on each")
    if not NATS_SERVER:
        parser.error(NO_SERVER)
    start = perf_counter()
    # A bridge outlives its session by a moment, and may still write.
    with tempfile.TemporaryDirectory(prefix="ar-chaos-", ignore_cleanup_errors=True) as home:
        done, faults = trio.run(Machines(Path(home), machines, options).run)
    for counts in (done, faults):
        print(", ".join(f"{what}: {number:,}" for what, number in sorted(counts.items())))
    failed = any(faults.values())
    print(f"{'FAILED' if failed else 'passed'} in {perf_counter() - start:.0f} s")
    return int(failed)
