"""A `done` counts only once the repository's check has passed."""

import json
import os
from types import SimpleNamespace

import psutil
import pytest

from agent_rooms.brakes import pauses
from agent_rooms.checks import logs, setting
from agent_rooms.common.git import repository
from agent_rooms.common.times import MINUTE, SECOND
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.work_facts import facts_of
from tests.support import settled
from tests.support.network import until
from tests.support.repositories import Repo
from tests.support.turns import begin_turn, end_turn, rows, standings, states, tick

# It notes each run, and goes on until the test lets it end.
HELD = 'echo $$ >> "$HOME/runs"; until [ -e "$HOME/go" ]; do sleep 0.02; done'


@pytest.fixture
async def shop(world):
    """`api` has a worktree of its own, and `lead` works in the main checkout."""
    main = Repo(world.home / "shop")
    own = main.worktree("api")

    def set_check(command, timeout=MINUTE):
        setting.write(world.base, repository(str(main.path)), command, timeout)

    async def give(command, timeout=MINUTE):
        set_check(command, timeout)
        await shop.lead.say("@api build it", task="new")
        assert f"must pass: {command[:20]}" in await begin_turn(shop.api, "build it")

    async def finish(text="It is built."):
        said = await shop.api.say(text, task="done", reply_to=1)
        assert await end_turn(shop.api) == ""
        return said

    async def runs(number):
        path = world.home / "runs"
        await until(lambda: path.exists() and len(path.read_text().split()) >= number)
        return list(map(int, path.read_text().split()))

    shop = SimpleNamespace(
        main=main,
        own=own,
        lead=await main.agent(world, "lead"),
        api=await own.agent(world, "api", SECRET="mine"),
        give=give,
        finish=finish,
        runs=runs,
        go=(world.home / "go").touch,
    )
    return shop


def results(world):
    return [
        (r.sender, r.text, facts_of(r)) for r in task_lookup.every(world.base, "general")[0].results
    ]


async def until_gone(pid):
    def is_gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await until(is_gone)


async def test_a_result_waits_for_its_check_and_so_does_the_queue(world, shop):
    qa = await shop.main.agent(world, "qa")
    await shop.give(HELD)
    await shop.lead.say("@qa test it", task="new", after=1)
    commit = shop.own.commit("api.py")
    assert "not done until your user's check passes" in await shop.finish()
    await shop.runs(1)
    await tick(shop.api, seconds=120)
    assert standings(world) == {"api": "checking", "qa": "queued"}
    assert (rows(world), shop.lead.pushes, qa.pushes) == ([], [], [])
    shop.go()
    assert f"api@{commit[:7]}, check passed): It is built." in await begin_turn(qa, "test it")
    facts = {"branch": "api", "commit": commit, "uncommitted": 0, "check": "passed"}
    assert results(world) == [("api", "It is built.", facts)]
    await tick(shop.api)
    assert len(shop.api.pushes) == 1


async def test_a_holder_is_not_sent_to_its_next_task_while_its_check_runs(world, shop):
    await shop.give(HELD)
    await shop.lead.say("@api and then this", task="new")
    await begin_turn(shop.api, "and then this")
    shop.own.commit("api.py")
    await shop.finish()
    await shop.runs(1)
    shop.go()
    assert "checking" not in await begin_turn(shop.lead, "It is built.")
    await tick(shop.api, seconds=0)
    await begin_turn(shop.api, "You owe these tasks")


async def test_it_runs_at_the_root_with_no_stdin_and_no_session_variable(world, shop):
    await shop.give("pwd -P; cat; env; exit 3")
    (shop.own.path / "src").mkdir()
    shop.own.commit("src/api.py")
    await shop.api.hook("PostToolUse", cwd=str(shop.own.path / "src"))
    await shop.finish()
    text = await begin_turn(shop.api, "ended with status 3")
    log = next((world.base.checks / "logs").iterdir())
    assert str(log) in text and "SECRET=mine" in text and "MESSAGING" not in log.read_text()
    assert log.read_text().splitlines()[1] == str(shop.own.path.resolve())
    assert not any("SECRET" in json.dumps(stored) for stored in world.files())


async def test_a_task_that_changed_nothing_needs_no_check(world, shop):
    shop.own.write("notes.txt")
    await shop.give("false")
    await shop.finish("LGTM")
    assert "1 uncommitted file): LGTM" in await begin_turn(shop.lead, "LGTM")
    assert "check" not in results(world)[0][2]


