"""Over random graphs, no task starts early or is forgotten, and each result comes exactly once."""

import os
import random
from pathlib import Path

import pytest
from attrs import evolve

from agent_rooms.checks import setting
from agent_rooms.checks.runner import Runner
from agent_rooms.clock import now
from agent_rooms.common.git import repository
from agent_rooms.common.times import HOUR
from agent_rooms.delivery import pushes, pushing, stored_backlog
from agent_rooms.delivery.position import ReadPosition
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.session import agent_records, locks
from agent_rooms.session.agent_record import AgentRecord, MembershipChange
from agent_rooms.store import index
from agent_rooms.store.base import to_json
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor.forwarding import forwards
from agent_rooms.tasks import open_tasks, task_lookup
from agent_rooms.tasks.book import linked_to
from agent_rooms.tasks.open_work import OpenWork
from tests.support import settled, supervising
from tests.support.network import until
from tests.support.repositories import Repo
from tests.tasks.random_work import ASKERS, SEEDS, USER, WORKERS, Play

ROOM = "general"


def described(work):
    awaited = {name: work.awaited_from(name) for name in work.awaiting}
    return (
        work.tasks,
        sorted(work.book.undecided(), key=lambda task: task.message.at),
        {name: set(messages) for name, messages in awaited.items() if messages},
        set(work.mentions),
    )


class Stage:
    def states(self):
        whole = OpenWork.of(RoomLog(self.base, ROOM).oldest_first())
        assert described(index.open_work(self.base, ROOM)) == described(whole)
        return {
            task.message.seq: (task.state, set(task.holders), task.unfinished and not task.behind)
            for task in whole.book.tasks.values()
        }

    def task(self, seq):
        return task_lookup.task_of(self.base, RoomLog(self.base, ROOM).read(seq))


class Files(Stage):
    """The real sending, offers, pushes and read state over real files. It stands in for the hub.

    There are no reminders, which would hide a task that was never pushed.
    """

    makes_offers = True
    runs_one_check = False

    def __init__(self, base, dice):
        self.base, self.dice = base, dice
        self.messages, self.live, self.locks, self.forwarded = [], {}, {}, set()
        self.forgetful, self.whole = OpenWork(), OpenWork()
        base.make_room(ROOM)
        for name in (*ASKERS, *WORKERS):
            record = AgentRecord(name=name, pid=os.getpid(), rooms=(ROOM,), registered_at="")
            positions = {ROOM: ReadPosition(notify="mentions")}
            agent_records.write(base, evolve(record, positions=positions, reach="channel"))

    async def start(self, name):
        self.locks[name] = locks.try_lock(self.base, name)
        record = agent_records.read(self.base, name)
        positions = {room: each.unpushed() for room, each in record.positions.items()}
        self.live[name] = ReadState(evolve(record, positions=positions), {})

    async def kill(self, name):
        del self.live[name]
        self.locks.pop(name).release()

    async def leave(self, name):
        self.live[name].change(MembershipChange(action="kick", room=ROOM, at=now()))
        agent_records.write(self.base, self.live[name].record)

    async def send(self, who, text, step, seq=None, to=(), after=()):
        kind = "human" if who == USER else "agent"
        draft = Draft(sender=who, kind=kind, room=ROOM, text=text, reply_to=seq)
        draft = evolve(draft, mentions=tuple(to) or None).as_step(step, after)
        to = await sending.address(self.base, draft)
        to = evolve(to, mentions=()) if step == "checking" else to
        return (await sending.send(Hub(self), draft, to)).message.seq

    async def submit(self, name, text, seq, changes):
        is_checked = changes or self.task(seq).has_unchecked_work
        await self.send(name, text, "checking" if is_checked else "done", seq)
        return is_checked

    async def verdict(self, name, seq, passes):
        step = (task := self.task(seq)).checking(name)
        if passes:
            await self.send(name, step.text, "done", seq)
        else:
            runner = Runner(Hub(self), self.live[name], None, None, {}, None)
            await Hub(self).send(runner._failure(step, task, "failed"))

    def store(self, draft):
        last = self.messages[-1].at if self.messages else 0
        message = draft.stamp(seq=len(self.messages) + 1, after=last, now=now())
        Path(RoomLog(self.base, ROOM).slot(message.seq)).write_bytes(to_json(message))
        if self.dice.random() < 0.5:
            self.forgetful = OpenWork(self.forgetful.keep())
            self.forgetful.mentions.restore(self.whole.mentions)
        self.forgetful.add(message, self.recall)
        self.messages.append(message)
        self.whole.add(message)
        assert described(self.forgetful) == described(self.whole)
        return message

    def recall(self, seq):
        def following(task):
            return (m for m in self.messages if task.seq in (m.reply_to, *m.after))

        return linked_to(seq, lambda seq: self.messages[seq - 1], following)

    async def shown(self):
        found = self.push_to_all()
        while any(task.state == "open" and not task.behind for task in self.whole.tasks):
            supervising.current.clock.advance(61)
            if not open_tasks.offer_all(self.base):
                break
            found += self.push_to_all()
        for each in forwards(self.base, [agent_records.read(self.base, "boss")]):
            if each.key not in self.forwarded:
                self.forwarded.add(each.key)
                found.append((each.asker, each.text))
        return found

    def push_to_all(self):
        return [(name, text) for name in self.live for text in self.push_to(self.live[name])]

    def push_to(self, read_state):
        before = read_state.record
        while True:
            backlog = stored_backlog.backlog_of(self.base, read_state)
            push = pushing.choose_push(
                backlog, talk_wakes=True, delay_repeats=False, in_one_push=False
            )
            read_state.mark_empty(backlog.found_empty)
            shown = push.in_full + push.deferred if push.wakes else []
            read_state.mark_pushed(shown, push.summarised, sure=True)
            read_state.mark_seen(shown)
            if not push.wakes:
                break
            yield pushes.content(pushing.Wake(read_state.you, push), now())
        if read_state.record != before:
            agent_records.write(self.base, read_state.record)


