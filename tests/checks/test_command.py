"""The `check` command."""

import pytest
from click.testing import CliRunner

from agent_rooms.cli.check import check
from tests.support.repositories import Repo


@pytest.fixture
def shop(shell, monkeypatch):
    repo = Repo(shell.home / "shop")
    monkeypatch.chdir(repo.path)
    monkeypatch.setenv("AGENT_ROOMS_DIR", str(shell.base.path))
    monkeypatch.setenv("AGENT_ROOMS_SPACE", "")
    monkeypatch.setattr("agent_rooms.cli.common.sender_kind", lambda terminal: "human")
    return repo


def run(*words):
    done = CliRunner().invoke(check, words)
    return done.output if done.exit_code in (0, 2) else str(done.exception)


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["true && echo ok"], "30m:\n  true && echo ok\n"),
        (["grep", "-q", "two words", "README"], "30m:\n  grep -q 'two words' README\n"),
        (["--timeout", "90", "true"], "1m30s:\n  true\n"),
        (["true", "test", "--timeout", "5m"], "5m:\n  true test\n"),
        (["FLAGS=-x -q", "true", "a=b c"], "30m:\n  FLAGS='-x -q' true 'a=b c'\n"),
        (["f=1; true"], "30m:\n  f=1; true\n"),
        (["CI=1 true", "--timeout=1h"], "1h:\n  CI=1 true\n"),
    ],
)
def test_it_is_set_shown_and_removed(shop, monkeypatch, words, shown):
    assert "run code as you, outside its sandbox" in run(*words)
    monkeypatch.chdir(shop.worktree("api").path)
    assert run().endswith(shown)
    assert run("--remove") == "Removed the check.\n"
    assert "has no check" in run()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["no-such-program", "test"], "no-such-program is not on PATH"),
        (["./README"], "./README is not on PATH, or is not a program"),
        (["true 'open"], "cannot parse"),
        ([" "], "Give a command"),
        (["--timeout", "0", "true"], "at least 1s"),
        (["--remove", "true"], "not both"),
    ],
)
def test_bad_input_changes_nothing(shop, words, cause):
    run("false")
    assert cause in run(*words)
    assert run().endswith("  false\n")


def test_it_follows_a_repository_that_is_renamed(shop, monkeypatch):
    run("false")
    monkeypatch.chdir(shop.path.rename(shop.path.with_name("store")))
    assert run().endswith("  false\n")
    run("--remove")
    assert "has no check" in run()


def test_it_needs_a_repository_and_the_user(shell):
    assert "is in none" in shell.run("check", "true", cwd=shell.home).stderr
    done = shell.run("check", "true", cwd=Repo(shell.home / "shop").path)
    assert done.returncode == 1 and "only you can change it" in done.stderr
    assert not shell.base.checks.exists()
