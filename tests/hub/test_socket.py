import json
import os
import re
import shutil
import socket
import stat
import subprocess
import sys

import pytest
import trio

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import HOUR
from agent_rooms.hub import hub_socket, listener
from agent_rooms.session import agent_records
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from tests.support import texts
from tests.support.rig import fill_room

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
NOBODY = 65534


@pytest.fixture
async def api(world):
    """An agent whose session is the hub."""
    agent = await world.agent("api")
    await agent.say("first")
    return agent


@pytest.mark.parametrize("tool", ["socat - UNIX-CONNECT:{}", "nc -N -U {}"])
async def test_plain_words_through_real_tools(world, api, tool):
    program = tool.split()[0]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    if program == "nc":
        usage = subprocess.run(["nc", "-h"], capture_output=True, text=True)
        if not re.search(r"-N\s+Shutdown", usage.stdout + usage.stderr):
            pytest.skip("this nc is not OpenBSD's, and cannot close its half with -N")
    words = (
        b"help\nstatus\r\nWHO\nrooms\nnonsense\nsay #General @api ol\xc3\xa1  x\nhistory general 1"
    )
    command = tool.replace("socat", "socat -t 30").format(world.base.socket).split()
    done = await trio.run_process(
        command, stdin=words, capture_stdout=True, env=world.environment()
    )
    usage, status, who, rooms, bad, said, history = map(json.loads, done.stdout.splitlines())
    assert "say ROOM TEXT" in usage["commands"]
    assert status["pid"] == os.getpid()
    assert [(a["name"], a["state"]) for a in who["agents"]] == [("api", "alive")]
    assert rooms["rooms"][0]["members"] == ["api"]
    assert bad == {"ok": False, "error": "Unknown request 'nonsense'. Try help."}
    assert (said["seq"], said["mentions"]) == (2, ["api"])
    assert history["messages"] == world.files()[1:]
    push = await api.push_with("@api olá  x")
    assert "[#general 2] script (" in push.content