class Hub:
    def __init__(self, files):
        self.base, self._files = files.base, files

    async def send(self, draft):
        return self._files.store(draft), False

    async def announce(self, name):
        pass


@pytest.mark.parametrize("seed", range(SEEDS or 10))
async def test_random_work_over_the_files(base, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    if seed % 5 == 4:
        monkeypatch.setattr(index, "FEW", 0)
        monkeypatch.setattr(index, "_FEW_TASKS", 1)
    stage = Files(base, dice := random.Random(seed))
    try:
        for name in (*ASKERS, *WORKERS):
            await stage.start(name)
        await Play(stage, dice).run(45)
    finally:
        for lock in stage.locks.values():
            lock.release()


# It waits for the test's verdict on the check of this worktree.
CHECK = 'until [ -e "$PWD.verdict" ]; do sleep 0.02; done; exit "$(cat "$PWD.verdict")"'


class Sessions(Stage):
    """Whole sessions in this process, each worker with a worktree, and a real check command."""

    makes_offers = False
    # A real check waits for a free slot, and runs again if its holder commits meanwhile.
    runs_one_check = True

    def __init__(self, world):
        self.world, self.base = world, world.base
        main = Repo(world.home / "shop")
        self.repos = dict.fromkeys(ASKERS, main) | {name: main.worktree(name) for name in WORKERS}
        self.live, self.texts = {}, []
        setting.write(world.base, repository(str(main.path)), CHECK, HOUR)

    async def start(self, name):
        environ = {"CLAUDE_PROJECT_DIR": str(self.repos[name].path), "PATH": os.defpath}
        is_new = agent_records.read(self.base, name) is None
        self.live[name] = agent = await self.world.session(environ=environ, notify="mentions")
        self.texts.append((name, await agent.call("register_name", name=name)))
        if is_new:
            await agent.call("join_room", room=ROOM)
            await agent.hook("Stop")

    async def kill(self, name):
        await self.live.pop(name).stop()

    async def leave(self, name):
        await self.live[name].call("leave_room", room=ROOM)

    async def send(self, who, text, step, seq=None, to=(), after=()):
        head = RoomLog(self.base, ROOM).head().seq
        if who == USER:
            extra = Draft(room=ROOM, text="").as_step(step, after).extra
            await self.world.user(text, reply_to=seq, mentions=tuple(to) or None, extra=extra)
        else:
            more = {"reply_to": seq, "to": list(to), "after": list(after)}
            said = await self.live[who].say(text, task=step, **{k: v for k, v in more.items() if v})
            self.texts.append((who, said))
        later = RoomLog(self.base, ROOM).between(head + 1, head + 100)
        return next(message.seq for message in later if message.author == who)

    async def submit(self, name, text, seq, changes):
        if changes:
            self.repos[name].commit("work", text)
        seq = await self.send(name, text, "done", seq)
        assert not changes or RoomLog(self.base, ROOM).read(seq).step == "checking"
        return RoomLog(self.base, ROOM).read(seq).step == "checking"

    async def verdict(self, name, seq, passes):
        path = Path(f"{self.repos[name].path}.verdict")
        path.with_suffix(".new").write_text("0" if passes else "1")
        path.with_suffix(".new").rename(path)
        await until(lambda: not self.task(seq).checking(name))
        path.unlink()

    def is_due_a_push(self, agent):
        return stored_backlog.is_due_a_push(
            self.base, agent.tools._context.agent._read_state.record
        )

    async def shown(self):
        while True:
            await supervising.current.make_a_pass()
            await until(lambda: not any(map(self.is_due_a_push, self.live.values())))
            await settled()
            if not (found := [(n, a) for n, a in self.live.items() if a.pushes]):
                texts, self.texts = self.texts, []
                return texts
            for name, agent in found:
                text = agent.pushes.pop(0).content
                self.texts.append((name, text))
                await agent.hook("UserPromptSubmit", origin="peer", text=text)
                await agent.tools._context.agent._identity.try_to_write()


@pytest.mark.stress
@pytest.mark.parametrize("seed", range(SEEDS or 2))
async def test_random_work_between_sessions(world, seed):
    stage = Sessions(world)
    for name in (*ASKERS, *WORKERS):
        await stage.start(name)
    await Play(stage, random.Random(seed)).run(25)
