"""A scratch machine on which `setup` and `doctor` run inside the test's process."""

import json
import os
import sys
from types import SimpleNamespace

from click.testing import CliRunner

from agent_rooms.cli import common
from agent_rooms.cli.main import program
from agent_rooms.common.errors import UserError
from agent_rooms.hosts.claude import alias
from tests.cli import fake_claude
from tests.support import SCRIPT


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Machine:
    def __init__(self, home, monkeypatch, *hosts, platform="linux"):
        """PATH holds only stand-ins for `hosts`. Just the one for `claude` is ever run."""
        self.home = home
        (home / "bin").mkdir()
        script = f"""#!/bin/sh
            [ "$1" = --version ] && echo "${{FAKE_VERSION:-2.1.358}} (Claude Code)" && exit
            exec "{sys.executable}" -IS "{fake_claude.__file__}" "$@"
        """
        for host in hosts:
            self.write(f"bin/{host}", script).chmod(0o755)
        for name in list(os.environ):
            monkeypatch.delenv(name)
        variables = {"HOME": home, "PATH": home / "bin", "AGENT_ROOMS_DIR": home / "base"}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("SHELL", "/bin/bash")
        monkeypatch.chdir(home)
        monkeypatch.setattr(sys, "argv", [SCRIPT])
        monkeypatch.setattr(alias, "sys", SimpleNamespace(platform=platform))
        monkeypatch.setattr(common, "log_to", lambda path: None)

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    def run(self, *arguments, stdin=None):
        return CliRunner().invoke(program, arguments, stdin, catch_exceptions=False).output

    def refusal(self, *arguments, stdin=None):
        """What a command printed before it failed, and then its error."""
        result = CliRunner().invoke(program, arguments, stdin)
        assert isinstance(result.exception, UserError), (result.exception, result.output)
        return f"{result.output}agent-rooms: {result.exception}"

    def problems(self, *options):
        """What `doctor` finds that is not ok, as (level, check, text)."""
        result = CliRunner().invoke(program, ["doctor", "--json", *options])
        rows = [json.loads(line) for line in result.stdout.splitlines()]
        assert rows[-1]["check"] == "index", result.exception
        assert bool(result.exception) == any(row["level"] == "fail" for row in rows)
        return [(row["level"], row["check"], row["text"]) for row in rows if row["level"] != "ok"]

    def problem(self, level, check):
        """The text of the only one."""
        problems = self.problems()
        assert [problem[:2] for problem in problems] == [(level, check)], problems
        return problems[0][2]
