"""Real servers under load, with seeded kills, stops, resets, stalls and power cuts."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from time import perf_counter

import trio

from agent_rooms.driver import PROGRAM, ServerGone, open_driver, scratch_environment
from tests.chaos import power_cuts, teams
from tests.chaos.last_step import LastStep
from tests.chaos.verdict import Copy, Life, Record, Send, judge, repeats
from tests.support.rig import hub_pid
from tests.support.supervising import scratch_folder

ROOMS = ("red", "blue")
RUNS = ("faults", "last-step", "power-cuts")
_SYNC_ONLY = (
    "import os, stat; sync = os.fsync; os.fsync = os.fdatasync = "
    "lambda fd: sync(fd) if stat.{}(os.fstat(fd).st_mode) else None"
)
# Each takes one rule out of the servers, to show that the checker notices.
SABOTAGE = {
    "id-check": "from agent_rooms.hub.room_writer import RoomWriter as W; W.find = lambda *_: None",
    "catch-up": "from agent_rooms.hub.peer import Peer; Peer.fall_behind = lambda *_: None",
    "showing": "from agent_rooms.common.streams import LineWriter as W; write = W.write; "
    "W.write = lambda self, line: "
    "write(self, line.replace(b'mention-1-', b'') if b'jsonrpc' in line else line)",
    "heartbeat": "from agent_rooms.hub.heartbeat import Heartbeat as H; H.beat = lambda *_: None",
    "sync": "import os; os.fsync = os.fdatasync = lambda _: None",
    "file-sync": _SYNC_ONLY.format("S_ISDIR"),
    "folder-sync": _SYNC_ONLY.format("S_ISREG"),
}
# What the busy run allows: elections after the first, and seconds for one send.
MAX_ELECTIONS, MAX_SEND = 1, 3.0
_SPIN = sys.executable, "-c", "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def server_command(options):
    if options.without:
        start = "from agent_rooms.__main__ import main; main()"
        return sys.executable, "-c", f"{SABOTAGE[options.without]}; {start}", "serve"
    if options.program:
        return "env", "-u", "PYTHONPATH", os.path.abspath(options.program), "serve"
    return *PROGRAM, "serve"


class Chaos:
    def __init__(self, home, options):
        self.options = options
        self.random = random.Random(options.seed)
        self.environment = scratch_environment(home, rate_limit=0, stop_thread_depth=0)
        self.environment["AGENT_ROOMS_MAX_THREAD_DEPTH"] = str(10**8)
        self.base = home / "base"
        self.record = Record()
        self.members = {}
        self.killed, self.frozen, self.stalled, self.in_flight = set(), set(), set(), set()
        self.done = Counter()
        self.trouble = Counter({"crashed": 0, "failed calls": 0})
        self.acknowledged = 0
        self.slowest = 0.0
        self.sending = True

    async def run(self):
        """Run the test, and return counts of what was done and seen, and of faults."""
        async with trio.open_nursery() as members:
            for number in range(self.options.agents):
                members.start_soon(self.keep_member, f"agent{number}")
                await self.until(lambda: self.members)  # So that one election starts the run.
            await self.strain()
            await self.until(lambda: len(self.members) == self.options.agents)
            self.sending = False
            with trio.move_on_after(30):
                await self.until(lambda: not self.in_flight)
                await self.drain()
            self.trouble["failed calls"] += len(self.in_flight)
            self.look_at_files(None)
            members.cancel_scope.cancel()
        faults, seen = judge(self.record)
        for line in repeats(self.record):
            print(line, file=sys.stderr)
        faults.update(self.trouble)
        return {**self.done, **seen}, faults

    async def strain(self):
        async with trio.open_nursery() as faults:
            await self.cause_faults(faults)
        await self.until(lambda: self.acknowledged >= self.options.messages)

    async def until(self, holds):
        while not holds():
            await trio.sleep(0.01)

    async def keep_member(self, name):
        for generation in count():
            async with open_driver(self.environment, server_command(self.options)) as host:
                life = Life(name, float("inf"))
                try:
                    await host.initialize()
                    while (await host.attempt("register_name", name=name)).is_error:
                        self.done["registrations refused at first"] += 1
                    for room in ROOMS:
                        await host.call("join_room", room=room)
                    life.joined = perf_counter()
                    self.members[name] = host
                    await self.talk(host, name, generation)
                    life.survived = True
                    await host.until(lambda: False)
                except ServerGone:
                    life.survived = False
                    self.trouble["crashed"] += host not in self.killed
                    self.killed.discard(host)
                finally:
                    self.members.pop(name, None)
                    life.pushes = [(push.content, push.arrived) for push in host.pushes]
                    self.record.lives.append(life)

    async def talk(self, host, name, generation):
        chance = random.Random(f"{self.options.seed}/{name}/{generation}")
        for number in count():
            if not self.sending:
                return
            text = f"{name}/{generation}/{number}".ljust(self.options.size, ".")
            await self.send(host, name, chance.choice(ROOMS), text)
            await trio.sleep(chance.uniform(0, 2 * self.options.pause))

    async def send(self, host, name, room, text):
        send = self.record.sends[text] = Send(room, name, perf_counter())
        self.in_flight.add(text)
        try:
            result = await host.attempt("send_message", room=room, text=text)
        finally:
            self.in_flight.discard(text)
        self.slowest = max(self.slowest, perf_counter() - send.began)
        send.acknowledged = not result.is_error
        self.acknowledged += send.acknowledged
        if result.is_error:
            self.trouble["failed calls"] += 1
            print(f"{name}: {result.text}", file=sys.stderr)

    async def drain(self):
        """Send a last word in each room, and wait until everyone has it."""
        (name, speaker), *others = self.members.items()
        for room in ROOMS:
            await self.send(speaker, name, room, f"end of {room}")
            await self.send(others[0][1], others[0][0], room, f"very end of {room}")
            for _, host in [(name, speaker), *others[1:]]:
                await host.push_with(f"very end of {room}")
            await others[0][1].push_with(f"end of {room}")

    async def cause_faults(self, nursery):
        kinds = ("kills", "stops", "stalls", "resets")
        plan = [kind for kind in kinds for _ in range(getattr(self.options, kind))]
        self.random.shuffle(plan)
        await self.until(lambda: len(self.members) == self.options.agents)
        for kind in plan:
            await trio.sleep(self.random.uniform(0.02, 0.3))
            await self.until(lambda: len(self.running()) > self.options.agents // 2)
            self.done[kind] += 1
            if kind == "resets":
                self.reset()
                continue
            hub = [host for host in self.running() if host.process.pid == hub_pid(self.base)]
            host = self.random.choice(hub if hub and self.random.random() < 0.8 else self.running())
            self.done[f"{kind} of the hub"] += host in hub
            # Half of the stops outlast the deadline, and half end before a takeover.
            seconds = self.random.uniform(*self.random.choice([(0.001, 0.2), (0.9, 1.6)]))
            if kind == "kills":
                self.killed.add(host)
                host.process.kill()
            else:
                await nursery.start(self.freeze if kind == "stops" else self.stall, host, seconds)

    def running(self):
        out = self.killed | self.frozen | self.stalled
        return [host for _, host in sorted(self.members.items()) if host not in out]

    async def freeze(self, host, seconds, task_status):
        self.frozen.add(host)
        host.process.send_signal(signal.SIGSTOP)
        task_status.started()
        await trio.sleep(seconds)
        host.process.send_signal(signal.SIGCONT)
        self.frozen.remove(host)

    async def stall(self, host, seconds, task_status):
        self.stalled.add(host)
        host.stall()
        task_status.started()
        await trio.sleep(4 * seconds)
        host.unstall()
        self.stalled.remove(host)

    def reset(self):
        """Delete the socket, the rooms and agents, or the whole folder.

        This never awaits, so only the sends that are already in flight can be caught by it.
        """
        how = self.random.choice(["rooms and agents", "socket", "folder"])
        if how == "socket":
            (self.base / "hub.sock").unlink(missing_ok=True)
            return
        for text in self.in_flight:
            self.record.sends[text].met_reset = True
        self.look_at_files(perf_counter())
        for path in [self.base] if how == "folder" else list(self.base.glob("rooms/*")):
            shutil.rmtree(path, ignore_errors=True)
        for path in list(self.base.glob("agents/*")) if how != "folder" else []:
            path.unlink(missing_ok=True)

    def look_at_files(self, deleted):
        for room in ROOMS:
            with suppress(FileNotFoundError):
                folder = self.base / "rooms" / room
                for name in (name for name in os.listdir(folder) if name.endswith(".json")):
                    message = json.loads((folder / name).read_bytes())
                    copies = self.record.files[message["text"]]
                    if all(copy.at != message["at"] for copy in copies):
                        copies.append(Copy(message["at"], deleted))


class Busy(Chaos):
    """Everyone sends flat out beside two busy loops, and nothing else goes wrong."""

    async def strain(self):
        with ExitStack() as loops:
            for _ in range(2):
                loop = subprocess.Popen(_SPIN, env={}, start_new_session=True)
                loops.enter_context(loop)
                loops.callback(loop.kill)
            await self.until(lambda: len(self.members) == self.options.agents)
            await trio.sleep(self.options.seconds)
        elections = (self.base / "agent-rooms.log").read_text().count("became the hub") - 1
        self.done.update({"elections": elections, "slowest send in ms": int(1000 * self.slowest)})
        self.trouble["elections too many"] = max(0, elections - MAX_ELECTIONS)
        self.trouble["slowest send too slow"] = int(self.slowest > MAX_SEND)


def parse(argv):
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--only", choices=RUNS, help="default: each in turn")
    parser.add_argument("--busy", action="store_true", help="instead: 20 agents send flat out")
    parser.add_argument("--machines", type=int, metavar="N", help="instead: N bridged machines")
    parser.add_argument("--teams", type=int, metavar="N", help="instead: N teams that delegate")
    defaults = {"seed": 1, "agents": 6, "messages": 2000, "kills": 10, "stops": 10, "stalls": 3}
    for name, default in (defaults | {"resets": 3}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--pause", type=float, default=0.02, help="mean seconds between sends")
    parser.add_argument("--size", type=int, default=0, help="least characters in a message")
    parser.add_argument("--restarts", type=int, default=4, help="last step: of each agent")
    parser.add_argument("--steps", type=int, default=12, help="last step: between two restarts")
    parser.add_argument("--cuts", type=int, default=12, help="power cuts: how many")
    parser.add_argument("--seconds", type=float, default=20, help="how long --busy lasts")
    parser.add_argument("--program", help="another agent-rooms to run as the servers")
    parser.add_argument("--without", choices=SABOTAGE, help="take a rule out; the run should fail")
    if "--busy" in argv:
        parser.set_defaults(agents=20, pause=0, size=3000)
    options = parser.parse_args(argv)
    if options.agents < 3:
        parser.error("--agents must be 3 or more")
    return options


def main():
    first = argparse.ArgumentParser(prog="scripts/chaos", add_help=False, allow_abbrev=False)
    first.add_argument("--machines", type=int)
    first.add_argument("--teams", type=int)
    chosen, argv = first.parse_known_args()
    if chosen.machines is not None and chosen.teams is not None:
        first.error("--machines and --teams are separate runs; give one of them")
    if chosen.teams is not None:
        sys.exit(teams.main(chosen.teams, argv))
    if chosen.machines is not None:
        from tests.chaos import machines_command

        sys.exit(machines_command.main(chosen.machines, argv))
    options = parse(argv)
    command = server_command(options)
    scenarios = {
        "faults": lambda home: trio.run(Chaos(home, options).run),
        "last-step": lambda home: trio.run(LastStep(home, options, command).run),
        "power-cuts": lambda home: power_cuts.run(home, options, command[:-1]),
        "busy": lambda home: trio.run(Busy(home, options).run),
    }
    start, failed, ran = perf_counter(), False, False
    only = "busy" if options.busy else options.only
    for name in [only] if only else RUNS:
        with scratch_folder(prefix="agent-rooms-chaos-") as home:
            done, faults = scenarios[name](Path(home))
        for counts in filter(None, (done, faults)):
            print(", ".join(f"{what}: {number:,}" for what, number in sorted(counts.items())))
        failed |= any(faults.values())
        ran |= bool(faults)
    outcome = "FAILED" if failed else "passed" if ran else "skipped"
    print(f"{outcome} in {perf_counter() - start:.0f} s")
    sys.exit(failed)


if __name__ == "__main__":
    main()