async def test_after_a_failure_the_holder_keeps_the_task_until_it_passes(world, shop):
    await shop.give("test -e fixed || { echo 1 test failed; exit 1; }")
    shop.own.commit("api.py")
    await shop.finish()
    await begin_turn(shop.api, "1 test failed")
    assert (states(world), shop.lead.pushes) == ([("taken", ("api",))], [])
    shop.own.commit("fixed")
    await shop.finish("Fixed.")
    assert "check passed): Fixed." in await begin_turn(shop.lead, "Fixed.")
    assert len(results(world)) == len(shop.lead.pushes) == 1


async def test_undoing_the_work_does_not_dodge_a_check_that_failed(world, shop):
    await shop.give("false")
    shop.own.commit("api.py")
    await shop.finish()
    await begin_turn(shop.api, "failed")
    shop.own.git("reset", "-q", "--hard", "HEAD~")
    shop.api.pushes.clear()
    assert "not done until" in await shop.finish()
    await begin_turn(shop.api, "failed")


@pytest.mark.parametrize("decision", ["done", "assign", "dropped"])
async def test_after_three_failures_the_asker_decides(world, shop, decision):
    await shop.give("echo broken; false")
    shop.own.commit("api.py")
    assert "is held by api" in await shop.lead.refusal(
        "send_message", room="general", text="Fine.", task="done", reply_to=1
    )
    for _ in range(2):
        shop.api.pushes.clear()
        await shop.finish()
        await begin_turn(shop.api, "Fix it")
    shop.api.pushes.clear()
    await shop.finish("My best try.")
    text = await begin_turn(shop.lead, "has failed 3 times")
    assert "My best try." in text and "broken" in text
    assert (standings(world), rows(world)) == ({"api": "stalled check"}, [])
    await end_turn(shop.lead)
    await tick(shop.api)
    assert (rows(world), shop.api.pushes) == ([("abandoned", "api", "check")], [])
    assert "failed three times" in inbox_items(world.base)[0].text
    await shop.lead.say("So.", task=decision, reply_to=1, to=["api"] * (decision == "assign"))
    await tick(shop.api, seconds=0)
    assert rows(world) == []
    if decision == "done":
        ((sender, text, facts),) = results(world)
        assert (sender, text, facts["check"], facts["branch"]) == (
            "api",
            "My best try.",
            "failed",
            "api",
        )
    assert len(shop.api.pushes) == (decision == "assign")


async def test_uncommitted_files_in_its_own_worktree_are_refused_once(world, shop):
    await shop.give("true")
    shop.own.write("forgot me.py")
    said = await shop.api.refusal(
        "send_message", room="general", text="Ok", task="done", reply_to=1
    )
    assert "forgot me.py" in said and len(world.files()) == 1
    await shop.finish()
    await begin_turn(shop.lead, "1 uncommitted file, check passed")


async def test_a_check_that_never_ends_is_ended_with_its_children(world, shop):
    await shop.give(f"sh -c '{HELD}' & trap '' TERM; wait", timeout=SECOND)
    shop.own.commit("api.py")
    await shop.finish()
    await begin_turn(shop.api, "did not finish within 1s")
    await until_gone(*await shop.runs(1))


async def test_a_flood_of_output_is_cut_in_the_middle(world, shop):
    await shop.give("head -c 40000000 /dev/zero | tr '\\0' x; echo; echo the end; false")
    shop.own.commit("api.py")
    await shop.finish()
    assert len(await begin_turn(shop.api, "x\n  | the end")) < 5_000
    log = next((world.base.checks / "logs").iterdir()).read_bytes()
    assert len(log) < logs.HEAD + logs.TAIL + 100 and b"bytes are left out" in log


@pytest.mark.parametrize("cause", ["cancellation", "pause --now", "the session's end"])
async def test_a_run_is_ended_and_repeated_if_its_task_is_still_there(world, shop, cause):
    await shop.give(HELD)
    shop.own.commit("api.py")
    await shop.finish()
    (first,) = await shop.runs(1)
    if cause == "cancellation":
        await shop.lead.say("Never mind.", task="dropped", reply_to=1)
    elif cause == "pause --now":
        pauses.pause(world.base, None, ends_turns=True)
        await world.pause()
    else:
        await shop.api.stop()
    await until_gone(first)
    shop.go()
    await settled()
    assert (results(world), await shop.runs(1)) == ([], [first])
    if cause == "pause --now":
        await world.resume()
    elif cause == "the session's end":
        await shop.own.agent(world, "api")
    if cause != "cancellation":
        await begin_turn(shop.lead, "check passed")


