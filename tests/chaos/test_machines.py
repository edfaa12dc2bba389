"""The chaos run of several machines, and that its checker can fail."""

import pytest

from tests.chaos.crossing import everyone_is_heard, judge, longest_gap
from tests.chaos.machines_command import main

GOOD = ["a/1", "b/1", "a/2"]


def files(texts, replies):
    parents = {"a/2": replies}
    return [{"seq": n, "text": t, "reply_to": parents.get(t)} for n, t in enumerate(texts, 1)]


@pytest.mark.parametrize(
    ("on_b", "replies", "fault"),
    [
        (["b/1", "a/1", "a/2"], 1, None),
        (["a/1", "b/1"], None, "lost"),
        ([*GOOD, "a/1"], 2, "repeated"),
        (["b/1", "a/2", "a/1"], 1, "reordered"),
        ([*GOOD, "a gap"], 2, "foreign"),
        (["b/1", "a/1", "a/2"], 2, "wrong parent"),
    ],
)
@pytest.mark.stress
def test_the_checker_names_each_fault(on_b, replies, fault):
    faults = judge(set(GOOD), {"a": files(GOOD, 2), "b": files(on_b, replies)})
    assert +faults == ({fault: 1} if fault else {})


@pytest.mark.stress
def test_the_checker_misses_an_acknowledged_message_that_nobody_has():
    assert +judge({"a/9"}, {"a": [], "b": []}) == {"unstored": 1}


@pytest.mark.stress
def test_the_longest_gap_is_that_of_the_slowest_message_to_the_slowest_machine():
    def stored(*seconds):
        return [{"text": t, "at": s * 10**6} for t, s in zip(GOOD, seconds, strict=True)]

    assert longest_gap({"a": stored(1, 3, 4), "b": stored(2, 2, 5), "c": stored(2, 9, 10)}) == 7


@pytest.mark.parametrize(
    ("on_b", "heard"), [(["b/1", "a/2"], True), (["b/1"], False), (["a/1", "b/2"], False)]
)
@pytest.mark.stress
def test_messages_must_cross_in_every_direction(on_b, heard):
    assert everyone_is_heard({"a": files(GOOD, None), "b": files(on_b, None)}) == heard


@pytest.mark.stress
def test_a_short_run_of_real_sessions_passes(needs_server):
    short = "--agents 1 --messages 200 --pause 0.01 --bridges 1 --hubs 1 --servers 1 --cuts 0"
    assert main(2, [*short.split(), "--streams", "1", "--removals", "0", "--only", "server"]) == 0


@pytest.mark.stress
def test_removals_while_a_link_is_down_lose_nothing(needs_server):
    short = "--agents 1 --messages 50 --bridges 0 --hubs 0 --servers 0 --cuts 0 --streams 0"
    assert main(2, [*short.split(), "--removals", "3", "--only", "server"]) == 0
