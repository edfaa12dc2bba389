"""Measures of the web page in Chromium, with a year of history against an empty folder."""

import os
import subprocess
import sys
from contextlib import contextmanager
from statistics import median
from time import perf_counter, sleep, time

import trio

from agent_rooms.driver import PROGRAM
from agent_rooms.web.live import REFRESH_SECONDS
from benchmarks.a_year import write_a_year
from benchmarks.measures import Row, environment, member, time_command
from tests.web.browser import CHROMIUM, PHONE, chromium

# Notes when the view first has content, and when it last changed, in ms.
OBSERVER = """new MutationObserver(() => {
  if (!document.querySelector("#view > *")) return;
  window.firstView ??= performance.now();
  const newest = [...document.querySelectorAll(".message .text")].at(-1)?.textContent;
  if (newest !== window.newest) [window.newest, window.shownAt] = [newest, Date.now()];
}).observe(document, {childList: true, subtree: true})"""


@contextmanager
def paired_page(browser, home):
    """Yield the page, its address, and the ms from starting the command to its first view."""
    ours, theirs = os.openpty()
    page, began = browser.new_page(viewport=PHONE), perf_counter()
    page.add_init_script(OBSERVER)
    how = {"env": environment(home), "stdin": theirs, "stdout": subprocess.PIPE, "text": True}
    with page, subprocess.Popen([*PROGRAM, "web", "--port=0"], **how) as web:
        try:
            address = next(line.strip() for line in web.stdout if "#pair=" in line)
            page.goto(address)
            page.locator("#view h1").wait_for()
            yield page, address.partition("#")[0], 1000 * (perf_counter() - began)
        finally:
            web.kill()
            os.close(ours)
            os.close(theirs)


def time_to_view(page, address, after_a_rest=False):
    page.goto("about:blank")
    sleep(2 * REFRESH_SECONDS if after_a_rest else 0.3)  # By then it takes no snapshots.
    page.goto(address)
    page.locator("#view h1").wait_for()
    return page.evaluate("firstView")


def time_to_show(page, talker, number):
    sleep(0.3)
    began = 1000 * time()
    trio.from_thread.run(lambda: talker.call("send_message", room="general", text=f"No. {number}."))
    page.get_by_text(f"No. {number}.").wait_for()
    return page.evaluate("shownAt") - began


def times_in(home, talker, rounds):
    with chromium(home) as browser:
        starts = []
        for _ in range(3):
            with paired_page(browser, home) as (*_, from_the_start):
                starts.append(from_the_start)
        with paired_page(browser, home) as (page, address, _):
            opening = [time_to_view(page, address) for _ in range(max(3, rounds // 10))]
            rested = time_to_view(page, address, after_a_rest=True)
            time_to_view(page, f"{address}#room/0/general")
            showing = [time_to_show(page, talker, n) for n in range(max(3, rounds // 4))]
    return median(starts), median(opening), rested, median(showing), max(showing)


async def page(home, rounds):
    if not CHROMIUM:
        print("page: skipped, since chromium is not on PATH", file=sys.stderr)
        return []
    aged, empty = home / "aged", home / "empty"
    write_a_year(aged / "base")
    os.sync()
    time_command(aged, "inbox", "--count")  # This builds the index.
    measured = []
    for folder in (aged, empty):
        async with member(folder, "talker", "general") as talker:
            measured.append(await trio.to_thread.run_sync(times_in, folder, talker, rounds))
    start, opening, rested, usual, slowest = zip(*measured, strict=True)
    return [
        Row("`web` to its first view, after a year", *start, "empty", 2),
        Row("Opening the page, after a year", *opening, "empty", 2),
        Row("Opening the page after a rest, after a year", *rested, "empty", 2),
        Row("Send to the open page, after a year, p50", *usual, "empty"),
        Row("Send to the open page, slowest", max(slowest), 200, "the limit", 1),
    ]
