"""A question to the user leaves the inbox only on evidence."""

import json

import pytest

from agent_rooms.messages.mentions import has_a_question
from agent_rooms.supervisor.inbox import inbox_items
from tests.support import settled
from tests.support.turns import begin_turn, end_turn, idle_agents

QUESTION = "@human may I drop the table?"


def questions(world):
    return [row.text for row in inbox_items(world.base) if row.kind == "question"]


@pytest.mark.parametrize(
    ("text", "asks"),
    [
        ("may I?", True),
        ("可以吗？", True),
        ("is it at https://x.org/a?", True),
        ("**is it at https://x.org/a?id=7?**", True),
        ("see https://x.org/a?id=7. Good?", True),
        ("a ` b, is it?", True),
        ("see https://x.org/a?id=7", False),
        ("[the run](https://x.org/a?id=7) passed", False),
        ("I used `user?.name`.", False),
        ("done:\n```sql\nSELECT 1 WHERE id = ?\n```", False),
    ],
)
def test_a_question_mark_counts_only_in_prose(text, asks):
    assert has_a_question(text) == asks


@pytest.fixture
async def api(world):
    (api,) = await idle_agents(world, "api")
    await world.user("@api clean up", task="new")
    await begin_turn(api, "clean up")
    await api.say(QUESTION, reply_to=1)
    return api


@pytest.mark.parametrize(
    ("text", "more"),
    [
        ("see https://x.org/a?id=7", {}),
        ("@human halfway there", {}),
        ("@human which region?", {}),
        ("All clean.", {"task": "done"}),
    ],
)
async def test_nothing_that_its_author_says_later_replaces_a_question(world, api, text, more):
    await api.say(text, reply_to=1, **more)
    assert QUESTION in questions(world)
    assert "https" not in "".join(questions(world))


async def test_a_reply_to_something_else_does_not_answer_it(world, api):
    await api.say("see https://x.org/a?id=7", reply_to=1)
    await world.user("nice", reply_to=3)
    assert questions(world) == [QUESTION]
    await world.user("yes", reply_to=2)
    assert questions(world) == []


async def test_a_link_does_not_keep_a_holder_from_being_reminded(world):
    (api,) = await idle_agents(world, "api")
    await world.user("@api clean up", task="new")
    await begin_turn(api, "clean up")
    await api.say("see https://x.org/a?id=7", reply_to=1)
    assert "You owe these tasks" in await end_turn(api)


@pytest.mark.parametrize(
    ("origin", "is_the_user"), [("human", True), ("auto-continuation", False), ("new", False)]
)
async def test_a_prompt_is_the_users_only_if_the_host_says_so(world, api, origin, is_the_user):
    await end_turn(api)
    await world.command("pause", "--now")
    await api.hook("UserPromptSubmit", origin=origin, text="continue")
    answer = await api.hook("PreToolUse", tool="Bash")
    await settled()
    assert answer.get("continue", True) == is_the_user
    assert questions(world) == ([] if is_the_user else [QUESTION])


@pytest.mark.parametrize("row", [b"", b'{"origin": \n', b'{"origin": ' + b"[" * 5000 + b"\n"])
async def test_a_prompt_with_no_usable_row_is_not_the_users(world, api, row):
    fields = {"prompt_id": "p", "transcript": str(api.transcript)}
    await api.call("hook", event="UserPromptSubmit", text="continue", **fields)
    with api.transcript.open("ab") as file:
        file.write(row)
    await end_turn(api)
    assert questions(world) == [QUESTION]


@pytest.mark.parametrize(("kind", "left"), [("human", []), ("peer", [QUESTION])])
async def test_a_prompt_in_mid_turn_is_not_judged_by_the_turns_first(world, api, kind, left):
    def write(row):
        with api.transcript.open("a") as file:
            print(json.dumps(row), file=file)

    write({"type": "user", "promptId": "p", "origin": {"kind": "human"}})
    fields = {"prompt_id": "p", "transcript": str(api.transcript)}
    await api.call("hook", event="UserPromptSubmit", text="yes", **fields)
    write({"type": "attachment", "attachment": {"prompt": "yes", "origin": {"kind": kind}}})
    await api.hook("PreToolUse", tool="Bash")
    await settled()
    assert questions(world) == left