async def test_a_killed_server_leaves_no_check_running(world, shop):
    await shop.api.stop()
    api = await world.server("api", CLAUDE_PROJECT_DIR=str(shop.own.path), PATH=os.defpath)
    setting.write(world.base, repository(str(shop.main.path)), HELD, MINUTE)
    await shop.lead.say("@api build it", task="new")
    await api.call("wait_for_messages", timeout=30)
    shop.own.commit("api.py")
    await api.call("send_message", room="general", text="Built.", task="done", reply_to=1)
    (run,) = await shop.runs(1)
    psutil.Process(json.loads((world.base.agents / "api.json").read_text())["pid"]).kill()
    await until_gone(run)


async def test_a_worktree_that_changes_under_its_check_is_checked_again(world, shop):
    await shop.give(HELD)
    shop.own.commit("api.py")
    await shop.finish()
    await shop.runs(1)
    later = shop.own.commit("more.py")
    shop.go()
    await begin_turn(shop.lead, f"api@{later[:7]}, check passed")
    assert len(await shop.runs(2)) == 2


@pytest.mark.parametrize(("file", "told"), [("coverage.xml", "check passed"), ("README", "README")])
async def test_a_check_may_write_new_files_but_not_keep_changing_old_ones(world, shop, file, told):
    await shop.give(f"echo x >> {file}")
    shop.own.commit("api.py")
    await shop.finish()
    text = await begin_turn(shop.api if file == "README" else shop.lead, told)
    assert "uncommitted" not in text


async def test_only_a_few_checks_run_at_once(world, shop):
    setting.write(world.base, repository(str(shop.main.path)), HELD, MINUTE)
    for seq, name in enumerate(["a", "b", "c", "d"]):
        own = shop.main.worktree(name)
        agent = await own.agent(world, name)
        await shop.lead.say(f"@{name} build it", task="new")
        await begin_turn(agent, "build it")
        own.commit("part.py")
        await agent.say("Built.", task="done", reply_to=2 * seq + 1)
    await shop.runs(3)
    await settled()
    assert len(await shop.runs(3)) == 3
    shop.go()
    await until(lambda: states(world) == [("done", ())] * 4)


async def test_a_damaged_setting_lets_nothing_pass(world, shop):
    await shop.give("true")
    next(world.base.checks.glob("*.json")).write_text("{")
    said = await shop.api.refusal(
        "send_message", room="general", text="Ok", task="done", reply_to=1
    )
    assert "is damaged" in said


async def test_reading_git_runs_no_monitor_and_writes_no_index(world, shop):
    shop.main.git("config", "core.fsmonitor", f"touch {world.home}/ran; false")
    index = shop.main.path / ".git/worktrees/shop-api/index"
    os.utime(shop.own.path / "README", (1, 1))
    before = index.stat().st_ino
    await shop.give("true")
    await shop.finish()
    assert not (world.home / "ran").exists() and index.stat().st_ino == before


async def test_a_result_that_is_amended_during_its_check_passes(world, shop):
    await shop.give(HELD)
    shop.own.commit("api.py")
    await shop.api.say("It is built.", task="done", reply_to=1)
    await shop.runs(1)
    shop.own.git("commit", "-q", "--amend", "-m", "Say it better")
    await end_turn(shop.api)
    shop.go()
    await until(lambda: results(world))
    assert results(world)[0][2]["check"] == "passed"


@pytest.mark.parametrize("leaving", ["switch -q api", "reset -q --hard HEAD~", "reset --hard main"])
async def test_a_result_fails_if_its_worktree_has_left_the_commit(world, shop, leaving):
    await shop.give(f"test -e broken; found=$?; {HELD}; test $found = 1")
    shop.own.git("switch", "-q", "-c", "feature")
    shop.own.commit("broken")
    await shop.api.say("It is built.", task="done", reply_to=1)
    await shop.runs(1)
    shop.main.git("commit", "-q", "--allow-empty", "--date=2020-01-01T00:00", "-m", "Move on")
    shop.own.git(*leaving.split())
    await end_turn(shop.api)
    shop.go()
    assert "no longer checked out" in await begin_turn(shop.api, "has left that work")
    assert results(world) == []


