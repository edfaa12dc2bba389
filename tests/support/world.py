"""Ways to stand up agents: in this process, where it is quick, and as real servers."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import trio
import trio.testing

from agent_rooms.common import times
from agent_rooms.common.streams import LineReader, LineWriter
from agent_rooms.driver import PROGRAM, Push, Result, open_driver, scratch_environment
from agent_rooms.hub.hub_client import open_hub_client
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft, Message
from agent_rooms.rooms import admin, room_files
from agent_rooms.server.toolbox import Toolbox
from agent_rooms.settings import Settings
from agent_rooms.store.base import Base, token
from tests.support.rig import hub_pid

FIXTURES = Path(__file__).parents[1] / "fixtures"
WATCHDOG = 150
TOKEN = "stand-in-token"
SCRIPT = str(Path(sys.executable).with_name("agent-rooms"))


def message(sender="a", text="hi", room="general", at=1, **fields):
    fields = {"seq": at, "id": f"{room}-{at}", "ts": times.iso(at), **fields}
    return Message(sender=sender, room=room, text=text, at=at, **fields)


def texts(agent):
    """Return the text of each message that was pushed in full, by whichever route."""
    return [
        text
        for push in agent.pushes
        for text in ([push.content] if push.meta else _texts_in_post(push.content))
    ]


def _texts_in_post(post):
    in_full = post.partition("[agent-rooms] Context, not for you")[0]
    quoted = re.findall(r"^\[[#@].*?\): (.*(?:\n  \| .*)*)", in_full, re.MULTILINE)
    return [text.replace("\n  | ", "\n") for text in quoted]


async def settled():
    """Return once nothing in this process has anything left to do, in a task or in a thread."""
    await trio.testing.wait_all_tasks_blocked()
    while trio.testing.active_thread_count():
        await trio.testing.wait_all_threads_completed()
        await trio.testing.wait_all_tasks_blocked()


async def blocked(world, agent, tool, meta=None, **arguments):
    """Start a call, and see that it blocks. Returns a function for its result, and its scope."""
    results, done, scope = [], trio.Event(), trio.CancelScope()

    async def call():
        with scope:
            results.append((await agent.attempt(tool, meta, **arguments)).text)
        done.set()

    async def result():
        await done.wait()
        return results[0] if results else None

    world.nursery.start_soon(call)
    await settled()
    assert not results
    return result, scope


class Local:
    """Everything in a server but its stdio, with real files and sockets. Mirrors `Driver`."""

    def __init__(self):
        self.pushes = []
        self.has_channels = True
        # A read does not wait for its read position to be written, but most tests look at that.
        self.waits_for_the_disk = True
        self.tools = None
        self.instructions = ""
        self.scope = trio.CancelScope()
        self.ended = trio.Event()
        self._news = trio.Event()

    async def run(self, base, settings, client, environ, task_status):
        self.transcript = Path(environ["HOME"], f"transcript-{token()}.jsonl")
        with self.scope:
            async with open_hub_client(base, server=True) as link, trio.open_nursery() as nursery:
                self.tools = Toolbox(link, settings, environ, self._notify, nursery)
                self.instructions = await self.tools.greet(client)
                self.tools.ready()
                task_status.started(self)
        self.ended.set()

    async def _notify(self, method, params):
        if self.has_channels:
            await self.post(params["content"], params["meta"])

    async def post(self, text, meta=None):
        self.pushes.append(Push(text, meta or {}, 0))
        self._news.set()
        self._news = trio.Event()

    async def attempt(self, tool, meta=None, /, **arguments):
        try:
            result = Result(*await self.tools.call(tool, arguments, meta or {}))
            if self.waits_for_the_disk and (agent := self.tools._context.session.agent):
                await agent._identity.try_to_write()
            return result
        except trio.Cancelled:
            self.tools.call_cancelled()
            raise

    async def hook(self, event, origin=None, **fields):
        """After a prompt's hook, the host writes who sent it. A text in a tag is not the user's."""
        if event != "UserPromptSubmit":
            return json.loads(await self.call("hook", event=event, **fields))
        fields |= {"prompt_id": token(), "transcript": str(self.transcript)}
        answer = await self.call("hook", event=event, **fields)
        kind = origin or ("peer" if fields.get("text", "").startswith("<") else "human")
        row = {"type": "user", "promptId": fields["prompt_id"], "origin": {"kind": kind}}
        with self.transcript.open("a") as file:
            print(json.dumps(row), file=file)
        return json.loads(answer)

    async def call(self, tool, /, **arguments):
        result = await self.attempt(tool, **arguments)
        assert not result.is_error, result.text
        return result.text

    async def refusal(self, tool, /, **arguments):
        result = await self.attempt(tool, **arguments)
        assert result.is_error, result.text
        return result.text

    async def say(self, text, room="general", **more):
        return await self.call("send_message", room=room, text=text, **more)

    async def until(self, find):
        while not (found := find()):
            await self._news.wait()
        return found

    async def push_with(self, text):
        def has_it(push):
            # A post's last instruction is no match for a message such as "end".
            return text in re.sub(r".*mcp__agent-rooms__send_message \(any.*", "", push.content)

        return await self.until(lambda: next(filter(has_it, self.pushes), None))

    async def stop(self):
        self.scope.cancel()
        await self.ended.wait()


class Raw:
    """A plain connection to a socket."""

    def __init__(self, connection):
        self.socket = connection
        self._reader = LineReader(connection.fileno())
        self._writer = LineWriter(connection.fileno())

    async def write(self, request):
        line = json.dumps(request) if isinstance(request, dict) else request
        await self._writer.send((line if isinstance(line, bytes) else line.encode()) + b"\n")

    async def read(self):
        line = await self._reader.receive()
        return line and json.loads(line)

    async def ask(self, request):
        await self.write(request)
        return await self.read()


class World:
    """One scratch home, and whatever a test starts in it."""

    def __init__(self, home, nursery=None):
        self.home = home
        self.base = Base(home / "base")
        self.nursery = nursery
        self.sockets = []

    def environment(self, **more):
        return scratch_environment(self.home, dir=self.base.path, rate_limit=0) | more

    async def session(self, client="claude-code", environ=None, **settings):
        """By default, a session of plain `claude`: it has a session socket, and no channels."""
        local = Local()
        environ = self.environment(CLAUDE_PROJECT_DIR="/project") | (environ or {})
        if client == "claude-code" and "delivery" not in settings:
            local.has_channels = False
            environ |= await self.session_socket(token()[:8], local.post)
        settings = Settings(**{"rate_limit": 0, **settings})
        return await self.nursery.start(local.run, self.base, settings, client, environ)

    async def session_socket(self, name, on_post):
        """Listen as Claude Code does, and return the variables that lead a server here."""

        async def receive(stream):
            if not (received := b"".join([chunk async for chunk in stream])):
                return  # The session was stopped between connecting and posting.
            hello, post = map(json.loads, received.splitlines())
            assert hello == {"type": "auth", "token": TOKEN}
            assert (post["type"], post["message"]["role"]) == ("user", "user")
            await on_post(post["message"]["content"])

        variables = self.socket_variables(name)
        listening = trio.socket.socket(socket.AF_UNIX)
        await listening.bind(variables["CLAUDE_CODE_MESSAGING_SOCKET"])
        listening.listen()
        await self.nursery.start(trio.serve_listeners, receive, [trio.SocketListener(listening)])
        return variables

    def socket_variables(self, name):
        path = str(self.home / f"{name}.sock")
        return {"CLAUDE_CODE_MESSAGING_SOCKET": path, "CLAUDE_CODE_MESSAGING_TOKEN": TOKEN}

    async def agent(self, name, *rooms, **settings):
        return await _enter(await self.session(**settings), name, rooms)

    async def agents(self, *names, **settings):
        return [await self.agent(name, **settings) for name in names]

    async def process(self, command=(*PROGRAM, "serve"), **environment):
        async def keep(task_status):
            async with open_driver(self.environment(**environment), command) as host:
                task_status.started(host)
                await trio.sleep_forever()

        return await self.nursery.start(keep)

    async def server(self, name=None, *rooms, client="test", **how):
        host = await self.process(**how)
        await host.initialize(client)
        return await _enter(host, name, rooms) if name else host

    async def servers(self, *names):
        """Many at once, with no brakes to add notices to what they say."""
        free = {"AGENT_ROOMS_MAX_THREAD_DEPTH": "100000", "AGENT_ROOMS_STOP_THREAD_DEPTH": "0"}
        hosts = [await self.process(**free) for _ in names]
        for host, name in zip(hosts, names, strict=True):
            await host.initialize()
            await _enter(host, name, ())
        return hosts

    def raw(self):
        connection = socket.socket(socket.AF_UNIX)
        self.sockets.append(connection)
        connection.connect(str(self.base.socket))
        connection.setblocking(False)
        return Raw(connection)

    @asynccontextmanager
    async def hub_client(self):
        async with open_hub_client(self.base) as link:
            yield link

    async def pause(self, room=None, paused=True):
        async with self.hub_client() as link:
            await admin.set_paused(link, room, paused)

    async def resume(self, room=None):
        await self.pause(room, False)

    async def user(self, text, room="general", task=None, **more):
        draft = Draft(sender="human", kind="human", room=room, text=text, **more).as_step(task)
        async with self.hub_client() as link:
            return await sending.send(link, draft)

    def hub_pid(self):
        return hub_pid(self.base.path)

    def files(self, room="general"):
        paths = sorted((self.base.rooms / room).glob("*.json"))
        return [json.loads(path.read_bytes()) for path in paths]

    def stored(self, room="general"):
        return [data["text"] for data in self.files(room)]

    def copy_fixture(self, name):
        shutil.copytree(FIXTURES / name, self.base.path, dirs_exist_ok=True)
        self.base.path.chmod(0o700)

    def run(self, *arguments, stdin=b"", cwd=None, **environment):
        """Run a command to its end."""
        done = subprocess.run(
            [SCRIPT, *arguments],
            **{"input" if isinstance(stdin, bytes) else "stdin": stdin},
            capture_output=True,
            env=self.environment(**environment),
            cwd=cwd or self.home,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    async def command(self, *arguments, **how):
        return await trio.to_thread.run_sync(lambda: self.run(*arguments, **how))

    async def start(self, *command, **how):
        """Start any program, which is killed when the test ends."""

        async def keep(task_status):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            options = {"env": self.environment(), **pipes, **how}
            process = await trio.lowlevel.open_process(command, **options)
            try:
                task_status.started(process)
                await trio.sleep_forever()
            finally:
                process.kill()
                with trio.CancelScope(shield=True):
                    await process.wait()
                    for stream in filter(None, (process.stdin, process.stdout)):
                        await stream.aclose()

        return await self.nursery.start(keep)


async def _enter(agent, name, rooms):
    await agent.call("register_name", name=name)
    for room in rooms or ["general"]:
        await agent.call("join_room", room=room)
    return agent


def move_all_to_the_archive(base, room):
    room_files.archive(base, room, room_files.file_names(base, room))
