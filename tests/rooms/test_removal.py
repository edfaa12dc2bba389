"""`prune`, `clear_room` and `archive` change nothing about what remains."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import trio
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_rooms.brakes import stops
from agent_rooms.bridge import links
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.delivery.position import ReadPosition
from agent_rooms.messages import addressing, history
from agent_rooms.messages.message import Draft
from agent_rooms.messages.receipts import receipts
from agent_rooms.rooms import removal
from agent_rooms.session import agent_records, roster
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base, to_json, token
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import user_state
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from tests.support.turns import states

AGENTS = ("a", "b", "c")
ROOM = "general"


class History:
    """Messages that are addressed as real sends are, and written straight to the files."""

    def __init__(self, base):
        self.base, self.at, self.seq = base, now() - times.DAY, 0
        base.make_room(ROOM)
        for name in AGENTS:
            agent_records.write(
                base, AgentRecord(name=name, pid=0, rooms=(ROOM,), registered_at="")
            )

    def say(self, sender, text, step=None, reply_to=None, after=None, brake=None):
        kind = "human" if sender == "human" else "agent"
        draft = Draft(sender=sender, kind=kind, room=ROOM, text=text, reply_to=reply_to)
        draft = draft.as_step(step, after if isinstance(after, list) else [after])
        try:
            to = addressing.address(self.base, draft)
        except UserError:
            return
        draft = evolve(draft, id=token(), mentions=to.mentions, brake=brake)
        self.seq, self.at = self.seq + 1, self.at + times.SECOND
        said = draft.with_extra(**to.fields).stamp(seq=self.seq, after=0, now=self.at)
        Path(RoomLog(self.base, ROOM).slot(self.seq)).write_bytes(to_json(said))
        if brake:
            self.change(sender, stops={ROOM: self.at})

    def read(self, name):
        if name == "human":
            user_state.mark_read(self.base, ROOM, self.at)
        else:
            self.change(name, positions={ROOM: ReadPosition().seen_up_to(self.at)})

    def change(self, name, **fields):
        agent_records.write(self.base, evolve(agent_records.read(self.base, name), **fields))

    def play(self, action, who, other, back):
        tasks = [t.message.seq for t in task_lookup.every(self.base, ROOM)] or [None]
        task, earlier = tasks[-1 - back % len(tasks)], max(1, self.seq - back)
        match action:
            case "read":
                self.read(who)
            case "talk":
                self.say(who, "hello")
            case "ask":
                self.say(who, f"@{other} is {self.seq} right?")
            case "reply":
                self.say(who, "fine?" if back % 2 else "fine", reply_to=earlier)
            case "stop":
                self.say("a", f"@{other} again", brake="stop")
            case "join":
                self.say(who, f"@{other} @c work", "new", after=tasks[-2 - back % 2 :])
            case "reopen":
                self.say("human", f"@{other} again", "assign", task)
            case "new" | "after":
                self.say(who, f"@{other} work", "new", after=task if action == "after" else None)
            case _:
                self.say(who, f"@{other} now" if action == "assign" else "ok", action, task)

    def remove(self, kind, cutoff=0):
        plan = removal.plan(self.base, removal.snapshot(self.base, ROOM), kind, cutoff)
        removal.execute(self.base, plan)
        return plan

    def state(self, seqs):
        """Return all that any listing says about these messages."""
        base = self.base
        tasks = [t for t in task_lookup.every(base, ROOM) if t.message.seq in seqs]
        return {
            "tasks": [(t, dict(t.given_by)) for t in tasks],
            "inbox": [r.key for r in inbox_items(base) if r.seq in seqs and r.kind != "stopped"],
            "stops": [stops.holding(base, record) for record in agent_records.read_all(base)],
            "unanswered": [
                [each.seq for each in view.unanswered if each.seq in seqs]
                for view in roster.agents_with_unanswered(base)
            ],
            "receipts": [receipts(base, history.message(base, ROOM, seq)) for seq in sorted(seqs)],
        }


WHO = st.sampled_from([*AGENTS, "human"])
ACTIONS = [
    "read",
    "read",
    "talk",
    "ask",
    "ask",
    "reply",
    "reply",
    "stop",
    "new",
    "new",
    "after",
    "after",
    "join",
    "join",
    "reopen",
    "taken",
    "assign",
]
EVENTS = st.tuples(
    st.sampled_from([*ACTIONS, *["done"] * 4, *["dropped"] * 2]),
    WHO,
    st.sampled_from([*AGENTS, "human", "all"]),
    st.integers(0, 4),
)


@pytest.mark.stress
@settings(max_examples=150)
@given(
    st.lists(EVENTS, min_size=12, max_size=40),
    st.sampled_from(["prune", "prune", "clear", "archive"]),
    st.integers(0, 6),
    st.sets(WHO),
)
def test_a_removal_at_any_point_changes_nothing_about_what_remains(events, kind, recent, readers):
    with tempfile.TemporaryDirectory() as home, mock.patch.object(os, "fsync"):
        room = History(Base(Path(home)))
        for event in events:
            room.play(*event)
        for name in sorted(readers):
            room.read(name)
        found = removal.snapshot(room.base, ROOM)
        for event in events[:recent]:  # These arrive while the removal is under way.
            room.play(*event)
        plan = removal.plan(room.base, found, kind, room.at - recent * times.SECOND)
        staying = {message.seq for message in plan.staying}
        before = room.state(staying)
        listed = {row.seq for row in inbox_items(room.base) if row.kind in ("question", "result")}
        removal.execute(room.base, plan)
        assert {m.seq for m in history.oldest_first(room.base, ROOM)} == staying
        assert room.state(staying) == before
        assert listed | set(range(len(found.files) + 1, room.seq + 1)) <= staying
        assert kind != "prune" or not plan.ended


@pytest.fixture
def room(base):
    return History(base)


def dropped_deployment(room):
    room.say("a", "@b test", "new")
    room.say("a", "@c deploy", "new", after=1)
    room.say("a", "no", "dropped", 1)
    for name in AGENTS:
        room.read(name)


def test_a_task_that_was_dropped_with_an_older_one_stays_dropped(shell, room):
    dropped_deployment(room)
    room.remove("prune", room.at - times.SECOND)
    assert states(shell) == [("dropped", ()), ("dropped", ())]
    room.remove("prune", now())
    assert shell.stored() == []


@pytest.mark.parametrize("files", range(3))
def test_a_prune_that_is_cut_short_revives_no_task(shell, room, files):
    dropped_deployment(room)
    plan = removal.plan(room.base, removal.snapshot(room.base, ROOM), "prune", now())
    removal.execute(room.base, evolve(plan, files=plan.files[:files]))
    assert task_lookup.unfinished(room.base, ROOM) == []


@pytest.mark.parametrize("kind", ["prune", "clear", "archive"])
def test_the_users_unread_result_stays_in_the_inbox(room, kind):
    room.say("human", "@a count them", "new")
    room.say("a", "42", "done", 1)
    room.read("a")
    assert room.remove(kind, now()).notes == ["Kept the unread result #general 2 from a: 42"]
    assert [(row.kind, row.text) for row in inbox_items(room.base)] == [("result", "42")]
    room.read("human")
    assert len(room.remove(kind, now()).files) == 2


@pytest.mark.parametrize("kind", ["prune", "clear", "archive"])
def test_what_has_yet_to_reach_the_other_machines_stays(shell, room, kind):
    room.say("a", "sent")
    link = links.Link(url="nats://127.0.0.1:1", machine="here", id="1", rooms={ROOM: room.at})
    links.write(room.base, link)
    room.say("a", "unsent")
    assert "1 message in #general that the other machines" in room.remove(kind, now()).notes[0]
    assert shell.stored() == ["unsent"]


def test_clearing_leaves_a_mention_that_a_member_has_yet_to_get(shell, room):
    room.say("a", "talk")
    room.say("a", "@b the key is in the vault")
    room.remove("clear")
    assert shell.stored() == ["@b the key is in the vault"]


def test_prune_keeps_the_agent_of_a_mention_that_stays(shell, room):
    room.at = now()
    room.say("a", "@b look")
    for name in AGENTS:
        os.utime(agent_records.path_of(room.base, name), (0, 0))
    assert shell.run("prune", "--older-than", "1d").returncode == 0
    assert agent_records.known_names(room.base) == {"b"}


@pytest.mark.parametrize("command", [["prune", "--older-than", "1h"], ["archive", ROOM]])
def test_a_room_is_left_alone_while_one_of_its_files_is_damaged(shell, room, command):
    dropped_deployment(room)
    Path(RoomLog(room.base, ROOM).slot(2)).write_text("")
    done = shell.run(*command)
    assert (done.returncode, "0000000002.json is damaged" in done.stderr) == (1, True)
    assert len(RoomLog(room.base, ROOM).listing().slots) == 3


async def test_a_task_that_is_sent_during_a_clear_stays(world, monkeypatch):
    lead, api = await world.agents("lead", "api")
    await lead.say("old")
    plan = removal.plan

    def send_first(*arguments):
        trio.from_thread.run(lambda: lead.say("@api build it", task="new"))
        return plan(*arguments)

    monkeypatch.setattr(removal, "plan", send_first)
    assert "Moved 1 message" in await api.call("clear_room", room=ROOM)
    await api.say("built", task="done", reply_to=2)
    await lead.push_with("built")


async def test_a_task_cannot_be_queued_after_one_that_is_being_removed(world, monkeypatch):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api test", task="new")
    execute, refusals = removal.execute, []

    async def queue():
        arguments = {"room": ROOM, "text": "@api deploy", "task": "new", "after": 1}
        refusals.append(await lead.refusal("send_message", **arguments))

    async def start_queueing():
        is_addressed, address = trio.Event(), addressing.address

        def note(*arguments):
            to = address(*arguments)
            trio.from_thread.run_sync(is_addressed.set)
            return to

        monkeypatch.setattr(addressing, "address", note)
        nursery.start_soon(queue)
        await is_addressed.wait()

    def queue_first(*arguments):
        trio.from_thread.run(start_queueing)
        execute(*arguments)

    monkeypatch.setattr(removal, "execute", queue_first)
    async with trio.open_nursery() as nursery:
        await api.call("clear_room", room=ROOM)
    assert refusals == ["Not sent. Message 1 has just been removed from the room."]
    assert world.stored() == []


def test_removing_other_talk_does_not_answer_a_task_that_was_brought_back(room):
    room.say("a", "@c work", "new")
    room.say("a", "@b work", "new", after=1)
    room.say("a", "no need", "dropped", 1)
    room.say("b", "@c is it right?")
    room.say("a", "@c again", "assign", 1)
    before = room.state({1, 2})
    assert len(room.remove("prune", room.at).files) == 1
    assert room.state({1, 2}) == before
