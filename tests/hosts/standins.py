"""Stand-ins for Codex's daemon and for our plugin in OpenCode, and sessions on each."""

import json
import socket
from contextlib import suppress
from functools import partial

import trio
from trio_websocket import ConnectionClosed, wrap_server_stream


class Way:
    """With a `fault`, it takes no turn: it "refuses", "hangs up" or "babbles"."""

    def __init__(self):
        self.turns, self.fault = [], None
        self.answering = trio.Lock()
        self._news = trio.Event()

    def take(self, text):
        self.turns.append(text)
        self._news.set()
        self._news = trio.Event()

    async def turn_with(self, text):
        while not (found := [turn for turn in self.turns if text in turn]):
            await self._news.wait()
        return found[0]

    async def listen(self, world, path):
        listening = trio.socket.socket(socket.AF_UNIX)
        await listening.bind(str(path))
        listening.listen()
        await world.nursery.start(
            trio.serve_listeners, self.serve, [trio.SocketListener(listening)]
        )


class Daemon(Way):
    def __init__(self):
        super().__init__()
        self.loaded = ["thread-1"]
        self.status = {"type": "idle"}
        self.interruptions = 0
        self.turn = {"id": "turn-0", "status": "completed"}
        # The error with which it refuses to start a turn, and how often it has done so.
        self.refusal, self.refused = None, 0
        self.parents, self.statuses = {}, {}

    def begin_turn(self, *flags):
        if self.status["type"] != "active":
            self.turn = {"id": self.turn["id"] + "+", "status": "inProgress"}
            self.write(type="task_started")
        self.status = {"type": "active", "activeFlags": list(flags)}

    def end_turn(self):
        self.status = {"type": "idle"}
        self.turn["status"] = "completed"

    def fail_turn(self, kind, message="", at=0):
        self.status = {"type": "systemError"}
        error = {"codexErrorInfo": kind, "message": message}
        self.turn |= {"status": "failed", "error": error, "completedAt": at}

    def write(self, thread="thread-1", **payload):
        """Add a row to a thread's rollout file."""
        with (self.home / f"{thread}.jsonl").open("a") as file:
            print(json.dumps({"payload": payload}), file=file)

    async def open(self, world, folder=".codex"):
        """Its address is a link, and here one that is too long to connect to."""
        self.home = world.home
        control = world.home / folder / "app-server-control"
        control.mkdir(parents=True)
        (control / "app-server-control.sock").symlink_to(world.home / "daemon.sock")
        await self.listen(world, world.home / "daemon.sock")
        return self

    async def serve(self, stream):
        if not await stream.socket.recv(1, socket.MSG_PEEK):  # A window, which has now closed.
            return
        async with trio.open_nursery() as nursery:
            with suppress(ConnectionClosed):
                await self._converse(await (await wrap_server_stream(nursery, stream)).accept())
            nursery.cancel_scope.cancel()

    async def _converse(self, link):
        hello = json.loads(await link.get_message())
        assert hello["method"] == "initialize" and hello["params"]["clientInfo"]["version"]
        await link.send_message(json.dumps({"id": hello["id"], "result": {}}))
        assert json.loads(await link.get_message()) == {"method": "initialized"}
        while True:
            request = json.loads(await link.get_message())
            await link.send_message(json.dumps({"method": "configWarning", "params": {}}))
            await link.send_message(json.dumps({"method": "approval", "id": request["id"]}))
            if self.fault == "hangs up":
                return
            reply = json.dumps({"id": request["id"], **self._answer(**request)})
            async with self.answering:
                await link.send_message("what?" if self.fault == "babbles" else reply)

    def _answer(self, id, method, params):
        loaded = [] if self.fault else self.loaded
        if method == "thread/loaded/list":
            return {"result": {"data": loaded}}
        if params["threadId"] not in loaded:
            return {"error": {"code": -32600, "message": "thread not found"}}
        if method == "thread/read":
            thread = {"id": (name := params["threadId"]), "parentThreadId": self.parents.get(name)}
            thread["status"] = self.statuses.get(name, self.status)
            thread["path"] = f"{self.home}/{name}.jsonl"
            return {"result": {"thread": thread}}
        if method == "thread/turns/list":
            running = {"status": "inProgress"} if params["threadId"] in self.statuses else {}
            turns = [self.turn | running, {"id": "first", "status": "completed"}]
            return {"result": {"data": turns[: params["limit"]]}}
        if method == "turn/interrupt":
            assert params["turnId"] == self.turn["id"]
            self.interruptions += 1
            if not self.statuses.pop(params["threadId"], None):
                self.end_turn()
            return {"result": {}}
        assert (method, params["input"]) == ("turn/start", [])
        if self.refusal:
            self.refused += 1
            return {"error": {"code": -32603, "message": self.refusal}}
        self.begin_turn()
        self.take(params["toolOutput"]["output"])
        return {"result": {"turn": {}}}


class Plugin(Way):
    async def open(self, world):
        await self.listen(world, world.home / "wake.sock")
        return self

    async def serve(self, stream):
        line = b""
        while not line.endswith(b"\n") and (more := await stream.receive_some()):
            line += more
        if line and not self.fault and (text := json.loads(line).get("text")):
            self.take(text)
        replies = {None: b'{"ok":true}', "refuses": b'{"ok":false}', "babbles": b"what?"}
        with suppress(trio.BrokenResourceError):
            await stream.send_all(replies.get(self.fault, b"") + b"\n")


async def codex(world, thread="thread-1", environ=None, **settings):
    local = await world.session("codex-mcp-client", environ, **{"delivery": "auto", **settings})
    attempt = partial(type(local).attempt, local)
    local.attempt = lambda tool, meta=None, /, **given: attempt(tool, {"threadId": thread}, **given)
    return local


async def opencode(world, address=None, **settings):
    environ = {"AGENT_ROOMS_WAKE_SOCKET": address or str(world.home / "wake.sock")}
    return await world.session("opencode", environ, **{"delivery": "auto", **settings})


class QwenSocket(Way):
    async def open(self, world):
        await self.listen(world, world.home / "77.sock")
        return self

    async def serve(self, stream):
        if received := b"".join([chunk async for chunk in stream]):
            hello, post = map(json.loads, received.splitlines())
            assert (hello["msgV"], hello["type"], hello["token"]) == (1, "auth", "made-up")
            assert (post["msgV"], post["type"], len(post["msgId"])) == (1, "user", 36)
            self.take(post["message"]["content"])


def qwen_variables(world):
    return {
        "QWEN_CODE_MESSAGING_SOCKET": str(world.home / "77.sock"),
        "QWEN_CODE_MESSAGING_TOKEN": "made-up",
        "QWEN_CODE_SESSION_ID": "first",
        "QWEN_CODE_PROJECT_DIR": str(world.home),
    }
