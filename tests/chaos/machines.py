"""Linked machines under load, while their processes and their NATS servers are killed."""

import json
import os
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from itertools import count
from time import perf_counter

import psutil
import trio

from agent_rooms.driver import PROGRAM, ServerGone, open_driver, scratch_environment
from tests.chaos.crossing import everyone_is_heard, judge, longest_gap
from tests.support.cluster import open_cluster
from tests.support.network import STREAM, Cable, open_nats, until
from tests.support.rig import hub_pid

ROOMS = ("red", "blue")
REMOVALS = ("prune", "clear_room", "archive")
# Each takes one rule out of the bridges, to show that the checker notices.
SABOTAGE = {
    "highest": "room.Cursor.count = lambda self, message: setattr(self, 'since', message.at)",
    "sent": "w = room.links.record_sent; room.links.record_sent = lambda *a: w(*a[:3], 2**62)",
}


async def link(home, url, label, rooms, *options):
    """Connect a scratch home, as a person would."""
    home.mkdir(exist_ok=True)
    connect = ("connect", url, "--machine", label, *options)
    for words in (connect, *(("share", room) for room in rooms)):
        command = (*PROGRAM, *words)
        await trio.run_process(command, env=scratch_environment(home), stdout=subprocess.DEVNULL)


async def delete_stream(js):
    there = any(stream.config.name == STREAM for stream in await js.streams_info())
    return there and await js.delete_stream(STREAM)


class Machines:
    """This is what both runs share. A subclass adds `open_network`, and the faults of its own."""

    def __init__(self, home, number, options):
        self.home = home
        self.options = options
        self.random = random.Random(options.seed)
        self.labels = [f"m{n}" for n in range(number)]
        self.hosts, self.killed = {}, set()
        self.acknowledged = {room: set() for room in ROOMS}
        self.done, self.trouble = Counter(), Counter({"crashed": 0, "failed calls": 0})
        self.sending, self.talking, self.resting = True, 0, False
        # For each machine and room, the files that were there before a removal, by path.
        self.remembered = defaultdict(dict)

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
        async with self.open_network(), trio.open_nursery() as nursery:
            for label in self.labels:
                for number in range(self.options.agents):
                    nursery.start_soon(self.keep_member, label, f"agent{number}")
            async with trio.open_nursery() as self.lasting_faults:
                await self.cause_faults()
            await until(lambda: self.sent() >= self.options.messages)
            self.sending = False
            await until(lambda: not self.talking)
            await self.drain()
            nursery.cancel_scope.cancel()
        for room in ROOMS:
            rooms = {label: self.files(label, room) for label in self.labels}
            self.trouble.update(judge(self.acknowledged[room], rooms))
            gap = round(1000 * longest_gap(rooms))
            self.done["longest gap in ms"] = max(gap, self.done["longest gap in ms"])
            self.done["stored"] += sum(map(len, rooms.values()))
            self.done["replies"] += sum(bool(f["reply_to"]) for fs in rooms.values() for f in fs)
        for label in self.labels:
            log = (self.home / label / "base" / "agent-rooms.log").read_text()
            self.trouble["crashed"] += log.count("the bridge failed")
        return {**self.done, "acknowledged": self.sent()}, self.trouble

    def paths(self, label, room):
        """List a room's files, with those that have been removed."""
        present = (self.home / label / "base" / "rooms" / room).glob("*.json")
        return sorted({*present, *self.remembered[label, room]})

    def files(self, label, room, start=0):
        known, paths = self.remembered[label, room], self.paths(label, room)[start:]
        return [known.get(path) or json.loads(path.read_bytes()) for path in paths]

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

    async def catch_up(self):
        """Hold the senders until everything has crossed."""
        self.resting = True
        await self.drain()
        self.resting = False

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
                await until(lambda: not self.resting)
                if not self.sending:
                    return
                room, text = chance.choice(ROOMS), f"{who}/{number}"
                replies = room in newest and chance.random() < 0.2
                more = {"reply_to": max(1, newest[room] - chance.randrange(5))} if replies else {}
                result = await host.attempt("send_message", room=room, text=text, **more)
                host.pushes.clear()
                if result.is_error and more and self.is_removed(who, room, more["reply_to"]):
                    self.done["replies refused"] += 1
                elif result.is_error:
                    self.trouble["failed calls"] += 1
                    print(f"{who}: {result.text}", file=sys.stderr)
                else:
                    self.acknowledged[room].add(text)
                    newest[room] = int(re.search(r"seq (\d+)", result.text)[1])
                await trio.sleep(chance.uniform(0, 2 * self.options.pause))
        finally:
            self.talking -= 1

    def is_removed(self, who, room, seq):
        path = self.home / who.partition("/")[0] / "base" / "rooms" / room / f"{seq:010}.json"
        return not path.exists()

    def faults(self):
        """Map the option that counts each kind of fault to the method that causes one."""
        return {
            "bridges": self.kill_a_bridge,
            "hubs": self.kill_a_hub,
            "streams": self.delete_the_stream,
        }

    async def cause_faults(self):
        """Cause the chosen faults in a random order, spread evenly over the messages."""
        plan = [kind for kind in self.faults() for _ in range(getattr(self.options, kind))]
        self.random.shuffle(plan)
        for step, kind in enumerate(plan, 1):
            due = self.options.messages * step / (len(plan) + 1)
            await until(lambda due=due: self.sent() >= due)
            await self.faults()[kind]()
            self.done[kind] += 1
            if self.trouble["stalls"]:  # The run has failed, and each further stall is a long wait.
                return

    async def kill_a_bridge(self):
        label = self.random.choice(self.labels)
        with suppress(psutil.NoSuchProcess):
            (await until(lambda: self.bridge(label))).kill()

    async def kill_a_hub(self):
        label = self.random.choice(self.labels)
        await until(lambda: self.kill_hub(label))

    async def delete_the_stream(self):
        while not await self.server.do(delete_stream):  # A bridge makes it anew.
            await trio.sleep(0.1)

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


