"""Runs inside a network namespace: two real Claude Code sessions, with a scripted model.

usage: scripted_claude.py CLAUDE PROGRAM. HOME is a scratch folder. Exits with 0 if all went well.
"""

import json
import os
import subprocess
import sys
import threading
from collections import defaultdict, deque
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLAUDE, PROGRAM = sys.argv[1:]
changed = threading.Condition()
shown = defaultdict(str)
# For each session, the tool calls to make, each once its cue has been shown to the model.
scripts = {
    "backend": deque(
        [
            ("begin", "register_name", {"name": "backend"}),
            ("You are backend", "join_room", {"room": "general"}),
            ("which port?", "send_message", {"room": "general", "text": "@lead port 5432"}),
        ]
    ),
    "lead": deque(
        [
            ("begin", "register_name", {"name": "lead"}),
            ("You are lead", "send_message", {"room": "general", "text": "@backend which port?"}),
        ]
    ),
}


def events(call):
    """A streamed reply of the Messages API that holds one tool call, or one word."""
    unique = os.urandom(8).hex()
    usage = {"input_tokens": 0, "output_tokens": 0}
    head = {"id": unique, "type": "message", "role": "assistant", "model": "scripted"}
    yield {"type": "message_start", "message": head | {"content": [], "usage": usage}}
    if call:
        name = f"mcp__agent-rooms__{call[1]}"
        start = {"type": "tool_use", "id": unique, "name": name, "input": {}}
        rest = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    else:
        start, rest = {"type": "text", "text": ""}, {"type": "text_delta", "text": "noted"}
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    yield {"type": "content_block_delta", "index": 0, "delta": rest}
    yield {"type": "content_block_stop", "index": 0}
    reason = "tool_use" if call else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        name = self.path.split("/")[1]
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = None
        with changed:
            if request.get("tools"):
                shown[name] = json.dumps(request["messages"])
                if scripts[name] and scripts[name][0][0] in shown[name]:
                    call = scripts[name].popleft()
            changed.notify_all()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(call):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


def expect(name, *texts):
    with changed:
        if not changed.wait_for(lambda: all(text in shown[name] for text in texts), 40):
            sys.exit(f"{name} was not shown {texts[-1]!r}. Its last input: {shown[name][-2000:]}")


def start_session(stack, name, port):
    formats = ("--input-format=stream-json", "--output-format=stream-json")
    session = stack.enter_context(
        subprocess.Popen(
            [CLAUDE, "--print", "--verbose", *formats],
            env=os.environ | {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}/{name}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )
    )
    stack.callback(session.kill)
    prompt = {"type": "user", "message": {"role": "user", "content": "begin"}}
    session.stdin.write(json.dumps(prompt).encode() + b"\n")
    session.stdin.flush()
    return session


def run(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)


def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    # No flag and no --allowedTools: what `setup` does has to be enough.
    run("setup", "--yes", "--shell", "bash").check_returncode()
    with ExitStack() as stack:
        backend = start_session(stack, "backend", model.server_port)
        expect("backend", "Joined #general")
        start_session(stack, "lead", model.server_port)
        expect("lead", "@lead port 5432")
        report = run("doctor")
        assert report.returncode == 0 and "lead is reached by inbox" in report.stdout, report.stdout
        backend.kill()  # Its server, the first to start, is the hub.
        items = [f"item-{number}." for number in range(60)]
        for item in items:
            run("send", "general", f"@lead {item}").check_returncode()
        expect("lead", *items)
    run("setup", "--remove", "--yes").check_returncode()
    assert "none in Claude Code" in run("doctor").stdout


if __name__ == "__main__":
    main()
