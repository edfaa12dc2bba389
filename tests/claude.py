"""A stand-in for Claude Code: an inbox that enforces the host's limits, and a session on it."""

import trio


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
    await world.session_socket(name, host.post)
    return host


async def session(world, inbox="inbox", environ=None, **settings):
    """In this process, with channels on. It posts to whatever `open_inbox` has put at that name."""
    environ = world.socket_variables(inbox) | (environ or {})
    return await world.session("claude-code", environ, delivery="auto", **settings)


async def agent(world, name, environ=None, **settings):
    """A member of #general, with its posts in `.inbox`."""
    inbox = await open_inbox(world, name)
    local = await session(world, name, environ, **settings)
    await local.call("register_name", name=name, join=["general"])
    local.inbox = inbox
    return local
