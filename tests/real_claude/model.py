"""A scripted model behind the Messages API. It makes the calls it is given, and keeps its input."""

import json
import os
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import Factory, frozen

# The start of a subagent's prompt, by which its requests are told from its parent's.
ERRAND = "An errand for a subagent."
NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
TOO_LONG = "prompt is too long: 250000 tokens > 200000 maximum"
# What each request of a conversation reports.
USAGE = {
    "input_tokens": 1100,
    "output_tokens": 70,
    "cache_read_input_tokens": 5000,
    "cache_creation_input_tokens": 300,
}


def ours(tool, /, **arguments):
    return f"mcp__agent-rooms__{tool}", arguments


@frozen
class Error:
    status: int
    type: str
    message: str
    headers: dict = Factory(dict)


def usage_limit(resets_at, window="five_hour"):
    """The refusal that a subscriber gets. Claude Code reads its headers only after a login."""
    facts = {"status": "rejected", "reset": resets_at, "representative-claim": window}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in facts.items()}
    return Error(429, "rate_limit_error", "Rate limited", headers)


class Script:
    """A step is a tool call, an event to wait for, or an error or its text. None ends the turn."""

    def __init__(self):
        self.steps = deque()
        # For each request: all of its text, and what came after the model's last answer.
        self.inputs, self.news = [], []

    def answer(self, request):
        messages = request["messages"]
        answers = [n for n, message in enumerate(messages, 1) if message["role"] == "assistant"]
        step = self.steps.popleft() if self.steps else None
        self.inputs.append(text_of([request.get("system"), messages]))
        self.news.append(text_of(messages[max(answers, default=0) :]))
        if isinstance(step, threading.Event):
            step.wait()
            return None
        return step


def text_of(value):
    if isinstance(value, dict):
        return text_of(value.get("text") or value.get("content"))
    return "\n".join(map(text_of, value)) if isinstance(value, list) else value or ""


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.main, self.subagent = Script(), Script()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        request, call = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), None
        if "count_tokens" in self.path:
            return self.send_error(404)
        usage = {"input_tokens": 0, "output_tokens": 0}
        if request.get("tools"):  # The rest are for titles and the like.
            is_errand = ERRAND in text_of(request["messages"][0])
            call = (self.server.subagent if is_errand else self.server.main).answer(request)
            usage = USAGE
        if isinstance(call, str):
            call = Error(400, "invalid_request_error", call)
        if isinstance(call, Error):
            return self._refuse(call)
        with suppress(ConnectionError):  # Esc hangs up.
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in _events(call, request["model"], usage):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        return None

    def _refuse(self, error):
        self.send_response(error.status)
        for name, value in {"Content-Type": "application/json", **error.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = {"type": "error", "error": {"type": error.type, "message": error.message}}
        self.wfile.write(json.dumps(body).encode())


def _events(call, model, usage):
    """A streamed reply that holds one tool call, a list of them, or one word."""
    unique = os.urandom(8).hex()
    so_far = usage | {"output_tokens": min(1, usage["output_tokens"])}
    head = {"id": unique, "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": head | {"content": [], "usage": so_far}}
    for index, each in enumerate(call if isinstance(call, list) else [call]):
        if each:
            start = {"type": "tool_use", "id": f"{unique}{index}", "name": each[0], "input": {}}
            rest = {"type": "input_json_delta", "partial_json": json.dumps(each[1])}
        else:
            start, rest = {"type": "text", "text": ""}, {"type": "text_delta", "text": "noted"}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": rest}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if call else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}
