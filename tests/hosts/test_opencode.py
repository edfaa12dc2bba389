"""OpenCode's sessions, with our real plugin in a stand-in for each version."""

import json
import os
import shutil
from pathlib import Path

import pytest
import trio

from agent_rooms.common.streams import LineReader
from agent_rooms.hosts import opencode as package
from agent_rooms.hosts.opencode.wake import OpenCode
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.server.session_router import SessionRouter
from agent_rooms.session import activity, agent_records, locks, nameless, polling
from agent_rooms.session.activity_recorder import ActivityRecorder
from agent_rooms.session.host import Host
from agent_rooms.settings import Settings
from tests.brakes.test_halting import GO_ON, pause_now

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="the plugin needs JavaScript")
both = pytest.mark.parametrize("version", [1, 2])


class Stage:
    async def open(self, world, version, **variables):
        self.world, self.version, self.acts = world, version, []
        ours = Path(package.__file__).parent
        shutil.copy(ours / "agent-rooms.js", world.home / "plugin.mjs")
        shutil.copy(ours / "tui.js", world.home / "tui.mjs")
        script = shutil.copy(Path(__file__).with_name("opencode.mjs"), world.home)
        self._host = await world.start(shutil.which("node"), script, str(version))
        self._reader = LineReader(self._host.stdout.fileno())
        self.entry = await self._next()
        self.environ = world.environment(**variables) | self.entry["environment"]
        self.server = await world.nursery.start(self._serve)
        return self

    async def _serve(self, task_status):
        settings = Settings(rate_limit=0)
        async with (
            open_hub_client(self.world.base, server=True) as hub,
            trio.open_nursery() as jobs,
        ):
            server = SessionRouter(hub, settings, self.environ, None, jobs)
            await server.greet("opencode", f"{self.version}.2.5")
            server.ready()
            task_status.started(server)

    async def _next(self):
        return json.loads(await self._reader.receive())

    async def hook(self, *call):
        """Run one of the plugin's hooks, and return its arguments as it has left them."""
        await self._host.stdin.send_all(json.dumps(call).encode() + b"\n")
        while "done" not in (line := await self._next()):
            self.acts.append(line)
        return line["done"]

    async def event(self, kind, **properties):
        await self.hook("event", {"event": {"type": kind, "properties": properties}})

    async def turn(self, session, how):
        if self.version == 2:
            await self.event(f"session.execution.{how}", sessionID=session)
            return
        if how == "failed":
            await self.event("session.error", sessionID=session, error={"name": "APIError"})
        status = {"type": "busy" if how == "started" else "idle"}
        await self.event("session.status", sessionID=session, status=status)

    async def act(self):
        """Return the next turn that the plugin starts or interrupts."""
        return self.acts.pop(0) if self.acts else await self._next()

    async def call(self, session, tool, **arguments):
        meta = {"ai.opencode/sessionID": session}
        if self.version == 1:
            about = {"tool": f"agent-rooms_{tool}", "sessionID": session}
            _, output = await self.hook("tool.execute.before", about, {"args": arguments})
            arguments, meta = output["args"], {}
        text, _ = await self.server.call(tool, arguments, meta)
        assert "_session" not in text
        return text

    async def enter(self, session, name):
        return await self.call(session, "register_name", name=name, join=["general"])


async def until(holds):
    while not holds():
        await trio.sleep(0.01)


async def test_sessions_that_share_a_server_have_their_own_names_and_wake_ups(world):
    first_windows = {"AGENT_ROOMS_NAME": "first", "TMUX": "/socket,1,0", "TMUX_PANE": "%1"}
    stage = await Stage().open(world, 2, **first_windows)
    assert (stage.entry["codemode"], stage.environ["MINE"]) == (False, "1")
    for session, name in (("one", "api"), ("two", "web")):
        assert "will wake you" in await stage.enter(session, name)
        origin = agent_records.read(world.base, name).origin
        assert (origin.conversation, origin.tmux_pane) == (session, "")
    assert "You are api" not in await stage.enter("three", "api")
    assert "You have no name" in await stage.call("three", "list_agents")
    assert agent_records.read(world.base, "first") is None
    await stage.call("one", "send_message", room="general", text="@web hello")
    woken = await stage.act()
    assert woken["session"] == "two" and "@web hello" in woken["text"]


@both
async def test_a_subagent_takes_neither_the_name_nor_the_wake_ups(world, version):
    stage = await Stage().open(world, version)
    await stage.enter("main", "api")
    for session, name in (("main/child", "api"), ("main/child/grandchild", "other")):
        assert "for the main agent" in await stage.enter(session, name)
    assert "for the main agent" in await stage.call("main/child", "wait_for_messages")
    assert "Sent" in await stage.call("main/child", "send_message", room="general", text="found")
    await world.user("@api hello")
    assert (await stage.act())["session"] == "main"
    assert agent_records.read(world.base, "api").sessions == ("main",)


