"""`attach` and `down`, and the commands that rows and listings give for an agent."""

import os
import shlex
import subprocess

import pytest

from agent_rooms.session import agent_records
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.team import started
from tests.session.test_sessions import in_session
from tests.support import SCRIPT


def by_hand(desk, name):
    """Start an agent as a person would in a tmux of their own, and return its pane."""
    command = ("env", f"AGENT_ROOMS_NAME={name}", "claude")
    pane = desk.program("tmux", "new-session", "-d", "-P", "-F", "#{pane_id}", *command).strip()
    desk.until_held(name)
    return pane


def at_a_terminal(desk, typed, *arguments):
    ours, terminal = os.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(terminal):
        keyboard.write(typed)
        how = {"env": desk.shell.environment(**desk.variables), "cwd": desk.shop}
        return subprocess.run([SCRIPT, *arguments], stdin=terminal, stderr=terminal, **how)


def test_attach_finds_a_pane_whoever_started_it_and_down_ends_only_ours(desk):
    pane = by_hand(desk, "mine")
    desk.run("start", "api")
    way = desk.run("attach", "@mine", "--dry-run")
    assert shlex.split(way)[3:] == ["attach-session", "-t", pane]
    done = desk.attempt("attach", "mine")
    assert (done.returncode, done.stdout, "no terminal" in done.stderr) == (1, way, True)
    assert "was not launched by start or up" in desk.refusal("down", "api", "mine")
    assert "Did you mean api?" in desk.refusal("down", "apu")
    assert desk.run("down", cwd=desk.repository("blog")).startswith("No agent")
    assert "kill-pane" in desk.run("down", "--dry-run")
    assert desk.live() == ["api", "mine"]
    desk.run("down")
    assert desk.live() == ["mine"]
    assert "agent-rooms start api" in desk.refusal("attach", "api")
    assert [a["command"] for a in desk.rows("who")] == [
        "agent-rooms start api",
        "agent-rooms attach mine",
    ]


def test_attach_moves_the_users_own_client(desk):
    desk.run("start", "api")
    desk.run("start", "web")
    ours, terminal = os.openpty()
    how = {"env": desk.shell.environment(**desk.variables, TERM="xterm"), "start_new_session": True}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with (
        open(ours, "rb", buffering=0) as screen,
        open(terminal),
        subprocess.Popen([SCRIPT, "attach", "web"], **how, **streams),
    ):
        shown = b""
        while b"web*" not in shown:
            shown += screen.read(4096)
        tmux = desk.program("tmux", "display-message", "-p", "#{socket_path},#{pid},0").strip()
        desk.run("attach", "api", TMUX=tmux)
        while b"api*" not in shown:
            shown += screen.read(4096)
        desk.program("tmux", "kill-server")


async def test_an_agent_that_only_inherited_a_pane_is_not_taken_to_be_in_it(desk, world):
    pane = by_hand(desk, "mine")
    tmux = desk.program("tmux", "display-message", "-p", "#{socket_path},#{pid},0").strip()
    await world.server("api", TMUX=tmux, TMUX_PANE=pane)
    assert f"not known to be in tmux. It runs in {desk.home}" in desk.refusal("attach", "api")


def test_down_leaves_a_pane_that_now_runs_something_else(desk):
    desk.run("start", "api")
    desk.program("tmux", "respawn-pane", "-k", "-t", "%0", "sleep", "600")
    assert desk.run("down").startswith("No agent")
    assert desk.windows() == ["api"]


def test_down_leaves_a_pane_that_has_the_same_id_and_pid_as_ours_had(desk):
    desk.run("start", "api")
    desk.program("tmux", "set-option", "-p", "-u", "-t", "%0", "@agent-rooms")
    assert desk.run("down").startswith("No agent")
    assert desk.live() == ["api"]


def test_down_asks_at_a_terminal_if_one_is_working(desk):
    (desk.home / "working").touch()
    desk.run("start", "api")
    assert (at_a_terminal(desk, b"n\n", "down").returncode, desk.live()) == (1, ["api"])
    assert (at_a_terminal(desk, b"y\n", "down").returncode, desk.live()) == (0, [])


async def test_the_latest_conversation_is_the_one_to_bring_back(world):
    api = await world.session("claude-code", in_session("first"))
    await api.call("register_name", name="api")
    for session in ("second", "first"):
        await api.hook("UserPromptSubmit", session=session, text="go on")
        assert agent_records.read(world.base, "api").origin.conversation == session


async def test_a_blocked_agents_row_leads_to_its_terminal(world):
    api = await world.agent("api")
    await api.hook("PermissionRequest")
    assert [row.command for row in inbox_items(world.base)] == ["agent-rooms attach api"]


@pytest.mark.stress
def test_down_from_an_agents_own_pane_ends_that_agent_last(desk):
    desk.run("start", "api")
    desk.run("start", "web")
    pane = started.read(desk.base, "api").pane
    said = desk.run("down", TMUX=f"{pane.socket},1,0", TMUX_PANE=pane.id)
    assert said == "Ended web.\nEnded api.\n"
