from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.core.badge import Badge
from agent_rooms.core.unread import choose
from tests.support import message


@given(st.lists(st.tuples(st.sampled_from("xy"), st.booleans(), st.sampled_from([5, 9000, 32000]))))
def test_waits_return_each_message_once_and_mentions_first(shapes):
    stored = [
        message(text="t" * size, room=room, at=at, mentions=("me",) if mention else ())
        for at, (room, mention, size) in enumerate(shapes, 1)
    ]
    badge = Badge(name="me", pid=1, rooms=("x", "y"), registered_at="")
    returned = []
    for _ in range(len(stored) + 1):
        later = [m for m in stored if m.at > badge.place(m.room).unread_after]
        batch = choose(badge, later, lambda message: False)
        returned += batch.messages
        assert batch.more == len(stored) - len(returned)
        badge = evolve(badge, places={r: batch.applied_to(r, badge.place(r)) for r in "xy"})
    assert returned == sorted(stored, key=lambda m: not m.mentions)
    assert all(place.seen == () for place in badge.places.values())
