"""How `alert_command` is run."""

import os
import shutil

import pytest

from agent_rooms.alerts import command, review
from agent_rooms.client import sending
from agent_rooms.core.messages.message import Draft
from agent_rooms.queries import needs
from agent_rooms.store.base import Base
from tests.alerts.desktop import RECORD
from tests.cli.test_person import Desk
from tests.support import WATCHDOG

SLEEP = shutil.which("sleep")


def send(base, sender="a", **fields):
    return review.review(base, stored=Desk(base).say(sender, "human", **fields))


def test_an_alert_is_inert_and_uses_its_own_top_folders_command(desktop):
    os.environ["CLAUDE_CODE_MESSAGING_SOCKET"] = str(desktop.base.path / "nothing")
    space = Base(desktop.base.path / "spaces" / "shop")
    assert send(space, sender="-u", text='--help $(id) "\x00\x1b[2J\nx')
    _, title, body, environment = desktop.next()
    assert title == "agent-rooms: -u needs you"
    assert body == r'[#general 1] -u: --help $(id) "\x00\x1b[2J x'
    assert "HOME=" in environment
    assert "CLAUDE_CODE_MESSAGING" not in environment


@pytest.mark.parametrize(
    "line",
    ["", "alert_command = ['HOME/absent']", "alert_command = ['HOME/bad']", "alert_command = ["],
)
def test_nobody_is_said_to_be_alerted_if_the_command_cannot_start(desktop, home, line):
    (home / "bad").write_text("#!/no/such/interpreter\n")
    (home / "bad").chmod(0o700)
    desktop.configure(line.replace("HOME", str(home)))
    assert [send(desktop.base), send(desktop.base)] == [False] * 2
    assert not list(desktop.base.path.glob("alerts/*"))


def test_a_burst_is_merged_and_none_of_it_is_dropped(desktop):
    desktop.runs(f"{RECORD}; exec {SLEEP} {WATCHDOG}")
    send(desktop.base, text="first")
    first = desktop.next()
    assert {send(desktop.base, text=f"<{number}>") for number in range(30)} == {True}
    os.kill(int(first[0]), 15)
    pid, title, body, _ = desktop.next()
    os.kill(int(pid), 15)
    assert title == "agent-rooms: 30 messages need you"
    assert body.splitlines()[9:] == ["[#general 11] a: <9>", "And 20 more. Run: agent-rooms inbox"]


def test_a_command_that_hangs_is_ended_with_its_children(desktop, monkeypatch):
    monkeypatch.setattr(command, "DEADLINE", 0.5)
    held = desktop.pipe.with_name("held")
    os.mkfifo(held)
    desktop.runs(f"{SLEEP} {10 * WATCHDOG} > {held} & wait")
    assert send(desktop.base)
    assert held.read_bytes() == b""  # It ends when its last writer does.
    assert "has been ended" in desktop.base.log.read_text()


async def test_a_send_alerts_the_person(desktop, world):
    async with world.hub_client() as link:
        report = await sending.send(
            link, Draft(sender="script", kind="script", room="ci", text="@human red")
        )
    assert [outcome.delivery for outcome in report.outcomes] == ["alerted"]
    assert desktop.next()[2] == "[#ci 1] script: @human red"


async def test_so_does_a_line_on_the_socket(desktop, world):
    await world.agent("a")
    await world.raw().ask("say ci @human red")
    assert desktop.next()[2] == "[#ci 1] script: @human red"


async def test_a_holder_that_stays_silent_on_the_persons_task_is_in_their_inbox(world):
    api = await world.agent("api")
    await world.person("@api build it", task="new")
    await api.push_with("build it")
    for _ in range(2):
        await api.hook("Stop")
    (row,) = needs.needs(world.base)
    assert (row.kind, row.sender, row.seq, row.why) == ("abandoned", "api", 1, "idle")
