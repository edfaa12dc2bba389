import re

import pytest

from agent_rooms.common.errors import UserError
from agent_rooms.settings import (
    Settings,
    base_folder,
    load_settings,
    relative_folder_warning,
)


def load(home, content=None, **environment):
    if content is not None:
        (home / "config.toml").write_bytes(content)
    return load_settings({"AGENT_ROOMS_DIR": str(home), **environment})


def test_defaults(home):
    assert load(home) == Settings(10, 15, 50, "all", "auto")


def test_the_environment_wins_unless_it_is_empty(home):
    variables = {"AGENT_ROOMS_RATE_LIMIT": " 0 ", "AGENT_ROOMS_NOTIFY": ""}
    settings = load(home, b'rate_limit = 3\nnotify = "mentions"', **variables)
    assert settings == Settings(rate_limit=0, notify="mentions")


@pytest.mark.parametrize("typed", ["~/x", "$HOME/x", " ${HOME}/x/ "])
def test_the_home_folder_is_expanded(home, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    assert base_folder({"AGENT_ROOMS_DIR": typed}) == home / "x"
    assert relative_folder_warning({"AGENT_ROOMS_DIR": typed}) is None
    assert base_folder({}) == home / ".agent-rooms"


def test_a_relative_folder_works_with_a_warning(home, monkeypatch):
    monkeypatch.chdir(home)
    assert base_folder({"AGENT_ROOMS_DIR": "x"}) == home.resolve() / "x"
    assert str(home) in relative_folder_warning({"AGENT_ROOMS_DIR": "x"})


@pytest.mark.parametrize("typed", ["x", "/x"])
def test_a_deleted_working_folder_is_named(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(UserError, match="working folder has been deleted"):
        base_folder({"AGENT_ROOMS_DIR": typed})


@pytest.mark.parametrize("typed", ['["~/say", "-t", 5, "$a; b"]', "\"~/say -t 5 '$a; b'\""])
def test_the_alert_command_is_words(home, monkeypatch, typed):
    monkeypatch.setenv("HOME", "/h")
    settings = load(home, f"alert_command = {typed}".encode())
    assert settings.alert_command == ("/h/say", "-t", "5", "$a; b")


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfrate_limit = 5\r\nnotify = "mentions"\r\n',
        b"  Rate-Limit='5'  # five\n\n\tnotify = ' Mentions '",
    ],
)
def test_ordinary_ways_of_typing_read_the_same(home, content):
    assert load(home, content) == Settings(rate_limit=5, notify="mentions")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"rate_limit = -1", "rate_limit must be 0 or more"),
        (b"rate_limit = true", "rate_limit must be a whole number"),
        (b"rate_limit = 1.5", "rate_limit must be a whole number"),
        (b'delivery = "mail"', "delivery must be auto or channel or inbox or pull"),
        (b'alert_command = "say \'hi"', "alert_command cannot be split into words"),
        (b"alert_command = true", "alert_command must be a list"),
        ("rate_limit =\xa05".encode(), "no-break space"),
        ("notify = “all”".encode(), "left double quotation mark"),
        (b"rate_limit = 1\nRate-Limit = 2", "rate_limit and Rate-Limit are the same setting"),
        pytest.param(b"a = " + b"[" * 2000 + b"]" * 2000, "nested more than", id="lists"),
        pytest.param(b"a = " + b"{a = " * 2000 + b"1" + b"}" * 2000, "nested more", id="tables"),
        pytest.param(b"notify" + b".a" * 2000 + b" = 1", "nested more than", id="dotted keys"),
        pytest.param(b"rate_limit = " + b"9" * 5000, "5000 digits", id="long number"),
        (b'notify = ""', "notify is empty"),
        (b"rate_limt = 1", "Did you mean rate_limit"),
        (b"\nnotify = mentions", "line 2"),
        ("rate_limit = 1".encode("utf-16"), "line 1 is not UTF-8"),
    ],
)
def test_a_bad_file_says_where(home, content, cause):
    with pytest.raises(UserError, match=f"config.toml.*{re.escape(cause)}"):
        load(home, content)


def test_a_bad_variable_is_named(home):
    with pytest.raises(
        UserError, match="AGENT_ROOMS_RATE_LIMIT: rate_limit must be a whole number"
    ):
        load(home, AGENT_ROOMS_RATE_LIMIT="ten")
