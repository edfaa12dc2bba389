"""What happens after a started agent's host crashes."""

import os
import signal
from contextlib import suppress

import psutil
import pytest
from attrs import evolve

from agent_rooms.common.awake_time import AwakeTime, Jump
from agent_rooms.common.times import HOUR, MINUTE
from agent_rooms.session import agent_records
from agent_rooms.session.liveness import start_of
from agent_rooms.team import in_pane, started
from agent_rooms.team.pending_work import pending_work
from agent_rooms.team.restart_limits import Restart, limit_reached, with_restart

TASK = {"general/1": "task 1 in #general"}


def kill(desk, number=signal.SIGKILL):
    os.kill(desk.launches()[-1]["pid"], number)


def until_back(desk, launches, name="api"):
    def is_back():
        servers = psutil.Process(desk.launches()[-1]["pid"]).children()
        return agent_records.read(desk.base, name).pid in [server.pid for server in servers]

    desk.until(lambda: len(desk.launches()) == launches and is_back())


def until_closed(desk):
    desk.until(lambda: not desk.windows())
    return started.read(desk.base, "api")


def until_shown(desk, text):
    desk.until(lambda: text in desk.program("tmux", "capture-pane", "-p"))


def test_only_an_exit_that_nobody_asked_for_is_a_crash():
    assert not any(map(in_pane.is_crash, (0, 129, 130, 143, -1, -2, -15)))
    assert all(map(in_pane.is_crash, (1, 2, 15, 127, 137, -3, -6, -9, -11)))


def test_three_restarts_in_ten_waking_minutes_are_the_limit():
    history = [Restart(HOUR + n * MINUTE) for n in range(3)]
    assert not limit_reached(history[:2], TASK, AwakeTime(HOUR + 3 * MINUTE))
    assert "3 times in 10 minutes" in limit_reached(history, TASK, AwakeTime(HOUR + 9 * MINUTE))
    assert not limit_reached(history, TASK, AwakeTime(HOUR + 11 * MINUTE))
    slept = AwakeTime(9 * HOUR + 5 * MINUTE, jumps=(Jump(9 * HOUR + 4 * MINUTE, 8 * HOUR),))
    assert limit_reached(history, TASK, slept)


def test_ten_restarts_are_the_limit_for_one_task_and_do_not_count_against_the_next():
    history = ()
    for hour in range(10):
        assert not limit_reached(history, TASK, AwakeTime(hour * HOUR))
        history = with_restart(history, TASK, AwakeTime(hour * HOUR))
    later, other = AwakeTime(20 * HOUR), {"general/2": "task 2"}
    assert "10 times during task 1 in #general" in limit_reached(history, TASK | other, later)
    assert not limit_reached(history, other, later)
    assert len(with_restart(history, other, later)) == 1


async def test_a_lead_has_work_until_it_has_been_given_its_last_result(world):
    lead, api = await world.agent("lead"), await world.agent("api")

    def rooms(name):
        return pending_work(world.base, agent_records.read(world.base, name)).rooms

    assert not rooms("lead")
    await lead.call("send_message", room="general", text="@api build it", task="new")
    assert rooms("lead") == rooms("api") == {"general"}
    await lead.stop()
    await api.call("send_message", room="general", text="built", task="done", reply_to=1)
    assert (rooms("lead"), rooms("api")) == ({"general"}, set())
    lead = await world.agent("lead")
    await lead.stop()
    assert not rooms("lead")


def test_a_holder_comes_back_with_its_conversation_environment_and_a_clean_terminal(desk):
    desk.run("start", "api", "--task", "build it", "--", "--model", "sonnet", API_KEY="key")
    agent = agent_records.read(desk.base, "api")
    terminal = desk.program("tmux", "display-message", "-p", "#{pane_tty}").strip()
    with open(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), "w") as screen:
        screen.write("\033[?1049h\033[?1000h")
    desk.program("env", "PATH=/bin:/usr/bin", "sh", "-c", 'stty raw -echo <"$0"', terminal)
    kill(desk)
    until_back(desk, 2)
    again = desk.launches()[1]
    assert again["arguments"] == ["--resume", agent.origin.conversation, "--model", "sonnet"]
    assert (again["environment"]["API_KEY"], again["folder"]) == ("key", str(desk.shop))
    modes = desk.program("tmux", "display-message", "-p", "#{alternate_on}#{mouse_any_flag}")
    assert (modes, again["echoes"], start_of(agent.pid)) == ("00\n", True, None)
    record = started.read(desk.base, "api")
    assert record.crashed_at and len(record.restarts) == 1 and not record.not_restarted

    desk.program("tmux", "send-keys", "C-z")
    desk.program("tmux", "send-keys", "C-c")
    assert until_closed(desk) == record
    assert len(desk.launches()) == 2


