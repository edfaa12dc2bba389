"""The user on another machine is a person, but not the one who reads here."""

import json

import pytest

from agent_rooms.brakes import stops
from agent_rooms.store import index
from agent_rooms.supervisor import inbox, unread
from tests.store.talk import say

# Enough later talk that the index, and not the files, answers for the first messages.
with_and_without_index = pytest.mark.parametrize("later", [0, 2 * index.FEW])


@with_and_without_index
def test_all_but_the_local_users_own_messages_are_unread(shell, base, later):
    for sender in ("human", "human@box", "ann", "human@lab"):
        say(base, sender=sender, kind="human")
    for _ in range(later):
        say(base)
    assert unread.counts(base) == {"general": 2 + later}
    shown = shell.run("history", "--unread", "--json").stdout.splitlines()
    senders = [json.loads(line)["from"] for line in shown]
    assert senders == ["human@box", "human@lab", *["api"] * later]
    assert unread.counts(base) == {"general": 0}


@with_and_without_index
def test_a_remote_user_lifts_stops_and_settles_the_question_that_they_reply_to(base, later):
    asked = say(base, text="@human may I?", mentions=("human",))
    other = say(base, text="@human and this?", mentions=("human",))
    said = say(base, sender="human@box", kind="human", mentions=("api",), reply_to=asked.seq)
    for _ in range(later):
        say(base)
    assert stops.lifted(base, "general", 0) == said.at
    assert [(item.kind, item.seq) for item in inbox.inbox_items(base)] == [("question", other.seq)]
