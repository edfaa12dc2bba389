"""Answering Claude Code's permission prompts from the page."""

import json

import pytest

from agent_rooms.session import approvals
from tests.web.prompting import prompt, set_status
from tests.web.site import in_thread, paired, serve


@pytest.fixture
async def client(world):
    return await paired((await serve(world, approvals=True))[0])


async def test_each_answer_reaches_its_own_prompt_once_and_is_recorded(world, client):
    api, web = await world.agents("api", "web")
    pushing = await prompt(world, api, command="git push")
    deleting = await prompt(world, web, command="rm -r " + "x" * 5000 + " the-end")
    push, delete = [await in_thread(client.prompt_id, text) for text in ("git push", "the-end")]
    assert "Denied" in await in_thread(client.act, "deny", prompt=delete, text="Keep it.")
    assert await deleting() == {"behavior": "deny", "message": "The user denied this. Keep it."}
    assert "no longer open" in await in_thread(client.act, "allow", prompt=delete)
    assert "Allowed once" in await in_thread(client.act, "allow", prompt=push)
    assert await pushing() == {"behavior": "allow"}
    records = [json.loads(p.read_bytes()) for p in sorted(world.base.web.glob("answers/*"))]
    answered = [(each["prompt"]["agent"], each["answer"]["allow"]) for each in records]
    assert answered == [("web", False), ("api", True)]


async def test_a_question_is_answered_with_choices_and_typed_text(world, client):
    questions = [{"question": q, "options": [{"label": "a"}]} for q in ("First?", "Second?")]
    asking = await prompt(world, await world.agent("api"), "AskUserQuestion", questions=questions)
    id = await in_thread(client.prompt_id, "Second?")
    partly = await in_thread(client.act, "allow", prompt=id, answers=[["a", ""], [" "]])
    assert partly == "Answer each question first."
    await in_thread(client.act, "allow", prompt=id, answers=[["a", ""], ["a", "and b"]])
    answers = {"First?": "a", "Second?": "a, and b"}
    assert (await asking())["updatedInput"] == {"questions": questions, "answers": answers}


async def test_a_prompt_that_the_terminal_has_answered_cannot_be_answered(world, client):
    api = await world.agent("api")
    decision = await prompt(world, api, command="make one")
    id = await in_thread(client.prompt_id, "make one")
    set_status(world, api, "busy")
    assert "no longer open" in await in_thread(client.act, "allow", prompt=id)
    assert await decision() is None


async def test_of_two_dialogs_the_one_whose_call_has_ended_is_withdrawn(world, client):
    api = await world.agent("api")
    await api.hook("PreToolUse", tool="WebFetch", call="1")
    await api.hook("PreToolUse", tool="WebFetch", call="2")
    first = await prompt(world, api, "WebFetch", "1", url="one.example")
    await in_thread(client.prompt_id, "one.example")
    second = await prompt(world, api, "WebFetch", "2", url="two.example")
    id = await in_thread(client.prompt_id, "two.example")
    await api.hook("PostToolUse", tool="WebFetch", call="1")
    assert await first() is None
    assert "if the terminal answered first" in await in_thread(client.act, "deny", prompt=id)
    assert (await second())["behavior"] == "deny"


async def test_a_hook_is_not_held_if_the_terminal_shows_no_dialog(world, client, monkeypatch):
    monkeypatch.setattr(approvals, "_OPENS_WITHIN", 0)
    decision = await prompt(world, await world.agent("api"), status="busy", command="ls")
    assert await decision() is None


async def test_invisible_characters_in_a_command_are_spelt_out(world, client):
    await prompt(world, await world.agent("api"), command="ls\u2028\u200b\u202e\U000e0041")
    assert await in_thread(client.prompt_id, r"ls\u2028\u200b\u202e\U000e0041")


async def test_a_browser_from_an_earlier_run_sees_a_prompt_and_cannot_answer(world):
    site, stop = await serve(world, approvals=True)
    client = await paired(site)
    await stop()
    _, stop = await serve(world, client.port, approvals=True)
    pushing = await prompt(world, await world.agent("api"), command="git push")
    id = await in_thread(client.prompt_id, "pair this browser again")
    assert "Only a browser paired since" in await in_thread(client.act, "allow", prompt=id)
    await stop()
    assert await pushing() is None


async def test_without_the_flag_the_hook_returns_and_the_item_shows_how_to_attach(world):
    client = await paired((await serve(world))[0])
    assert await (await prompt(world, await world.agent("api"), command="git push"))() is None
    parts = await in_thread(client.until, lambda html: "git push" in html)
    assert "agent-rooms attach api" in "".join(parts.values())
    assert "Allow once" not in "".join(parts.values())
