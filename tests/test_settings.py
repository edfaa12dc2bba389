import re

import pytest

from agent_rooms.core.errors import Refusal
from agent_rooms.settings import Settings, base_folder, load_settings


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


def test_a_tilde_is_expanded(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    assert base_folder({"AGENT_ROOMS_DIR": "~/x"}) == home / "x"
    assert base_folder({}) == home / ".agent-rooms"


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
        (b"rate_limt = 1", "Did you mean rate_limit"),
        (b"\nnotify = mentions", "line 2"),
        ("rate_limit = 1".encode("utf-16"), "line 1 is not UTF-8"),
    ],
)
def test_a_bad_file_says_where(home, content, cause):
    with pytest.raises(Refusal, match=f"config.toml.*{re.escape(cause)}"):
        load(home, content)


def test_a_bad_variable_is_named(home):
    with pytest.raises(Refusal, match="AGENT_ROOMS_RATE_LIMIT: rate_limit must be a whole number"):
        load(home, AGENT_ROOMS_RATE_LIMIT="ten")
