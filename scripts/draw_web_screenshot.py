"""Draws the README's picture of the web page, from real sessions in a scratch folder."""

import sys
from base64 import b64encode
from pathlib import Path

from playwright.sync_api import expect

from agent_rooms import clock
from agent_rooms.supervisor import supervision
from tests.support import supervising
from tests.support.turns import begin_turn
from tests.web.browser import PHONE, chromium, threaded_world
from tests.web.prompting import prompt
from tests.web.site import serve

QUESTION = """@human the migration locks `orders` while it runs:

| Rows | Lock |
|---|--:|
| staging | 2 s |
| production | 40 s |

Shall I run it tonight?"""
# Each view, its theme, and a text that shows that it is complete.
PANELS = (
    ("inbox", "light", "git push origin orders-page"),
    ("tasks", "dark", "owed by"),
    ("room/0/general", "light", "tonight"),
)


async def a_night(world):
    advance = supervising.current.clock.advance
    lead, api, web = await world.agents("lead", "api", "web", notify="mentions")
    await world.user("@lead ship order history", task="new")
    await begin_turn(lead, "ship order")
    advance(120)
    await lead.say("@api add the orders endpoint", task="new")
    await lead.say("@web build the orders page", task="new")
    await begin_turn(api, "orders endpoint")
    await begin_turn(web, "orders page")
    advance(300)
    await api.say("GET /orders is in, with paging.", task="done", reply_to=2)
    advance(180)
    await api.say(QUESTION)
    for agent in (lead, api):
        await agent.hook("Stop")
    await prompt(world, web, command="git push origin orders-page")


def draw(page, site, target):
    """Put the views side by side, each in a frame of a phone's size."""
    images = []
    for view, theme, text in PANELS:
        page.emulate_media(color_scheme=theme)
        page.goto(f"{site.addresses.local}/#{view}")
        page.get_by_text(text).first.wait_for()
        expect(page.locator("[aria-disabled]")).to_have_count(0)
        images.append(b64encode(page.screenshot()).decode())
    style = "border:1px solid #888;border-radius:18px;margin:8px"
    sheet = page.context.new_page()
    sheet.set_viewport_size({"width": 408 * len(images), "height": PHONE["height"] + 18})
    tags = "".join(f'<img style="{style}" src="data:image/png;base64,{each}">' for each in images)
    sheet.set_content(f'<body style="margin:0;display:flex">{tags}')
    sheet.screenshot(path=target, omit_background=True)


def main(target="docs/web.png"):
    clock.use(supervising.current.clock)
    supervision.spawn = supervising.current.spawn
    with (
        supervising.scratch_folder(dir="/tmp") as home,
        threaded_world(Path(home)) as world,
        chromium(Path(home)) as browser,
    ):
        site, _ = world.do(serve, world, approvals=True)
        page = browser.new_context(viewport=PHONE).new_page()
        page.goto(site.new_pairing_address())
        page.locator("#said").click()
        world.do(a_night, world)
        draw(page, site, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
