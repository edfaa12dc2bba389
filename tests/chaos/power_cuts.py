"""Real servers at work on a disk whose power is cut, again and again.

After each cut the copy is mounted, compared with all that was ever acknowledged, and used for the
next round. The checker reads the files and runs commands, and knows nothing of the product's code.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from itertools import count, pairwise
from pathlib import Path

import psutil
import trio
from attrs import define

from agent_rooms.driver import ServerGone, open_driver, scratch_environment
from tests.chaos.disk import UNSHARE, Disk, why_unavailable

ROOMS = ("red", "blue")
# The room that the user pins, pauses and resumes.
STEERED = "steered"
# Every second cut comes straight after one of these, with nothing else going on. Under load, ext4
# saves a change that nobody synced along with the next one that somebody did.
LAST_ACTS = ("message", "pin", "pause", "join", "task", "resume")
MOST_SENDS = 300
# Seconds for one round, which takes under twenty on a busy machine.
LIMIT = 120
LABEL = re.compile(r"<\d+>")
FAULTS = (
    *("messages lost", "messages changed or moved", "stored twice", "out of order"),
    *("pushed and not stored", "tasks lost", "joins lost", "pins lost", "pauses or resumes lost"),
    *("damaged files", "findings of doctor", "exports unlike the files", "failed calls"),
)


@define
class Send:
    sender: str
    room: str
    text: str
    is_task: bool
    seq: int | None = None  # From its acknowledgement.


class PowerCuts:
    def __init__(self, home, options):
        self.options, self.home = options, home
        self.random = random.Random(options.seed)
        self.disk = Disk(home, 64 + 4 * options.cuts)
        self.base = self.disk.path / "base"
        free = {"rate_limit": 0, "stop_thread_depth": 0, "max_thread_depth": 10**8}
        self.environment = scratch_environment(home, dir=self.base, **free)
        self.environment["PATH"] = os.defpath  # So that `doctor` finds no host to ask.
        self.numbers = count(1)
        self.sends, self.pushed, self.joins = {}, set(), defaultdict(set)
        # What a cut may leave: the last acknowledged value, and one that was being written.
        self.pins, self.pauses = {None}, {False}
        self.hosts, self.has_power = {}, True
        self.done, self.faults = Counter(), Counter(dict.fromkeys(FAULTS, 0))

    async def run(self):
        """Run until the first cut that does harm, and return counts of what was done and faults."""
        for cut in range(self.options.cuts + 1):
            with self.disk.mounted(), trio.fail_after(LIMIT):
                try:
                    self.has_power = True
                    if cut:
                        await self.check()
                    if any(self.faults.values()):
                        break
                    await self.work(cut)
                finally:
                    end_all(stop_all())
        return self.done, self.faults

    async def work(self, cut):
        async with AsyncExitStack() as stack:
            for number in range(self.options.agents):
                driver = open_driver(self.environment, [*self.options.command, "serve"])
                self.hosts[f"agent{number}"] = await stack.enter_async_context(driver)
            async with trio.open_nursery() as nursery:
                for name in self.hosts:
                    nursery.start_soon(self.enter, name)
            if cut == self.options.cuts:
                await self.check()  # The last copy has taken a message from each agent.
                return
            await self.load(self.random.randint(20, MOST_SENDS), is_cut=cut % 2 == 0)
            if self.has_power:
                turn = self.options.seed - 1 + cut // 2
                await self.last_act(LAST_ACTS[turn % len(LAST_ACTS)])
                self.cut_power()
            for host in self.hosts.values():
                with suppress(ServerGone):
                    await host.until(lambda: False)
                self.pushed.update(*(LABEL.findall(push.content) for push in host.pushes))

    async def enter(self, name):
        await self.hosts[name].initialize()
        await self.call(name, "register_name", name=name)
        for room in {*ROOMS, STEERED} - self.joins[name]:
            await self.join(name, room)
        await self.send(name, ROOMS[0])

    async def load(self, sends, is_cut):
        """Keep everyone busy for this many sends. If `is_cut`, the power then goes in mid-work."""
        goal = self.done["messages"] + sends

        def keeps_polling():
            return self.has_power and (is_cut or self.done["messages"] < goal)

        async def agent(name, chance):
            with suppress(ServerGone):
                while keeps_polling():
                    await self.act(name, chance)
                    if is_cut and self.has_power and self.done["messages"] >= goal:
                        self.cut_power()
            if keeps_polling():
                self.fault("failed calls", f"{name} could not go on")

        async def user(chance):
            while keeps_polling():
                await chance.choice([self.pin, self.switch_pause])()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(user, random.Random(self.random.random()))
            for name in self.hosts:
                nursery.start_soon(agent, name, random.Random(self.random.random()))

    async def act(self, name, chance):
        roll, room = chance.random(), chance.choice(ROOMS)
        if roll < 0.02:
            await self.join(name)
        elif roll < 0.06:  # This brings the index up to date.
            await self.call(name, "search_messages", query="absent")
        else:
            await self.send(name, room, chance.choice([0, 200, 6000]), is_task=roll < 0.1)

    async def last_act(self, kind):
        name, room = self.random.choice(list(self.hosts)), self.random.choice(ROOMS)
        if kind in ("pause", "resume") and self.pauses == {kind == "pause"}:
            await self.switch_pause()
        await trio.sleep(1.5)  # For the pushes to end, and the read positions to be saved.
        if kind in ("message", "task"):
            await self.send(name, room, is_task=kind == "task")
        elif kind == "join":
            await self.join(name)
        else:
            await (self.pin() if kind == "pin" else self.switch_pause())

    def cut_power(self):
        """Nothing runs again after this, so a reply that is read later was written before it."""
        processes = stop_all()
        self.done["copies taken again"] += self.disk.cut_power()
        end_all(processes)
        self.has_power = False
        self.done["cuts"] += 1

    async def call(self, agent, tool, /, **arguments):
        result = await self.hosts[agent].attempt(tool, **arguments)
        if result.is_error:
            self.fault("failed calls", f"{agent}, {tool}: {result.text}")
            raise ServerGone
        return result.text

    async def send(self, name, room, size=0, is_task=False):
        label = f"<{next(self.numbers)}>"
        send = self.sends[label] = Send(name, room, label.ljust(size, ".") + "end", is_task)
        task = {"task": "new", "to": [min(self.hosts.keys() - {name})]} if is_task else {}
        result = await self.call(name, "send_message", room=room, text=send.text, **task)
        send.seq = int(re.search(r"as seq (\d+)", result)[1])
        self.done.update(messages=1, tasks=is_task)

    async def join(self, name, room=None):
        room = room or f"side{next(self.numbers)}"
        await self.call(name, "join_room", room=room)
        self.joins[name].add(room)
        self.done["joins"] += 1

    async def pin(self):
        self.pins.add(text := f"rule {next(self.numbers)}")
        if await self.command("pin", STEERED, text) is not None:
            self.pins = {text}
            self.done["pins"] += 1

    async def switch_pause(self):
        self.pauses.add(paused := self.pauses == {False})
        if await self.command("pause" if paused else "resume", STEERED) is not None:
            self.pauses = {paused}
            self.done["pauses" if paused else "resumes"] += 1

    async def command(self, *words, statuses=(0,)):
        """Run a command as the user at a terminal. Return its output, or None if it failed."""
        ours, terminal = os.openpty()
        with open(ours), open(terminal), tempfile.TemporaryFile("w+", dir=self.home) as output:
            # It is started without awaiting, so that a cut cannot miss it.
            process = subprocess.Popen(
                [*self.options.command, *words],
                stdin=terminal,
                stdout=output,
                stderr=output,
                env=self.environment,
                cwd=self.home,
            )
            while process.poll() is None:
                await trio.sleep(0.002)
            output.seek(0)
            if process.returncode in statuses:
                return output.read()
            if self.has_power:
                self.fault("failed calls", f"{words[0]}: {output.read().strip()}")
            return None

    async def rows(self, *words, **how):
        lines = (await self.command(*words, "--json", **how) or "").splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def fault(self, kind, detail):
        self.faults[kind] += 1
        if self.faults[kind] <= 3:
            print(f"After cut {self.done['cuts']}, {kind}: {detail}", file=sys.stderr)

    def read(self, path):
        """Return a JSON file's content, which is empty if the file is missing or damaged."""
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            self.fault("damaged files", f"{path.relative_to(self.base)}, {path.stat().st_size} B")
            return {}

    async def check(self):
        """The files come first and `doctor` next, before another command can mend anything."""
        stored = {
            room: list(filter(None, map(self.read, sorted(self.base.glob(f"rooms/{room}/*.json")))))
            for room in ROOMS
        }
        self.check_messages(stored)
        self.check_settings()
        findings = await self.rows("doctor", "--all", statuses=(0, 1))
        if not any(finding["check"] == "files" for finding in findings):
            self.fault("findings of doctor", "it said nothing of the files")
        for finding in findings:
            if finding["check"] in ("folder", "files", "index") and finding["level"] != "ok":
                self.fault("findings of doctor", finding["text"])
        tasks = {(task["room"], task["seq"]) for task in await self.rows("tasks")}
        for label, send in self.sends.items():
            if send.is_task and send.seq and (send.room, send.seq) not in tasks:
                self.fault("tasks lost", label)
        for room, messages in stored.items():
            exported = await self.rows("export", room) if messages else []
            if [m["id"] for m in exported[: len(messages)]] != [m["id"] for m in messages]:
                self.fault("exports unlike the files", room)

    def check_messages(self, stored):
        copies = defaultdict(list)
        for room, messages in stored.items():
            numbers = defaultdict(list)
            for message in messages:
                if message["kind"] == "agent":
                    copies[label := LABEL.match(message["text"])[0]].append(message)
                    numbers[message["from"]].append(int(label[1:-1]))
            for rising in ([message["at"] for message in messages], *numbers.values()):
                if any(first >= second for first, second in pairwise(rising)):
                    self.fault("out of order", room)
        for label, send in self.sends.items():
            if len(copies[label]) > 1:
                self.fault("stored twice", label)
            elif copies[label]:
                found = [copies[label][0][key] for key in ("from", "room", "text", "seq")]
                if found != [send.sender, send.room, send.text, send.seq or found[-1]]:
                    self.fault("messages changed or moved", label)
            elif send.seq:
                self.fault("messages lost", f"#{send.room} {send.seq}")
            elif label in self.pushed:
                self.fault("pushed and not stored", label)

    def check_settings(self):
        badges = {path.stem: self.read(path) for path in self.base.glob("agents/*.json")}
        for name, rooms in self.joins.items():
            for room in rooms - set(badges.get(name, {}).get("rooms", ())):
                self.fault("joins lost", f"{name} in #{room}")
        pin = self.read(self.base / f"pins/{STEERED}.json").get("text")
        if pin not in self.pins:
            self.fault("pins lost", f"found {pin}, and not one of {self.pins}")
        paused = (self.base / "paused" / STEERED).exists()
        if paused not in self.pauses:
            self.fault("pauses or resumes lost", "a resume" if paused else "a pause")
        self.pins, self.pauses = {pin}, {paused}


