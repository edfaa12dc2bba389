import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from agent_rooms.cli.space import space
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository
from agent_rooms.settings import base_folder, load_settings, spaces

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def run(*arguments):
    return CliRunner().invoke(space, arguments, catch_exceptions=False).output


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Holds the repository `main`, which is the working folder, and its worktree `side`."""
    root = tmp_path.resolve()
    for name in set(os.environ) - {"PATH"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(root))
    git("init", "-b", "trunk", root / "main")
    monkeypatch.chdir(root / "main")
    git("commit", "--allow-empty", "-m", "Start")
    git("worktree", "add", "-b", "fix/ação", "../side")
    return root


def test_worktrees_share_a_repository_and_have_their_own_branch(root):
    (root / "side/deep").mkdir()
    (root / "link").symlink_to("side/deep")
    main, side = repository(str(root / "main")), repository(str(root / "link"))
    assert (main.worktree, main.branch) == (str(root / "main"), "trunk")
    assert (side.worktree, side.branch) == (str(root / "side"), "fix/ação")
    assert main.common == side.common == str(root / "main")
    git("checkout", "--detach")
    assert repository(".").branch is None
    assert repository(str(root)) is None


def test_a_space_covers_every_worktree_and_outlives_a_reset(root):
    top = root / ".agent-rooms"
    assert "now uses the space shop" in run(" Shop")
    assert not top.exists()
    assert run() == "shop\n"
    assert base_folder({"CLAUDE_PROJECT_DIR": str(root / "side")}) == top / "spaces/shop"
    assert base_folder({"CLAUDE_PROJECT_DIR": str(root)}) == top
    assert base_folder({"AGENT_ROOMS_SPACE": "default"}) == top
    run("default")
    run("default")
    assert base_folder({}) == top
    assert "agent-rooms" not in (root / "main/.git/config").read_text()


def test_spaces_are_listed_and_share_the_top_folders_settings(root):
    top = root / ".agent-rooms"
    assert spaces({}) == {"default": top}
    (top / "spaces/shop").mkdir(parents=True)
    (top / "spaces/.DS_Store").touch()
    (top / "config.toml").write_text("rate_limit = 3")
    assert spaces({}) == {"default": top, "shop": top / "spaces/shop"}
    assert load_settings({"AGENT_ROOMS_SPACE": "shop"}).rate_limit == 3


def test_git_is_needed_only_by_a_repository_with_a_space(root, monkeypatch):
    git("remote", "add", "origin", "../agent-rooms")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(root))
        assert base_folder({}) == root / ".agent-rooms"
    run("shop")
    monkeypatch.setenv("PATH", str(root))
    with pytest.raises(UserError, match="git is needed"):
        base_folder({})


def test_a_bad_name_says_where_it_is_and_can_be_mended(root):
    with pytest.raises(UserError, match=r"AGENT_ROOMS_SPACE: .* not a valid name"):
        base_folder({"AGENT_ROOMS_SPACE": "../x"})
    git("config", "agent-rooms.space", "../x")
    with pytest.raises(UserError, match=r"agent-rooms\.space in .*config: .* not a valid name"):
        base_folder({})
    run("x")
    assert run() == "x\n"


def test_what_the_command_cannot_change_is_said(root, monkeypatch):
    monkeypatch.setenv("AGENT_ROOMS_SPACE", "other")
    assert "AGENT_ROOMS_SPACE still chooses other" in run("shop")
    (root / "main/.git/config.lock").touch()
    with pytest.raises(UserError, match="git cannot use"):
        run("store")
    monkeypatch.chdir(root)
    with pytest.raises(UserError, match="not in a git repository"):
        run("shop")
