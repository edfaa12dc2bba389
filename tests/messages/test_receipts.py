"""When a mention counts as answered."""

import json

import pytest

from agent_rooms.delivery.position import ReadPosition
from agent_rooms.messages.answers import asks
from agent_rooms.messages.receipts import receipts
from agent_rooms.messages.reports import Receipt
from agent_rooms.session import agent_records, roster
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store import index
from tests.store.talk import say
from tests.support import message

with_and_without_index = pytest.mark.parametrize("later", [0, 2 * index.FEW])


@pytest.mark.parametrize(
    ("has_seen", "replies_to", "stage"),
    [
        (False, 2, "answered"),
        (True, 2, "answered"),
        (True, None, "answered"),
        (False, None, "answered"),
        (True, 1, "seen"),
        (False, 1, "kept"),
    ],
)
def test_a_reply_answers_and_so_does_talk_to_the_room(base, has_seen, replies_to, stage):
    say(base, text="something else")
    asked = say(base, mentions=("web",))
    positions = {"general": ReadPosition().seen_up_to(asked.at if has_seen else 0)}
    agent_records.write(
        base,
        AgentRecord(name="web", pid=1, rooms=("general",), registered_at="", positions=positions),
    )
    say(base, sender="web", reply_to=replies_to)
    assert receipts(base, asked) == [Receipt("web", stage)]


@pytest.mark.parametrize(
    ("sender", "answered"),
    [("human", "human"), ("ann", "human"), ("human@box", "human@box"), ("human@lab", None)],
)
def test_a_user_answers_only_for_their_own_machine(base, sender, answered):
    users = ("human", "human@box")
    asked = say(base, mentions=users)
    say(base, sender=sender, kind="human", reply_to=asked.seq)
    expected = [Receipt(name, "answered" if name == answered else "kept") for name in users]
    assert receipts(base, asked) == expected


def test_a_user_has_not_answered_a_question_just_because_it_is_not_listed_as_theirs(base):
    replaced = say(base, text="@human may I?", mentions=("human",))
    say(base, text="@human or not?", mentions=("human",), reply_to=replaced.seq)
    remote = say(base, sender="web@box", text="@human may I?", mentions=("human@box",))
    assert receipts(base, replaced) == [Receipt("human", "kept")]
    assert receipts(base, remote) == [Receipt("human@box", "kept")]


def unanswered_by_receipts(base, name, messages):
    return [m.seq for m in messages if Receipt(name, "answered") not in receipts(base, m)]


@with_and_without_index
@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ({"reply_to": 2, "mentions": ("api",)}, [1, 3]),
        ({"mentions": ("api",)}, [3]),
        ({"mentions": ("ops",)}, [1, 2, 3]),
        ({}, []),
    ],
    ids=["a reply to the second", "a word to their author", "a word to another", "to the room"],
)
def test_who_and_receipts_agree_on_what_an_agent_has_answered(base, later, answer, left):
    agent_records.write(base, AgentRecord(name="web", pid=1, rooms=("general",), registered_at=""))
    asked = [
        say(base, sender=sender, text="@web which port?", mentions=("web",))
        for sender in ("api", "api", "db")
    ]
    say(base, sender="web", **answer)
    for _ in range(later):
        say(base)
    [web] = roster.agents_with_unanswered(base)
    assert [mention.seq for mention in web.unanswered] == left
    assert unanswered_by_receipts(base, "web", asked) == left


@with_and_without_index
async def test_inbox_and_receipts_agree_as_the_user_reads_and_answers(world, base, later):
    agent_records.write(base, AgentRecord(name="db", pid=1, rooms=("general",), registered_at=""))
    asked = [
        say(base, sender=sender, text="@human may I?", mentions=("human",))
        for sender in ("api", "api", "db")
    ]
    for _ in range(later):
        say(base)

    async def unanswered():
        rows = (await world.command("inbox", "--json")).stdout.splitlines()
        listed = [json.loads(row)["seq"] for row in rows]
        assert unanswered_by_receipts(base, "human", asked) == listed
        return listed

    assert "may I?" in (await world.command("history", "--unread")).stdout
    await world.user("good morning")
    assert await unanswered() == [1, 2, 3]
    await world.user("yes", reply_to=2)
    assert await unanswered() == [1, 3]
    await world.user("@db no")
    assert await unanswered() == [1]


def test_a_subagents_message_to_the_room_answers_nothing_for_its_parent(base):
    asked = say(base, text="@web which port?", mentions=("web",))
    say(base, sender="web", text="found it", extra={"subagent": True})
    assert receipts(base, asked) == [Receipt("web", "kept")]


@pytest.mark.parametrize(("text", "is_asked"), [("see @api-2", False), ("see to it, @api.", True)])
def test_a_reply_asks_only_those_whose_whole_name_it_has(text, is_asked):
    assert asks(message(text=text, reply_to=1, mentions=("api", "api-2")), "api") == is_asked
