"""One agent of a team: a real server, a stand-in for Claude Code, and a scripted model.

The stand-in takes posts on an inbox socket, runs a turn for each, calls the hooks around it, and
keeps the file in which Claude Code says whether it is busy. The model acts only on what it was
shown, which it knows by the mark in each message's text.
"""

import json
import math
import os
import random
import re
import socket
import time
from contextlib import suppress

import trio

from agent_rooms.driver import open_driver
from tests.chaos.team_record import LAG, USER, Alarm

ROOM = "general"
_MARK = re.compile(r"\b(?:job|ask|result)-\d+")
# The heading of a message that is not a notice.
_NEWS = re.compile(r"^\[[^\]]*\d+\] \S+ \((?!automatic notice)[^;)]*\):", re.MULTILINE)
_REMINDER = re.compile(r"You owe these tasks\.(.*?)Nothing else is going to wake you", re.DOTALL)


class Killed(Exception):
    """The session has come to a sudden end."""


class Member:
    def __init__(self, team, name):
        self.team, self.name, self.record = team, name, team.record
        self.random = random.Random(f"{team.seed}/{name}")
        self.folder = team.home / name
        (self.folder / "sessions").mkdir(parents=True)
        self.environment = team.environment | {
            "AGENT_ROOMS_DELIVERY": "inbox",
            "CLAUDE_CONFIG_DIR": str(self.folder),
            "CLAUDE_CODE_MESSAGING_SOCKET": str(self.folder / "inbox.sock"),
            "CLAUDE_CODE_MESSAGING_TOKEN": "stand-in",
        }
        # How many of its next turns fail. An outage that is infinite lasts until the user acts.
        self.outage = 0
        self.may_return = trio.Event()
        self.host = None

    # The stand-in for Claude Code.

    async def live(self):
        while True:
            async with (
                open_driver(self.environment, (*self.team.program, "serve")) as self.host,
                trio.open_nursery() as nursery,
            ):
                posts = await self._open_inbox(nursery)
                with suppress(Killed):
                    await self._session(posts)
                self.record.set_doing(self.name, "offline")
                self.host.process.kill()
                nursery.cancel_scope.cancel()
            self.team.done["deaths"] += 1
            self.may_return = trio.Event()
            with trio.move_on_after(self.random.choice([0.1, 1.5, math.inf])):
                await self.may_return.wait()

    async def _open_inbox(self, nursery):
        queue, posts = trio.open_memory_channel(math.inf)

        async def receive(stream):
            for line in b"".join([chunk async for chunk in stream]).splitlines()[1:]:
                text = json.loads(line)["message"]["content"]
                self.team.log(f"{self.name} is posted: {text}")
                self._note_alarms_and_news(text, time.time() - LAG)
                queue.send_nowait(text)

        (path := self.folder / "inbox.sock").unlink(missing_ok=True)
        listening = trio.socket.socket(socket.AF_UNIX)
        await listening.bind(str(path))
        listening.listen()
        await nursery.start(trio.serve_listeners, receive, [trio.SocketListener(listening)])
        return posts

    async def _session(self, posts):
        self._status_file("busy")
        self.record.news[self.name].append(time.time())
        await self.host.initialize("claude-code")
        greeting = await self.host.call("register_name", name=self.name, join=[ROOM])
        self.record.news[self.name].append(time.time())
        await self._work(greeting)
        while True:
            self._status_file("idle")
            if self.team.may_misbehave(self.random, 0.03):
                await trio.sleep(self.random.uniform(0, 0.5))
                raise Killed
            post = await posts.receive()
            self.team.done["wake-ups"] += 1
            self._status_file("busy")
            await self._hook("UserPromptSubmit", text=post)
            self._read(post)
            if not self.outage and self.team.may_misbehave(self.random, 0.08):
                self.outage = self.random.choice([1, 2, 3, math.inf])
            await (self._fail() if self.outage else self._work(post))

    async def _fail(self):
        self.outage -= 1
        self.team.done["failed turns"] += 1
        self.record.set_doing(self.name, "failed")
        await self._hook("StopFailure", text=self.random.choice(["server_error", "rate_limit"]))

    async def _work(self, text):
        """Run the model until the `Stop` hook has nothing to add."""
        while text:
            self.record.set_doing(self.name, "working")
            self._read(text)
            await self._model()
            self.record.set_doing(self.name, "idle")
            began = time.time()
            text = await self._hook("Stop", said="That is all for now.")
            self._note_alarms_and_news(text, began)

    async def _hook(self, event, **arguments):
        answer = json.loads(await self.host.call("hook", event=event, **arguments))
        added = answer.get("hookSpecificOutput", {}).get("additionalContext", "")
        self.team.log(f"{self.name} {event} {added}")
        self._read(added)
        return added

    def _status_file(self, status):
        path = self.folder / "sessions" / f"{os.getpid()}.json"
        state = {"status": status, "statusUpdatedAt": int(1000 * time.time())}
        (draft := path.with_suffix(".new")).write_text(json.dumps(state))
        draft.replace(path)

    def _read(self, text):
        self.record.shown[self.name].update(_MARK.findall(text))

    def _note_alarms_and_news(self, text, earliest):
        if _NEWS.search(text):
            self.record.news[self.name].append(time.time())
        for listed in _REMINDER.findall(text):
            for seq in re.findall(rf"^\[#{ROOM} (\d+)\]", listed, re.MULTILINE):
                alarm = Alarm("reminder", self.name, int(seq), earliest, time.time())
                self.record.alarms.append(alarm)

    async def send(self, text, **arguments):
        """Send a message, and return what the model is told."""
        said = await self.host.call("send_message", room=ROOM, text=text, **arguments)
        self._read(said)
        self._note_alarms_and_news(said, time.time())
        await self._hook("PostToolUse", tool="send_message")
        return said

    # The scripted model.

    async def _model(self):
        team, record, chance = self.team, self.record, self.random
        shown = record.shown[self.name]
        # A few turns outlast every wait, so that a notice about a working holder would be seen.
        await trio.sleep(2 * LAG if team.may_misbehave(chance, 0.1) else chance.uniform(0, 0.3))
        if team.may_misbehave(chance, 0.04):
            raise Killed
        for question in [q for q in record.questions if q.of == self.name and q.mark in shown]:
            if chance.random() < 0.6:
                await team.answer(self, question)
            elif team.may_misbehave(chance, 0.5):
                await team.ask(self, chance.choice([USER, *self._others()]))
        for job in record.unfinished():
            if self.name in job.holders and job.mark in shown and not job.behind:
                await self._work_on(job)
            elif job.asker == self.name and team.may_misbehave(chance, 0.1):
                await team.assign(self, job, chance.choice(self._others()))

    async def _work_on(self, job):
        team, chance = self.team, self.random
        if job.is_hopeless:
            return
        if team.may_misbehave(chance, 0.35):
            first = await team.give(self, chance.sample(self._others(), chance.choice([1, 1, 2])))
            if chance.random() < 0.4:
                await team.give(self, [chance.choice(self._others())], after=first)
        elif team.may_misbehave(chance, 0.4):
            await team.ask(self, chance.choice([USER, *self._others()]))
        elif chance.random() < 0.6:
            await team.finish(self, job)

    def _others(self):
        return [name for name in self.record.doing if name != self.name]
