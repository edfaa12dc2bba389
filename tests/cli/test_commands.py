import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import trio

from agent_rooms.common.times import DAY
from tests.support import SCRIPT
from tests.support.rig import fill_room

HOSTILE = "\x1b[2J\x1b]0;title\x07\rover\x9b1m [/bold] Vec<String> in __init__.py\n```\n# <b>x</b>"


def objects(done):
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


def in_terminal(shell, *arguments, **environment):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = shell.environment(TERM="xterm-256color", **environment)
    with open(ours, "rb", buffering=0) as screen:
        process = subprocess.Popen([SCRIPT, *arguments], env=environment, **streams)
        os.close(theirs)
        output = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := screen.read(65536):
                output += chunk
    assert process.wait() == 0, output
    return output.decode()


def test_sending_and_reading_need_no_hub(shell):
    assert objects(shell.run("status", "--json"))[0]["hub"]["state"] == "none"
    assert not shell.base.path.exists()
    assert "as seq 1" in shell.run("send", "#CI", "tests", "fail").stdout
    shell.run("send", "ci", "-", "--as", "Nightly", stdin="\ufeffmigração\n  two\n".encode())
    shell.run("send", "ci", "--- FAIL: the login test")
    stored = objects(shell.run("history", "ci", "--json"))
    assert [(m["from"], m["kind"], m["text"]) for m in stored] == [
        ("script", "script", "tests fail"),
        ("nightly", "script", "migração\n  two"),
        ("script", "script", "--- FAIL: the login test"),
    ]
    assert objects(shell.run("export", "ci", "--format", "jsonl")) == stored == shell.files("ci")
    assert objects(shell.run("search", "MIGRACAO", "--json")) == stored[1:2]
    assert objects(shell.run("history", "ci", "-n", "1", "--before", "2", "--json")) == stored[:1]
    assert objects(shell.run("rooms", "--json"))[0]["last_seq"] == 3


def test_the_sender_is_human_only_at_a_terminal_that_no_agent_drives(shell):
    in_terminal(shell, "send", "r", "typed in an IDE", CLAUDECODE="1")
    in_terminal(shell, "send", "r", "run by an agent", CLAUDE_CODE_CHILD_SESSION="1")
    assert [(m["from"], m["kind"]) for m in shell.files("r")] == [("human",) * 2, ("script",) * 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("history genral", "no room #genral. Did you mean #general?"),
        ("tail nowhere", "no room #nowhere"),
        ("pause nowhere", "no room #nowhere"),
        ("export ../x", "not a valid room"),
        ("send general", "Missing argument"),
        ("send general hi --wiat 5", "No such option: --wiat"),
        ("send general hi --as human", "reserved"),
        ("send @nobody hi", "no agent @nobody"),
        ("send general -", "32,000"),
        ("search absent", "No message matches"),
        ("prune --older-than 30", "as in 30d"),
        ("chat", "terminal"),
        ("frobnicate", "No such command"),
    ],
)
def test_each_error_is_one_line(shell, arguments, cause):
    fill_room(shell.base.path, "general", 1)
    done = shell.run(*arguments.split(), stdin=b"x" * 200_000, TMPDIR=str(shell.home))
    assert done.returncode in (1, 2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert cause in done.stderr


def test_an_export_that_lacks_a_damaged_message_writes_the_rest_and_fails(shell):
    for room in ("r", "other"):
        fill_room(shell.base.path, room, 3)
    (shell.base.rooms / "r/0000000002.json").write_text("")
    done = shell.run("export", "r", "--json")
    assert (done.returncode, done.stdout.count("\n")) == (1, 2)
    assert "lacks 1 damaged message" in done.stderr and "0000000002.json" in done.stderr
    assert len(objects(shell.run("export", "other", "--json"))) == 3


def test_text_is_literal_and_inert_in_every_view(shell):
    fill_room(shell.base.path, "r", 1, HOSTILE)
    views = [
        in_terminal(shell, *view, NO_COLOR="1") for view in (["history", "r"], ["search", "vec"])
    ]
    for shown in [
        *views,
        shell.run("export", "r").stdout,
        shell.run("export", "r", "--json").stdout,
    ]:
        assert "[/bold] Vec<String> in __init__.py" in shown
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown.replace("\r\n", "\n"))
    assert re.search(r"\n````text\n.*# <b>x</b>\n````\n$", shell.run("export", "r").stdout, re.S)


def test_a_terminal_gets_local_time_and_a_names_colour_on_its_mentions(shell):
    stamp = {"ts": "2020-01-01T12:00:00.000Z", "mentions": ["writer"]}
    fill_room(shell.base.path, "r", 1, "ask @writer", **stamp)
    shown = in_terminal(shell, "history", "r", TZ="BRT3")
    assert "2020-01-01 09:00" in shown
    assert re.search(r"(\x1b\[1;38;5;\d+m)writer.*\1@writer", shown)


