"""Folders that earlier programs wrote must keep opening. Add fixtures; never edit one."""

import json
import os
import re

import pytest

from agent_rooms.brakes import pauses
from agent_rooms.bridge import links, nodes
from agent_rooms.driver import PROGRAM
from agent_rooms.messages import history
from agent_rooms.session import agent_records
from agent_rooms.settings import load_settings
from agent_rooms.store.base import Base
from agent_rooms.store.damage import find_damage
from agent_rooms.team import started
from tests.support import FIXTURES, answers

# `tests/support/fixture.py` had 0.3.0 itself (3432e2d) write this folder and give these answers.
RELEASE = FIXTURES / "release-0.3.0"
SAID = json.loads((FIXTURES / "release-0.3.0.json").read_bytes())


def known_part(new, old):
    """Return `new` without the fields that `old` lacks, since a later version may add some."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: known_part(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(known_part, new, old))
    return new


async def test_format_1(world):
    world.copy_fixture("format-1")
    assert list(find_damage(world.base)) == []
    assert load_settings({"AGENT_ROOMS_DIR": str(world.base.path)}).rate_limit == 20
    exported = (await world.command("export", "general", "--json")).stdout.splitlines()
    assert len(exported) == 4
    for line, stored in zip(exported, world.files(), strict=True):
        assert json.loads(line).items() >= stored.items()
    agent = await world.session()
    assert re.search(r"revisão: offline.*reviewing", await agent.call("list_agents"))
    result = await agent.call("register_name", name="revisão")
    assert re.search(r"#general.*missed 2 mentions.*índice.*só para você", result, re.DOTALL)
    assert "notify=mentions" in await agent.call("join_room", room="general")
    assert re.search(r"as seq 2\..*paused", await agent.say("new", room="old"))
    assert "as seq 5." in await agent.say("new")


async def test_format_2(world):
    async def rows(*command, **how):
        lines = (await world.command(*command, "--json", **how)).stdout.splitlines()
        return list(map(json.loads, lines))

    world.copy_fixture("format-2")
    assert list(find_damage(world.base)) == []
    assert load_settings({"AGENT_ROOMS_DIR": str(world.base.path)}).alert_command == ("true",)
    for row, stored in zip(await rows("export", "general"), world.files(), strict=True):
        assert row.items() >= stored.items()
    assert [(t["seq"], t["holders"]) for t in await rows("tasks")] == [(1, ["api"])]
    assert [m["seq"] for m in await rows("history", "--unread")] == [7, 8]
    assert [r["seq"] for r in await rows("inbox") if r["kind"] == "question"] == [7]
    api = await world.session("claude-code", {"CLAUDE_CODE_SESSION_ID": "session-of-api"})
    woken = (await api.push_with("one more thing")).content
    assert ("orders page" in woken, "unique" in woken) == (True, False)
    assert "#general, #db" in await (await world.session()).call("register_name", name="web")
    (task,) = await rows("tasks", AGENT_ROOMS_SPACE="lab")
    assert (task["from"], task["holders"]) == ("gpu@box", ["docs"])
    lab = Base(world.base.path / "spaces/lab")
    assert (links.require(lab).machine, list(links.require(lab).rooms)) == ("laptop", ["runs"])
    assert list(links.read_health(lab).machines) == ["box"]


async def test_format_3(world):
    async def rows(*command):
        lines = (await world.command(*command, "--json")).stdout.splitlines()
        return list(map(json.loads, lines))

    world.copy_fixture("format-3")
    assert list(find_damage(world.base)) == []
    for row, stored in zip(await rows("export", "general"), world.files(), strict=True):
        assert row.items() >= stored.items()
    tasks = [(task["holders"], task.get("after")) for task in await rows("tasks")]
    assert tasks == [(["web"], None), (["api"], 1), (["api"], None)]
    stalled, _, question = await rows("inbox")
    assert "I cannot find the schema." in stalled["text"]
    assert (question["kind"], question["seq"]) == ("question", 5)
    assert [m["text"] for m in await rows("history", "old")] == ["An old note."]
    assert list(pauses.ending_turns(world.base)) == ["db"]
    assert agent_records.read(world.base, "api").origin.conversation == "session-of-api"
    assert started.read(world.base, "api").arguments == ("--model", "small")
    api = await world.session("claude-code", {"CLAUDE_CODE_SESSION_ID": "session-of-api"})
    again = await api.call("register_name", name="api")
    assert "Never push to main." in again and "Write the changelog." in again
    lab = Base(world.base.path / "spaces/lab")
    link = links.require(lab)
    assert (link.replicas, list(link.shared_at), len(nodes.known(lab, link))) == (3, ["runs"], 3)
    late = history.message(lab, "runs", 1)
    assert late.is_history and late.time < link.shared_at["runs"] < late.at


@pytest.mark.parametrize("line", SAID["commands"])
async def test_a_command_says_what_0_3_0_said_of_its_folder(line):
    then = SAID["commands"][line]
    assert known_part(await answers.of_command(PROGRAM, RELEASE, line), then) == then


@pytest.mark.parametrize("name", SAID["agents"])
async def test_an_agent_of_0_3_0_comes_back_to_the_same_mentions(name):
    assert await answers.given_to(PROGRAM, RELEASE, name) == SAID["agents"][name]


async def test_doctor_finds_no_fault_in_the_folder_of_0_3_0(world):
    world.copy_fixture(RELEASE.name)
    done = await world.command("doctor", "--all", "--json", PATH=os.defpath)
    findings = map(json.loads, done.stdout.splitlines())
    assert {each["level"] for each in findings if each["check"] in ("files", "index")} == {"ok"}


async def test_a_folder_left_by_the_node_program(world):
    world.copy_fixture("node")
    assert list(find_damage(world.base)) == []
    agent = await world.session()
    assert "backend: offline" in await agent.call("list_agents")
    result = await agent.call("register_name", name="backend")
    assert result.startswith("You are backend. Your rooms: #general.\n")
    assert "missed" not in result
    assert "as seq 1." in await agent.say("novo")
    exported = (await world.command("export", "general", "--json")).stdout.splitlines()
    assert [(m["seq"], m["text"]) for m in map(json.loads, exported)] == [
        (None, "@backend prepara a migração"),
        (None, "@lead feito"),
        (1, "novo"),
    ]
    assert "prepara" in await agent.call("search_messages", query="migracao")
    before = None
    for expected in ("novo", "feito", "prepara"):
        page = await agent.call("read_history", room="general", count=1, before=before)
        assert expected in page
        before = (re.findall(r"before=(-?\d+)", page) or [None])[0]
    assert before is None
    assert "Moved 3 messages" in await agent.call("clear_room", room="general")
