"""A scratch home after a real `setup`, and real Claude Code sessions in it."""

import json
import socket
import subprocess
import threading
import time

import pytest

from tests.real_claude.model import Model
from tests.support import SCRIPT, World

PATIENCE = 45
KEY = "made-up"
# The default mode asks a service whether a command is safe, and there is none here.
MAY_RUN_COMMANDS = ("--permission-mode=default", "--allowedTools=Bash")
UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.1; done"
_SCRATCH_FOLDERS = ("TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR", "TMUX_TMPDIR")


class Stage:
    def __init__(self, home, claude):
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        self.home, self.project, self.sessions = home, home / "project", []
        self.project.mkdir()
        (home / "bin").mkdir()
        (home / "bin/claude").symlink_to(claude)
        self.environment = World(home).environment(
            PATH=f"{home}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            LANG="C.UTF-8",
            ANTHROPIC_API_KEY=KEY,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            **dict.fromkeys(_SCRATCH_FOLDERS, str(home)),
        )
        self.execute("ip", "link", "set", "lo", "up")
        no_dialogs = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (home / ".claude.json").write_text(json.dumps(no_dialogs))
        # No flag and no --allowedTools: what `setup` does has to be enough.
        self.run("setup", "--yes", "--shell", "bash")

    def attempt(self, *command, cwd=None):
        how = {"env": self.environment, "cwd": cwd or self.project, "stdin": subprocess.DEVNULL}
        return subprocess.run(command, **how, capture_output=True, text=True)

    def execute(self, *command, check=True):
        done = self.attempt(*command)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def run(self, *arguments, check=True):
        return self.execute(SCRIPT, *arguments, check=check)

    def rows(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def who(self, name):
        return next((row for row in self.rows("who") if row["name"] == name), {})

    def until(self, find, what, seconds=PATIENCE):
        """Files and screens send no event, so look until it is there."""
        deadline = time.monotonic() + seconds
        while not (found := find()):
            if time.monotonic() > deadline:
                states = "\n".join(session.describe() for session in self.sessions)
                pytest.fail(f"Never saw {what}.\n{states}\n{self.run('who', '--json')}")
            time.sleep(0.05)
        return found

    def until_agent(self, name, **wanted):
        def find():
            return wanted.items() <= (row := self.who(name)).items() and row

        return self.until(find, f"{name} with {wanted}")

    def until_receipt(self, seq, name, stage):
        wanted = {"name": name, "stage": stage}
        self.until(lambda: wanted in self.rows("receipts", "general", str(seq)), wanted)

    def start(self, kind, *flags, name=""):
        """With a `name`, it is in #general from its launch."""
        named = {"AGENT_ROOMS_NAME": name, "AGENT_ROOMS_JOIN": "general"} if name else {}
        session = kind(self, flags, named)
        if name:
            self.until_agent(name, state="alive", reach="inbox", rooms=["general"])
        return session

    def until_a_server_runs(self):
        self.until(lambda: self.rows("status")[0]["hub"]["pid"], "a hub")


class Session:
    def __init__(self, stage, variables):
        self.stage, self.model = stage, Model()
        self.script = self.model.main
        self.variables = variables | {"ANTHROPIC_BASE_URL": self.model.url}
        stage.sessions.append(self)

    def shown(self, text):
        """The first of the model's inputs to bring `text`, without the history before it."""
        return self.stage.until(
            lambda: next((news for news in self.script.news if text in news), None), repr(text)
        )

    def turn(self, prompt, *steps, last=None):
        """Returns the prompt, or the last step's result, once the model has been shown it."""
        before = len(self.script.news)
        self.script.steps += [*steps, last] if last else steps
        self.type(prompt)

        def find():
            news = self.script.news[before:]
            start = next((n for n, each in enumerate(news) if prompt in each), len(news))
            return news[start + len(steps) :][:1]

        return self.stage.until(find, f"the turn for {prompt!r}")[0]

    def describe(self):
        inputs = "".join(f"\n-- input: {news[-700:]}" for news in self.script.news[-5:])
        return f"==== {self.variables}{inputs}\n-- output: {self.output()[-3000:]}"


class Headless(Session):
    """`claude --print`, kept open by a stream of JSON."""

    def __init__(self, stage, flags, variables):
        super().__init__(stage, variables)
        formats = ("--input-format=stream-json", "--output-format=stream-json")
        self.process = subprocess.Popen(
            ["claude", "--print", "--verbose", *formats, *flags],
            env=stage.environment | self.variables,
            cwd=stage.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.events = []
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self.process.stdout as lines:
            for line in lines:
                self.events.append(json.loads(line))

    def type(self, text):
        prompt = {"type": "user", "message": {"role": "user", "content": text}}
        print(json.dumps(prompt), file=self.process.stdin, flush=True)

    def output(self):
        return "\n".join(json.dumps(event)[:400] for event in self.events)

    def quit(self):
        self.process.stdin.close()
        self.process.wait()


class Terminal(Session):
    """The interactive program, in tmux."""

    def __init__(self, stage, flags, variables):
        super().__init__(stage, variables)
        self._socket = stage.home / f"tmux-{len(stage.sessions)}"
        settings = (f"{key}={value}" for key, value in self.variables.items())
        self._tmux("new-session", "-d", "-x", "160", "-y", "60", "env", *settings, "claude", *flags)
        self.displays("❯")

    def _tmux(self, *arguments, check=True):
        return self.stage.execute("tmux", "-S", self._socket, *arguments, check=check)

    def output(self):
        return self._tmux("capture-pane", "-p", "-J", check=False).rstrip()

    def displays(self, text):
        self.stage.until(lambda: text in self.output(), f"{text!r} on the screen")

    def press(self, key):
        self._tmux("send-keys", key)

    def type(self, text):
        def is_in_the_box():
            return text in self.output().rpartition("\n❯")[2]

        self._tmux("send-keys", "-l", text)
        self.stage.until(is_in_the_box, f"{text!r} in the prompt's box")
        self.press("Enter")

    def close_window(self):
        self._tmux("kill-server")

    def quit(self):
        self.type("/exit")
        self.stage.until(lambda: not self.output(), "the session's end")


class Started(Terminal):
    """The interactive program, in whichever window `start` or `up` last opened for its name."""

    def __init__(self, stage, name, *options):
        Session.__init__(self, stage, {})
        self.name = name
        # `up` remembers a host's arguments, so each agent comes back to its own scripted model.
        settings = json.dumps({"env": self.variables})
        stage.run("start", name, *options, "--", "--settings", settings)
        self.displays("❯")

    def _tmux(self, command, *arguments, check=True):
        window = f"=agent-rooms-{self.stage.project.name}:={self.name}"
        return self.stage.execute("tmux", command, "-t", window, *arguments, check=check)
