"""Chromium, and a world whose trio run is in a thread, since Playwright needs the test's own."""

import shutil
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import trio
from playwright.sync_api import sync_playwright

from tests.support import World

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}


@contextmanager
def chromium(home):
    with sync_playwright() as playwright:
        environment = World(home).environment()
        browser = playwright.chromium.launch(executable_path=CHROMIUM, env=environment)
        yield browser
        browser.close()


@contextmanager
def threaded_world(home):
    """The world gets a method, `do`, which runs a trio function and returns its result."""
    world, started = World(home), Future()

    async def run():
        async with trio.open_nursery() as world.nursery:
            started.set_result(trio.lowlevel.current_trio_token())
            await trio.sleep_forever()

    def do(function, /, *arguments, **options):
        return trio.from_thread.run(lambda: function(*arguments, **options), trio_token=token)

    (thread := threading.Thread(target=trio.run, args=[run])).start()
    token, world.do = started.result(), do
    try:
        yield world
    finally:
        token.run_sync_soon(world.nursery.cancel_scope.cancel)
        thread.join()
