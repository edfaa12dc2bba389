"""A `send` with no terminal says what it left undone, and an ordinary script hears nothing."""

import shlex

import pytest
from click.testing import CliRunner

from agent_rooms.cli import common
from agent_rooms.cli.main import program
from tests.cli.test_user import desk as desk

SENDER_KIND = common.sender_kind
DIRECT = "@api+human"


@pytest.fixture
def send(desk, monkeypatch):
    """Sends with no terminal, and returns the warning or the error. Each room needs the user."""
    desk.agent("api")
    desk.agent("web")
    desk.say("api", "human", text="ship it?")
    desk.say("api", "human", text="and the docs?")
    desk.say("web", text="lunch")
    desk.say("api", "human", text="which port?", room=DIRECT)
    desk.say("api", "human", task="new", room="work")
    asked = desk.say("human", "api", task="new", room="work")
    desk.say("api", "human", task="done", reply_to=asked.seq, room="work")
    stop = desk.say("db", brake="stop", room="loop")
    desk.agent("db", "loop", live=False, stops={"loop": stop.at})
    monkeypatch.setattr(common, "sender_kind", SENDER_KIND)
    monkeypatch.setattr("os.isatty", lambda fd: False)

    def send(line):
        result = CliRunner().invoke(program, ["send", *shlex.split(line)])
        return str(result.exception) if result.exit_code else result.stderr

    return send


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("general --reply-to 1 yes", "so message 1 of #general stays"),
        ("general --reply-to 1 yes --as ana", "so message 1 of #general stays"),
        ("general '@api yes'", "so messages 1, 2 of #general stay"),
        ("general --to api yes --json", "so messages 1, 2 of #general stay"),
        ("@api 8080", "so message 1 of @api stays"),
        ("work --reply-to 3 thanks", "so message 3 of #work stays"),
        ("loop 'go on'", "so the chain in #loop stays stopped"),
        ("@api --reply-to 1 8080", "has no message with seq 1"),
        ("work --reply-to 1 --task done ok", "task 1"),
        ("general yes --as human", "is reserved"),
    ],
)
def test_it_says_what_stays_and_how_to_send_as_the_user(desk, send, line, said):
    before = desk.rows("inbox", "kind", "room", "seq")
    warning = send(line)
    assert said in warning and "no terminal" in warning and "ssh -t" in warning
    assert desk.rows("inbox", "kind", "room", "seq") == before


@pytest.mark.parametrize(
    "line",
    [
        "general 'the build passed'",
        "general '@web the build failed'",
        "general --reply-to 3 enjoy",
        "general '@api the build failed' --as ci",
        "loop 'the build passed' --as ci",
        "@web hello",
    ],
)
def test_an_ordinary_script_gets_no_warning(send, line):
    assert send(line) == ""


def test_a_refusal_that_the_user_would_get_too_does_not_blame_the_terminal(send):
    assert send("general --reply-to 99 yes").endswith("or leave it out.")


def test_an_agent_is_not_told_how_to_pass_for_the_user(send, monkeypatch):
    monkeypatch.setenv("CODEX_THREAD_ID", "1")
    warning = send("general --reply-to 1 yes")
    assert "a coding agent ran this command" in warning and "ssh" not in warning