async def test_version_1_wakes_the_session_that_registered_in_the_mode_it_was_in(world):
    stage = await Stage().open(world, 1)
    for session, mode in (("first", "build"), ("ours", "build"), ("ours", "plan"), ("x", "build")):
        await stage.hook("chat.message", {"sessionID": session}, {"message": {"agent": mode}})
    await stage.enter("first", "api")
    assert "will wake you" in await stage.enter("ours", "api")
    await stage.call("x", "list_rooms")
    assert agent_records.read(world.base, "api").origin.conversation == "ours"
    await world.user("@api " + "語" * 7000)
    woken = await stage.act()
    assert (woken["session"], woken["agent"]) == ("ours", "plan")
    assert "語" * 7000 in woken["text"]


async def test_version_1_wakes_a_resumed_session_that_has_not_spoken(world):
    launch = {"AGENT_ROOMS_NAME": "api", "AGENT_ROOMS_JOIN": "general"}
    stage = await Stage().open(world, 1, **launch, AGENT_ROOMS_RESUMED="old")
    await world.user("@api hello")
    woken = await stage.act()
    assert (woken["session"], woken["agent"]) == ("old", "stored")


async def test_version_1_wakes_a_session_that_has_called_no_tool(world):
    stage = await Stage().open(world, 1, AGENT_ROOMS_NAME="api", AGENT_ROOMS_JOIN="general")
    await stage.hook("chat.message", {"sessionID": "ours"}, {"message": {"agent": "plan"}})
    await world.user("@api hello")
    assert (await stage.act())["session"] == "ours"


async def test_version_2_holds_a_prompt_only_while_our_server_is_starting(world):
    stage = await Stage().open(world, 2)
    for answers in (["failed"], ["connected", "shell", "connected", "agent-rooms_who"]):
        assert await stage.hook("prompt", ["pending", *answers, "unread"]) == [["unread"]]


@both
async def test_a_deleted_session_is_pull_only_and_the_plugin_tidies_up(world, version):
    stage = await Stage().open(world, version)
    assert "Nothing can wake" in await stage.enter("deleted", "api")
    await stage.hook("dispose")
    assert not os.path.exists(os.path.dirname(stage.environ["AGENT_ROOMS_WAKE_SOCKET"]))


@both
async def test_activity_follows_turns_prompts_and_failures(world, version):
    stage = await Stage().open(world, version)
    host = OpenCode(stage.environ)
    host.session = "main"

    async def state():
        return (await host.ask_activity()).state

    await stage.turn("another", "started")
    assert (await state(), await host.interrupt()) == ("idle", False)
    await stage.turn("main", "started")
    assert await state() == "working"
    await stage.event("permission.asked", id="p", sessionID="main/child")
    assert await state() == "blocked"
    await stage.event("permission.replied", requestID="p", sessionID="main/child")
    assert await state() == "working"
    await stage.event("permission.asked", id="q", sessionID="main")
    await stage.turn("main", "interrupted")
    assert await state() == "idle"
    await stage.turn("main", "started")
    await stage.turn("main", "failed")
    assert await state() == "failed"
    await host.post("try again")
    assert await state() == "working"


@both
async def test_pause_now_interrupts_a_turn_and_the_resume_has_it_go_on(world, version):
    stage = await Stage().open(world, version)
    await stage.enter("main", "api")
    await until(lambda: activity.read(world.base, "api", os.getpid()).state == "working")
    assert "Interrupting api" in await pause_now(world)
    assert await stage.act() == {"interrupted": "main"}
    await until(lambda: any(GO_ON in text for text in world.stored()))
    await world.resume()
    assert GO_ON in (await stage.act())["text"]


async def test_a_host_that_is_slow_to_answer_is_asked_again(world, autojump_clock):
    class Slow(Host):
        async def ask_activity(self):
            await trio.sleep_forever()

    recorder = ActivityRecorder(world.base, "api", "", lambda old: None)
    assert await polling.Poller(Slow(), recorder).poll(has_tasks=False) == polling.POLL_SECONDS
    assert await polling.Poller(Host(), recorder).poll(has_tasks=False) > polling.POLL_SECONDS


async def test_a_closed_window_gets_no_turn_and_its_name_is_free_once_the_last_has_ended(world):
    stage = await Stage().open(world, 2)
    await stage.hook("open", "one")
    await stage.enter("one", "api")
    await stage.enter("windowless", "web")
    await stage.call("windowless", "join_room", room="general", notify="mentions")
    await stage.hook("close", "one")
    while "Nothing can wake" not in await stage.enter("one", "api"):
        await trio.sleep(0.01)
    await world.user("@api are you there")
    assert locks.is_held(world.base, "api")
    await stage.turn("one", "succeeded")
    await until(lambda: not locks.is_held(world.base, "api"))
    await world.user("@web and you")
    assert (await stage.act())["session"] == "windowless"

    await stage.hook("open", "one")
    assert "You are api" in await stage.call("one", "list_rooms")
    woken = await stage.act()
    assert woken["session"] == "one" and "are you there" in woken["text"]


async def test_each_session_that_is_denied_its_name_is_recorded_for_doctor(world):
    earlier = await Stage().open(world, 2)
    for session, name in (("one", "api"), ("two", "web")):
        await earlier.enter(session, name)
    stage = await Stage().open(world, 2)
    for session in ("one", "two"):
        await stage.call(session, "list_rooms")
    assert sorted(each.name for each in nameless.read_live(world.base)) == ["api", "web"]
    await stage.enter("one", "docs")
    assert [each.name for each in nameless.read_live(world.base)] == ["web"]
