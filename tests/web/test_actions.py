"""What the page's forms do, and what they refuse."""

import re

import pytest
import trio
from markupsafe import escape

from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_tree
from agent_rooms.web import markup, timeline
from tests.support import message
from tests.support.turns import begin_turn, idle_agents, stall, states
from tests.web.site import in_thread, paired, serve


@pytest.fixture
async def client(world):
    return await paired((await serve(world))[0])


async def test_a_send_that_is_repeated_is_stored_once_even_over_a_restart(world):
    await world.agent("api")
    site, stop = await serve(world)
    client = await paired(site)
    form = {"room": "general", "text": "@api go", "step": "new", "id": "same", "since": now()}
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(lambda: in_thread(client.act, "send", **form))
    await stop()
    await serve(world, client.port)
    assert await in_thread(client.act, "send", **form) == "It was already sent, as [1]."
    assert [(m["text"], m["kind"]) for m in world.files()] == [("@api go", "human")]


async def test_a_form_that_is_out_of_date_does_nothing(world, client):
    api, _ = await world.agents("api", "web")
    asked = (await world.user("@api build it", task="new")).message
    await api.say("Built.", task="done", reply_to=1)
    form = {"room": "general", "seq": 1, "at": asked.at, "step": "assign", "to": "web"}
    for stale, why in (
        ({"steps": 0}, "task 1 has just changed"),
        ({"at": asked.at - 1}, "message 1 has been removed"),
        ({"item": "question general 1"}, "has left your inbox"),
    ):
        assert why in await in_thread(client.act, "send", **form | stale)
    assert states(world) == [("done", ())]
    assert "waking web" in await in_thread(client.act, "send", **form, steps=1)


@pytest.mark.parametrize(
    ("action", "fields", "why"),
    [
        ("send", {"room": "general", "text": "x" * 32_001}, "the limit is 32,000"),
        ("send", {"room": "general", "text": "x" * 3_000_000}, "The limit is 32,000"),
        ("send", {"room": "general", "text": " "}, "The text is empty"),
        ("send", {"room": "genral", "text": "hi"}, "Did you mean #general?"),
        ("send", {"room": "@api+web", "text": "hi"}, "between others"),
        ("send", {"room": "general", "text": "hi", "seq": "one"}, "must be a whole number"),
        ("budget", {"text": "1,000"}, "could mean two amounts"),
        ("allow", {"prompt": "none"}, "no longer open"),
        ("explode", {}, "action"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_input_is_refused_with_its_cause(world, client, action, fields, why):
    await world.agents("api", "web")
    assert why in await in_thread(client.act, action, **fields)
    assert world.stored() == []


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("<b onclick=x>", "&lt;b onclick=x&gt;"),
        ("[a](javascript:alert(1))", "[a](javascript:alert(1))"),
        ("[a](/api/act)", "[a](/api/act)"),
        ("[note]: https-is-needed", "[note]: https-is-needed"),
        ("a\u202eb &#x202e;", "a\\u202eb &amp;#x202e;"),
        ("see setup.py and __init__.py", "see setup.py and __init__.py"),
        ("@api and `@api`", '<b class="mention">@api</b> and <code>@api</code>'),
        (
            "![a](https://a.example/a.png)",
            '!<a href="https://a.example/a.png" target="_blank" rel="noopener noreferrer">a</a>',
        ),
    ],
)
def test_markdown_has_no_html_no_image_and_only_web_links(text, html):
    assert markup.markdown(text, ("api",)) == f"<p>{html}</p>\n"


@pytest.mark.parametrize(
    "text",
    [
        "| a | b |\n|--|--|\n| `ls | wc` | no, it deletes |",
        "```do not run this\nls\n```",
        "[a](https://a.example 'hidden')",
        "[](https://a.example)",
        "- " * 200 + "deep",
        "may I run rm -r build/*.o src/*.tmp?",
        "2*3*4",
    ],
    ids=range(7),
)
def test_a_message_is_shown_as_typed_if_markdown_would_hide_words(text):
    assert markup.markdown(text) == f'<p class="typed">{escape(text)}</p>'


def test_a_list_keeps_its_numbers_and_a_path_its_backslashes():
    html = markup.markdown("1. login\n4. C:\\me\\.ssh")
    assert '<li value="4">C:\\me\\.ssh</li>' in html


def test_ordinary_markdown_is_rendered():
    text = "# T\n1. **a** *b* ~~c~~ <https://é.example/ü>\n2. [d](https://d.example/a%20b)\n```py\nx\n```"
    assert markup.markdown(text).startswith("<h4>T</h4>\n<ol>")


async def test_a_resume_for_a_stop_that_has_gone_lifts_no_pause(world, client):
    await world.agent("api")
    await world.pause("general")
    said = await in_thread(client.act, "resume", room="general", item="stopped general 1")
    assert ("has left your inbox" in said, pauses.paused(world.base)) == (True, ["general"])


def test_the_timeline_has_a_bar_for_each_holder_and_a_lane_for_each_overlap():
    def step(seq, minute, task, *mentions, **more):
        extra = {"task": task, "format": 4, "holders": 1}
        return message(
            "lead", at=minute * 60_000_000, seq=seq, mentions=mentions, extra=extra, **more
        )

    steps = [step(1, 10, "new", "api"), step(2, 15, "new", "api")]
    steps.append(step(3, 20, "assign", "web", reply_to=1))
    end = 30 * 60_000_000
    drawn = timeline.lay_out(task_tree.nodes([steps], end).values(), 0, end)
    bars = {name: [(b.left, b.width, b.lane) for b in own] for name, own in drawn.bars.items()}
    assert bars == {"api": [(0, 50, 0), (25, 75, 1)], "web": [(50, 50, 0)]}


async def test_each_kind_of_inbox_item_has_its_action(world, client):
    api, web = await idle_agents(world, "api", "web")
    await world.user("@api build it", task="new")
    await begin_turn(api, "build it")
    await stall(api)
    await web.say("@human sign it", task="new")
    await web.hook("StopFailure", text="invalid_request", said="Prompt is too long")
    words = ("too long", "stalled")
    parts = await in_thread(client.until, lambda html: all(word in html for word in words))
    actions = {
        re.search(r'class="tag \w+">(\w+)', html)[1]: re.findall(r"<summary>(.*)<|<pre>(.*)<", html)
        for key, html in parts.items()
        if key.startswith("item")
    }
    assert {word: ["".join(each) for each in found] for word, found in actions.items()} == {
        "stalled": ["agent-rooms attach api", "Reassign", "Cancel task"],
        "task": ["Finish", "Reassign", "Cancel task"],
        "failed": ["agent-rooms attach web"],
    }


async def test_a_spent_budget_is_replaced_from_its_inbox_item(world, client):
    (world.base.path / "budget.json").write_text("{")
    await in_thread(client.until, lambda html: "Set budget" in html)
    (item,) = inbox_items(world.base)
    assert "is $5.00 from now" in await in_thread(client.act, "budget", text="5", item=item.key)
    assert "left your inbox" in await in_thread(client.act, "budget", text="9", item=item.key)