async def test_a_half_closed_tail_goes_on_and_a_closed_one_is_dropped(world, api):
    tail = world.raw()
    await tail.write("tail")
    tail.socket.shutdown(socket.SHUT_WR)
    assert await tail.read() == {"ok": True, "tail": "*"}
    assert "an open chat or tail" in await api.say("@human look", room="new")
    assert await tail.read() == world.files("new")[0]
    tail.socket.close()
    assert "in the user's inbox" in await api.say("@human again")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "Not valid JSON"),
        ("{}", "Unknown request"),
        ('{"op": ["x"]}', "Unknown request"),
        (b"\xff\xfe", "Unknown request"),
        ("\u3000", "empty"),
        ("[" * 200_000, "100 levels"),
        ("x" * 5_000_000, "1 MiB"),
        ("say general", "text is missing"),
        ("say ../x hi", "not a valid room"),
        ("say general " + "x" * 32_001, "32,000"),
        ("history genral", "Did you mean #general"),
        ("history general many", "count must be a whole number"),
        ({"op": "send", "room": "general", "text": 5}, "text must be text"),
        ({"op": "send", "room": "general", "text": "t", "reply_to": 9}, "no message with seq 9"),
        ({"op": "send", "room": "general", "text": "t", "since": 10**17}, "in the future"),
        ({"op": "say", "room": "general", "text": "t", "from": "API"}, "registered agent"),
        ({"op": "say", "room": "general", "text": "t", "from": "human"}, "cannot send as"),
        ({"op": "say", "room": "@api+bob", "text": "t"}, "between others"),
        (
            {
                "op": "send",
                "room": "general",
                "text": "t",
                "from": "api",
                "kind": "agent",
                "v": 3,
                "key": "x",
            },
            "Only the session",
        ),
        ({"op": "subscribe", "rooms": {"../x": 0}}, "not a valid room"),
        ({"op": "subscribe", "rooms": dict.fromkeys(range(50_000), 0)}, "the limit is 10,000"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_line_gets_its_cause_and_the_connection_lives(world, api, line, cause):
    raw = world.raw()
    reply = await raw.ask(line)
    assert not reply["ok"]
    assert cause in reply["error"]
    assert (await raw.ask("status"))["ok"]
    assert world.stored() == ["first"]


async def test_unknown_versions_and_fields_are_ignored(world, api):
    request = {"op": "send", "v": 99, "room": "general", "text": "new \ud83d", "colour": ["red"]}
    assert (await world.raw().ask(request))["seq"] == 2
    await api.push_with("new \ufffd")


async def test_a_resend_far_back_in_history_is_still_recognised(world, api):
    fill_room(world.base.path, "old", 1000)
    request = {"op": "send", "room": "old", "from": "writer", "text": "message 3"}
    assert (await world.raw().ask(request | {"id": "old-3"}))["seq"] == 3
    assert (await world.raw().ask(request | {"id": "fresh"}))["seq"] == 1001


async def test_a_cursor_from_before_a_reset_and_a_clock_step_still_gets_new_messages(world, api):
    raw = world.raw()
    await raw.ask({"op": "subscribe", "rooms": {"other": now() + HOUR}})
    await api.say("later", room="other")
    assert (await raw.read())["text"] == "later"


async def test_a_subscriber_that_does_not_read_delays_nobody_and_misses_nothing(world, api):
    stalled, sender = world.raw(), world.raw()
    await stalled.ask("tail")
    sent = [f"{number} {'x' * 2000}" for number in range(500)]
    for number, text in enumerate(sent):
        assert (await sender.ask(f"say {'general' if number % 3 else 'other'} {text}"))["ok"]
    assert [(await stalled.read())["text"] for _ in sent] == sent


async def test_past_the_connection_limit_comes_a_refusal(world, api, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 4)
    admitted = [world.raw(), world.raw()]
    for raw in admitted:
        assert (await raw.ask("status"))["ok"]
    extra = world.raw()
    assert "limit of 4 connections" in (await extra.read())["error"]
    assert await extra.read() is None
    await admitted[0].ask("say general still here")
    await api.push_with("still here")


async def test_everything_on_disk_is_private(world, api):
    await api.call("clear_room", room="general")
    await api.say("second")
    paths = [world.base.path, *world.base.path.rglob("*")]
    assert {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in paths} == {
        (True, 0o700),
        (False, 0o600),
    }


async def test_a_base_folder_of_150_bytes(world):
    world.base = Base(world.home / ("x" * 150))
    a, b = await world.agents("a", "b")
    await a.say("far")
    await b.push_with("far")
    assert world.base.socket.is_socket()
    assert texts(a) == []


def as_nobody(code, *arguments):
    return sys.executable, "-c", f"import os, socket, sys; os.setuid({NOBODY}); {code}", *arguments


@as_root
async def test_the_hub_refuses_another_user(world, api):
    for path in (world.home, world.base.path, world.base.socket):
        path.chmod(0o777)
    code = "s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(999))"
    command = as_nobody(code, world.base.socket)
    done = await trio.run_process(command, capture_stdout=True, env=world.environment())
    assert b"serves only the user who runs it" in done.stdout


@as_root
async def test_a_client_refuses_another_users_hub(world):
    world.home.chmod(0o777)
    code = "s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); "
    code += "print(flush=True); input()"
    other = await world.start(*as_nobody(code, world.home / "hub.sock"))
    await other.stdout.receive_some()
    with pytest.raises(UserError, match="another user"):
        hub_socket.connect(world.home / "hub.sock")


async def test_an_id_alone_is_enough_to_send_once(world, api):
    raw, request = world.raw(), {"op": "say", "room": "general", "text": "once", "id": "1"}
    assert [(await raw.ask(request))["seq"] for _ in range(2)] == [2, 2]
    assert "another message" in (await raw.ask(request | {"text": "other"}))["error"]
    assert world.stored() == ["first", "once"]


async def test_a_message_found_in_the_files_is_also_delivered_before_its_acknowledgement(
    world, api
):
    raw = world.raw()
    await raw.ask("tail late")
    fill_room(world.base.path, "late", 1)
    assert (await raw.ask("say late mine"))["text"] == "message 1"
    assert (await raw.read())["text"] == "mine"
    assert (await raw.read())["ok"]


@pytest.mark.parametrize(
    ("sender", "kind", "stored"),
    [
        ("script", "script", (0, None)),
        ("human", "human", (0, None)),
        ("api", "agent", (7, "stop")),
        ("web@box", "agent", (7, "stop")),
        ("script@box", "script", (7, "stop")),
        ("human@box", "human", (7, "stop")),
    ],
)
async def test_only_agents_and_other_machines_may_set_depth_and_brake(
    world, api, sender, kind, stored
):
    request = {"op": "send", "v": 3, "room": "other", "text": "t", "from": sender, "kind": kind}
    request |= {"depth": 7, "brake": "stop", "key": agent_records.read(world.base, "api").key}
    assert (await world.raw().ask(request))["ok"]
    message = RoomLog(world.base, "other").read(1)
    assert (message.depth, message.brake) == stored
