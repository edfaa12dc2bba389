"""The tasks that an agent owes or waits for, and seeing that none is dropped in silence.

A notice to the asker is a message. There is a timer only while another agent owes this one a task.
"""

import logging
import math
from collections import deque
from collections.abc import Iterable
from typing import NoReturn

import trio

from agent_rooms import alerts
from agent_rooms.client.hub_client import HubClient
from agent_rooms.core.attention.attention import Attention
from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Draft, Message
from agent_rooms.core.messages.names import HUMAN, SCRIPT, is_remote, parse_room, parties
from agent_rooms.core.words import task_words as words
from agent_rooms.core.work.tasks import Task, notice_id
from agent_rooms.queries import machines, task_lookup
from agent_rooms.queries.backlog import rooms_of
from agent_rooms.store import badges, locks, pauses
from agent_rooms.store.base import Base

log = logging.getLogger(__name__)

# Long enough for a session to be restarted.
OFFLINE_SECONDS = 30
_LOOK_SECONDS = 2


def involving(base: Base, attention: Attention) -> list[Task]:
    """The unfinished tasks that the agent owes or has handed out."""
    found = task_lookup.listed(base, rooms_of(base, attention.badge))
    ours = (task for task in found if task.message.at > attention.badge.moved)
    return [task for task in ours if attention.you in (task.asker, *task.holders)]


class Duties:
    def __init__(self, hub: HubClient, attention: Attention, known: list[Task]) -> None:
        self._hub = hub
        self._attention = attention
        self._tasks = known
        self._stale = False
        self._changed = trio.Event()
        self._reading = trio.Lock()
        # What the agent has sent in this turn.
        self._said: deque[Message] = deque(maxlen=100)
        # For each task that it has got: whether it has been reminded and has yet to speak.
        self._reminded: dict[Message, bool] = {}
        # For each room, the `at` up to which its tasks are to be restated, once nothing holds them.
        self.untold: dict[str, int] = {}

    def changed(self) -> None:
        self._stale = True
        self._changed.set()

    def sent(self, message: Message) -> None:
        self._said.append(message)
        self.hear([message])

    def hear(self, messages: Iterable[Message]) -> None:
        """A result reads the files, and so may bring a step before the feed does."""
        if any(message.step for message in messages):
            self.changed()

    async def current(self) -> list[Task]:
        async with self._reading:
            if self._stale:
                self._stale = False
                with trio.CancelScope(shield=True):  # Or it would stay as it was, and not stale.
                    self._tasks = await trio.to_thread.run_sync(
                        involving, self._hub.base, self._attention.copy()
                    )
        return self._tasks

    async def to_restate(self) -> list[Task]:
        """The untold tasks that it owes, but for those that a push will bring anyway."""
        attention = self._attention
        owed = [
            task
            for task in await self.current()
            if attention.you in task.holders and attention.has("pushed", task.message)
            if task.message.at <= self.untold.get(task.message.room, 0)
        ]
        held = {task.message.room for task in owed if self._is_held(task.message)}
        self.untold = {room: self.untold[room] for room in held}
        return [task for task in owed if task.message.room not in held]

    async def cleared(self, ended: list[Task]) -> None:
        for task in ended:
            if task.asker not in (self._attention.you, SCRIPT):
                await self._tell(task.message, self._attention.you, "cleared")

    def _is_held(self, asked: Message) -> bool:
        room, attention = asked.room, self._attention
        stopped = attention.is_stopped(asked) or room in attention.badge.stops
        return stopped or pauses.is_paused(self._hub.base, room)

    async def turn_ended(self, *, trust_pushes: bool) -> list[Task]:
        """The tasks to remind the agent of. The askers of those it was reminded of are told."""
        attention, before, due = self._attention, self._reminded, []
        owed = [task for task in await self.current() if attention.you in task.holders]
        self._reminded = {t.message: before[t.message] for t in owed if t.message in before}
        for task in owed:
            got = attention.has("pushed" if trust_pushes else "seen", task.message)
            if got and self._reminded.get(task.message, True):
                since = (said for said in self._said if said.at > task.message.at)
                silent = not any(_speaks_of(message, task) for message in since)
                if silent and self._is_held(task.message):
                    self.untold[task.message.room] = attention.heard.get(task.message.room, 0)
                    continue
                self._reminded[task.message] = silent and task.message not in before
                if self._reminded[task.message]:
                    due.append(task)
                elif silent:
                    await self._tell(task.message, attention.you, "silent")
        self._said.clear()
        return due

    async def keep_watching(self) -> NoReturn:
        gone_since: dict[tuple[Message, str, str], float] = {}
        while True:
            self._changed = trio.Event()
            asked = [task for task in await self.current() if task.asker == self._attention.you]
            owing = [(t.message, holder) for t in asked for holder in t.holders if holder != HUMAN]
            time = trio.current_time()
            gone = [(m, holder, why) for m, holder in owing if (why := self._absence(holder, m))]
            gone_since = {each: gone_since.get(each, time) for each in gone}
            for each, since in gone_since.items():
                if time - since >= OFFLINE_SECONDS and not self._is_held(each[0]):
                    gone_since[each] = math.inf if await self._tell(*each) else time
            with trio.move_on_after(_LOOK_SECONDS if owing else math.inf):
                await self._changed.wait()

    def _absence(self, holder: str, asked: Message) -> str | None:
        base = self._hub.base
        if is_remote(holder):
            there = {view.name: view for view in machines.remote_agents(base, people=True)}
            if holder not in there or there[holder].state == "offline":
                return "left"
            return None if asked.room in there[holder].rooms else "out"
        if not locks.is_held(base, holder):
            return "left"
        badge = badges.read(base, holder)
        if badge and asked.at < badge.moved:
            return "left"
        return "out" if badge and not badge.is_in(asked.room) else None

    async def _tell(self, asked: Message, holder: str, why: str) -> bool:
        # Only its parties may write in a direct conversation, and a cleared task takes no reply.
        replies = not parties(asked.room) and why != "cleared"
        in_room = replies or is_remote(asked.author)  # Nothing direct reaches another machine.
        notice = Draft(
            sender=SCRIPT,
            room=asked.room if in_room else parse_room(f"@{asked.author}", SCRIPT),
            text=words.notice(asked, holder, why),
            id=notice_id(why, asked, holder),
            since=asked.at,
            kind="script",
            mentions=(asked.author,),
            reply_to=asked.seq if replies else None,
            extra={"notice": why},
        )
        try:
            alerts.consider(self._hub.base, *await self._hub.send(notice))
        except (Refusal, OSError) as problem:
            log.warning("cannot tell %s of its task: %s", asked.author, problem)
            return False
        return True


def _speaks_of(message: Message, task: Task) -> bool:
    if message.room != task.message.room:
        return task.asker in parties(message.room)
    return message.reply_to == task.message.seq or message.is_for(task.asker)
