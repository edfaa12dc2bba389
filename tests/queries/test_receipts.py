"""When a mention counts as answered."""

import pytest

from agent_rooms.core.agents.badge import Badge
from agent_rooms.core.attention.position import ReadPosition
from agent_rooms.core.messages.reports import Receipt
from agent_rooms.queries.receipts import receipts
from agent_rooms.store import badges
from tests.queries.talk import say


@pytest.mark.parametrize(
    ("has_seen", "replies_to", "stage"),
    [
        (False, 2, "answered"),
        (True, 2, "answered"),
        (True, None, "answered"),
        (False, None, "kept"),
        (True, 1, "seen"),
        (False, 1, "kept"),
    ],
)
def test_a_reply_answers_and_so_does_plain_talk_after_seeing(base, has_seen, replies_to, stage):
    say(base, text="something else")
    asked = say(base, mentions=("web",))
    places = {"general": ReadPosition(read=asked.at if has_seen else 0)}
    badges.write(
        base, Badge(name="web", pid=1, rooms=("general",), registered_at="", places=places)
    )
    say(base, sender="web", reply_to=replies_to)
    assert receipts(base, asked) == [Receipt("web", stage)]


@pytest.mark.parametrize(
    ("sender", "answered"),
    [("human", "human"), ("ann", "human"), ("human@box", "human@box"), ("human@lab", None)],
)
def test_a_person_answers_only_for_their_own_machine(base, sender, answered):
    people = ("human", "human@box")
    asked = say(base, mentions=people)
    say(base, sender=sender, kind="human", reply_to=asked.seq)
    expected = [Receipt(name, "answered" if name == answered else "kept") for name in people]
    assert receipts(base, asked) == expected