@pytest.mark.stress
def test_an_agent_with_no_work_is_not_restarted(desk):
    desk.run("start", "api")
    kill(desk)
    record = until_closed(desk)
    assert record.crashed_at and not record.not_restarted and len(desk.launches()) == 1


@pytest.mark.stress
def test_the_fourth_crash_is_listed_and_up_starts_afresh(desk):
    desk.run("start", "api", "--task", "build it")
    for launches in (2, 3, 4):
        kill(desk)
        until_back(desk, launches)
    kill(desk)
    said = until_closed(desk).not_restarted
    assert "claude was killed by SIGKILL. It has been restarted 3 times in 10 minutes." in said
    desk.run("up")
    record = started.read(desk.base, "api")
    assert (record.restarts, record.not_restarted) == ((), "")


@pytest.mark.stress
def test_a_failed_resume_is_listed_and_no_new_conversation_is_begun(desk):
    desk.run("start", "api", "--task", "build it")
    next(desk.home.glob("conversation-*")).unlink()
    kill(desk)
    said = until_closed(desk).not_restarted
    assert "exited with status 1" in said and "No conversation found" in said
    assert len(desk.launches()) == 2


@pytest.mark.stress
def test_a_restarted_host_is_listed_for_as_long_as_it_waits_at_a_dialog(desk):
    desk.run("start", "api", "--task", "build it")
    (desk.home / "trust").touch()
    kill(desk)
    desk.until(lambda: "Do you trust" in started.read(desk.base, "api").not_restarted)
    assert [row["command"] for row in desk.rows("inbox")] == ["agent-rooms attach api"]
    desk.program("tmux", "send-keys", "Enter")
    desk.until(lambda: not started.read(desk.base, "api").not_restarted)


@pytest.mark.stress
@pytest.mark.parametrize("meanwhile", ["nothing", "cleared", "cancelled", "taken", "down"])
def test_a_restart_waits_for_the_pause_and_is_then_decided_again(desk, meanwhile):
    desk.run("start", "api", "--task", "build it")
    desk.run("pause", "general")
    kill(desk)
    until_shown(desk, "Waiting until `agent-rooms resume`")
    if meanwhile == "cleared":
        (desk.home / "conversation-later").touch()
        agent = agent_records.read(desk.base, "api")
        origin = evolve(agent.origin, conversation="later")
        agent_records.write(desk.base, evolve(agent, origin=origin))
    elif meanwhile == "cancelled":
        desk.run("send", "general", "--task", "dropped", "--reply-to", "1", "no need")
    elif meanwhile == "taken":
        desk.program("tmux", "new-window", "-n", "other", "env", "AGENT_ROOMS_NAME=api",
                     f"AGENT_ROOMS_DIR={desk.base.path}", "claude")  # fmt: skip
        until_back(desk, 2)
    elif meanwhile == "down":
        assert desk.run("down") == "Ended api.\n"
    before = len(desk.launches())
    desk.run("resume")
    if meanwhile in ("nothing", "cleared"):
        until_back(desk, 2)
        assert (desk.launches()[1]["arguments"][1] == "later") == (meanwhile == "cleared")
    else:
        desk.until(lambda: "api" not in desk.windows())
        assert len(desk.launches()) == before
        assert not started.read(desk.base, "api").not_restarted


@pytest.mark.stress
@pytest.mark.parametrize(("host", "flag"), [("codex", "resume"), ("gemini", "--resume")])
def test_other_hosts_come_back_even_if_a_daemon_has_kept_the_name(desk, host, flag):
    desk.run("start", "api", "--host", host, "--task", "build it")
    (conversation,) = (path.name.partition("-")[2] for path in desk.home.glob("conversation-*"))
    kill(desk)
    desk.until(lambda: len(desk.launches()) == 2)
    assert desk.launches()[1]["arguments"][:2] == [flag, conversation]
    if host == "codex":
        desk.until(lambda: len(list(desk.home.glob("daemon-*"))) == 2)
        kill(desk)
        desk.until(lambda: len(list(desk.home.glob("daemon-*"))) == 3)


@pytest.mark.stress
@pytest.mark.parametrize(("command", "said"), [("up", "with its conversation"), ("down", "Ended")])
def test_a_name_that_only_a_daemon_holds_after_a_crash_is_taken_back(desk, command, said):
    desk.run("start", "api", "--host", "codex")
    server = agent_records.read(desk.base, "api").pid
    kill(desk)
    until_closed(desk)
    assert desk.live() == ["api"]
    assert said in desk.run(command, "api")
    if command == "up":
        assert desk.windows() == ["api"] and agent_records.read(desk.base, "api").pid != server
    else:
        assert desk.live() == []


@pytest.mark.stress
def test_an_agent_comes_back_on_a_full_disk(desk, small_disk):
    desk.run("start", "api", "--task", "build it")
    with suppress(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    kill(desk)
    until_back(desk, 2)
