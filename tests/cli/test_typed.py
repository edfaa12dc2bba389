"""Commands as people type them, on machines as they are."""

import errno
import json
import os
import pty
import subprocess
from pathlib import Path

import click
import pytest
import trio
from click.testing import CliRunner

from agent_rooms.cli import common, talk
from agent_rooms.cli.main import program
from agent_rooms.common.times import DAY
from agent_rooms.rooms import room_files
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.room import LARGE, RoomLog
from tests.support import SCRIPT, move_all_to_the_archive
from tests.support.rig import fill_room


@pytest.fixture
def invoke(shell, monkeypatch):
    """Run a command in this process, and return what it printed."""
    monkeypatch.setattr(common, "open_base", lambda: shell.base)
    monkeypatch.setattr(common, "sender_kind", lambda terminal: "script")

    def invoke(*arguments):
        how = {"catch_exceptions": False, "standalone_mode": False}
        return CliRunner().invoke(program, arguments, **how)

    return invoke


def seqs(shell, room):
    return [message["seq"] for message in shell.files(room)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("send r hi --wait nan", '"nan" is not a span'),
        ("send r hi --wait 3M", "minutes or months"),
        ("send r hi --task later", "'new', 'taken', 'done', 'dropped'"),
        (f"tail -n {10**30}", "not a whole number"),
        ("tail -n -1", "not a whole number"),
        ("send r hi --reply-to 2 --reply-to 3", "--reply-to takes one value, and was given 2"),
        ("send r hi --reply-to=2 --reply-to 3", "--reply-to takes one value"),
        ("send r hi --task new --after 2,x", "the number of one message, not x"),
        ("send r hi --strict --force", "not both"),
        ("history -n1 --count 2", "--count takes one value"),
        ("histroy", "Did you mean history?"),
    ],
)
def test_a_bad_value_is_a_usage_error_and_nothing_is_done(shell, invoke, arguments, cause):
    with pytest.raises(click.UsageError) as error:
        invoke(*arguments.split())
    assert cause in error.value.format_message()
    assert not shell.base.path.exists()


def test_no_command_drops_the_first_of_two_values(shell, invoke):
    context, tried = click.Context(program), set()
    for name in program.list_commands(context):
        for option in program.get_command(context, name).params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                twice = [w for value in "12" for w in (option.opts[0], *value * option.nargs)]
                with pytest.raises(click.UsageError, match="takes one value"):
                    invoke(name, *twice)
                tried.add(option.opts[0])
    assert {"--reply-to", "--older-than", "--dismiss", "--scope"} < tried
    assert not shell.base.path.exists()


def test_the_same_value_twice_and_options_in_the_text_are_fine(shell):
    shell.run("send", "r", "--as", "ci", "--as", "ci", "--", "--as", "a", "--as", "b")
    assert [(m["from"], m["text"]) for m in shell.files("r")] == [("ci", "--as a --as b")]


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        (["genral", "@db hi"], "#general"),
        (["genral", "@all hi"], "#general"),
        (["genral", "hi", "--to", "db"], "#general"),
        (["genral", "index it", "--task", "new"], "#general"),
        (["general", "@dbb hi"], "@db"),
        (["general", "@api and @ddb hi"], "@db"),
        (["general", "@the-api hi"], "@api"),
        (["general", "@everyone hi"], "@all"),
        (["general", "@dbb index it", "--task", "new"], "@db"),
        (["general", "@api @dbb index it", "--task", "new"], "@db"),
    ],
)
async def test_a_likely_typo_is_sent_only_by_force(world, arguments, meant):
    await world.agents("api", "db")
    refused = await world.command("send", *arguments)
    assert (refused.returncode, f"Did you mean {meant}?" in refused.stderr) == (1, True)
    assert (world.stored(), RoomLog(world.base, "genral").exists()) == ([], False)
    assert (await world.command("send", *arguments, "--force")).returncode == 0
    assert world.stored(arguments[0]) == [arguments[1]]


@pytest.mark.parametrize(
    "arguments",
    [
        ["general", "@db the log says @foo, @callback and @install"],
        ["general", "@db who is @dbb?"],
        ["general", "`@dbb` is code"],
        ["general", "@dbb is text", "--to", "api"],
        ["genral", "no mention"],
        ["genral", "@human this reaches the inbox"],
        ["builds", "@db a new room that is like no other"],
    ],
)
async def test_what_is_no_likely_typo_or_loses_nothing_is_sent(world, arguments):
    await world.agents("api", "db")
    assert (await world.command("send", *arguments)).returncode == 0
    assert world.stored(arguments[0]) == [arguments[1]]


def test_help_fits_80_columns(invoke):
    for command in ([], ["send"], ["tail"], ["prune"]):
        assert max(map(len, invoke(*command, "--help").stdout.splitlines())) <= 80


