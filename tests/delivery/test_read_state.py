"""The four rules that open `delivery/read_state.py`, after any run of events."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from agent_rooms.common.convert import dump, load
from agent_rooms.delivery import showing
from agent_rooms.delivery.backlog import Backlog
from agent_rooms.delivery.position import CATEGORIES, ReadPosition, cover, covers, uncovered
from agent_rooms.delivery.pushing import choose_push, push_of_one
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.session.agent_record import AgentRecord, MembershipChange
from agent_rooms.store import old_formats
from tests.memory import MemoryFiles
from tests.support import message

ROOMS = st.sampled_from("xy")
LEVELS = st.sampled_from(["all", "mentions"])
KINDS = {
    "mention": {"mentions": ("me",)},
    "to all": {"mentions": ("all",)},
    "talk": {},
    "stopped": {"mentions": ("me",), "brake": "stop"},
    "stopped talk": {"brake": "stop"},
    "person": {"sender": "human", "kind": "human"},
}
# A long message is a quarter of a post, so that a few make a backlog.
TEXTS = st.sampled_from(["hi", "x" * 6000])


def empty():
    return ReadState(AgentRecord(name="me", pid=1, rooms=(), registered_at=""), {})


class Agent(RuleBasedStateMachine):
    """Drives `ReadState` as a session does, and keeps its own plain record of the truth."""

    def __init__(self):
        super().__init__()
        self.files, self.read_state = MemoryFiles(), empty()
        self.joined, self.fed, self.lifted = {}, {}, {"x": 0, "y": 0}
        self.got, self.surely_pushed, self.woken, self.stopped = set(), set(), set(), {}
        self.calls = 0

    def backlog(self, heads=None):
        self.calls += 1
        self.files.reads = 0
        heads = {room: self.files.head(room) for room in "xy"} if heads is None else heads
        return Backlog(self.read_state.copy(), self.files, heads)

    def choose(self, function, heads=None, **how):
        chosen = function(backlog := self.backlog(heads), **how)
        self.read_state.mark_empty(backlog.found_empty)
        return chosen

    def mine(self):
        rooms = self.joined.items()
        return [m for r, at in rooms for m in self.files.rooms[r] if m.at > at and m.sender != "me"]

    def is_held(self, m):
        return m.room in self.files.paused or (m.brake == "stop" and m.at > self.lifted[m.room])

    def lift(self, room, at):
        self.lifted[room] = max(at, self.lifted[room])
        if self.stopped.get(room, at + 1) <= at:
            del self.stopped[room]
        self.read_state.lift(room, at)

    def show(self, result):
        assert not any(self.is_held(each.message) for each in result.in_full)
        assert {each.message for each in result.by_number} <= self.surely_pushed
        self.got |= {each.message for each in result.in_full + result.by_number}
        self.read_state.mark_seen(result.in_full + result.by_number)

    def hand_over(self, push, sure):
        for m in push.messages:
            assert m not in self.got | self.woken and m in self.mine() and not self.is_held(m)
        assert not any(map(self.is_held, push.talk.newest))
        self.woken.update(push.messages)
        self.surely_pushed.update(push.messages if sure else ())
        self.read_state.mark_pushed(push.in_full, push.summarised, sure=sure)

    @initialize(level=LEVELS)
    def start(self, level):
        self.join("x", level)
        self.join("y", "all")

    @rule(room=ROOMS, level=LEVELS)
    def join(self, room, level):
        at = self.files.head(room)
        self.read_state.change(MembershipChange(action="invite", room=room, at=at))
        self.read_state.change(MembershipChange(action="notify", room=room, level=level))
        if room not in self.joined:
            self.joined[room] = self.fed[room] = at

    @rule(room=ROOMS)
    def leave(self, room):
        self.read_state.change(MembershipChange(action="kick", room=room))
        self.joined.pop(room, None)

    @rule(room=ROOMS, kinds=st.lists(st.sampled_from(list(KINDS)), max_size=5), text=TEXTS)
    def others_speak(self, room, kinds, text):
        for kind in kinds:
            self.files.add(room, text=text, **KINDS[kind])

    @rule(room=ROOMS, kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=2))
    def flood(self, room, kinds):
        self.others_speak(room, kinds * 20, "x" * 6000)

    @rule(room=ROOMS, at_once=st.booleans(), most=st.sampled_from([1, 1000]))
    def arrive(self, room, at_once, most):
        for m in [m for m in self.mine() if m.room == room and m.at > self.fed[room]][:most]:
            self.fed[room] = m.at
            if m.kind == "human":
                self.lift(room, m.at)
            due = self.read_state.arrived(m) and at_once and room not in self.files.paused
            if due and (chosen := push_of_one(self.read_state, m)):
                self.hand_over(chosen, sure=True)

    @rule(sure=st.booleans(), talk=st.booleans(), held=st.booleans(), hook=st.booleans())
    def push(self, sure, talk, held, hook):
        how = {"talk_wakes": talk, "delay_repeats": False, "in_one_push": held}
        chosen = self.choose(choose_push, self.read_state.heard, **how)
        self.hand_over(chosen, sure)
        if hook:
            self.got.update(chosen.messages)
            self.read_state.mark_seen(chosen.in_full)

    @rule(abandoned=st.booleans(), trust=st.booleans())
    def wait(self, abandoned, trust):
        chosen = self.choose(
            showing.unread, with_repeats=not abandoned, trust_pushes=trust and not abandoned
        )
        if abandoned:
            self.read_state.mark_possible_repeats(chosen.in_full)
        else:
            self.show(chosen)

    @rule(room=ROOMS, stop=st.booleans(), reply=st.booleans())
    def send(self, room, stop, reply):
        if room not in self.joined:
            return
        if reply and (earlier := [m for m in self.mine() if m.room == room]):
            self.got.add(replied := earlier[len(earlier) // 2])
            self.read_state.mark_seen([self.read_state.as_pending(replied)])
        sent = self.files.add(room, sender="me", brake="stop" if stop else None)
        self.stopped |= {room: sent.at} if stop else {}
        self.read_state.sent(sent)
        self.show(self.choose(showing.passed, {room: sent.at}, after=0))
        if room not in self.files.paused:
            self.read_state.spoke(sent, is_pushed_to=True)

    @rule(room=ROOMS, count=st.integers(1, 3))
    def read_history(self, room, count):
        if room in self.joined and (page := self.files.rooms[room][-count:]):
            self.got.update(page)
            self.read_state.read(page, paused=room in self.files.paused)

    @precondition(lambda self: self.calls % 3 == 0)
    @rule()
    def skip(self):
        backlog = self.backlog()
        unread = [
            m for m in self.mine() if not self.is_held(m) and not self.read_state.has("seen", m)
        ]
        assert showing.skippable(backlog) == len(unread)
        self.got.update(unread)
        self.read_state.skip(backlog.heads)

    @rule(room=ROOMS)
    def pause(self, room):
        self.files.paused.add(room)

    @rule(room=ROOMS)
    def resume(self, room):
        self.files.paused.discard(room)
        self.lift(room, self.files.head(room))

    @rule()
    def restart(self):
        record = load(AgentRecord, json.loads(json.dumps(dump(self.read_state.record))))
        self.fed = {room: self.files.head(room) for room in self.joined}
        self.read_state = ReadState(record, self.fed)
        for room, at in self.lifted.items():
            self.read_state.lift(room, at)
        self.surely_pushed.clear()

    @invariant()
    def a_mention_is_seen_only_if_the_model_got_it(self):
        for m in self.mine():
            if m.is_for("me"):
                assert self.read_state.has("seen", m) == (m in self.got)

    @invariant()
    def a_stop_holds_until_it_is_lifted(self):
        assert self.read_state.record.stops == self.stopped

    @invariant()
    def nothing_grows_with_the_backlog(self):
        assert self.files.reads <= 150
        for position in self.read_state.record.positions.values():
            assert position.is_sound
            assert all(len(edges) <= 12 + 2 * self.calls for edges in position.marks.values())

    def teardown(self):
        """Whatever the model has not got, waits return, once."""
        for room in "xy":
            self.resume(room)
        before = set(self.got)
        while (
            self.show(chosen := self.choose(showing.unread, with_repeats=True, trust_pushes=False))
            or chosen.in_full
        ):
            returned = {each.message for each in chosen.in_full}
            assert before.isdisjoint(returned)
            before |= returned
        assert {m for m in self.mine() if m.is_for("me")} <= self.got
        for room in self.joined:
            position, head = self.read_state.record.position(room), self.files.head(room)
            assert not any(
                uncovered(position.edges("seen", category), 0, head) for category in CATEGORIES
            )


TestAgent = Agent.TestCase
TestAgent.settings = settings(max_examples=60, stateful_step_count=30)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20))), st.integers(0, 20))
def test_spans_behave_as_a_set_of_numbers(pairs, start):
    edges, expected = (), set()
    for low, high in pairs:
        edges = cover(edges, low, high)
        expected.update(range(low + 1, high + 1))
    assert {at for at in range(22) if covers(edges, at)} == expected
    assert list(edges) == sorted(set(edges))
    missing = [at for low, high in uncovered(edges, start, 15) for at in range(low + 1, high + 1)]
    assert missing == [at for at in range(start + 1, 16) if at not in expected]


def test_a_position_of_format_1_keeps_its_exceptions():
    stored = {"places": {"general": {"read": 50, "seen": [70], "skipped": [30]}}}
    old = load(ReadPosition, old_formats.agent_file(stored, 0)["places"]["general"])
    for position in (old, old.marking(("pushed", "talk", 0, 100))):
        seen = [at for at in range(10, 90, 10) if position.has("seen", message(at=at), "me")]
        assert seen == [10, 20, 40, 50, 70]


def test_a_backlog_of_any_size_is_stored_and_waited_on_at_the_same_cost():
    def cost(size):
        files, read_state = MemoryFiles(), empty()
        read_state.change(MembershipChange(action="invite", room="x"))
        for number in range(size):
            read_state.arrived(files.add("x", mentions=("me",) * (number % 2)))
        chosen = showing.unread(
            Backlog(read_state, files, read_state.heard), with_repeats=True, trust_pushes=False
        )
        read_state.mark_seen(chosen.in_full)
        assert len(chosen.in_full) + chosen.more == size
        return files.reads, sum(map(len, read_state.record.position("x").marks.values()))

    assert cost(1_000) == cost(5_000)


def test_a_message_from_a_room_that_was_left_changes_nothing():
    read_state = empty()
    assert not read_state.arrived(message(room="x", mentions=("me",)))
    assert (read_state.record, read_state.heard) == (empty().record, {})


def test_a_wait_names_only_so_many_of_those_that_were_pushed():
    files, read_state = MemoryFiles(), empty()
    read_state.change(MembershipChange(action="invite", room="x"))
    for _ in range(150):
        read_state.arrived(added := files.add("x", mentions=("me",)))
        read_state.mark_pushed(push_of_one(read_state, added).in_full, [], sure=True)
    chosen = showing.unread(
        Backlog(read_state, files, read_state.heard), with_repeats=True, trust_pushes=True
    )
    assert (chosen.in_full, len(chosen.by_number), chosen.more) == ([], 100, 50)


def test_what_a_stop_withheld_is_no_answer_and_is_no_mention_once_lifted():
    files, read_state = MemoryFiles(), empty()
    read_state.change(MembershipChange(action="invite", room="x"))
    question = files.add("x", sender="me", mentions=("a",))
    read_state.arrived(answer := files.add("x", brake="stop"))
    assert not showing.answer_to(Backlog(read_state, files, read_state.heard), question)
    read_state.lift("x", answer.at)
    backlog = Backlog(read_state, files, read_state.heard)
    assert [each.message for each in showing.answer_to(backlog, question)] == [answer]
    assert not showing.passed(backlog, 0).in_full


def test_talk_that_was_only_kept_from_waking_is_shown_whole_even_where_pushes_are_trusted():
    files, read_state = MemoryFiles(), empty()
    read_state.change(MembershipChange(action="invite", room="x", level="mentions"))
    read_state.arrived(talk := files.add("x"))
    read_state.change(MembershipChange(action="notify", room="x", level="all"))
    backlog = Backlog(read_state, files, read_state.heard)
    unread = showing.unread(backlog, with_repeats=True, trust_pushes=True)
    assert [each.message for each in unread.in_full] == [talk]
