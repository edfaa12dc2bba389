"""The chat screen, headless. Textual needs asyncio, so agents are played through the files."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import trio
from textual import events
from trio.testing import wait_all_tasks_blocked

from agent_rooms.brakes import pauses
from agent_rooms.bridge import links
from agent_rooms.bridge.machines import just_read
from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.file_watch import Changes
from agent_rooms.common.times import SECOND
from agent_rooms.delivery.position import ReadPosition
from agent_rooms.frontend.snapshot import prepare_sources, sources, take
from agent_rooms.hub.feed import Feed
from agent_rooms.messages.message import TASK_FORMAT
from agent_rooms.rooms import pins
from agent_rooms.session import activity, agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.session.views import AgentView
from agent_rooms.store.base import Base, to_json
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import unread, user_state
from agent_rooms.tui import commands
from agent_rooms.tui.app import ChatApp
from agent_rooms.tui.commands import Line
from agent_rooms.tui.transcript import KEPT, PRESENT_SECONDS
from tests.hub import faulty_hub
from tests.support import message
from tests.support.rig import fill_room, hub_pid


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

    async def until(self, holds, what):
        try:
            async with asyncio.timeout(30):
                while not holds():
                    self.drawn.clear()
                    await self.drawn.wait()
        except TimeoutError:
            pytest.fail(f"never {what} in:\n{self.text()}")

    async def shows(self, pattern):
        await self.until(lambda: re.search(pattern, self.text()), f"saw {pattern!r}")

    async def hides(self, pattern):
        await self.until(lambda: not re.search(pattern, self.text()), f"lost {pattern!r}")

    def keys(self, *keys):
        """Type ahead, as a terminal does: no key waits for the one before it."""
        for key in keys:
            for one in [key[1:-1]] if key.startswith("<") else key:
                self.post_message(events.Key(one, one if len(one) == 1 else None))


def play(shell, scene, room="general"):
    async def main():
        app = Chat(shell.base, room)
        async with app.run_test(size=(80, 24)) as pilot:
            await scene(app, pilot)

    asyncio.run(main())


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


def store(base, room, sender, text, *mentions, **fields):
    """Write a message as a hub would have, before the screen opens."""
    log = RoomLog(base, room)
    log.base.make_room(log.room)
    seq, at = log.head().seq + 1, max(now(), log.head().at + 1)
    stored = message(sender, text, room, at, seq=seq, mentions=mentions, **fields)
    Path(log.slot(seq)).write_bytes(to_json(stored))
    return stored


def register(base, name, *rooms, **fields):
    fields = {"rooms": rooms or ("general",), "registered_at": "", "reach": "inbox", **fields}
    agent_records.write(base, AgentRecord(name=name, pid=os.getpid(), **fields))


@pytest.fixture
def backend(base):
    """A live agent. Releasing its lock is its death."""
    register(base, "backend", status="[b]migrating")
    lock = locks.try_lock(base, "backend")
    yield lock
    if lock.is_in_place():
        lock.release()


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("/etc/hosts is wrong", Line(text="/etc/hosts is wrong")),
        ("/setup.py too", Line(text="/setup.py too")),
        ("//pause is a command", Line(text="/pause is a command")),
        (" /Pause ", Line("pause")),
        ("/", Line("help")),
        ("/reply [12] two\n  lines", Line("reply", text="two\n  lines", seq=12)),
        ("/assign #4 api, web qa", Line("assign", names="api, web qa", seq=4)),
        ("/assign 4: api: see: x", Line("assign", names="api", text="see: x", seq=4)),
        ("/after 4 @qa test it", Line("after", text="@qa test it", seqs=(4,))),
        ("/after 2, #3,4 5 tests", Line("after", text="5 tests", seqs=(2, 3, 4))),
        ("/after 2, test it", Line("after", text="test it", seqs=(2,))),
        ("/to api, web one, two", Line("to", names="api,web", text="one, two")),
        ("/dm qa", Line("dm", name="qa")),
        ("/notify all  @qa", Line("notify", level="all", name="@qa")),
    ],
)
def test_reading_a_line(typed, line):
    assert commands.parse(typed) == line


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("/puase", "Did you mean /pause"),
        ("/reply yes please", "/reply SEQ TEXT"),
        ("/reply 0 yes", "/reply SEQ TEXT"),
        ("/reply 3", "/reply SEQ TEXT"),
        ("/assign 4", "/assign SEQ NAME…"),
        ("/assign api web", "/assign SEQ NAME…"),
        ("/assign 4 : why", "/assign SEQ NAME…"),
        ("/after test it", "/after SEQS TEXT"),
        ("/after 2,x test it", "/after SEQS TEXT"),
        ("/after , test it", "/after SEQS TEXT"),
        ("/to api, web", "/to NAMES TEXT"),
        ("/quit now", "as: /quit"),
        ("/pause later", r"as: /pause \[now\]"),
    ],
)
def test_a_slip_is_refused(typed, why):
    with pytest.raises(UserError, match=why):
        commands.parse(typed)


@pytest.mark.parametrize(
    ("left", "word", "options"),
    [
        ("/ta", "/ta", ["/task", "/tasks"]),
        ("see /ta", "/ta", []),
        ("/join d", "d", ["#db"]),
        ("/kick @A", "@A", ["api", "api@devbox"]),
        ("/kick api ", "", ["#db", "@api"]),
        ("/assign 4 web a", "a", ["api", "api@devbox"]),
        ("/assign 4 web: a", "a", []),
        ("/to a", "a", ["api", "api@devbox"]),
        ("/to web,a", "a", ["api", "api@devbox"]),
        ("/to web, a", "a", ["api", "api@devbox"]),
        ("/to api a", "a", []),
        ("/notify m", "m", ["mentions"]),
        ("/task (@a", "@a", ["@api", "@api@devbox", "@all"]),
        ("ask @api@", "@api@", ["@api@devbox"]),
        ("line\nin #D", "#D", ["#db"]),
        ("ops@a", "ops@a", []),
    ],
)
def test_what_tab_offers(left, word, options):
    assert commands.choices(left, ["api", "api@devbox"], ["#db", "@api"]) == (word, options)


def test_composing_says_whom_it_wakes_and_then_how_far_it_got(shell, base, backend):
    register(base, "builder")

    async def scene(app, pilot):
        await app.shows(r"(?s)backend +alive.*\[b\]migrating.*builder +offline")
        app.keys("@b")
        await app.shows("Tab: @backend @builder")
        app.keys("<tab>", "<tab>")
        await app.shows(r"@builder: kept for later \(offline")
        app.keys("<tab>")
        await app.shows("wakes backend")
        app.post_message(events.Paste("see\r```\rlist[str] [/bold]\r```"))
        await app.shows(r"list\[str\]")
        assert shell.stored() == []
        app.keys("<ctrl+j>", "y", "<backspace>", "x", "<enter>")
        await app.shows("↳ backend: kept")
        assert "list[str] [/bold]" in app.text()
        register(
            base,
            "backend",
            positions={"general": ReadPosition().seen_up_to(shell.files()[0]["at"])},
        )
        await app.shows("↳ backend: seen")
        app.keys("/notify mentions", "<enter>", "hello")
        await app.shows("wakes nobody")

    play(shell, scene)
    (sent,) = shell.files()
    assert (sent["kind"], sent["mentions"]) == ("human", ["backend"])
    assert sent["text"] == "@backend see\n```\nlist[str] [/bold]\n```\nx"


def test_refusals_unsent_text_and_recall_lose_nothing(shell, backend):
    async def scene(app, pilot):
        app.keys("/puase", "<enter>")
        await app.shows("Did you mean /pause")
        assert app.composer.text == "/puase"
        app.keys("<ctrl+u>", "/reply 9 lost?", "<enter>")
        await app.shows("Not sent: #general has no message with seq 9")
        app.keys("<ctrl+u>", "/dm Backend just you", "<enter>", "//etc", "<enter>", "half")
        await app.shows(r"\[2\] human")
        app.keys("<up>", "<up>")
        await app.shows("│ /dm Backend just you")
        app.keys("<ctrl+n>", "other", "<ctrl+p>")
        await app.shows("│ half ")
        app.keys("<up>", "<down>", "!", "<ctrl+s>")
        await app.shows(r"(?s)@backend \(paused\).*│ half! ")
        assert pauses.is_paused(shell.base, "anything")
        app.keys("<ctrl+n>", "<ctrl+s>")
        await app.shows("(?s)Resumed all rooms.*│ other ")

    play(shell, scene)
    assert shell.stored("@backend+human") == ["just you", "/etc"]
    assert pauses.paused(shell.base) == []


def test_it_opens_on_what_needs_the_user_and_one_key_goes_on(shell, base, backend):
    for number in range(30):
        store(base, f"room{number}", "backend", "chatter")
    user_state.mark_read(base, "general", store(base, "general", "backend", "old").at)
    for number in range(300):
        asks = ("human",) * (number == 100)
        store(base, "general", "backend", "may I?" if asks else "chatter", *asks)
    store(base, "zeta", "backend", "which one?", "human")
    store(base, "zeta", "backend", "sign it", "human", extra={"task": "new"})

    async def scene(app, pilot):
        await app.shows(r"(?s)may I\?.*↳ needs you.*reply to backend \[102\]")
        assert re.search(r"#zeta +! \(2\)", app.text())
        app.keys("yes", "<enter>")
        await app.shows(r"Sent as \[302\], waking backend")
        app.keys("<ctrl+g>")
        await app.shows(r"reply to backend \[1\]")
        app.keys("/dismiss", "<enter>", "<ctrl+g>")
        await app.shows("Your task: /done 2")
        app.keys("/done 2 signed", "<enter>")
        await app.hides("needs you ─")
        app.keys("<ctrl+g>")
        await app.shows("Nothing needs you")

    play(shell, scene, None)
    assert (shell.files()[-1]["text"], shell.files()[-1]["reply_to"]) == ("yes", 102)
    assert unread.counts(base)["general"] == 300


def test_what_arrives_over_lunch_stays_unread_and_inert(shell, base):
    async def scene(app, pilot):
        app.transcript.touched -= PRESENT_SECONDS
        await say(shell, "other plain \x1b[2J", *(f"general line {n}." for n in range(1, 21)))
        await app.shows(r"(?s)#general +\(20\).*#other +\(1\).*↑ unread")
        assert app.bells == 0
        await say(shell, "other @human [@click=app.quit]look[/]")
        await app.shows(r"#other +! \(2\)")
        await app.until(lambda: app.bells == 1, "rang")
        app.keys("<home>")
        await app.shows(r"(?s)─ new ─.*line 1\..*↓ newest")
        await app.shows(r"#general +\(1[0-4]\)")
        app.keys("<end>")
        await app.shows(r"(?s)#general +│.*line 20\.")
        app.keys("<ctrl+n>")
        await app.shows(r"(?s)plain \\x1b\[2J.*\[@click=app.quit\]look\[/\]")
        await app.shows(r"#other +! │")

    with other_hub(shell):
        play(shell, scene)
    assert unread.counts(base) == {"general": 0, "other": 0}


def test_the_sidebar_follows_the_files(shell, base, backend, home):
    status_file = home / "witness.json"
    status_file.write_text("{}")
    said = store(base, "other", "backend", "@backend tidy", "backend", kind="script")

    async def scene(app, pilot):
        record = activity.ActivityRecord(
            pid=os.getpid(), state="idle", since=now(), status_file=str(status_file)
        )
        activity.write(base, "backend", record)
        await app.shows("backend +idle")
        status_file.write_text(json.dumps({"status": "waiting", "statusUpdatedAt": now() // 1000}))
        await app.shows("(?s)blocked backend.*backend +blocked")
        user_state.mark_read(base, "other", said.at)
        await app.shows("#other +│")
        pauses.pause(base, "other")
        await app.shows("#other +paused")
        bridge = links.bridge_lock(base)
        bridge.acquire()  # The test plays the bridge, so the screen must not start one.
        links.write(base, links.Link(url="", machine="here", id="1", rooms={"general": 0}))
        await app.shows("The link is down")
        remote = AgentView(name="api@devbox", state="alive", rooms=("general",), status="\x1b[2J")
        machines = {"devbox": just_read(links.Machine(now(), ("general",), (remote,)), None)}
        links.write_health(base, links.Health(machines=machines))
        await app.shows(r"(?s)api@devbox +alive.*\\x1b\[2J")
        backend.release()
        await app.shows("backend +offline")
        base.link.unlink()
        bridge.release()

    play(shell, scene)


async def test_neither_a_snapshot_nor_a_key_is_a_change(base, backend):
    """If they were, each snapshot would cause the next, and so would each key."""
    store(base, "general", "backend", "@human well?", "human")
    prepare_sources(base)
    user_state.mark_present(base)
    with closing(Changes()) as changes:
        changes.arm(dict.fromkeys(sources(base, take(base).agents), "writes"))
        take(base)
        user_state.mark_present(base)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(changes.wait)
            await wait_all_tasks_blocked()
            assert nursery.child_tasks
            register(base, "backend")


def test_lists_steering_and_folding(shell, base, backend):
    register(base, "qa", "other")
    store(base, "other", "qa", "\n".join(f"row {n}." for n in range(13)) + " [b]needle")

    async def scene(app, pilot):
        app.keys("/invite qa", "<enter>", "/task @qa test it", "<enter>")
        await app.shows(r"(?s)tasks ─.*1 qa +offline.*test it")
        app.keys("/kick qa", "<enter>")
        await app.shows("qa is out of #general")
        app.keys("/tasks", "<enter>")
        await app.shows(r"owed by qa \(stalled: offline\)")
        app.keys("/who", "<enter>")
        await app.shows(r"qa +offline +#other")
        app.keys("<f1>")
        await app.shows("/join ROOM")
        app.keys("<escape>", "/drop 1", "<enter>")
        await app.shows("task 1 dropped")
        app.keys("/search NEEDLE", "<enter>")
        await app.shows(r"(?s)#other \[1\] qa.*\[b\]needle")
        app.keys("<enter>")
        await app.shows(r"(?s)─ #other ─.*row 12\.")
        app.keys("<ctrl+o>")
        await app.shows("▸ 7 more lines")
        await pilot.click(app.transcript, offset=(5, 3))
        await app.shows(r"row 12\.")
        await pilot.click(app.sidebar, offset=(2, 1))
        await app.shows("─ #general ─")
        (base.rooms / "general").rename(base.path / "gone")
        await app.hides("test it")

    play(shell, scene)


def test_handing_out_work(shell, base, backend):
    for name in ("qa", "web"):
        register(base, name)

    async def scene(app, pilot):
        app.keys("/task @qa build", "<enter>", "/after 1 @web test", "<enter>")
        await app.shows(r"(?s)owed by qa \(stalled: offline\).*owed by web \(queued\)")
        app.keys("/assign 1 backend web", "<enter>")
        await app.shows(r"owed by backend \(working\), web")
        app.keys("/to backend see @qa and @all")
        await app.shows("wakes backend")
        app.keys("<enter>")
        await app.shows(r"Sent as \[4\], waking backend")

    play(shell, scene)
    _, queued, assigned, chosen = shell.files()
    assert (queued["extra"]["after"], queued["reply_to"]) == (1, None)
    assert (assigned["text"], assigned["reply_to"]) == ("Assigned to backend, web.", 1)
    assert (chosen["text"], chosen["mentions"]) == ("see @qa and @all", ["backend"])


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("/to backnd hello", "Not sent: to has backnd"),
        ("/to , hello @backend", "Not sent: to names"),
        ("/after 2 test it", "Not sent: seq 2 is not a task"),
        ("/assign 2 backend", "Not sent: seq 2 is not a task"),
        ("/assign 1 all", "Not sent: task=assign needs to"),
    ],
)
def test_work_that_cannot_be_handed_out_stays_in_the_composer(shell, base, backend, typed, cause):
    store(base, "general", "human", "build", "backend", kind="human", extra={"task": "new"})
    store(base, "general", "backend", "chatter")

    async def scene(app, pilot):
        app.keys(typed, "<enter>")
        await app.until(lambda: cause in app.text() and app.composer.text == typed, "refused")

    play(shell, scene)
    assert len(shell.stored()) == 2


def step(base, sender, task, text, *mentions, reply_to=None, **extra):
    kind = sender if sender in ("human", "script") else "agent"
    extra |= {"task": task, "format": TASK_FORMAT}
    return store(
        base, "general", sender, text, *mentions, kind=kind, reply_to=reply_to, extra=extra
    )


def test_a_missing_part_is_shown_and_accepted_and_the_task_reopened(shell, base, backend):
    register(base, "web")
    step(base, "human", "new", "build", "backend", "web")
    step(base, "human", "new", "ship", "backend", after=1)
    step(base, "backend", "done", "Built.", "human", reply_to=1, branch="b", commit="abcdef012")
    step(base, "web", "dropped", "No [b]paint.", "human", reply_to=1)

    async def scene(app, pilot):
        await app.shows(r"(?s)(?=.*undecided web)(?=.*1 web +gave up).*2 backend +after 1")
        app.keys("/tasks", "<enter>")
        await app.shows(r"(?s)incomplete.*b@abcdef0, not checked.*web gave up: No \[b\]paint")
        app.keys("<escape>", "<ctrl+g>")
        await app.shows("web gave up its part. /assign 1 NAME")
        app.keys("/done 1 Go on.", "<enter>")
        await app.hides("undecided web")
        app.keys("/assign 1 backend: Add paint.")
        await app.shows("reopens task 1, and wakes backend")
        app.keys("<enter>", "/after 1,2 @backend tell", "<enter>")
        await app.shows(r"task, after 1, 2")

    play(shell, scene)
    assert (shell.files()[5]["text"], shell.files()[5]["extra"]["reopens"]) == ("Add paint.", True)


def test_a_result_is_shown_once_and_a_failed_check_can_be_accepted(shell, base, backend):
    register(base, "backend", reach="pull")
    idle = activity.ActivityRecord(pid=os.getpid(), state="idle", since=now(), alive_at=now())
    activity.write(base, "backend", idle)
    step(base, "human", "new", "build", "backend")
    step(base, "backend", "checking", "Built.\nIn detail.", reply_to=1)
    step(base, "backend", "done", "Built.\nIn detail.", reply_to=1, check="passed")
    step(base, "human", "new", "paint", "backend")
    sent = step(base, "backend", "checking", "Painted.", reply_to=4, branch="b", commit="abcdef012")
    step(base, "script", "failed", "No.", reply_to=4, notice="check", checked=sent.at, final=True)

    async def scene(app, pilot):
        await app.shows(r"(?s)(?=.*4 backend +check failed).*checking backend's task 1: Built")
        assert app.text().count("In detail.") == 1
        app.keys("<ctrl+g>")
        await app.shows("check keeps failing. /done 4 NOTE")
        app.keys("/done 4 Good enough.", "<enter>")
        await app.hides("undecided")

    play(shell, scene)
    assert shell.files()[-1]["extra"]["accepts"] == [sent.at]


def test_the_composer_says_whom_an_open_task_would_wake(shell, base, backend):
    def becomes(state):
        record = activity.ActivityRecord(pid=os.getpid(), state=state, since=now(), alive_at=now())
        activity.write(base, "backend", record)

    async def scene(app, pilot):
        becomes("idle")
        app.keys("/task build it")
        await app.shows("open task: wakes backend first")
        becomes("working")
        await app.shows("open task: wakes nobody until an agent is free")

    play(shell, scene)


def test_standings_follow_the_holder_and_a_stall_says_what_to_do(shell, base, backend):
    def becomes(state):
        record = activity.ActivityRecord(pid=os.getpid(), state=state, since=now(), alive_at=now())
        activity.write(base, "backend", record)

    register(base, "backend", reach="pull")
    becomes("working")
    store(base, "general", "human", "build", "backend", kind="human", extra={"task": "new"})
    store(base, "general", "backend", "which port?", "human")

    async def scene(app, pilot):
        await app.shows(r"(?s)(?=.*1 backend +working).*owed by backend \(working\)")
        becomes("idle")
        await app.shows(r"owed by backend \(waiting on human\)")
        app.keys("/dismiss 2", "<enter>")
        await app.shows(r"(?s)(?=.*1 backend +idle).*owed by backend \(stalled: idle\)")
        app.keys("<ctrl+g>")
        await app.shows(r"backend is stalled \(idle\): write to it, /assign 1")
        app.keys("/pause", "<enter>")
        await app.shows(r"owed by backend \(held\)")

    play(shell, scene)


@pytest.mark.stress
def test_a_burst_a_change_of_hub_and_a_resize(shell):
    async def scene(app, pilot):
        burst = asyncio.create_task(say(shell, *(f"general burst {n}." for n in range(1, 601))))
        app.keys("typed")
        await burst
        await app.shows(r"burst 600\.")
        assert [m.seq for m in app.transcript.messages] == list(range(601 - KEPT, 601))
        hub.kill()
        app.keys("<enter>")
        await app.shows(r"\[601\] human")
        assert hub_pid(shell.base.path) == os.getpid()
        await say(shell, "general " + "wide " * 20 + "end")
        await pilot.resize_terminal(160, 50)
        await app.shows("wide " * 20 + "end")
        for size in ((5, 9), (1, 1), (28, 16)):
            await pilot.resize_terminal(*size)
        await app.shows("(?m)^│   end ")

    with other_hub(shell) as hub:
        play(shell, scene)
    assert shell.stored()[600] == "typed"


def test_paging_either_way_skips_nothing_and_stays_put(shell, base):
    fill_room(base.path, "general", 180, "<{}>")
    user_state.mark_read(base, "general", RoomLog(base, "general").read(70).at)

    async def scene(app, pilot):
        await app.shows("(?s)<70>.*─ new ─.*<71>")
        app.keys(*["<pageup>"] * 12)
        await app.shows("<1>")
        await say(shell, "general latest", "other marker")
        await app.shows(r"#other +\(1\)")
        assert "<1>" in app.text()
        app.keys(*["<pagedown>"] * 30)
        await app.shows("latest")
        assert [m.seq for m in app.transcript.messages] == list(range(1, 182))

    with other_hub(shell):
        play(shell, scene)
    assert unread.counts(base)["general"] == 0


def test_a_crash_behind_the_screen_closes_it_with_a_reason(shell):
    async def crash(link):
        raise RuntimeError("boom")

    app = ChatApp(shell.base, None)

    async def pilot(_):
        app._backend.do(crash)

    assert "crashed" in asyncio.run(app.run_async(headless=True, auto_pilot=pilot))


def test_a_paste_keeps_its_lines_and_cannot_steer_the_terminal(shell):
    async def scene(app, pilot):
        app.post_message(events.Paste("one\rtwo\r\nthree\n\x1b[2Jend"))
        await app.shows("Jend")
        assert app.composer.text == "one\ntwo\nthree\n\\x1b[2Jend"

    play(shell, scene)


@pytest.mark.parametrize("paused", [["general"], ["other"], ["general", "other"]])
def test_ctrl_s_pauses_all_while_rooms_are_paused_only_one_by_one(shell, base, paused):
    for room in ("general", "other"):
        store(base, room, "backend", "hello")
    for room in paused:
        pauses.pause(base, room)

    async def scene(app, pilot):
        await app.shows(r"\^s pause all")
        app.keys("<ctrl+s>")
        await app.shows(r"(?s)Paused all rooms.*\^s resume all")

    play(shell, scene)
    assert pauses.paused(base) == [pauses.EVERYWHERE, *paused]
    assert pauses.resumed(base, "general") == 0


@pytest.mark.parametrize(("presses", "paused"), [(2, False), (3, True)])
def test_each_quick_press_of_ctrl_s_acts_on_what_the_last_one_left(shell, base, presses, paused):
    async def scene(app, pilot):
        # No job runs until every key has been read, as when a send ahead of them is slow.
        keys_read = trio.Event()
        app._backend.do(lambda hub: keys_read.wait())
        app.keys(*["<ctrl+s>"] * presses, "typed")
        await app.shows("│ typed")
        keys_read.set()

    play(shell, scene)
    assert pauses.is_paused(base, "general") == paused


def test_the_footer_follows_a_pause_made_elsewhere_and_can_be_clicked(shell, base):
    pauses.pause(base, None)

    async def scene(app, pilot):
        await app.shows(r"\^s resume all")
        pauses.resume(base, None)
        await app.shows(r"\^s pause all")
        await pilot.click(offset=(app.text().splitlines()[-1].index("pause all"), 23))
        await app.shows(r"(?s)Paused all rooms.*\^s resume all")

    play(shell, scene)


@pytest.mark.parametrize(
    ("settling", "replies"), [("/dismiss", [None]), ("yes", [1, None])], ids=["dismiss", "answer"]
)
def test_keys_typed_ahead_do_not_answer_a_question_just_settled(
    shell, base, backend, settling, replies
):
    store(base, "general", "backend", "may I?", "human")

    async def scene(app, pilot):
        await app.shows(r"reply to backend \[1\]")
        app._backend.refresh.request = lambda: None  # In a busy folder, a snapshot takes seconds.
        app.keys(settling, "<enter>", "<ctrl+g>", "unrelated", "<enter>")
        await app.shows(rf"Sent as \[{1 + len(replies)}\]")

    play(shell, scene, None)
    assert [sent["reply_to"] for sent in shell.files()[1:]] == replies


def test_what_a_user_on_another_machine_wrote_is_new(shell, base):
    store(base, "general", "human", "mine", kind="human")
    store(base, "general", "human@box", "theirs", kind="human")
    store(base, "other", "human@box", "elsewhere", kind="human")

    async def scene(app, pilot):
        await app.shows("(?s)mine.*─ new ─.*theirs")
        await app.shows(r"#other +\(1\)")

    play(shell, scene)
    assert unread.counts(base) == {"general": 0, "other": 1}


def test_a_reply_quotes_its_parent_and_a_notice_is_one_line(shell, base):
    store(base, "general", "lead", "which \x1b[2J port?\nsecond line")
    store(base, "general", "qa", "8080", reply_to=1)
    notice = {"kind": "script", "extra": {"notice": "stalled"}}
    store(base, "general", "agent-rooms", "qa has stopped.\nYou can wait.", "lead", **notice)

    async def scene(app, pilot):
        await app.shows(r"╭ lead: which \\x1b\[2J port\? +│\n.*8080.*\n.*· qa has stopped\.")
        assert "You can wait" not in app.text()
        app.keys("<ctrl+o>")
        await app.shows("You can wait")

    play(shell, scene)


def test_a_crowded_sidebar_keeps_the_text_of_what_needs_the_user(shell, base, backend):
    for number in range(12):
        register(base, f"agent{number}")
        store(base, f"room{number}", "backend", "chatter")
    store(base, "asks", "backend", "@human " + "It is long. " * 60 + "May I deploy?", "human")
    store(base, "asks", "backend", "@human sign it", "human", extra={"task": "new"})

    async def scene(app, pilot):
        await app.shows(r"question backend.*\n  May I deploy\?.*\ntask backend.*\n  sign it")
        await app.shows(r"\n2 you #asks  ")

    play(shell, scene)


def test_the_bell_rings_for_a_new_row_and_not_for_an_old_one(shell, base, backend):
    store(base, "other", "backend", "may I?", "human")

    async def scene(app, pilot):
        app.keys("hello", "<enter>")
        await app.shows("Sent as")
        assert app.bells == 0
        long_ago = now() - 60 * SECOND
        record = activity.ActivityRecord(pid=os.getpid(), state="blocked", since=long_ago)
        activity.write(base, "backend", record)
        await app.shows("blocked backend")
        assert app.bells == 1

    play(shell, scene)


def test_another_space_that_needs_the_user_is_hinted_at(shell, base, monkeypatch):
    monkeypatch.setenv("AGENT_ROOMS_DIR", str(base.path))
    store(base, "general", "backend", "hello")
    store(Base(base.path / "spaces/shop"), "general", "api", "may I?", "human")
    store(Base(base.path / "spaces/quiet"), "general", "api", "chatter")

    async def scene(app, pilot):
        await app.shows(r"other spaces ─.*\nshop +! 1")
        assert "quiet" not in app.text()
        await pilot.click(app.sidebar, offset=(2, 1))
        await app.shows("AGENT_ROOMS_SPACE=shop")

    play(shell, scene)


def test_pinning_and_pausing_now(shell, base, backend):
    async def scene(app, pilot):
        app.keys("/pin", "<enter>")
        await app.shows("#general has no pin")
        app.keys("<ctrl+u>", "/pin [b]Be kind. " + "Really. " * 12 + "The end.", "<enter>")
        await app.shows(r"(?s)pin \[b\]Be kind.*Pinned in #general")
        app.keys("/pin", "<enter>")
        await app.shows(r"(?s)─ /pin ─.*end\.")
        pins.write(base, "general", "\x1b[2J")
        await app.shows(r"pin \\x1b\[2J")
        app.keys("<escape>", "/unpin", "<enter>")
        await app.hides("x1b")
        app.keys("/pause now", "<enter>")
        await app.shows("Paused #general. Could not stop backend")

    play(shell, scene)
    assert pins.rooms(base) == []
    assert pauses.is_paused(base, "general")


def test_watching_lapses_and_a_key_renews_it(shell, base, monkeypatch):
    monkeypatch.setattr(user_state, "WATCHING_LASTS", 0)
    reports = asyncio.Queue()
    monkeypatch.setattr(Feed, "set_watching", lambda feed, watching: reports.put_nowait(watching))

    async def scene(app, pilot):
        assert [await reports.get(), await reports.get()] == [True, False]
        started = user_state.last_key(base)
        app.keys("many keys")
        assert await reports.get() is True
        assert user_state.last_key(base) > started

    play(shell, scene)


def test_a_huge_message_is_folded_and_unfolds_whole(shell, base):
    store(base, "general", "human", "word " * 1000 + "finis", kind="human")

    async def scene(app, pilot):
        await app.shows("5,005 characters in all")
        app.keys("<ctrl+o>")
        await app.shows("finis")

    play(shell, scene)


def test_a_screen_too_narrow_for_the_sidebar_still_says_what_needs_the_user(shell):
    async def scene(app, pilot):
        await pilot.resize_terminal(55, 24)
        await app.hides("rooms ─")
        await asyncio.to_thread(shell.run, "send", "ops", "@human roll back?")
        await app.shows(r"Needs you: 1 \(Ctrl-G\)")

    play(shell, scene)


def test_the_command_lines_way_to_remove_a_pin_is_not_pinned():
    assert commands.parse("/pin --remove") == Line("unpin")
