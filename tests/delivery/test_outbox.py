"""Batching, pacing and retrying, on a clock that jumps."""

import re
from types import SimpleNamespace

import pytest
import trio

from agent_rooms.delivery import pushing
from agent_rooms.delivery.outbox import GRACE_SECONDS, Outbox
from agent_rooms.delivery.pin_delivery import PinDelivery
from agent_rooms.delivery.pushing import AboutWork
from agent_rooms.delivery.read_state import ReadState
from agent_rooms.delivery.route import Route
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.host import Host
from tests.claude import Limits
from tests.memory import MemoryFiles
from tests.support import settled

pytestmark = pytest.mark.paced


class Waker(Limits):
    reach, confirms, send_tool = "inbox", False, "send_message"
    failures = 0

    async def check(self):
        pass

    async def post(self, text):
        if self.failures:
            self.failures -= 1
            raise ConnectionRefusedError
        await super().post(text)

    def items(self):
        return [int(number) for number in re.findall(r"item-(\d+)", "".join(self.posts))]


class NoTasks:
    """The tracker of an agent that has no part in any task."""

    async def about_work(self, push):
        return AboutWork()

    def woken(self, wake):
        pass


@pytest.fixture
async def rig(nursery, mock_clock, base):
    files, host = MemoryFiles(), Host()
    host.waker = Waker()
    route = Route("inbox", host, None)
    route.open.set()
    read_state = ReadState(AgentRecord(name="b", pid=1, rooms=("x",), registered_at=""), {})
    outbox = Outbox(read_state, files, route, NoTasks(), PinDelivery(base, read_state))
    nursery.start_soon(outbox.run)

    async def later(seconds):
        await settled()
        mock_clock.jump(seconds)
        await settled()

    async def say(number, mention=True, size=0):
        added = files.add("x", text=f"item-{number}." + "x" * size, mentions=("b",) * mention)
        read_state.arrived(added)
        await outbox.consider(added)
        return added

    return SimpleNamespace(host=host.waker, **{k: v for k, v in locals().items() if k != "host"})


async def test_a_long_stream_stays_inside_the_hosts_limits(rig, mock_clock):
    for number in range(120):
        await rig.say(number)
        await rig.later(0.4)
    await rig.later(3)
    assert (rig.host.items(), rig.host.dropped) == (list(range(120)), [])


async def test_a_few_posts_worth_is_replayed_and_more_is_summed_up(rig, mock_clock):
    for number in range(10):
        await rig.say(number, size=7000)
    for _ in range(4):
        await rig.later(1)
    assert rig.host.items() == list(range(10))
    rig.host.posts.clear()
    for number in range(500):
        await rig.say(number, size=7000)
    for _ in range(3):
        await rig.later(60)
    assert rig.host.items() == [497, 498, 499]
    assert re.search("497 older mentions.*wait_for_messages.*skip=true", rig.host.posts[0])


async def test_after_twenty_unheeded_posts_only_mentions_wake(rig, mock_clock):
    for number in range(30):
        await rig.say(number, mention=False)
        await rig.later(60)
    assert len(rig.host.posts) == 20
    await rig.say(30)
    assert re.search(r"10 messages.*item-29\.", await rig.host.post_with("item-30."), re.DOTALL)
    await rig.later(60)
    rig.outbox.note_call()
    await rig.say(31, mention=False)
    await rig.later(60)
    assert rig.host.items()[-1] == 31


async def test_posts_that_the_host_may_have_no_room_for_do_not_count_as_got(rig, mock_clock):
    sent = []
    for number in range(45):
        sent.append(await rig.say(number))
        await rig.later(60)
    assert [rig.read_state.was_reliably_pushed(message) for message in sent[-2:]] == [False, False]


async def test_posts_are_held_while_the_host_is_suspended(rig, mock_clock, monkeypatch):
    monkeypatch.setattr("agent_rooms.delivery.outbox.is_suspended", lambda pid: True)
    for number in range(40):
        await rig.say(number)
        await rig.later(5)
    assert rig.host.posts == []
    monkeypatch.undo()
    await rig.later(1)
    assert (len(rig.host.posts), rig.host.items()) == (1, list(range(40)))


async def test_a_failed_post_is_tried_again_unprompted_with_its_notes(rig, mock_clock):
    rig.host.failures = 2
    rig.outbox.notes.append("a note")
    await rig.say(0)
    await rig.later(2)
    assert rig.route.reach == "pull"
    await rig.later(4)
    assert (rig.host.items(), rig.route.reach) == ([0], "inbox")
    assert "a note" in rig.host.posts[0]


@pytest.mark.parametrize("is_called", [False, True])
async def test_retries_never_end_and_a_tool_call_brings_one_forward(rig, mock_clock, is_called):
    rig.host.failures = 11
    await rig.say(0)
    for _ in range(10):
        await rig.later(30)
    await rig.later(20)
    assert (rig.host.failures, rig.host.items()) == (0, [])
    if is_called:
        rig.outbox.note_call()
    await rig.later(1 if is_called else 10)
    assert rig.host.items() == [0]


async def test_a_grace_that_ends_during_a_look_still_ends(rig, mock_clock, monkeypatch):
    taken = rig.files.add("x", text="item-0.", mentions=("b",))
    rig.read_state.arrived(taken)
    rig.read_state.mark_possible_repeats([rig.read_state.as_pending(taken)])
    select = rig.files.select

    def slowly(*arguments):
        mock_clock.jump(GRACE_SECONDS)
        return select(*arguments)

    monkeypatch.setattr(rig.files, "select", slowly)
    rig.outbox.delay_repeats()
    await rig.later(1)
    assert rig.host.items() == [0]


@pytest.mark.parametrize("meanwhile", ["read", "paused"])
async def test_what_is_read_or_paused_during_a_look_is_not_posted(
    rig, mock_clock, monkeypatch, meanwhile
):
    def overtaken(backlog, **how):
        push = due(backlog, **how)
        if meanwhile == "read":
            trio.from_thread.run_sync(rig.read_state.mark_seen, push.in_full)
        else:
            rig.files.paused.add("x")
        return push

    due = pushing.choose_push
    monkeypatch.setattr(pushing, "choose_push", overtaken)
    await rig.say(1)
    await rig.later(60)
    assert rig.host.posts == []


async def test_a_way_that_fails_is_logged_once_and_one_that_works_never(rig, mock_clock, caplog):
    rig.host.failures = 3
    await rig.say(1)
    for _ in range(4):
        await rig.later(60)
    await rig.say(2)
    await rig.later(60)
    assert (rig.host.items(), len(caplog.records)) == ([1, 2], 1)
