"""The real OpenCode in tmux, in a scratch home, with a scripted model behind Chat Completions."""

import json
import os
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.real_codex import stage as codex

USAGE = {
    "prompt_tokens": 1000,
    "prompt_tokens_details": {"cached_tokens": 300},
    "completion_tokens": 50,
    "completion_tokens_details": {"reasoning_tokens": 20},
    "total_tokens": 1050,
}
TOKENS = {"input": 700, "output": 50, "cache_read": 300, "cache_write": 0}
# In dollars for a million tokens.
PRICES = {"input": 10, "output": 100, "cache_read": 1, "cache_write": 0}


def tool(name, /, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def ours(name, /, **arguments):
    return tool(f"agent-rooms_{name}", **arguments)


class Model(ThreadingHTTPServer):
    """A step is a tool call, an event to wait for, or an `ApiError`. With none, the turn ends."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.steps, self.inputs, self.answered = deque(), [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_step(self, request):
        if not request.get("tools"):  # It asks for a title.
            return None
        step = self.steps.popleft() if self.steps else None
        self.inputs.append(json.dumps([m for m in request["messages"] if m["role"] != "system"]))
        return step


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step, delta, reason = self.server.next_step(request), {"content": "noted"}, "stop"
        if isinstance(step, codex.ApiError):
            step.send(self)
            return
        if isinstance(step, dict):
            call = {"index": 0, "id": os.urandom(6).hex(), "type": "function", "function": step}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        elif step:
            step.wait()
        choice = {"index": 0, "delta": delta | {"role": "assistant"}, "finish_reason": reason}
        event = {"id": os.urandom(6).hex(), "object": "chat.completion.chunk", "created": 0}
        event |= {"model": request["model"], "choices": [choice], "usage": USAGE}
        with suppress(ConnectionError):  # An interruption hangs up.
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode())
            self.server.answered.append(request)


class Stage(codex.Stage):
    """This is driven and watched as Codex's stage is. Only the set-up differs."""

    def __init__(self, home, opencode):
        self._prepare(home, npm_config_fetch_retries="0")
        self.config = home / ".config/opencode"
        self.config.mkdir(parents=True)
        (home / "bin/opencode").symlink_to(opencode)
        self.model = Model()
        options = {"baseURL": f"http://127.0.0.1:{self.model.server_port}/v1", "apiKey": "made-up"}
        models = {"m": {"cost": PRICES}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
        settings = {
            "model": "scripted/m",
            "provider": {"scripted": provider},
            "permission": {"bash": "ask"},
        }
        (self.config / "opencode.json").write_text(json.dumps(settings))
        self.run("setup", "--yes", "--shell", "bash")
        self.is_version_1 = self.execute("opencode", "--version").startswith("1.")

    def start(self, name):
        self.model.steps.append(ours("register_name", name=name, join=["general"]))
        said = self.run("start", name, "--host", "opencode")
        # Version 1 takes its name at once, and may then be slow to begin its first turn.
        self.until(lambda: not self.model.steps, "the first turn", 120)
        assert "Nothing can wake it" not in said
        self.until_agent(name=name, reach="opencode", activity="idle")
        return said

    def recorded_requests(self):
        """Version 1 does not store the request for a title."""
        titles = sum("title generator" in str(r["messages"][0]) for r in self.model.answered)
        return len(self.model.answered) - (titles if self.is_version_1 else 0)

    def shell(self, command):
        return tool("bash" if self.is_version_1 else "shell", command=command, description="Run")

    def subagent(self, prompt):
        if self.is_version_1:
            return tool("task", subagent_type="general", description="Help", prompt=prompt)
        return tool("subagent", agent="general", description="Help", prompt=prompt)
