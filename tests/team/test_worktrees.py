"""The worktree and the branch of `start --worktree`."""

import json
from pathlib import Path

import pytest

from agent_rooms.common.errors import UserError
from agent_rooms.team import started, worktrees


def make(folder, name, **how):
    worktree = worktrees.for_agent(str(folder), name, **how)
    worktrees.create(worktree)
    return Path(worktree.folder), " ".join(
        [worktrees.describe(worktree), *worktrees.fill(worktree)]
    )


def test_it_says_which_branch_it_made_or_reused_and_how_far_behind(desk, git):
    for branch in ("old", "fix/login"):
        git("branch", branch)
    git("remote", "add", "origin", desk.home / "unused")
    git("update-ref", "refs/remotes/origin/api", "HEAD")
    git("commit", "--allow-empty", "-m", "second")
    git("update-ref", "refs/remotes/origin/old", "HEAD")
    for name, said in {
        "web": "Made the branch web from main.",
        "fix": "Made the branch fix-2 from main.",
        "api": "Made the branch api from origin/api. It is 1 commit behind main.",
        "old": "Reused the branch old. It is 1 commit behind main and 1 commit behind origin/old.",
    }.items():
        assert make(desk.shop, name)[1] == said
    assert make(desk.shop, "web")[1] == "Reused the branch web. It is not behind main."
    assert make(desk.shop, "db", branch="team/db")[1] == "Made the branch team/db from main."
    Path(f"{desk.shop}.worktrees/blocked/notes").mkdir(parents=True)
    for name, branch, error in [
        ("db", "other", "is on team/db"),
        ("qa", "fix", "both fix and fix/login"),
        ("qa", "--force", "does not accept"),
        ("blocked", "", "is in the way"),
    ]:
        with pytest.raises(UserError, match=error):
            make(desk.shop, name, branch=branch)
    assert "blocked" not in git("branch")


def test_a_new_worktree_gets_its_included_files_and_submodules(desk, git):
    git("submodule", "add", desk.repository("library"), "lib")
    git("commit", "-m", "second")
    (desk.shop / "config").mkdir()
    for name, text in {
        ".worktreeinclude": ".env\nconfig/*\n!config/no\n",
        ".gitignore": ".env\nbuilt\n",
        **dict.fromkeys((".env", "config/a b", "config/no", "built"), "x"),
    }.items():
        (desk.shop / name).write_text(text)
    folder, said = make(desk.shop, "api")
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {".git", ".gitmodules", "lib/.git", ".env", "config/a b"}
    assert "Copied 2 files" in said
    (folder / ".env").write_text("its own")
    make(desk.shop, "api")
    assert (folder / ".env").read_text() == "its own"

    inner, _ = make(desk.shop / "lib", "web")
    assert inner == Path(f"{desk.shop}.lib.worktrees/web")
    assert make(desk.shop / "lib", "web")[0] == inner


@pytest.mark.stress
def test_what_start_created_is_remembered_through_a_failure_and_later_starts(desk, git):
    git("branch", "web")
    (desk.home / "exit").touch()
    desk.refusal("start", "api", "web", "--worktree")
    (desk.home / "exit").unlink()
    desk.run("start", "api", "--worktree")
    assert [(r.made_worktree, r.made_branch) for r in started.read_all(desk.base)] == [
        (f"{desk.shop}.worktrees/api", "api"),
        (f"{desk.shop}.worktrees/web", ""),
    ]


def test_a_worktree_that_lacks_the_projects_setup_is_reported(desk):
    servers = {"mcpServers": {"agent-rooms": {"command": "agent-rooms"}}}
    (desk.shop / ".mcp.json").write_text(json.dumps(servers))
    (hooks := desk.shop / ".claude/skills/rooms/hooks").mkdir(parents=True)
    (hooks / "hooks.json").touch()
    said = desk.refusal("start", "api", "--worktree")
    assert "lacks the server (.mcp.json) and the plugin" in said and not desk.windows()
