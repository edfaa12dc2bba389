"""A real NATS server on 127.0.0.1, and a cable to it that can be cut."""

import asyncio
import os
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager, suppress

import trio

# Debian puts it where only root's PATH looks.
NATS_SERVER = shutil.which("nats-server", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
NO_SERVER = "nats-server is not installed"
STREAM = "AGENT_ROOMS"


async def until(holds):
    """Poll `holds`, and return its first true result."""
    while not (found := holds()):
        await trio.sleep(0.005)
    return found


class NatsServer:
    def __init__(self, folder, *options):
        self.folder = folder
        self.options = options or ("-js",)
        self.port = -1  # This lets the server pick a free port when it first starts.
        self.process = None

    @property
    def url(self):
        return f"nats://127.0.0.1:{self.port}"

    async def start(self):
        self.folder.mkdir(exist_ok=True)
        position = ("-a", "127.0.0.1", "-p", str(self.port), "-sd", self.folder)
        log = self.folder / "log"
        log.write_text("")
        self.process = await trio.lowlevel.open_process(
            [NATS_SERVER, *position, "-l", log, *self.options], env={}, stderr=subprocess.DEVNULL
        )
        await until(lambda: "is ready" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.port = int(log.read_text().split("client connections on 127.0.0.1:")[1].split()[0])

    async def kill(self):
        self.process.kill()
        with trio.CancelScope(shield=True):
            await self.process.wait()

    async def do(self, work):
        """Run `work(jetstream)`, as the server's operator or a stranger to it would."""
        import nats

        async def run():
            client = await nats.connect(self.url, allow_reconnect=False)
            try:
                return await work(client.jetstream())
            finally:
                await client.close()

        return await trio.to_thread.run_sync(lambda: asyncio.run(run()))


@asynccontextmanager
async def open_nats(folder, *options):
    server = NatsServer(folder, *options)
    try:
        await server.start()
        yield server
    finally:
        if server.process:
            await server.kill()


class Cable:
    """A relay. While it is `cut`, bytes vanish and nobody is told, as on a real network."""

    def __init__(self, server):
        self.server = server
        self.cut = False
        self.url = None

    async def run(self, task_status):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = f"nats://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        task_status.started(self)
        await trio.serve_listeners(self._relay, listeners)

    async def _relay(self, near):
        async def pump(source, sink):
            broken = False
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if not (broken := broken or self.cut):
                        await sink.send_all(data)
            both.cancel_scope.cancel()

        with suppress(OSError), trio.socket.socket(socket.AF_INET) as far:
            await far.connect(("127.0.0.1", self.server.port))
            async with trio.open_nursery() as both:
                both.start_soon(pump, near, stream := trio.SocketStream(far))
                both.start_soon(pump, stream, near)