class OnOneServer(Machines):
    """Each machine reaches one server through a cable. The server is killed, and cables are cut."""

    def faults(self):
        return super().faults() | {
            "servers": self.kill_the_server,
            "cuts": self.cut_a_cable,
            "removals": self.remove_while_cut_off,
        }

    @asynccontextmanager
    async def open_network(self):
        self.cables = []
        async with open_nats(self.home / "nats") as self.server, trio.open_nursery() as nursery:
            for label in self.labels:
                self.cables.append(cable := await nursery.start(Cable(self.server).run))
                await link(self.home / label, cable.url, label, ROOMS)
            yield
            nursery.cancel_scope.cancel()

    async def kill_the_server(self):
        await self.server.kill()
        await trio.sleep(self.random.uniform(0, 0.5))
        await self.server.start()

    async def cut_a_cable(self):
        async def cut(cable, seconds):
            cable.cut = True
            await trio.sleep(seconds)
            cable.cut = False

        cable, seconds = self.random.choice(self.cables), self.random.uniform(1, 12)
        self.lasting_faults.start_soon(cut, cable, seconds)

    async def remove_while_cut_off(self):
        """Cut a machine off, let its messages pile up, and prune, clear or archive a room there.

        No other fault overlaps this one. A message that is removed after it was published exists
        only on the server, so deleting the stream just then would lose it.
        """
        await until(lambda: not self.lasting_faults.child_tasks)
        await self.catch_up()
        label, room = self.random.choice(self.labels), self.random.choice(ROOMS)
        cable = self.cables[self.labels.index(label)]
        cable.cut, size = True, len(self.paths(label, room))
        while len(self.paths(label, room)) < size + 10:
            await trio.sleep(0.2)
        async with trio.open_nursery() as nursery:
            await nursery.start(self.keep_remembering, label, room)
            await self.remove(label, room, REMOVALS[self.done["removals"] % len(REMOVALS)])
            nursery.cancel_scope.cancel()
        cable.cut = False
        await self.catch_up()
        known = self.remembered
        self.done["removed"] = sum(not path.exists() for each in known.values() for path in each)

    async def keep_remembering(self, label, room, task_status):
        known = self.remembered[label, room]
        for passes in count():
            for path in set(self.paths(label, room)) - known.keys():
                with suppress(FileNotFoundError):
                    known[path] = json.loads(path.read_bytes())
            if not passes:
                task_status.started()
            await trio.sleep(0.1)

    async def remove(self, label, room, how):
        if how == "clear_room":
            await (await until(lambda: self.sessions(label)))[0].call(how, room=room)
            return
        words = (how, room, "--older-than", "1s") if how == "prune" else (how, room)
        environment = self.environment(label)
        await trio.run_process((*PROGRAM, *words), env=environment, stdout=subprocess.DEVNULL)
        for host in self.sessions(label) if how == "archive" else ():
            await host.call("join_room", room=room)


class OnCluster(Machines):
    """The machines share a cluster of three nodes, which are killed one at a time.

    The first machine is given one node's URL, and must discover the rest. The others get all three.
    """

    def faults(self):
        return super().faults() | {"nodes": self.kill_a_node}

    @asynccontextmanager
    async def open_network(self):
        self.kills = Counter()
        self.trouble["stalls"] = 0
        replicas = ("--replicas", str(self.options.replicas))
        async with open_cluster(self.home / "nats") as self.server:
            for label in self.labels:
                urls = self.server.urls[:1] if label == self.labels[0] else self.server.urls
                await link(self.home / label, ",".join(urls), label, ROOMS, *replicas)
            yield

    async def kill_a_node(self):
        """Kill the stream's leader, or every second time a follower, and later start it again.

        The node stays down until messages cross without it, so its return cannot hide a stall.
        """
        await self.expect_crossing("before a node was killed")
        node = leader = await self.server.leader()
        if self.done["nodes"] % 2:
            followers = (other for other in self.server.nodes if other is not leader)
            node = min(followers, key=lambda follower: self.kills[follower])
        self.kills[node] += 1
        self.done["nodes that led the stream"] += node is leader
        await node.kill()
        await self.expect_crossing(f"while {node.name} was down")
        await self.server.restart(node)

    async def expect_crossing(self, when):
        """Wait until something sent from now on has crossed from each machine, in each room."""
        starts = {
            room: {label: len(self.paths(label, room)) for label in self.labels} for room in ROOMS
        }
        with trio.move_on_after(self.options.patience) as waiting:
            for room in ROOMS:
                while not everyone_is_heard(
                    {label: self.files(label, room, starts[room][label]) for label in self.labels}
                ):
                    await trio.sleep(0.5)
        if waiting.cancelled_caught:
            self.trouble["stalls"] += 1
            print(f"Messages did not cross for {self.options.patience} s {when}.", file=sys.stderr)