@pytest.mark.parametrize("nothing", ["0", ""])
def test_a_reply_to_nothing_is_no_reply(shell, invoke, nothing):
    invoke("send", "r", "hi", "--reply-to", nothing)
    assert shell.files("r")[0]["reply_to"] is None


def test_a_wait_takes_a_span(invoke):
    with pytest.raises(click.ClickException, match=r"No answer within 0\.02 s"):
        invoke("send", "r", "hi", "--wait", "20ms")


async def test_slips_go_to_stderr_and_strict_sends_nothing(world):
    await world.agent("api")
    typos = (
        "#genral is a new room. Did you mean #general? Nobody is called @apj. Did you mean @api?"
    )
    refused = await world.command("send", "genral", "@apj hi", "--strict")
    assert (refused.returncode, refused.stderr) == (1, f"agent-rooms: Not sent. {typos}\n")
    assert not RoomLog(world.base, "genral").exists()
    sent = await world.command("send", "genral", "@apj hi", "--force")
    assert (sent.returncode, sent.stderr) == (0, f"agent-rooms: Sent. {typos}\n")
    assert "api is not in" in (await world.command("send", "genral", "@api hi", "--strict")).stderr
    clean = await world.command("send", "general", "@api hi", "--strict")
    assert (clean.returncode, clean.stderr, world.stored()) == (0, "", ["@api hi"])


@pytest.mark.parametrize(
    ("options", "text"),
    [([], b"\xff long" * 50_000), (["--as", "hum\u0430n"], b"short")],
    ids=["too long", "a name that looks reserved"],
)
def test_refused_piped_text_is_kept_whole_and_private(shell, options, text):
    done = shell.run("send", "r", "-", *options, stdin=text, TMPDIR=str(shell.home))
    kept = Path(done.stderr.split("kept in ")[1].strip())
    assert (done.returncode, kept.read_bytes(), kept.stat().st_mode & 0o77) == (1, text, 0)
    assert shell.files("r") == []


@pytest.mark.parametrize("command", ["history r", "prune --older-than 1d"])
def test_a_deleted_folder_is_named_as_the_cause(shell, command):
    line = f"mkdir gone && cd gone && rmdir ../gone && exec {SCRIPT} {command}"
    how = {"env": shell.environment(), "cwd": shell.home, "capture_output": True, "text": True}
    done = subprocess.run(["sh", "-c", line], **how)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "folder has been deleted" in done.stderr


@pytest.mark.parametrize(
    ("variables", "kind"),
    [
        ("CLAUDECODE CLAUDE_CODE_SSE_PORT", "human"),
        ("CLAUDECODE CLAUDE_CODE_CHILD_SESSION", "script"),
        ("CLAUDECODE CLAUDE_CODE_ENTRYPOINT", "script"),
        ("OPENCODE", "script"),
        ("CODEX_THREAD_ID", "script"),
        ("GEMINI_CLI", "script"),
    ],
)
def test_who_is_at_a_terminal(monkeypatch, variables, kind):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict.fromkeys(variables.split(), "1"))
        patch.setattr(os, "isatty", lambda descriptor: True)
        seen = common.sender_kind(0), talk._user_may_be_reading()
    assert seen == (kind, kind == "human")


async def test_tail_ends_with_its_reader_though_nothing_more_comes(world):
    fill_room(world.base.path, "r", 1)
    tail = await world.start(SCRIPT, "tail", "r", "-n", "1", "--json")
    assert b"message 1" in await tail.stdout.receive_some()
    await tail.stdout.aclose()
    assert await tail.wait() == 0


@pytest.mark.parametrize(("into", "watched"), [(">(cat > output)", True), ("output", False)])
async def test_a_tail_into_a_file_is_not_a_user_watching(world, into, watched):
    api, output = await world.agent("api"), world.home / "output"
    output.touch()
    await world.start("bash", "-c", f"exec {SCRIPT} tail --json > {into}", cwd=world.home)
    while not output.stat().st_size:  # It prints only once it has subscribed.
        await api.say("ping")
        await trio.sleep(0.05)
    asked = await world.command("send", "general", "@human there?", "--json")
    assert json.loads(asked.stdout)["outcomes"][0]["fate"] == ("pushed" if watched else "unwatched")


def test_prune_refuses_an_ambiguous_span_and_takes_a_date(shell):
    fill_room(shell.base.path, "r", 2, age=DAY)
    refused = shell.run("prune", "--older-than", "3M")
    assert (refused.returncode, seqs(shell, "r")) == (1, [1, 2])
    assert "3m or 3mo" in refused.stderr
    assert shell.run("prune", "--older-than", "2020-01-31").stdout == "Nothing to remove.\n"


