"""`send` with piped text, and who its sender is."""

import pty
import re
import subprocess
from pathlib import Path

import pytest

from agent_rooms.cli import talk
from agent_rooms.common.text import MAX_TEXT
from agent_rooms.messages.mentions import find_mentions
from tests.cli.test_commands import in_terminal
from tests.cli.test_user import Desk
from tests.support import SCRIPT, message, settled

LOG = "".join(f"line {number} é\n" for number in range(10_000))


def send(shell, *words, stdin):
    piped = stdin.encode() if isinstance(stdin, str) else stdin
    return shell.run("send", "general", *words, stdin=piped, TMPDIR=str(shell.home))


def mentioned(text):
    return [mention.name for mention in find_mentions(text, {"api"})]


def whole(text):
    return Path(re.search(r"whole text is in (\S+)", text)[1])


@pytest.mark.parametrize(
    ("words", "piped", "text"),
    [
        (["@api see:", "-"], "FAILED\n", "@api see:\nFAILED"),
        (["-", "@api", "look"], "FAILED\n", "FAILED\n@api look"),
        (["red - see:", "-"], "a\n b\n", "red - see:\na\n b"),
        (["-", "red:", "-"], "FAILED\n", "- red:\nFAILED"),
        (["-"], b"\xef\xbb\xbfa\xff\r\n", "a\ufffd"),
        (["-", "@api"], "~~~~\ncode\n", "~~~~\ncode\n~~~~\n@api"),
        (["see", "--tail"], "short\n", "see\nshort"),
        (["red", "-", "see", "log"], subprocess.DEVNULL, "red - see log"),
        (["red", "-"], subprocess.DEVNULL, "red"),
    ],
)
def test_piped_text_takes_the_place_of_the_dash(shell, words, piped, text):
    assert send(shell, *words, stdin=piped).returncode == 0
    assert shell.stored() == [text]
    assert list(shell.home.glob("*.txt")) == []


def test_at_a_terminal_an_inner_dash_is_text_and_a_pipe_is_still_the_users(shell):
    in_terminal(shell, "send", "general", "red", "-", "see", "log")
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        how = {"env": shell.environment(), "stderr": terminal, "check": True}
        for piped in (b"FAILED", b""):
            subprocess.run([SCRIPT, "send", "general", "see", "-"], input=piped, **how)
    assert [(sent["kind"], sent["text"]) for sent in shell.files()] == [
        ("human", "red - see log"),
        ("human", "see\nFAILED"),
        ("human", "see"),
    ]


@pytest.mark.parametrize(
    ("loop", "sent", "refusals"),
    [
        ("while read x; do SEND $x - red; done < list", ["a - red", "b - red"], 0),
        ("cat list | while read x; do SEND $x; done", ["a", "b"], 0),
        ('cat list | while read x; do SEND "$x - red"; done', ["a - red", "b - red"], 0),
        ("cat list | while read x; do SEND $x - red; done", [], 2),
        ("cat list | SEND a - b --tail", [], 1),
        ("SEND hi < list", ["hi"], 0),
        ("SEND a - b <&-", ["a - b"], 0),
    ],
)
def test_stdin_that_is_not_asked_for_is_left_unread(shell, loop, sent, refusals):
    (shell.home / "list").write_text("a\nb\n")
    command = ["sh", "-c", loop.replace("SEND", f"{SCRIPT} send general")]
    done = subprocess.run(command, env=shell.environment(), cwd=shell.home, capture_output=True)
    assert (shell.stored(), done.stderr.count(b"first or last argument")) == (sent, refusals)


def test_an_endless_pipe_is_refused(shell):
    command = ["sh", "-c", f"yes | {SCRIPT} send general -"]
    environment = shell.environment(TMPDIR=str(shell.home))
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    (kept,) = shell.home.glob("*.txt")
    assert (done.returncode, kept.stat().st_size) == (1, 16 << 20)
    assert "Reading stopped there" in done.stderr


def test_pin_reads_stdin_by_the_same_rule(shell):
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        how = {"env": shell.environment(TMPDIR=str(shell.home)), "stderr": terminal}
        for words, piped, code in [("- Thanks.", "Be kind.\n", 0), ("-", LOG, 1)]:
            command = [SCRIPT, "pin", "shop", *words.split()]
            assert subprocess.run(command, input=piped.encode(), **how).returncode == code
    assert shell.run("pin", "shop").stdout == "Be kind.\nThanks.\n"
    assert [kept.read_text() for kept in shell.home.glob("*.txt")] == [LOG]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["see", "-"], "Pass --tail"),
        (["-", "--tail", "--as", "human"], "reserved"),
        (["x" * MAX_TEXT, "-", "--tail"], "leave no room"),
    ],
    ids=["too long", "a bad name", "long words"],
)
def test_a_refused_log_is_kept_once(shell, words, cause):
    done = send(shell, *words, stdin=LOG)
    (kept,) = shell.home.glob("*.txt")
    assert (done.returncode, shell.stored(), kept.read_text()) == (1, [], LOG)
    assert cause in done.stderr
    assert done.stderr.endswith(f"kept in {kept}\n")


