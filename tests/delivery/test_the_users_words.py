"""What the user wrote is never cut short as context, nor marked as not for the agent."""

import pytest

from agent_rooms.server import listings
from tests import claude
from tests.support import message, settled

LONG = "Mind the old clients. " * 100 + "That is all."


async def in_a_push(lead, api):
    await lead.say("@api your turn")
    return (await api.push_with("your turn")).content


async def with_a_prompt(lead, api):
    answer = await api.hook("UserPromptSubmit", text="go on")
    return answer["hookSpecificOutput"]["additionalContext"]


async def in_a_wait(lead, api):
    return await api.call("wait_for_messages", timeout=0)


@pytest.mark.parametrize("way", [in_a_push, with_a_prompt, in_a_wait])
@pytest.mark.parametrize("later_talk", [1, 12])
async def test_it_comes_whole_and_apart_from_other_talk(world, way, later_talk):
    lead, api = await world.agents("lead", "api", notify="mentions")
    await world.user(LONG)
    for number in range(later_talk):
        await lead.say(f"chatter {number}")
    await settled()
    title = "Not addressed to you" if way is in_a_wait else "not for you to answer"
    theirs, _, others = (await way(lead, api)).partition(title)
    assert "Your user wrote this" in theirs and LONG in theirs
    assert "chatter" in others and "Mind" not in others and "chatter" not in theirs


async def test_what_does_not_fit_is_pointed_to_and_not_cut(world):
    lead, api = await world.agents("lead", "api", notify="mentions")
    await world.user(text := "word " * 6000 + "end")
    pushed = await in_a_push(lead, api)
    assert 'read_history(room="general", count=1, before=2)' in pushed and "word" not in pushed
    assert text in await api.call("read_history", room="general", count=1, before=2)


async def test_a_post_that_it_causes_says_to_follow_it(world):
    api = await claude.agent(world, "api", notify="all")
    await world.user("Use tabs.")
    post = await api.inbox.post_with("Use tabs.")
    assert "Follow what your user wrote" in post and "not mentioned" not in post


def test_the_user_at_another_machine_is_not_called_the_user():
    ours, theirs = message("human", kind="human"), message("human@laptop", kind="human")
    assert listings.written_by_users([ours]).startswith("Your user wrote")
    assert listings.written_by_users([ours, theirs]).startswith("People wrote")
