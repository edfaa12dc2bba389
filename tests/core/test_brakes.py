import itertools

import pytest

from agent_rooms.core.errors import Refusal
from agent_rooms.core.times import SECOND
from agent_rooms.core.work.brakes import Chain, RateLimit, brake_at
from tests.support import message


class Talk:
    """Agents that all hear every room, on a clock that the test moves."""

    def __init__(self):
        self.chains = {name: Chain(name) for name in "abcd"}
        self.now = 0

    def send(self, sender, to="", room="general", after=1, replied=None):
        self.now += after * SECOND
        depth = self.chains[sender].depth(room, mentions=bool(to), replied=replied, now=self.now)
        brake = brake_at(depth, close_from=15, stop_from=50)
        sent = message(sender, room=room, at=self.now, depth=depth, brake=brake, mentions=tuple(to))
        for name, chain in self.chains.items():
            (chain.sent if name == sender else chain.hear)(sent, self.now)
        return sent

    def loop(self, steps, **how):
        return [self.send(*step, **how) for step in itertools.islice(itertools.cycle(steps), 51)]


def test_a_slow_cycle_across_rooms_is_warned_at_15_and_stopped_at_50():
    sent = Talk().loop([("a", "b", "x"), ("b", "c", "y"), ("c", "a", "z")], after=90)
    assert [m.depth for m in sent] == list(range(51))
    assert [m.brake for m in sent] == [None] * 15 + ["close"] * 35 + ["stop"]


def test_two_sends_a_turn_still_climb():
    sent = Talk().loop([("a", "b"), ("a", "b"), ("b", "a"), ("b", "a")])
    assert [m.depth for m in sent[:6]] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("steps", [[("a", ""), ("b", "")], [("a", "b"), ("b", "")]])
def test_leaving_out_mentions_does_not_evade(steps):
    assert Talk().loop(steps)[-1].brake == "stop"


def test_delegating_five_minute_jobs_all_night_is_never_braked():
    talk = Talk()
    for _ in range(40):
        assert talk.send("a", "b").depth <= 1
        assert talk.send("b", "a", after=300).depth == 0


@pytest.mark.parametrize("loop", [[("a", "b"), ("b", "a")], [("a", ""), ("b", "")]])
def test_a_stop_leaves_bystanders_alone_and_holds_the_loop(loop):
    talk = Talk()
    assert talk.loop(loop)[-1].brake == "stop"
    assert talk.send(*loop[1]).brake == "stop"
    assert [talk.send("c").depth, talk.send("d", "c").depth, talk.send("c", "d").depth] == [0, 0, 1]


def test_a_reply_raises_the_depth_and_never_lowers_it():
    talk = Talk()
    sent = talk.loop([("a", "b"), ("b", "a")])
    assert talk.send("c", "a", replied=sent[20]).depth == 21
    assert talk.send("b", "a", replied=sent[0]).depth == 51


def test_after_a_lift_even_a_reply_to_the_stopped_message_starts_afresh():
    talk = Talk()
    stopped = talk.loop([("a", "b"), ("b", "a")])[-1]
    talk.chains["b"].lift("general", stopped.at)
    assert talk.send("b", "a", replied=stopped).depth == 0


def test_the_rate_limit_slides_and_says_when_it_frees():
    limit = RateLimit(2)
    limit.take(0)
    limit.take(30)
    with pytest.raises(Refusal, match="again in 15 s"):
        limit.take(45)
    limit.take(60)
    with pytest.raises(Refusal, match="again in 29 s"):
        limit.take(61)
