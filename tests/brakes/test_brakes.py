import itertools

import pytest

from agent_rooms.brakes.chains import Chain, RateLimit, brake_at
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import SECOND
from tests.support import message


class Talk:
    """Agents that all hear every room, on a clock that the test moves."""

    def __init__(self):
        self.chains = {name: Chain(name) for name in "abcd"}
        self.now = 0

    def send(self, sender, to="", room="general", after=1, replied=None, step=None):
        self.now += after * SECOND
        depth, length = self.chains[sender].counts(
            room, mentions=bool(to), replied=replied, step=step, now=self.now
        )
        sent = message(
            sender,
            room=room,
            at=self.now,
            depth=depth,
            brake=brake_at(depth, length, close_from=15, stop_from=50),
            mentions=tuple(to),
            extra={"task": step, "chain": length},
        )
        for name, chain in self.chains.items():
            (chain.sent if name == sender else chain.hear)(sent, self.now)
        return sent

    def loop(self, steps, times=51, **how):
        steps = itertools.islice(itertools.cycle(steps), times)
        return [self.send(*step, **how) for step in steps]

    def finish_tasks(self, count):
        sent = []
        for _ in range(count):
            task = self.send("a", "b", step="new")
            sent += [task, self.send("b", "a", replied=task, step="done")]
        return sent

    def notify(self, name):
        self.now += 30 * SECOND
        notice = message(
            "script", at=self.now, kind="script", mentions=(name,), extra={"notice": "left"}
        )
        self.chains[name].hear(notice, self.now)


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


def test_sixty_finished_tasks_in_a_row_meet_no_brake():
    assert {m.brake for m in Talk().finish_tasks(60)} == {None}


def test_a_dropped_task_is_not_progress():
    talk = Talk()
    for _ in range(26):
        task = talk.send("a", "b", step="new")
        dropped = talk.send("b", "a", replied=task, step="dropped")
    assert dropped.brake == "stop"


def test_a_loop_through_finished_tasks_is_stopped_at_ten_times_the_depth():
    assert [m.brake for m in Talk().finish_tasks(251)] == [None] * 500 + ["stop"] * 2


def test_a_loop_too_slow_to_gain_depth_is_stopped_too():
    sent = Talk().loop([("a", "b"), ("b", "a")], times=501, after=185)
    assert [m.brake for m in sent] == [None] * 500 + ["stop"]


def test_handing_a_task_to_a_dead_holder_after_each_notice_is_stopped():
    talk, brakes = Talk(), []
    for _ in range(501):
        brakes.append(talk.send("a", "b", step="new").brake)
        talk.notify("a")
    assert brakes == [None] * 500 + ["stop"]


@pytest.mark.parametrize("how", ["writes in the room", "types at its terminal"])
def test_the_user_resets_the_second_count(how):
    talk = Talk()
    stopped = talk.finish_tasks(251)[-1]
    if how == "writes in the room":
        talk.chains["a"].lift("general", talk.now)
    else:
        talk.chains["a"].prompted(talk.now)
    sent = talk.send("a", "b", replied=stopped)
    assert (sent.chain_length, sent.brake) == (0, None)


def test_turning_the_stop_off_turns_off_both_counts():
    assert brake_at(9_999, 9_999, close_from=15, stop_from=0) == "close"


def test_the_rate_limit_slides_and_says_when_it_frees():
    limit = RateLimit(2)
    limit.take(0)
    limit.take(30)
    with pytest.raises(UserError, match="again in 15 s"):
        limit.take(45)
    limit.take(60)
    with pytest.raises(UserError, match="again in 29 s"):
        limit.take(61)


def test_tasks_and_steps_share_an_allowance_of_six_times_that_of_talk():
    limit = RateLimit(1)
    for step in ["new", "taken", "assign"] * 2:
        limit.take(0, step)
    with pytest.raises(UserError, match="6 tasks a minute"):
        limit.take(0, "new")
    limit.take(0)
    with pytest.raises(UserError, match=r"1 messages? a minute"):
        limit.take(0)


@pytest.mark.parametrize("step", ["done", "dropped"])
def test_a_step_that_ends_a_task_is_never_refused_and_uses_no_allowance(step):
    limit = RateLimit(1)
    for other in [None, *["new"] * 6]:
        limit.take(0, step)
        limit.take(0, other)
    limit.take(0, step)
    limit.refund(step)
    with pytest.raises(UserError):
        limit.take(0, "new")


def test_a_failed_send_is_given_back_to_its_own_allowance():
    limit = RateLimit(1)
    for step in [None, *["new"] * 6]:
        limit.take(0, step)
    limit.refund("new")
    limit.take(0, "new")
    with pytest.raises(UserError):
        limit.take(0)
