"""`retire`, and the unmerged work that `who` and `down` show."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from attrs import evolve

from agent_rooms import display
from agent_rooms.common.errors import UserError
from agent_rooms.session import agent_records
from agent_rooms.session.agent_record import AgentRecord, Origin
from agent_rooms.session.views import AgentView
from agent_rooms.team import retiring, started, unmerged, worktrees
from tests.support import SCRIPT


@pytest.fixture
def hire(desk, git):
    """Leave the files of an agent that `start --worktree` opened, and that is now offline."""

    def hire(name, folder=None):
        made = {}
        if folder is None:
            worktrees.create(worktree := worktrees.for_agent(str(desk.shop), name))
            worktrees.fill(worktree)
            folder = worktree.folder
            made = {"made_worktree": folder, "made_branch": name if worktree.starts_from else ""}
        where = {"folder": str(folder), "project": str(desk.shop)}
        record = started.Started(name=name, host="claude", pane=started.NO_PANE, **where, **made)
        started.write(desk.base, record)
        agent = AgentRecord(name=name, pid=0, rooms=(), registered_at="", project=str(folder))
        agent_records.write(desk.base, evolve(agent, origin=Origin(folder=str(folder))))
        return Path(folder)

    return hire


def retire(desk, *names):
    return " ".join(retiring.retire(desk.base, names, force=False, by_user=True))


def refusal(desk, *names):
    with pytest.raises(retiring.Refused) as refused:
        retire(desk, *names)
    assert agent_records.known_names(desk.base) >= set(names)
    return " ".join(refused.value.objections)


def commit(git, folder, name="work"):
    (folder / name).write_text(name)
    git("-C", folder, "add", name)
    git("-C", folder, "commit", "-m", name)


def branches(git):
    return git("for-each-ref", "--format=%(refname:short)", "refs/heads").split()


def follow_the_advice(desk, said):
    desk.program("sh", "-c", re.search("run `(.*?)`", said)[1])


def as_the_user(desk, *arguments):
    ours, terminal = os.openpty()
    with open(ours), open(terminal):
        return desk.run(*arguments, stdin=terminal)


@pytest.mark.stress
def test_a_live_agent_is_retired_once_its_work_is_merged(desk, git):
    desk.run("start", "api", "web", "--worktree")
    folder = Path(desk.launches()[0]["folder"])
    commit(git, folder)
    (folder / "notes").touch()
    desk.run("send", "general", "hello")
    assert [(a["unmerged"], a["uncommitted"]) for a in desk.rows("who")] == [(1, 1), (0, 0)]
    assert re.search(r"UNMERGED +UNCOMMITTED\napi .* 1 +1\n", desk.run("who"))
    said = desk.refusal("retire", "web", "api")
    assert "1 uncommitted file" in said and "1 commit on the branch api" in said
    assert desk.live() == ["api", "web"]
    left = f"It has 1 unmerged commit and 1 uncommitted file in {folder}."
    assert desk.run("down", "api") == f"Ended api. {left}\n"
    (folder / "notes").unlink()
    git("merge", "api")
    assert "Ended web." in desk.run("retire", "web", "@api")
    assert (desk.rows("who"), desk.windows(), branches(git)) == ([], [], ["main"])
    assert not folder.parent.exists() and len(desk.rows("history")) == 1


@pytest.mark.stress
def test_only_the_user_can_force_it_which_deletes_nothing(desk, git):
    (desk.home / "working").touch()
    desk.run("start", "api", "--worktree", "--task", "build it")
    (notes := Path(desk.launches()[0]["folder"], "notes")).touch()
    said = desk.refusal("retire", "api")
    assert "api is in a turn" in said and "holds task 1 in #general" in said
    assert "Only the user" in desk.refusal("retire", "api", "--force")
    assert "Gave up task 1" in as_the_user(desk, "retire", "api", "--force")
    assert (desk.rows("who"), desk.windows(), desk.rows("tasks")) == ([], [], [])
    assert notes.exists() and "api" in branches(git)


@pytest.mark.stress
def test_an_agent_cannot_retire_itself(desk):
    for name in ("run-api", "ran-api"):
        os.mkfifo(desk.home / name)
    desk.run("start", "api")
    (desk.home / "run-api").write_text(json.dumps([str(SCRIPT), "retire", "api"]))
    assert "cannot retire itself" in (desk.home / "ran-api").read_text()


async def test_force_tells_askers_and_holders_and_leaves_other_parts_alone(world):
    lead, api, web = await world.agents("lead", "api", "web")
    await lead.call("send_message", room="general", text="@api @web build it", task="new")
    await lead.call("send_message", room="@api", text="and this", task="new")
    await api.call("send_message", room="general", text="@web help me", task="new")
    await api.call("send_message", room="general", text="@web then this", task="new", after=2)
    assert "end it at its terminal" in (await world.command("retire", "api")).stderr
    await api.stop()
    assert "asked for task 2 in #general" in (await world.command("retire", "api")).stderr
    ours, terminal = os.openpty()
    with open(ours), open(terminal):
        assert (await world.command("retire", "api", "--force", stdin=terminal)).returncode == 0
    await web.push_with("The user has retired api")
    await lead.push_with("The user has retired api")
    task = json.loads((await world.command("tasks", "--json")).stdout)
    assert (task["seq"], task["holders"]) == (1, ["web"])


def test_ignored_and_overlooked_files_go_to_the_archive_and_stashes_stay(desk, git, hire):
    (desk.shop / ".gitignore").write_text(".env\nbuilt/\n")
    git("add", ".gitignore")
    commit(git, desk.shop, "settings")
    folder = hire("api")
    (folder / "settings").write_text("stashed")
    git("-C", folder, "stash")
    git("-C", folder, "update-index", "--assume-unchanged", "settings")
    kept = {".env": "key", "built/a b": "x", "deep/er/.env": "y", "settings": "local"}
    for name, text in kept.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    said = retire(desk, "api")
    (archive,) = desk.base.archive.glob("api.worktree/*")
    files = (path for path in archive.rglob("*") if path.is_file())
    assert {str(path.relative_to(archive)): path.read_text() for path in files} == kept
    assert str(archive) in said and "git stash list" in said and git("stash", "list")
    assert not folder.exists() and not started.read_all(desk.base)


def test_commits_need_a_local_branch_that_stays(desk, git, hire):
    api, web = hire("api"), hire("web")
    commit(git, api)
    git("-C", web, "merge", "api")
    assert "on the branch web" in refusal(desk, "api", "web")
    retire(desk, "api")
    git("update-ref", "refs/remotes/origin/web", "web")
    git("merge", "--squash", "web")
    git("commit", "-m", "squashed")
    said = refusal(desk, "web")
    assert "only origin/web does" in said
    follow_the_advice(desk, said)
    retire(desk, "web")
    assert branches(git) == ["main"] and not web.exists()


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_detached_head_and_the_branch_that_was_left_both_count(desk, git, hire, is_gone):
    commit(git, folder := hire("api"))
    git("-C", folder, "switch", "--detach", "main")
    commit(git, folder, "more")
    git("branch", "saved", "api")
    if is_gone:
        shutil.rmtree(folder)
    said = refusal(desk, "api")
    assert "1 commit on a detached HEAD" in said
    follow_the_advice(desk, said)
    git("branch", "-D", "saved")
    assert "1 commit on the branch api" in refusal(desk, "api")
    git("merge", "api")
    retire(desk, "api")
    assert branches(git) == ["main"] and git("worktree", "list").count("\n") == 1


def test_only_what_start_made_and_nobody_uses_is_removed(desk, git, hire):
    git("branch", "old")
    git("worktree", "add", mine := desk.home / "mine")
    old, moved, shared = hire("old"), hire("moved"), hire("api")
    git("-C", moved, "switch", "-c", "feature")
    git("switch", "moved")
    for name, folder in {"guest": mine, "lead": desk.shop, "pair": shared}.items():
        hire(name, folder)
    for folder in (desk.shop, shared):
        (folder / "notes").touch()
    said = retire(desk, "old", "moved", "guest", "lead", "api")
    assert "stays, for pair" in said and "The branch moved stays" in said
    assert branches(git) == ["api", "feature", "main", "mine", "moved", "old"]
    assert [each.exists() for each in (old, moved, mine, shared)] == [False, False, True, True]
    (shared / "notes").unlink()
    retire(desk, "pair")
    assert not shared.exists() and "api" not in branches(git)


def test_a_worktree_that_is_locked_or_stood_in_is_refused(desk, git, hire, monkeypatch):
    git("worktree", "lock", folder := hire("api"))
    follow_the_advice(desk, refusal(desk, "api"))
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        assert "You are in the worktree" in refusal(desk, "api")
    desk.program("tmux", "new-session", "-d", "sh", "-c", 'cd "$0" && sleep 600', f"{folder}/")
    desk.until(lambda: "api" in desk.program("tmux", "display", "-p", "#{pane_current_path}"))
    assert "runs in the worktree" in refusal(desk, "api")
    with pytest.raises(UserError, match="Did you mean api"):
        retire(desk, "api", "apu")


def test_a_submodules_files_and_commits_count(desk, git, hire):
    git("submodule", "add", desk.repository("library"), "lib")
    git("commit", "-m", "second")
    lib = hire("api") / "lib"
    (lib / "work").touch()
    assert ": lib/work." in refusal(desk, "api")
    git("-C", lib, "switch", "-c", "fix")
    commit(git, lib)
    git("-C", lib, "switch", "main")
    assert "1 commit in the submodule lib" in refusal(desk, "api")
    git("-C", desk.shop / "lib", "fetch", lib, "fix:fix")
    (lib / ".gitignore").write_text("*")
    retire(desk, "api")
    assert not lib.exists() and list(desk.base.archive.glob("api.worktree/*/lib/.gitignore"))


def test_who_reads_each_worktree_once_and_the_trunk_needs_no_merging(desk, git, hire, monkeypatch):
    commit(git, hire("api"))
    shutil.rmtree(hire("gone"))
    commit(git, desk.shop, "other")
    names = [f"old-{number}" for number in range(5)]
    for name in names:
        hire(name, desk.shop)
    calls, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **how: calls.append(c) or run(c, **how))
    works = unmerged.of_agents(desk.base, ["api", "gone", *names])
    assert {n: w.unmerged for n, w in works.items()} == {"api": 1} | dict.fromkeys(names, 0)
    assert sum("status" in call for call in calls) == 2


def test_the_listings_show_the_cause_of_a_stuck_agent_and_its_work():
    facts = {"stuck": "failed", "cause": "Prompt is too long", "unmerged": 2, "uncommitted": 0}
    views = [AgentView(name="api", state="alive", **facts)]
    table, lines = (
        "\n".join(map(str, show(views, 0))) for show in (display.agent_table, display.agent_lines)
    )
    assert re.search(r"UNMERGED +CAUSE\napi .* 2 +Prompt is too long$", table)
    assert "Prompt is too long" in lines and "2 unmerged commits" in lines


def test_a_repository_inside_a_tracked_folder_goes_to_the_archive(desk, git, hire):
    (desk.shop / "lib").mkdir()
    commit(git, desk.shop, "lib/a")
    git("-C", hire("api") / "lib", "init", "-q")
    retire(desk, "api")
    assert list(desk.base.archive.glob("api.worktree/*/lib/.git/HEAD"))


def test_a_worktree_that_holds_another_stays(desk, git, hire):
    (desk.shop / ".git/info/exclude").write_text("inner/\n")
    folder = hire("api")
    git("-C", folder, "worktree", "add", "--detach", folder / "inner")
    assert f"holds another, {folder / 'inner'}" in refusal(desk, "api")
