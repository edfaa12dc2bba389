"""Answering Claude Code's permission prompts from the page."""

import json

import pytest
import trio

from tests.web.site import in_thread, paired, serve


async def prompt(world, agent, tool="Bash", call="1", **arguments):
    """Begin a call that needs permission. Return a function that waits for the hook's decision."""
    answers, done = [], trio.Event()

    async def hook():
        answer = await agent.hook("PermissionRequest", tool=tool, input=json.dumps(arguments))
        answers.append(answer.get("hookSpecificOutput", {}).get("decision"))
        done.set()

    async def decision():
        await done.wait()
        return answers[0]

    await agent.hook("PreToolUse", tool=tool, call=call, command=arguments.get("command", ""))
    world.nursery.start_soon(hook)
    return decision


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


@pytest.mark.parametrize("then", ["PostToolUse", "Interrupt"])
async def test_a_prompt_that_the_terminal_has_answered_cannot_be_answered(world, client, then):
    api = await world.agent("api")
    first = await prompt(world, api, command="make one")
    id = await in_thread(client.prompt_id, "make one")
    await api.hook(then, tool="Bash", call="1")
    second = await prompt(world, api, call="2", command="make two")
    assert "no longer open" in await in_thread(client.act, "allow", prompt=id)
    assert await first() is None
    await in_thread(client.act, "deny", prompt=await in_thread(client.prompt_id, "make two"))
    assert (await second())["behavior"] == "deny"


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
