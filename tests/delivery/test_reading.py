"""What counts as read, and calls that block."""

import re

from tests.support import blocked, move_all_to_the_archive, texts
from tests.support.turns import idle_agents, tick


async def test_a_push_is_not_a_read(world):
    a, b = await world.agents("a", "b")
    await a.say("@b look")
    await b.push_with("look")
    assert "@b look" in await b.call("wait_for_messages")
    assert await b.call("wait_for_messages", timeout="0") == "No new messages."


async def test_a_message_during_a_wait_is_returned_and_not_pushed(world):
    a, b = await world.agents("a", "b")
    result, _ = await blocked(world, b, "wait_for_messages")
    await a.say("during")
    assert "during" in await result()
    await a.say("after")
    await b.push_with("after")
    assert texts(b) == ["after"]


async def test_a_cancelled_wait_takes_nothing(world):
    a, b = await world.agents("a", "b")
    result, scope = await blocked(world, b, "wait_for_messages")
    scope.cancel()
    await a.say("kept")
    assert await result() is None
    await b.push_with("kept")
    assert "kept" in await b.call("wait_for_messages", timeout=0)


async def test_other_talk_does_not_end_a_wait_in_a_mentions_only_room(world):
    a, b = await world.agent("a"), await world.agent("b", notify="mentions")
    result, _ = await blocked(world, b, "wait_for_messages")
    await a.say("chatter")
    await a.say("@b you")
    assert re.search(
        r"For you, b:.*@b you.*Not addressed to you.*chatter", await result(), re.DOTALL
    )


async def test_unread_survives_a_restart_and_missed_mentions_are_dated_and_bounded(world):
    b, a = await world.agents("b", "a")
    await a.say("@b read already")
    await b.call("wait_for_messages")
    await b.stop()
    for number in range(15):
        await a.say(f"@b job {number}.")
    await a.say("psst", room="@b")
    b = await world.session()
    result = await b.call("register_name", name="b")
    assert "You missed 16 mentions, the last 10 here" in result
    assert re.search(r"\[@a 1\] a \(\d{4}-\d\d-\d\d \d\d:\d\d UTC, \d+s ago\): psst", result)
    assert "Unread mentions" not in result
    unread = await b.call("wait_for_messages")
    assert (unread.count("@b job"), "psst" in unread, "already" in unread) == (15, True, False)
    assert b.pushes == []


async def test_other_results_name_an_unread_mention_once(world):
    a, b = await world.agents("a", "b")
    await a.say("@b look")
    await b.push_with("look")
    assert "Unread mentions: #general 1 from a." in await b.call("list_rooms")
    assert "Unread mentions" not in await b.call("list_rooms")


async def test_history_reads_only_when_it_reaches_the_newest(world):
    a, b = await world.agents("a", "b")
    for text in ("@b one", "two", "three"):
        await a.say(text)
    await b.push_with("three")
    await b.call("read_history", room="general", before=3)
    assert "yours, 3 unread" in await b.call("list_rooms")
    assert "also sent #general 1." in await b.call("read_history", room="general", count=1)
    assert "yours, 0 unread" in await b.call("list_rooms")


async def test_asking_returns_the_answer_and_lets_other_talk_be_pushed(world):
    a, b, c = await world.agents("a", "b", "c")
    result, _ = await blocked(world, a, "send_message", room="general", text="@b which?", wait=60)
    await b.push_with("which?")
    await c.say("unrelated")
    await b.say("the blue one")
    assert re.search(r"Answer:\n\[#general 3\] b .*the blue one", await result())
    await c.say("end")
    await a.push_with("end")
    assert texts(a) == ["unrelated", "end"]
    unread = await a.call("wait_for_messages")
    assert ("unrelated" in unread, "blue" in unread) == (True, False)


async def test_an_unanswered_question_is_said_to_be_sent(world):
    a, _ = await world.agents("a", "b")
    assert "was sent: do not send it again" in await a.say("@b hello?", wait=0.01)
    assert world.stored() == ["@b hello?"]


async def test_a_cancelled_question_marks_nothing_read(world):
    a, b = await world.agent("a"), await world.agent("b", delivery="pull")
    await a.say("@b important")
    result, scope = await blocked(world, b, "send_message", room="general", text="so?", wait=60)
    await a.push_with("so?")
    scope.cancel()
    await result()
    assert "@b important" in await b.call("wait_for_messages", timeout=0)


async def test_a_mention_that_was_cleared_away_is_not_named(world):
    a, b = await world.agents("a", "b")
    await a.say("@b look")
    await b.push_with("look")
    move_all_to_the_archive(world.base, "general")
    assert "Unread mentions" not in await b.call("list_rooms")


async def test_a_result_does_not_name_a_mention_that_arrives_beside_it(world):
    a, b = await idle_agents(world, "a", "b")
    await b.hook("UserPromptSubmit", text="work")
    await a.say("@b hello")
    await b.push_with("hello")
    assert "Unread mentions" not in await b.call("list_rooms")
    await tick(seconds=30)
    assert "Unread mentions: #general 1" in await b.call("list_rooms")
