"""A stand-in for each host's program. It records how it was started, and then runs our server.

Files in its HOME make it misbehave: `exit`, `trust`, `mute`, `working` and `stubborn`. If there is
a file `run-NAME`, that agent runs the command in it, and saves the output in `ran-NAME`.
"""

import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import termios
import uuid
from pathlib import Path

CLIENTS = {"claude": "claude-code", "codex": "codex-mcp-client", "gemini": "gemini-cli-mcp-client"}
program, *arguments = sys.argv[1:]
home = Path(os.environ["HOME"])
launch = {"program": program, "arguments": arguments, "folder": os.getcwd(), "pid": os.getpid()}
launch["echoes"] = os.isatty(0) and bool(termios.tcgetattr(0)[3] & termios.ECHO)
with (home / "launches").open("a") as launches:
    print(json.dumps(launch | {"environment": dict(os.environ)}), file=launches)

if (home / "exit").exists():
    sys.exit("Invalid API key")
if (home / "trust").exists():
    input("Do you trust the files in this folder?")
if (home / "mute").exists():
    input("Choose a theme")
if (home / "stubborn").exists():
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

flag = next((word for word in ("--resume", "resume", "--session-id") if word in arguments), None)
conversation = arguments[arguments.index(flag) + 1] if flag else str(uuid.uuid4())
stored = Path(os.environ.get("CLAUDE_CONFIG_DIR", home), f"conversation-{conversation}")
if flag in ("--resume", "resume") and not stored.exists():
    sys.exit(f"No conversation found with session ID: {conversation}")
if stored.parent.exists():
    stored.touch()

environment = os.environ | {"CLAUDE_CODE_SESSION_ID": conversation}
if program == "codex":
    environment = {name: os.environ[name] for name in ("HOME", "PATH", "AGENT_ROOMS_DIR")}
running = os.open(home / "running", os.O_RDWR | os.O_CREAT)
fcntl.flock(running, fcntl.LOCK_SH)
server = subprocess.Popen(
    [sys.executable, "-m", "agent_rooms", "serve"],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    env=environment,
    text=True,
    pass_fds=[running],
    start_new_session=program == "codex",
)


def ask(method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    server.stdout.readline()


client = {"name": CLIENTS.get(program, program), "version": "0"}
ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
if program == "codex":
    named = {"name": re.search('name="(.*?)"', arguments[-1])[1], "join": ["general"]}
    ask("tools/call", name="register_name", arguments=named, _meta={"threadId": conversation})
    # As Codex's daemon does, this keeps the server running after the window has closed.
    pipes = [server.stdin.fileno(), server.stdout.fileno()]
    daemon = subprocess.Popen(["sleep", "300"], pass_fds=pipes, start_new_session=True)
    (home / f"daemon-{daemon.pid}").touch()
if (home / "working").exists():
    ask("tools/call", name="hook", arguments={"event": "UserPromptSubmit", "text": "go"})
if (asked := home / f"run-{os.environ.get('AGENT_ROOMS_NAME')}").exists():
    command = json.loads(asked.read_text())  # It is a FIFO, so this waits for the test.
    marks = {"CLAUDE_CODE_CHILD_SESSION": "1", "GIT_EDITOR": "true"}
    if program == "codex":
        marks = {"CODEX_THREAD_ID": conversation, "PAGER": "cat", "NO_COLOR": "1"}
    how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env=os.environ | marks, **how)
    asked.with_name(asked.name.replace("run-", "ran-", 1)).write_bytes(done.stdout)
for _ in server.stdout:
    pass
if (home / "stubborn").exists():
    signal.pause()