def _is_in(process, *states):
    """Say whether each of a process's threads is in one of these states, or has gone."""
    with suppress(psutil.NoSuchProcess):
        return all(psutil.Process(thread.id).status() in states for thread in process.threads())
    return not process.is_running()


def stop_all():
    """Stop all that this run has started, helpers included, and wait until no thread can write."""
    while True:
        processes = psutil.Process().children(recursive=True)
        still = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        if not (running := [process for process in processes if not _is_in(process, *still)]):
            return processes
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.suspend()


def end_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while not all(_is_in(process, psutil.STATUS_ZOMBIE) for process in processes):
        time.sleep(0.001)


def run(home, options, command):
    """Run in namespaces of its own. Return counts of what was done, and of faults."""
    if reason := why_unavailable():
        print(f"The power cuts are skipped, since {reason}.")
        return {}, {}
    plan = {"seed": options.seed, "agents": options.agents, "cuts": options.cuts}
    plan = json.dumps(plan | {"command": command})
    return json.loads(
        subprocess.check_output(
            [*UNSHARE, sys.executable, "-m", __name__, home, plan], env=scratch_environment(home)
        )
    )


if __name__ == "__main__":
    scenario = PowerCuts(Path(sys.argv[1]), Namespace(**json.loads(sys.argv[2])))
    print(json.dumps(trio.run(scenario.run)))