async def test_a_done_from_a_folder_that_lacks_the_work_is_refused_once(world, shop):
    await shop.give("true")
    shop.own.commit("api.py")
    await shop.api.hook("PostToolUse", cwd=str(shop.main.path))
    assert str(shop.own.path) in await shop.api.refusal(
        "send_message", room="general", text="It is built.", task="done", reply_to=1
    )
    assert "Sent" in await shop.finish()


async def test_a_file_that_is_added_during_a_run_is_reported_as_uncommitted(world, shop):
    await shop.give(HELD)
    shop.own.commit("api.py")
    await shop.api.say("It is built.", task="done", reply_to=1)
    await shop.runs(1)
    shop.own.write("helper.py")
    await end_turn(shop.api)
    shop.go()
    await until(lambda: results(world))
    assert results(world)[0][2]["uncommitted"] == 1


async def test_each_pass_is_followed_by_a_reminder_of_the_other_tasks(world, shop):
    await shop.give(f'{HELD}; rm "$HOME/go"')
    for job in ("second", "third"):
        await shop.lead.say(f"@api {job} job", task="new")
    await shop.api.push_with("third job")
    for seq in (1, 2):
        shop.own.commit(f"{seq}.py")
        await shop.api.say("It is built.", task="done", reply_to=seq)
        assert await end_turn(shop.api) == ""
        shop.api.pushes.clear()
        await shop.runs(seq)
        shop.go()
        await until(lambda seq=seq: states(world)[seq - 1][0] == "done")
        await tick(shop.api, seconds=0)
        assert "third job" in await begin_turn(shop.api, "You owe")


async def test_an_open_task_that_it_has_seen_is_offered_once_its_check_has_passed(world, shop):
    setting.write(world.base, repository(str(shop.main.path)), HELD, MINUTE)
    for job in ("job one", "job two"):
        await shop.lead.say(job, task="new")
    await begin_turn(shop.api, "job one")
    await shop.api.call("read_history", room="general")
    await shop.api.say("Mine.", task="taken", reply_to=1)
    shop.own.commit("api.py")
    await shop.finish()
    shop.api.pushes.clear()
    shop.go()
    await until(lambda: results(world))
    await tick(shop.api, seconds=0)
    assert "job two" in (await shop.api.push_with("job two")).content


@pytest.mark.parametrize("jobs", ["[]", '[{"status": "running"}]'])
async def test_a_task_that_comes_during_a_check_is_put_off_until_the_verdict(world, shop, jobs):
    await shop.give(HELD)
    shop.own.commit("api.py")
    await shop.finish()
    await shop.lead.say("@api second job", task="new")
    assert "task 1 is still being checked" in await begin_turn(shop.api, "second job")
    await end_turn(shop.api, jobs=jobs)
    shop.api.pushes.clear()
    shop.go()
    await until(lambda: results(world))
    await tick(shop.api, seconds=0)
    assert "second job" in await begin_turn(shop.api, "You owe")


async def test_the_children_of_a_check_get_time_to_clean_up(world, shop):
    trap = "trap 'sleep 0.3; touch $HOME/cleaned; exit' TERM"
    (world.home / "inner.sh").write_text(f"{trap}\n{HELD}\n")
    await shop.give('sh "$HOME/inner.sh" >/dev/null 2>&1 && true')
    shop.own.commit("api.py")
    await shop.finish()
    (pid,) = await shop.runs(1)
    await shop.lead.say("Not needed.", task="dropped", reply_to=1)
    await until_gone(pid)
    assert (world.home / "cleaned").exists()


async def test_the_users_edits_in_the_main_checkout_do_not_fail_a_result(world, shop):
    edit = "echo $$ >> README"  # As if the user saved the file during every run.
    setting.write(world.base, repository(str(shop.main.path)), edit, MINUTE)
    await world.user("@lead build it", task="new")
    await begin_turn(shop.lead, "build it")
    shop.main.commit("lead.py")
    await shop.lead.say("It is built.", task="done", reply_to=1)
    await end_turn(shop.lead)
    await until(lambda: results(world))
    assert results(world)[0][2]["check"] == "passed"
