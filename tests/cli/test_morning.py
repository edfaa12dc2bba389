"""The commands for a night away: `pin`, `tasks --since`, the counts in `who`, and the archive."""

import os
import pty
import subprocess

import pytest

from agent_rooms.rooms import admin, pins
from tests.cli.test_commands import HOSTILE, in_terminal, objects
from tests.support import SCRIPT, settled
from tests.support.rig import fill_room


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield theirs
    os.close(ours)
    os.close(theirs)


def test_a_pin_is_set_shown_harmlessly_kept_by_prune_and_removed(shell):
    shell.run("send", "general", "hello")
    assert "Pinned in #general" in in_terminal(shell, "pin", "general", HOSTILE)
    shell.run("prune", "--older-than", "0s", "--yes")
    assert shell.stored() == []
    shown = shell.run("pin", "general").stdout
    assert "Vec<String>" in shown and not set(shown) & set("\x1b\x07\x9b")
    assert "Removed the pin" in in_terminal(shell, "pin", "general", "--remove")
    assert pins.rooms(shell.base) == []


@pytest.mark.parametrize("change", ["Anything goes.", "--remove"])
def test_neither_a_script_nor_an_agent_can_change_a_pin(shell, terminal, change):
    admin.pin(shell.base, "general", "Never push to main.")
    by_script = shell.run("pin", "general", change)
    by_agent = shell.run("pin", "general", change, stdin=terminal, CLAUDE_CODE_CHILD_SESSION="1")
    for done in (by_script, by_agent):
        assert done.returncode == 1 and "only you can change one" in done.stderr
    assert pins.read(shell.base, "general").text == "Never push to main."


async def test_tasks_since_lists_what_ended_or_is_open_with_its_results(world):
    lead, api, web = await world.agents("lead", "api", "web")
    await lead.say("@api @web build it", task="new")
    await api.say("Built the API.\nThe details follow.", task="done", reply_to=1)
    await web.say("Built the page.", task="done", reply_to=1)
    await lead.say("@api paint it", task="new")
    await api.say("No paint.", task="dropped", reply_to=4)
    await lead.say("@web ship it", task="new")
    text = (await world.command("tasks", "--since", "12h")).stdout
    for part in ("[1] done in ", "[2] api: Built the API.\n", "api gave up: No paint.", "ship"):
        assert part in text
    assert "The details" not in text
    assert text.endswith("\n1 done (0 checked), 1 dropped, 1 unfinished. Nothing needs you.\n")
    done, dropped, unfinished = objects(await world.command("tasks", "--since", "12h", "--json"))
    keys = ("from", "seq", "ts", "text")
    assert done["results"] == [{key: file[key] for key in keys} for file in world.files()[1:3]]
    assert done["ended_ts"] == world.files()[2]["ts"]
    assert (dropped["state"], unfinished["state"]) == ("dropped", "taken")
    assert objects(await world.command("tasks", "--since", "0s", "--json")) == [unfinished]


@pytest.mark.parametrize(("session", "count"), [("one", 1), ("another", 0)])
async def test_wake_up_counts_last_over_a_resume_but_not_into_a_new_session(world, session, count):
    api = await world.agent("api", client="claude-code", environ={"CLAUDE_CODE_SESSION_ID": "one"})
    await world.user("@api hello")
    await api.push_with("hello")
    await api.say("hello to you", reply_to=1)
    await settled()
    await api.stop()
    await world.agent("api", client="claude-code", environ={"CLAUDE_CODE_SESSION_ID": session})
    [row] = objects(await world.command("who", "--json"))
    assert (row.get("wakes", 0), row.get("wakes_mentioned", 0)) == (count, count)


def said(shell, *arguments):
    return [each["text"] for each in objects(shell.run(*arguments, "--json"))]


def test_an_archived_room_is_read_with_no_flag(shell):
    for text in ("first word", "second word"):
        shell.run("send", "old", text)
    admin.pin(shell.base, "old", "Be kind.")
    shell.run("archive", "old")
    assert pins.rooms(shell.base) == []
    assert said(shell, "history", "old") == ["first word", "second word"]
    assert said(shell, "history", "old", "--before", "2") == ["first word"]
    assert said(shell, "export", "old") == ["first word", "second word"]
    assert said(shell, "export", "old", "--since", "0s") == []
    assert "```text\nsecond word\n```" in shell.run("export", "old").stdout
    assert said(shell, "search", "word", "--room", "old") == ["second word", "first word"]
    assert "--archived searches the archive" in shell.run("search", "word").stderr


def test_the_archive_of_a_room_in_use_is_read_only_when_asked_for(shell):
    for text in ("first word", "second word"):
        shell.run("send", "shop", text)
        shell.run("archive", "shop")
    shell.run("send", "shop", "new word")
    for command in ("history", "export"):
        assert said(shell, command, "shop") == ["new word"]
        assert said(shell, command, "shop", "--archived") == ["first word", "second word"]
    assert said(shell, "search", "word", "--archived") == ["second word", "first word"]
    assert "#other has no archived messages" in shell.run("export", "other", "--archived").stderr


def test_exporting_an_archive_fails_if_one_of_its_files_is_damaged(shell):
    fill_room(shell.base.path, "old", 3)
    shell.run("archive", "old")
    (damaged,) = shell.base.archive.glob("old/*/0000000002.json")
    damaged.write_text("")
    done = shell.run("export", "old", "--json")
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 2)
    assert f"lacks 1 damaged message, such as {damaged}" in done.stderr


def test_a_rule_can_be_pinned_from_a_pipe_before_its_room_has_anyone(shell, terminal):
    shell.run("send", "general", "hello")
    assert "which is new. Did you mean #general?" in in_terminal(shell, "pin", "genral", "Hush.")
    how = {"env": shell.environment(), "stdout": terminal, "stderr": terminal, "check": True}
    subprocess.run([SCRIPT, "pin", "shop", "Rules:", "-"], input=b"Be kind.\n", **how)
    assert shell.run("pin", "shop").stdout == "Rules:\nBe kind.\n"


async def test_a_results_first_line_is_never_a_bare_fence(world):
    lead, api = await world.agents("lead", "api")
    await lead.say("@api build it", task="new")
    await api.say("```diff\n\n+ port = 80\n```", task="done", reply_to=1)
    assert "api: + port = 80" in (await world.command("tasks", "--all")).stdout
