"""What Claude Code loses or keeps when a session ends and goes on, and how we make up for it."""

import json
import os

import pytest

from agent_rooms.session import agent_records
from tests import claude
from tests.session.test_sessions import added, in_session, view


async def test_a_post_that_hooks_never_saw_is_posted_again_on_a_return(world):
    a, b = await world.agent("a"), await claude.agent(world, "b", in_session("s"))
    await a.say("@b got out")
    await b.hook("UserPromptSubmit", text=await b.inbox.post_with("got out"))
    await a.say("@b still queued")
    await b.inbox.post_with("still queued")
    await b.stop()
    inbox = await claude.open_inbox(world)
    await claude.session(world, environ=in_session("s"))
    assert "got out" not in await inbox.post_with("still queued")


async def test_a_server_that_was_only_tried_out_costs_its_name_no_mention(world):
    """`claude mcp list` starts one, with no inbox and no model."""
    a, launch = await world.agent("a"), {"AGENT_ROOMS_NAME": "b"}
    await (await world.agent("b")).stop()
    await a.say("@b look")
    tried = await world.session("claude-code", launch, delivery="auto")
    await tried.push_with("look")
    await tried.stop()
    inbox = await claude.open_inbox(world)
    await claude.session(world, environ=launch)
    assert "@b look" in await inbox.post_with("look")


async def test_a_name_at_launch_is_also_told_with_the_first_prompt(world):
    b = await claude.session(world, environ=in_session("s") | {"AGENT_ROOMS_NAME": "b"})
    assert "You are b." in added(await b.hook("UserPromptSubmit", session="s", text="go on"))
    assert await b.hook("UserPromptSubmit", session="s", text="and on") == {}


async def test_a_model_is_told_its_name_once_when_the_conversation_changes(world):
    b = await claude.agent(world, "b", in_session("s"))
    assert "You are b." in added(await b.hook("UserPromptSubmit", session="resumed", text="go on"))
    assert "You are b." in added(await b.hook("SessionStart", session="cleared"))
    assert await b.hook("UserPromptSubmit", session="cleared", text="and on") == {}


async def test_a_command_in_the_background_does_not_make_an_agent_look_at_work(world):
    b = await claude.agent(world, "b")
    await b.hook("UserPromptSubmit")
    status_file = world.home / f".claude/sessions/{os.getppid()}.json"
    status_file.parent.mkdir(parents=True)
    status_file.write_text(json.dumps({"status": "shell", "statusUpdatedAt": 1000}))
    assert (view(world, "b").activity, view(world, "b").activity_sure) == ("idle", True)


async def test_a_hook_with_no_session_leaves_the_known_one(world):
    b = await claude.agent(world, "b", in_session("s"))
    assert await b.hook("UserPromptSubmit", text="go") == {}
    assert agent_records.read(world.base, "b").sessions == ("s",)


async def test_the_join_command_is_no_turn_for_a_session_that_has_a_name(world):
    b = await claude.agent(world, "b")
    await b.hook("UserPromptSubmit", text="/rooms:join b db")
    assert view(world, "b").activity is None


async def test_a_resumed_model_is_not_told_what_it_knows(world):
    await (await claude.agent(world, "b", in_session("s"))).stop()
    b = await claude.session(world, environ=in_session("s"))
    assert await b.hook("UserPromptSubmit", text="go") == {}
    assert "You are" not in await b.call("list_rooms")


@pytest.mark.parametrize(("client", "name"), [("gemini-cli", ""), ("claude-code", "b")])
async def test_a_first_result_repeats_no_instructions_that_were_read(world, client, name):
    session = await world.session(client, {"AGENT_ROOMS_NAME": name})
    assert await session.call("list_tasks") == "No open tasks."
