"""A stand-in for Claude Code: an inbox that enforces the host's limits, and a session on it."""

import json
import socket

import trio

TOKEN = "stand-in-token"


class Limits:
    """A burst of 30 and then a post every 2 s; no repeats; 30,000 characters."""

    def __init__(self):
        self.posts, self.dropped = [], []
        self._allowance, self._checked = 30, trio.current_time()
        self._news = trio.Event()

    async def post(self, text):
        now = trio.current_time()
        self._allowance = min(30, self._allowance + (now - self._checked) / 2)
        self._checked = now
        if self._allowance < 1 or text in self.posts or len(text) > 30_000:
            self.dropped.append(text)
        else:
            self._allowance -= 1
            self.posts.append(text)
        self._news.set()
        self._news = trio.Event()

    async def post_with(self, text):
        while not (found := [post for post in self.posts if text in post]):
            assert not self.dropped
            await self._news.wait()
        return found[0]


async def open_inbox(world, name="inbox"):
    host = Limits()

    async def receive(stream):
        if not (received := b"".join([chunk async for chunk in stream])):
            return  # The session was stopped between connecting and posting.
        hello, post = map(json.loads, received.splitlines())
        assert hello == {"type": "auth", "token": TOKEN}
        assert (post["type"], post["message"]["role"]) == ("user", "user")
        await host.post(post["message"]["content"])

    listening = trio.socket.socket(socket.AF_UNIX)
    await listening.bind(str(world.home / f"{name}.sock"))
    listening.listen()
    await world.nursery.start(trio.serve_listeners, receive, [trio.SocketListener(listening)])
    return host


async def session(world, inbox="inbox", environ=None, **settings):
    """In this process. Its inbox is whatever `open_inbox` has put at that name."""
    variables = {
        "CLAUDE_CODE_MESSAGING_SOCKET": str(world.home / f"{inbox}.sock"),
        "CLAUDE_CODE_MESSAGING_TOKEN": TOKEN,
    }
    return await world.session(
        "claude-code", variables | (environ or {}), delivery="auto", **settings
    )


async def agent(world, name, environ=None, **settings):
    """A member of #general, with its posts in `.inbox`."""
    inbox = await open_inbox(world, name)
    local = await session(world, name, environ, **settings)
    await local.call("register_name", name=name, join=["general"])
    local.inbox = inbox
    return local