@pytest.mark.parametrize(
    ("answer", "reset", "status", "left"),
    [("", False, 1, [1, 2]), ("y", False, 0, []), ("y", True, 0, [1, 2])],
)
def test_at_a_terminal_prune_says_how_much_and_asks(shell, answer, reset, status, left):
    fill_room(shell.base.path, "r", 2, age=2 * DAY)
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = [SCRIPT, "prune", "r", "--older-than", "1d"]
    with open(ours, "r+b", buffering=0) as screen:
        process = subprocess.Popen(command, env=shell.environment(), **streams)
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += screen.read(1000)
        assert b"This will remove 2 messages from #r." in shown
        if reset:
            fill_room(shell.base.path, "r", 2, age=0)
        screen.write(f"{answer}\n".encode())
        assert (process.wait(), seqs(shell, "r")) == (status, left)


def test_prune_spares_unfinished_tasks_with_their_steps(shell, invoke):
    for arguments in (
        "first --task new",
        "second --task NEW",
        "mine --task taken --reply-to 1 --as worker",
        "ready --task done --reply-to 2 --as worker",
        "chat --reply-to 1",
    ):
        invoke("send", "r", *arguments.split())
    shell.base.agents.mkdir()
    for name in ("worker", "idler"):
        agent_records.write(shell.base, AgentRecord(name=name, pid=0, rooms=(), registered_at=""))
        os.utime(shell.base.agents / f"{name}.json", (0, 0))
    invoke("prune", "--older-than", "0s", "--yes")
    assert seqs(shell, "r") == [1, 3, 5]
    assert os.listdir(shell.base.agents) == ["worker.json"]
    assert "as seq 6" in invoke("send", "r", "next").stdout


def test_pruned_text_is_in_no_file(shell, invoke):
    def holders():
        return [p for p in shell.base.path.rglob("*") if p.is_file() and b"zebra" in p.read_bytes()]

    fill_room(shell.base.path, "r", 600, "zebra {}", age=2 * DAY)
    invoke("search", "zebra 600")
    assert any("index" in path.parts for path in holders())
    invoke("prune", "--older-than", "1d", "--yes")
    assert holders() == []


def test_a_spared_task_does_not_pass_for_the_head_of_a_large_room(base):
    fill_room(base.path, "r", LARGE + 5)
    folder = RoomLog(base, "r")
    folder.set_bound(LARGE + 20)
    head = folder.head()
    room_files.delete(base, "r", set(room_files.file_names(base, "r")) - {f"{LARGE:010}.json"})
    assert (list(folder.listing().slots), folder.head()) == ([LARGE], head)


@pytest.mark.parametrize("how", ["prune", "archive"])
def test_removal_works_with_no_inode_left(base, monkeypatch, how):
    def inodes():
        return len(list(base.path.rglob("*")))

    def limited(make):
        def attempt(path, *more, **named):
            if inodes() >= limit:
                raise OSError(errno.ENOSPC, "No space left on device")
            return make(path, *more, **named)

        return attempt

    fill_room(base.path, "r", 3)
    if how == "archive":  # It needs a session, whose hub has set spare files aside.
        base.tmp.mkdir()
        base.clean_tmp()
    folder, limit = RoomLog(base, "r"), inodes()
    head = folder.head()
    for make in ("touch", "mkdir"):
        monkeypatch.setattr(Path, make, limited(getattr(Path, make)))
    if how == "archive":
        move_all_to_the_archive(folder.base, folder.room)
        assert len(list(base.archive.rglob("*.json"))) == 3
    else:
        room_files.delete(folder.base, folder.room, room_files.file_names(folder.base, folder.room))
    assert (list(folder.oldest_first()), folder.head()) == ([], head)


async def test_prune_removes_empty_rooms_without_members_and_their_numbers_go_on(world):
    for room in ("old", "general"):
        fill_room(world.base.path, room, 2, age=2 * DAY)
    await world.agent("api")
    await world.command("send", "old", "known to the hub")
    tail = await world.start(SCRIPT, "tail", "old", "-n", "1", "--json")
    before = json.loads(await tail.stdout.receive_some())
    pruned = await world.command("prune", "--older-than", "0s")
    assert "Removed #old, which is left empty" in pruned.stdout
    assert world.base.room_names() == ["general"]
    await world.command("send", "old", "again")
    after = json.loads(await tail.stdout.receive_some())
    assert (after["text"], after["seq"], after["at"] > before["at"]) == ("again", 4, True)


def test_a_room_that_gets_a_message_meanwhile_stays(base):
    fill_room(base.path, "r", 1)
    assert not room_files.remove_if_empty(base, "r")
    assert len(list(RoomLog(base, "r").oldest_first())) == 1
