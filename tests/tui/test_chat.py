"""The chat screen, headless. Textual needs asyncio, so agents take part through real commands."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from textual import events

from agent_rooms.core.badge import Badge
from agent_rooms.store import badges, pauses
from agent_rooms.tui.app import ChatApp
from agent_rooms.tui.transcript import KEPT
from scripts.harness.rig import fill_room, hub_pid
from tests.hub import faulty_hub


class Chat(ChatApp):
    """Counts bells, and lets a test wait for the screen to change."""

    def __init__(self, base, room):
        super().__init__(base, room)
        self.bells = 0
        self.drawn = asyncio.Event()

    def bell(self):
        self.bells += 1

    def post_display_hook(self):
        self.drawn.set()

    def text(self):
        return "\n".join(strip.text for strip in self.screen._compositor.render_strips())

    async def shows(self, text):
        try:
            async with asyncio.timeout(30):
                while text not in self.text():
                    self.drawn.clear()
                    await self.drawn.wait()
        except TimeoutError:
            pytest.fail(f"{text!r} never appeared in:\n{self.text()}")


def play(shell, scene, room="general"):
    async def main():
        app = Chat(shell.base, room)
        async with app.run_test(size=(80, 24)) as pilot:
            await scene(app, pilot)

    asyncio.run(main())


async def enter(app, pilot, text):
    app.composer.insert(text)
    await pilot.press("enter")


async def say(shell, *lines):
    def talk():
        with socket.socket(socket.AF_UNIX) as raw, raw.makefile("rb") as replies:
            raw.connect(str(shell.base.socket))
            for line in lines:
                raw.sendall(f"say {line}\n".encode())
                assert json.loads(replies.readline())["ok"]

    await asyncio.to_thread(talk)


@contextmanager
def other_hub(shell):
    command = [sys.executable, faulty_hub.__file__, "after the link", "SIGKILL"]
    with subprocess.Popen(command, env=shell.environment(), stdout=subprocess.PIPE) as hub:
        try:
            hub.stdout.readline()
            yield hub
        finally:
            hub.kill()


@pytest.fixture
def backend(base):
    fields = {"rooms": ("general",), "registered_at": "", "status": "[b]migrating"}
    badges.write(base, Badge(name="backend", pid=1, **fields))


def test_completing_pasting_and_sending(shell, backend):
    async def scene(app, pilot):
        await app.shows("backend offline")
        assert "[b]migrating" in app.text()
        await pilot.press("@", "b")
        await app.shows("Tab: @backend")
        await pilot.press("tab")
        app.post_message(events.Paste("see\r```\rlist[str] [/bold]\r```"))
        await app.shows("list[str]")
        assert shell.stored() == []
        await pilot.press("ctrl+j", "x", "enter")
        await app.shows("[1] human")
        await app.shows("kept for later")
        assert "list[str] [/bold]" in app.text()

    play(shell, scene)
    (sent,) = shell.files()
    assert (sent["kind"], sent["mentions"]) == ("human", ["backend"])
    assert sent["text"] == "@backend see\n```\nlist[str] [/bold]\n```\nx"


def test_a_refused_message_comes_back_and_commands_work(shell, backend):
    async def scene(app, pilot):
        await enter(app, pilot, "/reply 9 lost?")
        await app.shows("no message with seq 9")
        assert app.composer.text == "/reply 9 lost?"
        app.composer.clear()
        await enter(app, pilot, "/dm Backend just you")
        await app.shows("[1] human")
        await enter(app, pilot, "/etc/hosts is wrong")
        await app.shows("[2] human")
        await pilot.press("ctrl+s")
        await app.shows("@backend (paused)")
        assert pauses.is_paused(shell.base, "anything")
        await pilot.press("ctrl+s")
        await app.shows("Resumed all rooms")

    play(shell, scene)
    assert shell.stored("@backend+human") == ["just you", "/etc/hosts is wrong"]
    assert pauses.paused(shell.base) == []


def test_unread_counts_the_bell_and_inert_text(shell):
    async def scene(app, pilot):
        await say(shell, "other plain \x1b[2J")
        await app.shows("#other (1)")
        assert app.bells == 0
        await say(shell, "other @human look")
        await app.shows("#other (2)")
        assert app.bells == 1
        await pilot.press("ctrl+n")
        await app.shows(r"plain \x1b[2J")
        assert "(2)" not in app.text()

    with other_hub(shell):
        play(shell, scene)


def test_a_burst_a_change_of_hub_and_a_resize(shell):
    async def scene(app, pilot):
        burst = asyncio.create_task(say(shell, *(f"general burst {n}." for n in range(1, 1001))))
        await pilot.press(*"typed")
        await burst
        await app.shows("burst 1000.")
        assert [m.seq for m in app.transcript.messages] == list(range(1001 - KEPT, 1001))
        hub.kill()
        await pilot.press("enter")
        await app.shows("[1001] human")
        assert hub_pid(shell.base.path) == os.getpid()
        await say(shell, "general " + "wide " * 20 + "end")
        await pilot.resize_terminal(160, 50)
        await app.shows("wide " * 20 + "end")
        await pilot.resize_terminal(50, 16)
        await app.shows("│   end ")

    with other_hub(shell) as hub:
        play(shell, scene)
    assert shell.stored()[1000] == "typed"


def test_scrolling_back_reads_older_messages_and_stays_put(shell):
    fill_room(shell.base.path, "general", 150, "<{}>")

    async def scene(app, pilot):
        await app.shows("<150>")
        await pilot.press(*["pageup"] * 25)
        await app.shows("<1>")
        await say(shell, "general new", "other marker")
        await app.shows("#other (1)")
        assert "<1>" in app.text()
        assert [m.seq for m in app.transcript.messages] == list(range(1, 152))

    with other_hub(shell):
        play(shell, scene)


def test_a_crash_behind_the_screen_closes_it_with_a_reason(shell):
    async def crash(link):
        raise RuntimeError("boom")

    app = ChatApp(shell.base, None)

    async def pilot(_):
        app._backend.do(crash)

    assert "crashed" in asyncio.run(app.run_async(headless=True, auto_pilot=pilot))
