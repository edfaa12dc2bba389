"""The real Codex in tmux, in a scratch home, with a scripted model behind the Responses API."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from attrs import Factory, frozen

from tests.support import SCRIPT, World

PATIENCE = 45
# Codex shapes its requests by the model's name, so this is the name of a real one.
CONFIG = """model = "gpt-6.2-sol"
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "http://127.0.0.1:{port}/v1"
env_key = "SCRIPTED_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
# What each request reports, and the same in our terms.
USAGE = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 300, "cache_write_tokens": 100},
    "output_tokens": 50,
    "output_tokens_details": {"reasoning_tokens": 20},
    "total_tokens": 1050,
}
TOKENS = {"input": 600, "output": 50, "cache_read": 300, "cache_write": 100}


def tool(name, /, **arguments):
    """Return a call of a tool. Codex offers most of them only inside its JavaScript tool."""
    code = f"text(await tools.{name}({json.dumps(arguments)}))"
    return {"type": "custom_tool_call", "name": "exec", "input": code}


def ours(name, /, **arguments):
    return tool(f"mcp__agent_rooms__{name}", **arguments)


@frozen
class ApiError:
    """A step that fails the request. With status 200, the error comes in the event stream."""

    status: int
    error: dict
    headers: dict = Factory(dict)

    def send(self, handler):
        handler.send_response(self.status)
        for name, value in ({"Content-Type": "application/json"} | self.headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(json.dumps({"error": self.error}).encode())


class Model(ThreadingHTTPServer):
    """A step is a tool call, an event to wait for, or an `ApiError`. With none, the turn ends."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.steps, self.inputs = deque(), []
        # Every request that got its usage, including those for titles.
        self.answered = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, text):
        step = None
        if "mcp__agent_rooms" in text:  # The other requests are for titles.
            step = self.steps.popleft() if self.steps else None
            self.inputs.append(text)
        if isinstance(step, dict):
            return step | {"call_id": os.urandom(8).hex()}
        if isinstance(step, ApiError):
            return step
        if step:
            step.wait()
        words = [{"type": "output_text", "text": "noted"}]
        return {"type": "message", "role": "assistant", "content": words}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        item = self.server.answer(json.dumps(request["input"]))
        response = {"id": os.urandom(8).hex()}
        events = [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response | {"usage": USAGE}},
        ]
        if isinstance(item, ApiError):
            if item.status != 200:
                item.send(self)
                return
            events = [{"type": "response.failed", "response": response | {"error": item.error}}]
        with suppress(ConnectionError):  # An interruption hangs up.
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in ({"type": "response.created", "response": response}, *events):
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            self.server.answered.append(request)


class Stage:
    def _prepare(self, home, **variables):
        """Make the scratch folders and the environment, in a network that has only loopback."""
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        self.home, self.project = home, home / "project"
        for folder in (self.project, home / "bin", home / "tmp"):
            folder.mkdir()
        self.environment = World(home).environment(
            PATH=f"{home}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            LANG="C.UTF-8",
            SHELL="/bin/sh",
            TMPDIR=str(home / "tmp"),
            TMUX_TMPDIR=str(home),
            **variables,
        )
        self.execute("ip", "link", "set", "lo", "up")

    def __init__(self, home, codex):
        self._prepare(home, SCRIPTED_KEY="made-up")
        (home / ".codex").mkdir()
        (home / "bin/codex").symlink_to(codex)
        if node := shutil.which("node"):  # The program from npm is a Node script.
            (home / "bin/node").symlink_to(node)
        self.model = Model()
        (home / ".codex/config.toml").write_text(CONFIG.format(port=self.model.server_port))
        self.run("setup", "--yes", "--shell", "bash")

    def open_codex(self):
        """Start Codex as a person would, without `agent-rooms start`."""
        self._tmux("new-session", "-d", "-x", "140", "-y", "50", "codex")
        self.until(World(self.home).base.socket.exists, "our server")

    def execute(self, *command):
        how = {"env": self.environment, "cwd": self.project, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, **how, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, *arguments):
        return self.execute(SCRIPT, *arguments)

    def _tmux(self, *arguments):
        return self.execute("tmux", *arguments)

    def screen(self):
        return self._tmux("capture-pane", "-p", "-J").rstrip()

    def until(self, find, what, seconds=PATIENCE):
        """Files and screens send no event, so look until it is there."""
        deadline = time.monotonic() + seconds
        while not (found := find()):
            if time.monotonic() > deadline:
                inputs = [text[-500:] for text in self.model.inputs[-3:]]
                who = [self.run(listing, "--json") for listing in ("who", "tasks", "inbox")]
                pytest.fail(f"Never saw {what}.\n{self.screen()}\n{inputs}\n{who}")
            time.sleep(0.25)
        return found

    def as_the_user(self, *words):
        return self.execute("script", "-qec", shlex.join([str(SCRIPT), *words]), "/dev/null")

    def recorded_requests(self):
        """Return how many requests were answered, without those for titles: Codex stores none."""
        return sum("mcp__agent_rooms" in json.dumps(r["input"]) for r in self.model.answered)

    def until_counted(self, tokens, may_lack=0):
        """Wait until the one agent is idle and has `tokens` for each request. Return its row."""

        def find():
            row, requests = json.loads(self.run("who", "--json")), self.recorded_requests()
            counts = range(requests - may_lack, requests + 1)
            wanted = [{kind: n * each for kind, each in tokens.items()} for n in counts]
            is_done = row["activity"] == "idle" and not self.model.steps
            return is_done and row["tokens"] in wanted and row

        return self.until(find, f"{tokens} for each of about {self.recorded_requests()} requests")

    def command(self, text):
        """Give a slash command that asks the model something."""
        before = len(self.model.answered)
        self._tmux("set-buffer", text, ";", "paste-buffer", "-p")
        self.until(lambda: text in self.screen(), f"{text!r} on the screen")
        self._tmux("send-keys", "Enter")
        self.until(lambda: len(self.model.answered) > before, f"the request of {text}")

    def until_agent(self, **wanted):
        def find():
            rows = map(json.loads, self.run("who", "--json").splitlines())
            return any(wanted.items() <= row.items() for row in rows)

        self.until(find, f"an agent with {wanted}")

    def configure(self, **settings):
        """Write our settings. Alerts go to a stand-in for `notify-send`, which records them."""
        program = self.home / "bin/notify-send"
        program.write_text(f'#!/bin/sh\n{{ env; echo "$@"; }} >> {self.home}/alerts\n')
        program.chmod(0o755)
        (self.home / "alerts").touch()
        settings["alert_command"] = ["notify-send", "--"]
        (self.home / "base").mkdir(mode=0o700, exist_ok=True)
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        (self.home / "base/config.toml").write_text("".join(lines))

    def slow_down_our_server(self, config, seconds):
        """Have the host's `config` file name a server that starts as on a very busy machine."""
        slow = self.home / "bin/slow-server"
        slow.write_text(f'#!/bin/sh\nsleep {seconds}\nexec {SCRIPT} "$@"\n')
        slow.chmod(0o755)
        config.write_text(config.read_text().replace(str(SCRIPT), str(slow)))

    def alert_with(self, text):
        """Return the environment and the arguments of every alert so far."""
        self.until(lambda: text in (self.home / "alerts").read_text(), f"an alert with {text!r}")
        return (self.home / "alerts").read_text()

    def until_output(self, text, *arguments):
        """Run a command of ours until its output holds `text`, and return that output."""
        return self.until(lambda: text in (said := self.run(*arguments)) and said, text)

    def stays(self, holds, seconds):
        """Fail if `holds` stops being true in that time. The hosts' clocks cannot be advanced."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            assert holds()
            time.sleep(2)

    def shown(self, text):
        """Return the first of the model's inputs that holds `text`."""
        return self.until(lambda: next((i for i in self.model.inputs if text in i), None), text)

    def prompt(self, text, *steps):
        self.model.steps += steps
        # Codex takes quick keys for a paste, and an Enter among them for a new line in it.
        self._tmux("set-buffer", text, ";", "paste-buffer", "-p")
        self.until(lambda: text in self.screen(), f"{text!r} on the screen")
        self._tmux("send-keys", "Enter")
        self.shown(text)
