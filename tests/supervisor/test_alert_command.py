"""How `alert_command` is run."""

import os
import re
import shutil

import pytest
import trio

from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.supervisor import alert_command, inbox
from tests.supervisor.desktop import RECORD
from tests.support import WATCHDOG
from tests.support.network import until
from tests.support.turns import begin_turn, stall, tick

SLEEP = shutil.which("sleep")


async def ask(world, text="ship it?"):
    async with world.hub_client() as link:
        return await sending.send(link, Draft(room="ci", text=f"@human {text}"))


def test_an_alert_is_inert_and_gets_no_secret_of_whoever_started_the_supervisor(desktop, shell):
    secrets = {
        "CLAUDE_CODE_MESSAGING_TOKEN": "s3cret",
        "API_KEY": "s3cret",
        "AGENT_ROOMS_TOKEN": "s3cret",
    }
    text = '@human --help $(id) "\x1b[2J\nx'
    how = {"AGENT_ROOMS_SPACE": "shop", "DISPLAY": ":7", **secrets}
    assert shell.run("send", "--as=-u", "general", text, **how).returncode == 0
    _, title, body, environment = desktop.next()
    assert title == "agent-rooms: -u needs you (in shop)"
    assert body == r'[#general 1] -u: @human --help $(id) "\x1b[2J x'
    assert ("DISPLAY=:7" in environment, "s3cret" in environment) == (True, False)


@pytest.mark.parametrize("words", ["'HOME/absent'", "'HOME/bad'", "'false'"])
async def test_an_alert_whose_command_fails_is_raised_again(desktop, world, home, words):
    (home / "bad").write_text("#!/no/such/interpreter\n")
    (home / "bad").chmod(0o700)
    desktop.configure(f"alert_command = [{words.replace('HOME', str(home))}]")
    assert [outcome.in_inbox for outcome in (await ask(world)).outcomes] == [True]
    assert await desktop.is_silent()
    desktop.runs(RECORD)
    await tick()
    assert (await desktop.alert())[1] == "[#ci 1] script: @human ship it?"
    await tick(seconds=600)
    assert await desktop.is_silent()


async def test_doctor_warns_of_a_failed_alert_until_a_test_alert_works(desktop, world, shell):
    async def doctor(*options):
        done = await trio.to_thread.run_sync(shell.run, "doctor", *options)
        return next(line for line in done.stdout.splitlines() if " alerts " in line), done.stderr

    desktop.runs("echo no such topic >&2; exit 7")
    await ask(world)
    assert await desktop.is_silent()
    assert re.match("warn .* failed .* sh ended with status 7", (await doctor())[0])
    line, errors = await doctor("--alert")
    assert line.startswith("fail") and "no such topic" in errors
    desktop.runs(RECORD)
    assert (await doctor("--alert"))[0].startswith("ok")
    assert "agent-rooms: Alerts work" in [desktop.next()[1] for _ in iter(desktop.has_an_alert, 0)]
    assert (await doctor())[0].startswith("ok")


async def test_a_typo_in_another_setting_does_not_turn_the_alerts_off(desktop, world):
    with (world.base.path / "config.toml").open("a") as config:
        config.write('\nhung_afer = "1h"')
    await ask(world)
    assert (await desktop.alert())[1] == "[#ci 1] script: @human ship it?"


async def test_a_burst_is_merged_and_none_of_it_is_dropped(desktop, world):
    go = world.home / "go"
    desktop.runs(f"{RECORD}; until [ -e {go} ]; do {SLEEP} 0.02; done")
    await ask(world, "first")
    await until(desktop.has_an_alert)
    desktop.next()
    for number in range(30):
        await ask(world, f"<{number}>")
    go.touch()
    title, body = await desktop.alert()
    assert title == "30 messages need you"
    assert body.splitlines()[9:] == [
        "[#ci 11] script (question): @human <9>",
        "And 20 more. Run: agent-rooms inbox",
    ]


async def test_a_command_that_hangs_is_ended_with_its_children(desktop, world, monkeypatch, caplog):
    monkeypatch.setattr(alert_command, "DEADLINE", 0.5)
    os.mkfifo(held := desktop.pipe.with_name("held"))
    desktop.runs(f"{SLEEP} {10 * WATCHDOG} > {held} & wait")
    await ask(world)
    assert await trio.Path(held).read_bytes() == b""  # It ends when its last writer does.
    await until(lambda: "an alert failed" in caplog.text)  # It is logged after the kill.
    assert "has been ended" in caplog.text


async def test_a_line_on_the_socket_alerts_too(desktop, world):
    await world.agent("a")
    await world.raw().ask("say ci @human red")
    assert (await desktop.alert())[1] == "[#ci 1] script: @human red"


async def test_a_holder_that_stays_silent_on_the_users_task_is_in_their_inbox(world):
    api = await world.agent("api")
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api)
    (row,) = inbox.inbox_items(world.base)
    assert (row.kind, row.sender, row.seq, row.why) == ("abandoned", "api", 1, "idle")
