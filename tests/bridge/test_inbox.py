"""The inboxes of two people whose machines share a room."""

import json
import sys

import pytest

from agent_rooms.supervisor import user_state
from agent_rooms.supervisor.inbox import inbox_items
from tests.support.network import until


@pytest.fixture
async def sites(net):
    a, b = await net.sites("a", "b")
    a.agent("api")
    await b.sees("api@a")
    return a, b


def rows(site):
    return [(row.kind, row.sender, row.text) for row in inbox_items(site.base)]


@pytest.mark.parametrize("who_replies", [0, 1])
async def test_a_question_is_listed_on_both_and_any_users_reply_settles_it(sites, who_replies):
    a, b = sites
    await a.say("@human ship it?")
    await b.gets("@human ship it?")
    assert rows(a) == [("question", "api", "@human ship it?")]
    assert rows(b) == [("question", "api@a", "@human ship it?")]
    await sites[who_replies].say("yes", by="human", reply_to=1)
    await sites[1 - who_replies].gets("yes")
    assert rows(a) == rows(b) == []


async def test_a_question_alerts_the_user_on_the_other_machine(sites, home):
    a, b = sites
    seen = home / "seen"
    words = [sys.executable, "-c", f"import sys; open({str(seen)!r}, 'a').write(sys.argv[2])"]
    (b.base.path / "config.toml").write_text(f"alert_command = {json.dumps(words)}")
    await a.say("@human ship it?")
    body = await until(lambda: seen.exists() and seen.read_text())
    assert body == "[#general 1] api@a: @human ship it?"


async def test_a_newer_question_leaves_the_older_on_both(sites):
    a, b = sites
    await a.say("@human ship it?")
    await a.say("@human or wait?", reply_to=1)
    await b.gets("@human or wait?")
    assert [[row.seq for row in inbox_items(site.base)] for site in sites] == [[1, 2], [1, 2]]


async def test_a_result_is_listed_only_for_the_user_who_asked_until_they_read_it(sites):
    a, b = sites
    await b.say("@api build it", by="human", task="new")
    await a.gets("@api build it")
    await a.say("built", task="done", reply_to=1)
    result = await b.gets("built")
    assert (rows(a), rows(b)) == ([], [("result", "api@a", "built")])
    await a.say("nice", by="human", reply_to=2)
    await b.gets("nice")
    assert rows(b) == [("result", "api@a", "built")]
    user_state.mark_read(b.base, "general", result.at)
    assert rows(b) == []