def test_with_to_a_piped_log_mentions_nobody_by_accident(shell):
    for name in ("api", "web"):
        Desk(shell.base).agent(name, live=False)
    done = send(shell, "--to", "api", "--strict", "-", stdin="@all @web @human @wbe\n")
    assert (done.returncode, done.stderr) == (0, "")
    assert [sent["mentions"] for sent in shell.files()] == [["api"]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--to apj", "Did you mean api?"),
        ("--to api --as api", "to names"),
        ("--to=", "to names"),
        ("--to=,", "to names"),
        ("--after 1", "needs task=new"),
        ("--task new --after 9", "seq 9 is not a task"),
        ("--task new --after -1", "seq -1 is not a task"),
        (f"--task new --after {10**30}", "is not a task"),
        ("--task new --after 3", "Its task is seq 2"),
        ("--task new --after 2", "task 2 was dropped"),
        ("--task assign --to web", "needs reply_to"),
        ("--task assign --reply-to 1", "assign needs to"),
        ("--task assign --reply-to 1 --to all", "assign needs to"),
        ("--task done --reply-to 2", "already dropped"),
        ("--task assign --reply-to 1 --to web --as ci", "assigned only by script or the user"),
    ],
)
def test_piped_text_outlives_a_refusal_to_hand_out_work(shell, options, cause):
    for name in ("api", "web"):
        Desk(shell.base).agent(name, live=False)
    desk = Desk(shell.base)
    for _ in range(2):
        desk.say("script", "api", kind="script", task="new")
    desk.say("script", "api", kind="script", task="dropped", reply_to=2)
    done = send(shell, *options.split(), "-", stdin="FAILED é\n")
    assert cause in done.stderr
    (kept,) = shell.home.glob("*.txt")
    assert (done.returncode, len(shell.stored()), kept.read_text()) == (1, 3, "FAILED é\n")
    assert done.stderr.endswith(f"kept in {kept}\n")


@pytest.mark.parametrize("copies", [1, 140, 280], ids=["long", "over 16 MiB", "over 32 MiB"])
def test_tail_sends_the_words_the_end_and_the_path_of_the_whole(shell, copies):
    log = LOG * copies + "FAILED\n"
    assert send(shell, "@api see:", "-", "--tail", stdin=log).returncode == 0
    (text,) = shell.stored()
    first, _, *end = text.split("\n")
    assert first == "@api see:"
    assert log.endswith("\n" + "\n".join(end) + "\n")
    assert MAX_TEXT - 100 < len(text) <= MAX_TEXT
    assert (whole(text).read_bytes() == log.encode(), whole(text).stat().st_mode & 0o77) == (
        True,
        0,
    )


@pytest.mark.parametrize(
    ("words", "log"),
    [
        (["-", "@api"], f"```\n{LOG}@all\n```\n"),
        (["-", "@api"], f"{LOG}````\n@all\n"),
        (["-"], f"~~~\n{LOG * 20}@all\n~~~\n@api look\n"),
        (["-"], f"@api look: ```\n{LOG}@all\n```\n"),
        (["-"], f"@api look\n{LOG}"),
        (["-", "@api"], "é" * 100_000),
    ],
    ids=["cut in code", "left open", "last line", "late fence", "first line", "one line"],
)
def test_a_cut_changes_nothing_about_who_is_mentioned(shell, words, log):
    assert send(shell, *words, "--tail", stdin=log).returncode == 0
    (text,) = shell.stored()
    assert mentioned(text) == ["api"]
    assert log[-1000:].rstrip() in text


@pytest.mark.parametrize(("kind", "watching"), [("human", True), ("script", False)])
async def test_only_a_user_who_waits_for_an_answer_counts_as_watching(world, kind, watching):
    api = await world.agent("api")
    question = message(kind, "@api there?", kind=kind, mentions=("api",))

    async def wait():
        async with world.hub_client() as link:
            await talk._answer_to(link, question, 1000)

    world.nursery.start_soon(wait)
    await settled()
    assert ("inbox" not in await api.say("@human look")) == watching
