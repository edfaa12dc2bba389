import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.disk import why_unavailable
from tests.chaos.verdict import Copy, Life, Record, Send, judge


def chaos(shell, *options):
    return subprocess.run(
        [sys.executable, "-m", "tests.chaos", *options],
        cwd=Path(__file__).parents[2],
        env=shell.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.stress
def test_a_short_chaos_run(shell):
    faults = ["--kills=5", "--stops=6", "--stalls=2", "--resets=3", "--messages=1000"]
    done = chaos(shell, "--only=faults", *faults)
    assert done.returncode == 0, done.stdout


@pytest.mark.stress
def test_a_short_run_of_the_last_step(shell):
    done = chaos(shell, "--only=last-step", "--restarts=1", "--steps=8")
    assert done.returncode == 0, done.stdout


@pytest.mark.stress
def test_the_check_of_the_last_step_finds_a_mention_that_was_taken_and_not_shown(shell):
    done = chaos(shell, "--only=last-step", "--restarts=0", "--steps=2", "--without=showing")
    assert done.returncode == 1, done.stdout
    assert re.search("neither shown nor unread: [1-9]", done.stdout)


@pytest.mark.stress
def test_a_short_run_of_a_team(shell):
    done = chaos(shell, "--teams=1", "--agents=3", "--rounds=1", "--moves=6")
    assert done.returncode == 0, done.stdout
    assert re.search("reminders: [1-9]", done.stdout)


@pytest.mark.stress
def test_the_check_of_a_team_finds_a_second_reminder(shell):
    done = chaos(shell, "--teams=1", "--agents=3", "--rounds=1", "--moves=0", "--without=memory")
    assert done.returncode == 1, done.stdout
    assert "a second reminder about agent0 and task 1" in done.stdout


@pytest.fixture
def loop_devices():
    if reason := why_unavailable():
        pytest.skip(reason)


@pytest.mark.stress
def test_a_power_cut_under_load_and_one_straight_after_a_send(shell, loop_devices):
    done = chaos(shell, "--only=power-cuts", "--agents=3", "--cuts=2")
    assert done.returncode == 0, done.stdout
    assert re.search(r"\bcuts: 2,", done.stdout)


@pytest.mark.stress
def test_the_check_of_a_power_cut_finds_messages_that_were_not_synced(shell, loop_devices):
    done = chaos(shell, "--only=power-cuts", "--agents=3", "--cuts=1", "--without=sync")
    assert done.returncode == 1, done.stdout
    assert re.search("messages lost: [1-9]", done.stdout)


@pytest.mark.parametrize(
    ("stored", "pushed", "survived", "fault"),
    [
        ("abc", "abc", True, None),
        ("abc", "a", False, None),
        ("abc", "ab", True, "lost"),
        ("abc", "ac", False, "lost"),
        ("abc", "abbc", True, "repeated"),
        ("abc", "acb", True, "reordered"),
        ("ab", "abc", True, "unstored"),
        ("abcb", "abc", True, "stored twice"),
    ],
)
def test_the_checker_finds_each_fault(stored, pushed, survived, fault):
    record = Record({text: Send("room", "sender", 1, acknowledged=True) for text in "abc"})
    for at, text in enumerate(stored):
        record.files[text].append(Copy(at, None))
    record.lives.append(Life("member", 0, [(text, 2) for text in pushed], survived))
    assert list(+judge(record)[0]) == ([fault] if fault else [])


@pytest.mark.parametrize(("reset", "lost"), [(3, 0), (9, 1)])
def test_a_reset_excuses_a_loss_only_if_the_member_was_still_behind(reset, lost):
    record = Record({text: Send("room", "sender", 1, acknowledged=True) for text in "ab"})
    record.files |= {"a": [Copy(1, reset)], "b": [Copy(2, reset)]}
    record.lives.append(Life("member", 0, [("b", 5)], True))
    assert judge(record)[0]["lost"] == lost