@pytest.mark.parametrize("command", ["export r", "history r -n 2000", "search message"])
def test_a_closed_pipe_is_quiet(shell, command):
    fill_room(shell.base.path, "r", 2000, "message " + "x" * 200)
    pipeline = ["bash", "-o", "pipefail", "-c", f"{SCRIPT} {command} | head -1"]
    done = subprocess.run(pipeline, env=shell.environment(), capture_output=True)
    assert (done.returncode, done.stderr, done.stdout.count(b"\n")) == (0, b"", 1)


@pytest.mark.parametrize("arguments", [["--help"], ["send", "r", "hi"]])
def test_quick_commands_import_no_front_end(shell, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "agent_rooms", *arguments]
    done = subprocess.run(command, env=shell.environment(), capture_output=True, text=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "click" in imported
    assert not imported & {"mcp", "textual", "rich"}


def test_rooms_complete_in_the_shell(shell):
    fill_room(shell.base.path, "general", 1)
    asking = {"_AGENT_ROOMS_COMPLETE": "bash_complete", "COMP_CWORD": "2"}
    done = shell.run(COMP_WORDS="agent-rooms history ge", **asking)
    assert done.stdout == "plain,general\n"


async def test_send_waits_for_the_answer_or_exits_with_3(world):
    api = await world.agent("api")

    async def answer():
        await api.push_with("ready?")
        await api.say("yes")

    world.nursery.start_soon(answer)
    asked = await world.command("send", "general", "@api ready?", "--wait", "60", "--json")
    question, reply = objects(asked)
    assert question["outcomes"] == [{"name": "api", "fate": "pushed", "near": []}]
    assert reply["text"] == "yes"
    assert (await world.command("send", "@api", "and?", "--wait", "0.01")).returncode == 3
    assert "registered agent" in (await world.command("send", "r", "hi", "--as", "api")).stderr


async def test_tail_goes_through_a_change_of_hub_with_no_gap(world):
    hub = await world.agent("hub")
    await hub.say("0")
    tail = await world.start(SCRIPT, "tail", "--json", "-n", "1")
    output = await tail.stdout.receive_some()
    a = await world.agent("a")
    for number in range(1, 40):
        await a.say(str(number), room="general" if number < 30 else "new")
        if number == 10:
            await hub.stop()
    while output.count(b"\n") < 40:
        output += await tail.stdout.receive_some()
    assert [json.loads(line)["text"] for line in output.splitlines()] == list(map(str, range(40)))


async def test_who_status_pause_and_resume(world):
    api = await world.agent("api")
    await api.call("set_status", text="[bold]busy\x1b[2J")
    row = (await world.command("who")).stdout.splitlines()[1]
    assert re.match(r"api +alive +inbox +#general +- +/project +\[bold\]busy\\x1b", row)
    await world.command("pause")
    assert "(paused)" in (await world.command("send", "general", "@api held")).stdout
    (status,) = objects(await world.command("status", "--json"))
    assert (status["hub"]["pid"], status["paused"]) == (os.getpid(), ["@all"])
    assert "All rooms are paused" in (await world.command("resume", "general")).stderr
    assert api.pushes == []
    await world.command("resume")
    await api.push_with("held")


async def test_pruning_during_a_conversation(world):
    fill_room(world.base.path, "general", 300, age=40 * DAY)
    a, b, gone = await world.agents("a", "b", "gone", delivery="channel")
    await gone.stop()
    for record in world.base.agents.iterdir():
        os.utime(record, (0, 0))
    plan = await world.command("prune", "--older-than", "30 days", "--dry-run")
    assert plan.stdout.splitlines() == [
        "Would remove 300 messages from #general.",
        "Would remove the record of gone, which is offline.",
    ]
    assert len(world.stored()) == 300
    sent = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.command, "prune", "--older-than", "30d")
        while nursery.child_tasks:
            sent.append(f"<{len(sent)}>")
            await a.say(sent[-1])
    await b.push_with(sent[-1])
    assert [push.content for push in b.pushes] == world.stored() == sent
    assert sorted(path.name for path in world.base.agents.iterdir()) == ["a.json", "b.json"]


def test_a_long_prune_shows_progress_in_a_terminal(shell):
    fill_room(shell.base.path, "r", 2500, age=2 * DAY)
    assert "Removing" in in_terminal(shell, "prune", "--older-than", "1d", "--yes")
    assert "as seq 2501" in shell.run("send", "r", "next").stdout
