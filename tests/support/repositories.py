"""Scratch git repositories, and agents that work in them."""

import os
import subprocess
from pathlib import Path

from tests.support.turns import end_turn


class Repo:
    """A repository with one commit on `main`, or a worktree of one."""

    def __init__(self, path, *, create=True):
        self.path = Path(path)
        if create:
            self.path.mkdir()
            self.git("init", "-q", "-b", "main")
            self.commit("README")

    def git(self, *words):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.path.parent)}
        done = subprocess.run(
            ["git", *author, *words],
            cwd=self.path,
            env=environment,
            check=True,
            capture_output=True,
        )
        return done.stdout.decode().strip()

    def write(self, file, text="new"):
        (self.path / file).write_text(text)

    def commit(self, file, text="new"):
        self.write(file, text)
        self.git("add", "--", file)
        self.git("commit", "-q", "-m", file)
        return self.git("rev-parse", "HEAD")

    def worktree(self, name):
        path = self.path.parent / f"{self.path.name}-{name}"
        self.git("worktree", "add", "-q", "-b", name, path)
        return Repo(path, create=False)

    async def agent(self, world, name, **variables):
        """Return an idle member of #general that works here."""
        environ = {"CLAUDE_PROJECT_DIR": str(self.path), "PATH": os.defpath, **variables}
        agent = await world.agent(name, environ=environ, notify="mentions")
        await end_turn(agent)
        return agent
