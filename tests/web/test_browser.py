"""Each view in a real browser."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from agent_rooms.brakes import pauses
from agent_rooms.clock import now
from agent_rooms.store.base import to_json
from agent_rooms.supervisor import unread
from agent_rooms.usage import budget
from agent_rooms.web.views import PAGE
from tests.support import message
from tests.support.supervising import scratch_folder
from tests.support.turns import states
from tests.web.browser import CHROMIUM, PHONE, chromium, threaded_world
from tests.web.prompting import prompt
from tests.web.site import serve

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH"),
    pytest.mark.stress,
]
expect.set_options(timeout=30_000)
HOSTILE = "<img src=x onerror=alert(1)><script>alert(1)</script>'\"><i id=injected>"


@pytest.fixture(scope="module")
def browser():
    with scratch_folder() as home, chromium(Path(home)) as browser:
        yield browser


@pytest.fixture
def world(home):
    with threaded_world(home) as world:
        world.api, world.web = world.do(world.agents, "api", "web")
        world.site, world.stop = world.do(serve, world, approvals=True)
        yield world


@pytest.fixture
def page(browser, world):
    """A paired phone. A test fails if a script does, or if the policy blocks anything."""
    page, faults = browser.new_page(viewport=PHONE), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.goto(world.site.new_pairing_address())
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    yield page
    page.context.close()
    assert faults == []


def go(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1, name=view)).to_be_visible()


def open_general(page):
    go(page, "Rooms")
    page.get_by_role("link", name="#general").click()
    return page.get_by_label("Message #general")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def says(page, text):
    expect(page.locator("#said")).to_contain_text(text)


def test_pairing_leaves_no_secret_in_the_address_and_a_used_one_is_explained(browser, world):
    address = world.site.new_pairing_address()
    with browser.new_page() as first, browser.new_page() as second:
        first.goto(address)
        expect(first).to_have_url(re.compile("/#inbox$"))
        first.reload()
        expect(first.get_by_text("Nothing needs you")).to_be_visible()
        second.goto(address)
        says(second, "has already been used")
        expect(second.get_by_role("heading", name="Pair this browser")).to_be_visible()


def test_a_question_is_answered_while_other_items_arrive(world, page):
    world.do(world.api.say, "@human may I drop the table?")
    page.get_by_label("Answer api").fill("Yes, after")
    world.do(world.web.say, "@human which colour?")
    expect(page).to_have_title("(2) agent-rooms")
    page.keyboard.type(" a backup.")
    page.keyboard.press("Control+Enter")
    says(page, "Sent as [3], waking api")
    expect(page.get_by_text("drop the table")).to_have_count(0)
    press(page, "Dismiss")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert (world.stored()[-1], world.files()[-1]["reply_to"]) == ("Yes, after a backup.", 1)
    expect(page.locator("#unsent")).to_be_hidden()


def test_a_draft_outlives_its_question(world, page):
    world.do(world.api.say, "@human which one?")
    page.get_by_label("Answer api").fill("A long answer")
    world.do(world.user, "The first.", reply_to=1)
    expect(page.get_by_label("Your unsent text")).to_have_value("A long answer")
    page.reload()
    expect(page.get_by_label("Your unsent text")).to_have_value("A long answer")
    press(page, "Discard")
    expect(page.locator("#unsent")).to_be_hidden()


def test_a_room_is_live_and_its_composer_completes_names_replies_and_gives_tasks(world, page):
    composer = open_general(page)
    world.do(world.api.say, "| a | b |\n|---|--:|\n| 1 | 2 |\n\n```\n" + "wide " * 80 + "\n```")
    expect(page.get_by_role("cell", name="2")).to_have_css("text-align", "right")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    composer.press_sequentially("@W")
    composer.press("Tab")
    page.keyboard.type("check it")
    page.get_by_label("As a task").check()
    expect(page.locator("#forecast")).to_contain_text("wakes web")
    press(page, "Send")
    expect(composer).to_have_value("")
    assert states(world) == [("taken", ("web",))]
    press(page, "Reply to message 1")
    page.keyboard.type("Thanks")
    page.reload()
    expect(page.get_by_text("Replying to api [1]")).to_be_visible()
    press(page, "Send")
    says(page, "Sent as [3]")
    sent = [(each["text"], each["reply_to"]) for each in world.files()[1:]]
    assert sent == [("@web check it", None), ("Thanks", 1)]


def test_only_messages_that_were_on_the_page_are_marked_as_read(world, page):
    for number in range(PAGE + 1):
        world.do(world.api.say, f"Update {number}.")
    open_general(page)
    expect(page.get_by_text("Earlier messages are unread too")).to_be_visible()
    assert unread.counts(world.base) == {"general": PAGE + 1}
    page.get_by_role("link", name="Earlier messages").click()
    expect(page.get_by_text("Update 0.")).to_be_visible()
    expect(page.locator("#count-rooms")).to_have_text(str(PAGE))


def test_a_page_that_wakes_stops_at_the_first_unread_message(world, page):
    def set_hidden(is_hidden):
        page.evaluate(
            """value => {
              Object.defineProperty(document, "hidden", {value, configurable: true});
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    expect(open_general(page)).to_be_visible()
    set_hidden(True)
    for number in range(20):
        world.do(world.api.say, f"Update {number}.")
    set_hidden(False)
    expect(page.get_by_text("Update 0.")).to_be_in_viewport()
    for number in range(20, PAGE + 5):
        world.do(world.api.say, f"Update {number}.")
    expect(page.locator(".message")).to_have_count(PAGE + 5)
    assert unread.counts(world.base) == {"general": PAGE + 5}


def test_a_slow_send_takes_only_its_own_text_from_the_composer(world, page):
    def hold_a_send(route):
        if route.request.post_data_json["action"] == "send":
            held.append(route)
        else:
            route.continue_()

    composer, held = open_general(page), []
    page.route("**/api/act", hold_a_send)
    composer.fill("First.")
    press(page, "Send")
    open_general(page).fill("First. Second.")
    press(page, "Send")
    held.pop().continue_()
    expect(composer).to_have_value("Second.")
    assert (world.stored(), held) == (["First."], [])


def test_no_failure_loses_a_draft_or_sends_it_twice(world, page):
    composer = open_general(page)
    composer.fill("x" * 32_001)
    press(page, "Send")
    says(page, "the limit is 32,000")
    assert len(composer.input_value()) == 32_001

    def lose_the_reply(route):
        if route.request.post_data_json["action"] == "send":
            route.fetch()
        route.abort()

    composer.fill("only once")
    page.route("**/api/act", lose_the_reply)
    press(page, "Send")
    says(page, "The connection dropped")
    page.unroute_all(behavior="wait")
    world.do(world.stop)
    expect(page.get_by_text("Not connected")).to_be_visible()
    world.do(world.api.say, "while it was down")
    world.do(serve, world, world.site.addresses.port)
    expect(page.get_by_text("while it was down")).to_be_visible()
    page.reload()
    expect(composer).to_have_value("only once")
    press(page, "Send")
    says(page, "It was already sent, as [1].")
    expect(composer).to_have_value("")
    assert world.stored() == ["only once", "while it was down"]


def test_a_task_is_reassigned_sent_back_and_cancelled(world, page):
    def take_step(title, text):
        page.locator("summary", has_text=title).click()
        if title == "Reassign":
            page.get_by_label("Who gets task 1").select_option("web")
        page.locator("details[open] textarea").fill(text)
        press(page, title)

    world.do(world.user, "@api build it", task="new")
    go(page, "Tasks")
    take_step("Reassign", "")
    expect(page.get_by_text("owed by web")).to_be_visible()
    expect(page.get_by_label("Timeline").get_by_role("listitem")).to_have_count(2)
    world.do(world.web.say, "Built.", task="done", reply_to=1)
    take_step("Send back", "It has no tests.")
    expect(page.get_by_text("sent back once")).to_be_visible()
    assert states(world) == [("taken", ("web",))]
    take_step("Cancel task", "")
    expect(page.get_by_text("1 dropped")).to_be_visible()
    assert world.stored()[1:] == ["Assigned to web.", "Built.", "It has no tests.", "Dropped."]


def test_agents_are_paused_resumed_and_given_a_budget(world, page):
    world.do(world.api.hook, "UserPromptSubmit", text="go")
    go(page, "Agents")
    expect(page.get_by_role("article").filter(has_text="api")).to_contain_text("working")
    press(page, "Pause now")
    says(page, "Ending the turn of api")
    press(page, "Resume")
    expect(page.get_by_text("All rooms are paused")).to_have_count(0)
    assert pauses.paused(world.base) == []
    page.get_by_text("Set one").click()
    page.get_by_label("A new budget").fill("$20")
    press(page, "Set budget")
    expect(page.get_by_text("$20.00 is left")).to_be_visible()
    assert budget.read(world.base).usd == 20


def test_a_prompt_and_a_question_are_answered(world, page):
    decision = world.do(prompt, world, world.api, command="git push")
    press(page, "Allow once")
    assert world.do(decision) == {"behavior": "allow"}
    questions = [{"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}]
    decision = world.do(prompt, world, world.web, "AskUserQuestion", questions=questions)
    page.get_by_label("Blue").check()
    page.get_by_label("Your own answer").fill("Teal")
    press(page, "Answer")
    assert world.do(decision)["updatedInput"]["answers"] == {"Which?": "Teal"}


async def store_with_sender(world, sender):
    """Only a file can hold such a name, since the hub refuses it."""
    seq = len(world.stored()) + 1
    forged = to_json(message(sender, seq=seq, at=now()))
    (world.base.rooms / "general" / f"{seq:010}.json").write_bytes(forged)


def test_markup_stays_text_wherever_it_is_shown(world, page):
    def shows_it(times):
        expect(page.locator("#view")).to_contain_text(re.compile(f"({literal}.*){{{times}}}", re.S))
        assert page.locator("#view :is(img, script, #injected)").count() == 0

    literal = re.escape(HOSTILE[:28])
    world.do(world.user, f"@api {HOSTILE}", task="new")
    world.do(world.api.say, HOSTILE, task="done", reply_to=1)
    world.do(world.api.call, "set_status", text=HOSTILE)
    world.do(world.api.hook, "StopFailure", text="invalid_request", said=HOSTILE)
    question = {"question": HOSTILE, "options": [{"label": HOSTILE, "description": HOSTILE}]}
    world.do(prompt, world, world.web, HOSTILE, command=HOSTILE, **{HOSTILE: [HOSTILE]})
    world.do(prompt, world, world.web, "AskUserQuestion", "2", questions=[question])
    shows_it(4 + 3 + 2 + 1)  # The prompt, the question, the result with its task, and the error.
    for view, times in (("Tasks", 3), ("Agents", 2), ("Rooms", 1)):
        go(page, view)
        shows_it(times)
    world.do(store_with_sender, world, HOSTILE)
    open_general(page)
    shows_it(3)
    page.goto(f"{world.site.addresses.local}/#room/0/{HOSTILE.replace('/', '')}")
    expect(page.get_by_text("is not a valid room")).to_be_visible()
    shows_it(1)
