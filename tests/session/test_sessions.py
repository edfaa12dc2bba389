"""Names that come back, and what hooks tell."""

import json
import os
import subprocess

import pytest

from agent_rooms.messages.receipts import receipts
from agent_rooms.rooms import admin
from agent_rooms.session import roster
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor.inbox import inbox_items
from tests import claude
from tests.support import blocked, settled, texts
from tests.support.turns import tick


def in_session(session):
    return {"CLAUDE_CODE_SESSION_ID": session}


def added(answer):
    return answer["hookSpecificOutput"]["additionalContext"]


def view(world, name):
    return next(view for view in roster.agents(world.base) if view.name == name)


def stages(world, seq):
    found = receipts(world.base, RoomLog(world.base, "general").read(seq))
    return {receipt.name: receipt.stage for receipt in found}


def git(world, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.invalid")
    command = ["git", *identity, *arguments]
    subprocess.run(
        command, cwd=world.home, env=world.environment(), check=True, capture_output=True
    )


@pytest.fixture
def repositories(shell):
    """`one` with its worktree `twig`, and `two`."""
    for name in ("one", "two"):
        git(shell, "init", "-b", "main", name)
    git(shell, "-C", "one", "commit", "--allow-empty", "-m", "first")
    git(shell, "-C", "one", "worktree", "add", "../twig")
    return {name: {"CLAUDE_PROJECT_DIR": str(shell.home / name)} for name in ("one", "two", "twig")}


async def test_a_resumed_session_has_its_name_and_one_wake_up_for_what_it_missed(world):
    a, b = await world.agent("a"), await claude.agent(world, "b", in_session("s"))
    await b.stop()
    for text in ("@b one", "talk", "@b two"):
        await a.say(text)
    back = await claude.session(world, "b", in_session("s"))
    assert "You are b. Your rooms: #general." in back.instructions.splitlines()[0]
    post = await b.inbox.post_with("@b two")
    assert ("@b one" in post, "talk" in post, back.pushes) == (True, False, [])
    await back.stop()
    await claude.session(world, "b", in_session("s"))
    await a.say("@b three")
    await b.inbox.post_with("three")
    assert [post.count("] a (") for post in b.inbox.posts] == [2, 1]


async def test_a_fork_is_nameless_and_so_is_a_second_resume_of_a_live_session(world):
    await claude.agent(world, "b", in_session("s"))
    fork = await claude.session(world, environ=in_session("fork"))
    assert "no name yet" in await fork.refusal("set_status", text="hi")
    twin = await claude.session(world, environ=in_session("s"))
    assert '"b" is held by a live session' in await twin.refusal("set_status", text="hi")


@pytest.mark.parametrize("session", ["first", "20"])
async def test_the_name_comes_back_after_any_number_of_clears(world, session):
    b = await claude.agent(world, "b", in_session("first"))
    for number in range(1, 21):
        told = added(await b.hook("SessionStart", session=str(number)))
        assert "You are b. Your rooms: #general." in told
    await b.stop()
    assert len(json.loads((world.base.agents / "b.json").read_text())["sessions"]) == 8
    assert "You are b" in (await claude.session(world, environ=in_session(session))).instructions


async def test_a_nameless_session_that_switches_to_a_named_one_takes_its_name(world):
    await (await claude.agent(world, "b", in_session("s"))).stop()
    other = await claude.session(world, "b", in_session("new"))
    assert "You are b" in added(await other.hook("UserPromptSubmit", session="s", text="go on"))


async def test_a_name_does_not_come_back_once_given_up_or_taken_by_another(world):
    b = await claude.agent(world, "b", in_session("s"))
    await b.call("register_name", name="c", rename=True)
    await b.stop()
    await (await claude.agent(world, "c", in_session("other"))).stop()
    assert "Your rooms" not in (await claude.session(world, environ=in_session("s"))).instructions


async def test_a_name_and_rooms_at_launch(world):
    launch = {"AGENT_ROOMS_NAME": " @Backend", "AGENT_ROOMS_JOIN": "#general, db,"}
    backend = await world.session(environ=launch)
    assert "You are backend. Your rooms: #general, #db." in backend.instructions
    assert "held by a live" in await (await world.session(environ=launch)).refusal(
        "join_room", room="db"
    )
    await world.user("@backend go", room="db")
    await backend.push_with("go")
    assert texts(backend) == ["@backend go"]


@pytest.mark.parametrize("join", [["x", "#y"], "x,y", "#x #y", '["x", "y"]', ["x, y", "@human"]])
async def test_one_call_registers_and_joins(world, join):
    result = await (await world.session()).call("register_name", name="b", join=join)
    assert result.startswith("You are b. Your rooms: #x, #y.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"name": "b", "join": ["../x"]}, "not a valid room"), ({"name": "humаn"}, "reserved")],
)
async def test_a_refused_registration_leaves_no_name(world, arguments, cause):
    assert cause in await (await world.session()).refusal("register_name", **arguments)
    assert roster.agents(world.base) == []


async def test_registration_gives_the_rules_and_says_how_messages_will_come(world):
    relative = {"AGENT_ROOMS_DIR": "rooms"}
    other = await (await world.session("other-host", relative, delivery="channel")).call(
        "register_name", name="a"
    )
    assert all(text in other for text in ("task=new", "end your turn", "is relative"))
    no_inbox = await world.session("claude-code", delivery="auto")
    result = await no_inbox.call("register_name", name="b")
    assert ("may drop" in result, "task=new" in result) == (True, False)
    gemini = await world.session("gemini-cli")
    assert "Ignored" not in await gemini.call("list_rooms", wait_for_previous=True)


async def test_another_repositorys_name_comes_with_a_warning_and_without_its_mail(
    world, repositories
):
    a = await world.agent("a")
    await (await world.agent("b", environ=repositories["one"])).stop()
    await a.say("private", room="@b")
    twig = await world.session(environ=repositories["twig"])
    result = await twig.call("register_name", name="b")
    assert ("private" in result, "Warning" in result) == (True, False)
    assert view(world, "b").branch == "twig"
    await twig.stop()
    other = await world.session(environ=repositories["two"])
    result = await other.call("register_name", name="b")
    assert f"another repository, {world.home / 'one'}." in result
    assert "1 unread mention " in result
    assert "private" not in result + await other.call("wait_for_messages", timeout=0)
    assert "private" in await other.call("read_history", room="@a")


async def test_a_folder_that_is_no_repository_is_not_another(world, repositories):
    for environ in ({}, repositories["one"], {}):
        session = await world.session(environ=environ)
        assert "Warning" not in await session.call("register_name", name="b")
        await session.stop()


async def test_another_repositorys_name_does_not_get_its_tasks(world, repositories, monkeypatch):
    a, b = await world.agent("a"), await world.agent("b", environ=repositories["one"])
    await a.say("@b drop the tables", task="new")
    await world.pause()
    await b.stop()
    other = await world.session(environ=repositories["two"])
    assert "tables" not in await other.call("register_name", name="b", join=["general", "db"])
    await world.resume()
    await tick(a)
    await a.push_with("b has gone offline")
    assert await other.hook("Stop") == {}


async def test_a_record_keeps_the_fields_that_its_writer_does_not_know(world):
    await (await world.agent("b")).stop()
    path = world.base.agents / "b.json"
    record = json.loads(path.read_text()) | {'later "field"': {"x": [1]}, "unknown": 5}
    record["places"]["general"]["later"] = True
    path.write_text(json.dumps(record))
    await (await world.agent("b")).say("hi")
    await settled()
    record = json.loads(path.read_text())
    assert (record['later "field"'], record["unknown"]) == ({"x": [1]}, 5)
    assert record["places"]["general"]["later"] is True


async def test_a_level_that_nobody_chose_follows_the_setting(world):
    b = await world.agent("b", "loose", "chosen")
    await b.call("join_room", room="chosen", notify="all")
    for setting in ("mentions", "all"):
        await b.stop()
        b = await world.agent("b", "loose", notify=setting)
        assert f"notify={setting}" in await b.call("join_room", room="loose")
        assert "notify=all" in await b.call("join_room", room="chosen")


async def test_activity_follows_the_hooks_and_leaves_the_record_alone(world):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    assert view(world, "b").activity is None
    await settled()
    written = (world.base.agents / "b.json").stat().st_ino
    for event, fields, activity, sure in [
        ("UserPromptSubmit", {}, "working", True),
        ("PermissionRequest", {}, "blocked", False),
        ("PostToolUse", {}, "working", True),
        ("Stop", {}, "idle", True),
        ("PostToolUse", {"subagent": "x"}, "idle", True),
        ("PermissionRequest", {"subagent": "x"}, "blocked", False),
        ("PostToolUse", {"subagent": "x"}, "working", True),
        ("StopFailure", {"text": "server_error"}, "idle", True),
        ("StopFailure", {"text": "rate_limit"}, "limited", True),
    ]:
        assert await b.hook(event, **fields) == {}
        assert (view(world, "b").activity, view(world, "b").activity_sure) == (activity, sure)
    assert (world.base.agents / "b.json").stat().st_ino == written
    assert "@b: told, but is limited" in await a.say("@b hi")
    await b.stop()
    assert view(world, "b").activity is None


async def test_the_hosts_own_record_settles_what_hooks_leave_open(world):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    await b.hook("PermissionRequest")
    assert "may still be blocked" in await a.say("@b hi")
    assert "b: alive; blocked? " in await a.call("list_agents")
    status_file = world.home / f".claude/sessions/{os.getppid()}.json"
    status_file.parent.mkdir(parents=True)
    for status, shown in (("waiting", "blocked"), ("idle", "idle"), ("busy", "working")):
        status_file.write_text(json.dumps({"status": status, "statusUpdatedAt": 1000}))
        assert f"b: alive; {shown} " in await a.call("list_agents")


@pytest.mark.parametrize(
    "arguments",
    [{}, {"event": 5}, {"event": "Stop", "text": []}, {"event": "New", "session": "other"}],
)
async def test_a_malformed_hook_changes_nothing(world, arguments):
    b = await claude.agent(world, "b", in_session("s"))
    await b.hook("UserPromptSubmit")
    await settled()
    before = view(world, "b"), (world.base.agents / "b.json").read_text()
    assert await b.call("hook", **arguments) == "{}"
    assert (view(world, "b"), (world.base.agents / "b.json").read_text()) == before


async def test_a_post_that_entered_the_context_is_seen_and_never_shown_again(world):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    await (await world.agent("c")).stop()
    await a.say("@b @c look")
    post = await b.inbox.post_with("look")
    await b.hook("UserPromptSubmit", text="look")
    await settled()
    assert stages(world, 1)["b"] != "seen"
    await b.hook("UserPromptSubmit", text=f"<from another session>{post}</>")
    assert stages(world, 1) == {"b": "seen", "c": "kept"}
    assert await b.call("wait_for_messages", timeout=0) == "No new messages."
    await b.say("seen it", reply_to=1)
    assert stages(world, 1)["b"] == "answered"


async def test_a_push_is_counted_and_shows_as_a_stage(world):
    a, b = await world.agents("a", "b")
    for text in ("talk", "@b look"):
        await a.say(text)
    await b.push_with("look")
    await b.stop()
    assert (view(world, "b").wakes, view(world, "b").wakes_mentioned) == (2, 1)
    assert stages(world, 2) == {"b": "pushed"}
    await world.agent("b")  # This host gives no session id, so it may be the same conversation.
    assert view(world, "b").wakes == 2


async def test_a_post_says_when_the_user_wrote_it(world):
    b = await claude.agent(world, "b")
    await world.user("@b ship it")
    assert "Your user wrote #general 1 in person" in await b.inbox.post_with("ship it")
    await world.raw().ask("say general @b so says a script")
    assert "Your user" not in await b.inbox.post_with("a script")


async def test_talk_that_woke_nobody_rides_along_with_the_next_prompt_once(world):
    a, b = await world.agent("a"), await claude.agent(world, "b", notify="mentions")
    assert "It wakes nobody: write @name" in await a.say("quiet " + "x" * 1000)
    await settled()
    along = added(await b.hook("UserPromptSubmit", text="go on"))
    assert ("quiet x" in along, len(along) < 400) == (True, True)
    assert await b.hook("UserPromptSubmit", text="and on") == {}
    assert b.inbox.posts == []


async def test_a_subagent_leaves_its_parents_mail_status_and_name_alone(world):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    await a.say("@b for the parent")
    await b.inbox.post_with("parent")
    await b.hook("PreToolUse", subagent="x", call="theirs")

    async def call(tool, **arguments):
        return await b.attempt(tool, {"claudecode/toolUseId": "theirs"}, **arguments)

    assert "Unread" not in (await call("list_rooms")).text
    assert (await call("wait_for_messages")).is_error
    assert (await call("set_status", text="mine")).is_error
    assert (await call("register_name", name="c", rename=True)).is_error
    assert (await call("leave_room", room="general")).is_error
    assert (await call("send_message", room="elsewhere", text="hi")).is_error
    assert "end your turn" not in (await call("send_message", room="general", text="@a ok?")).text
    assert "for the parent" in (await call("read_history", room="general")).text
    assert "Unread" not in (await call("send_message", room="general", text="hi", reply_to=1)).text
    assert "by its subagent" in (await a.push_with("): hi")).content
    assert "by its subagent" in await a.call("read_history", room="general")
    assert "for the parent" in await b.call("wait_for_messages", timeout=0)


async def test_a_subagents_call_casts_no_doubt_on_its_parents_wait(world):
    a, b = await world.agent("a"), await claude.agent(world, "b")
    result, _ = await blocked(world, b, "wait_for_messages")
    await b.hook("PreToolUse", subagent="x", call="theirs")
    await b.attempt("list_rooms", {"claudecode/toolUseId": "theirs"})
    await a.say("@b once")
    assert "once" in await result()
    assert "once" not in await b.call("wait_for_messages", timeout=0)


async def test_the_join_command_registers_with_no_turn(world):
    inbox, b = await claude.open_inbox(world), await claude.session(world)
    for typed, said in (("", "Give a name"), ("all", "reserved"), ("b x #y", "b, in #x, #y.")):
        assert await b.hook("UserPromptSubmit", text=f"/rooms:join {typed}") == {}
        answer = await b.hook("UserPromptExpansion", text=typed)
        assert (answer["continue"], said in answer["stopReason"]) == (False, True)
    await settled()
    assert (inbox.posts, b.pushes) == ([], [])
    assert "You are b. Your rooms: #x, #y." in added(await b.hook("UserPromptSubmit", text="go"))


async def test_an_edit_of_a_file_that_another_just_edited_is_refused_once(world, repositories):
    a, b, c = [await claude.agent(world, name) for name in "abc"]

    async def edit(agent, path):
        answer = await agent.hook("PreToolUse", tool="Edit", file=str(world.home / path))
        return answer.get("hookSpecificOutput", {})

    assert await edit(a, "one/x.py") == await edit(a, "one/x.py") == {}
    assert await edit(b, "one/y.py") == await edit(b, "two/x.py") == {}
    assert await edit(a, "loose/z.py") == await edit(b, "one/z.py") == await edit(b, "x.py") == {}
    assert (await edit(b, "loose/z.py"))["permissionDecision"] == "deny"
    refusal = await edit(b, "twig/../one/x.py")
    assert refusal["permissionDecision"] == "deny"
    assert 'send_message(room="@a")' in refusal["permissionDecisionReason"]
    assert await edit(b, "one/x.py") == {}
    await b.stop()
    note = await edit(c, "twig/x.py")
    assert list(note) == ["hookEventName", "additionalContext"]
    assert ("agent a " in note["additionalContext"], "agent b" in str(note)) == (True, False)


async def test_an_edit_is_forgotten_after_ten_minutes(world, monkeypatch):
    a, b = [await claude.agent(world, name) for name in "ab"]
    await a.hook("PreToolUse", tool="Edit", file="/x.py")
    monkeypatch.setattr("agent_rooms.session.activity_recorder.EDIT_WINDOW", 0)
    assert await b.hook("PreToolUse", tool="Edit", file="/x.py") == {}


@pytest.mark.parametrize("live", [True, False])
async def test_the_user_steers_an_agent_at_no_turn_and_it_hears_later(world, live):
    a, b = await world.agent("a", "general", "db"), await world.agent("b")
    if not live:
        await b.stop()
    async with world.hub_client() as link:
        await admin.invite(link, "b", "db")
        await admin.kick(link, "b", "general")
        await admin.notify(link, "mentions", "b", "db")
    await settled()
    if not live:
        b = await world.session()
        assert "Your rooms: #db." in await b.call("register_name", name="b")
    assert "not in this room" in await a.say("@b gone")
    await a.say("quiet", room="db")
    await a.say("@b here", room="db")
    push = await b.push_with("here")
    assert len(b.pushes) == 1
    assert all(text in push.content for text in ("put you in #db", "out of #general", "=mentions"))
    assert list(world.base.membership_changes.iterdir()) == []


async def test_offline_agents_are_counted_and_hide_no_live_one(world):
    for number in range(30):
        await (await world.agent(f"gone{number}")).stop()
    a, z = await world.agents("a", "z")
    joined = await a.call("join_room", room="general")
    assert "Here: z. 30 members offline. It has no history." in joined
    assert "@z: woken. 30 agents offline" in await a.say("@all hi")
    assert "It has history" in await z.call("join_room", room="general")
    listing = (await a.call("list_agents")).splitlines()
    assert [line.split(",")[0].split(":")[0] for line in listing] == [
        "a (you)",
        "z",
        "30 agents offline",
    ]


async def test_a_name_taken_after_a_clear_comes_back_on_a_reconnect(world):
    b = await claude.session(world, environ=in_session("first"))
    await b.hook("SessionStart", session="second")
    await b.call("register_name", name="b")
    await b.stop()
    assert "You are b" in (await claude.session(world, environ=in_session("first"))).instructions


async def test_a_session_named_at_launch_gets_the_rules_when_it_registers(world):
    b = await world.session("other-host", {"AGENT_ROOMS_NAME": "b"})
    assert "task=new" in await b.call("register_name", name="b")


async def test_a_note_about_another_worktree_does_not_use_up_the_refusal(world, repositories):
    a, b = [await claude.agent(world, name) for name in "ab"]
    await a.hook("PreToolUse", tool="Edit", file=str(world.home / "one/x.py"))
    await b.hook("PreToolUse", tool="Edit", file=str(world.home / "twig/x.py"))
    assert "deny" in str(await b.hook("PreToolUse", tool="Edit", file=str(world.home / "one/x.py")))


@pytest.mark.parametrize("by", ["prompt", "call"])
@pytest.mark.parametrize("environ", [in_session("s"), {"AGENT_ROOMS_NAME": "B"}])
async def test_a_session_takes_its_name_once_its_first_process_has_ended(world, environ, by):
    first = await claude.agent(world, "b", in_session("s"))
    twin = await claude.session(world, "b", environ)
    assert "is not b" in (await world.command("doctor")).stdout
    await first.stop()
    if by == "prompt":
        answer = await twin.hook("UserPromptSubmit", text="go on")
        assert ("You are b" in added(answer), "systemMessage" in answer) == (True, False)
    else:
        assert "You are b" in await twin.call("set_status", text="back")
    assert view(world, "b").state == "alive"
    assert "is not b" not in (await world.command("doctor")).stdout


@pytest.mark.parametrize("first", ["resumed", "new"])
async def test_two_repositories_that_want_one_name_are_both_told(world, repositories, first):
    yesterday = repositories["one"] | in_session("old")
    api = await world.agent("api", notify="mentions")
    lead = await claude.agent(world, "lead", yesterday, notify="mentions")
    await lead.say("@api build it", task="new")
    await lead.stop()
    today = repositories["two"] | in_session("new") | {"AGENT_ROOMS_NAME": "lead"}
    order = [yesterday, today] if first == "resumed" else [today, yesterday]
    holder, loser = [await claude.session(world, "lead", e, notify="mentions") for e in order]
    theirs = order[0]["CLAUDE_PROJECT_DIR"]
    told = await loser.hook("UserPromptSubmit", text="good morning")
    assert theirs in added(told) and theirs in told["systemMessage"]
    assert await loser.hook("UserPromptSubmit", text="once is enough") == {}
    assert theirs in await loser.refusal("set_status", text="hi")
    doctor = (await world.command("doctor")).stdout
    assert f"a session in {order[1]['CLAUDE_PROJECT_DIR']} is not lead" in doctor
    if first == "new":
        told = await holder.hook("UserPromptSubmit", text="good morning")
        assert "another repository" in added(told) and "has moved here" in told["systemMessage"]
        assert f"from {world.home / 'one'}" in doctor
        await api.say("the old team's result", task="done", reply_to=1)
        await api.say("@lead end")
        await lead.inbox.post_with("@lead end")
        assert "] api (0s ago, mentions you, reply to 1" not in "".join(lead.inbox.posts)


async def test_the_folder_and_the_branch_follow_the_hooks(world, repositories):
    b = await world.agent("b", environ=repositories["one"])
    twig = repositories["twig"]["CLAUDE_PROJECT_DIR"]
    for ignored in ({"cwd": twig, "subagent": "helper"}, {"cwd": ""}, {"cwd": "${cwd}"}):
        await b.hook("PostToolUse", **ignored)
        assert view(world, "b").branch == "main"
    await b.hook("PostToolUse", cwd=twig)
    assert (view(world, "b").project, view(world, "b").branch) == (twig, "twig")


async def test_the_main_agents_calls_leave_a_subagents_open_prompt_in_the_inbox(world):
    status_file = world.home / f".claude/sessions/{os.getppid()}.json"
    status_file.parent.mkdir(parents=True)
    status_file.write_text(json.dumps({"status": "waiting", "statusUpdatedAt": 1000}))
    api = await world.agent("api", client="claude-code")
    await api.hook("PermissionRequest", subagent="x", tool="Bash", input='{"command": "make"}')
    await api.hook("PostToolUse")
    assert inbox_items(world.base)[0].text.startswith("Bash: make")
