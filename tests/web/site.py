"""The page's server in the test's process, and a plain HTTP client for it."""

import http.client
import json
import time
from urllib.parse import urlencode

import trio

from agent_rooms.store.base import token
from agent_rooms.web.serving import open_site

PATIENCE = 60


async def serve(world, port=0, url="", approvals=False):
    """Return the site, and a function that stops it."""
    scope, ended = trio.CancelScope(), trio.Event()

    async def keep(task_status):
        with scope:
            async with open_site(world.base, port, url, takes_approvals=approvals) as site:
                task_status.started(site)
                await trio.sleep_forever()
        ended.set()

    async def stop():
        scope.cancel()
        await ended.wait()

    return await world.nursery.start(keep), stop


class Client:
    """Its methods block, so a trio test calls them through `in_thread`."""

    def __init__(self, port, token=None):
        self.port, self.token = port, token

    def open(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE + 15)
        headers |= {"Connection": "close"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection.request(method, path, body if body is None else json.dumps(body), headers)
        return connection.getresponse()

    def request(self, *arguments, **headers):
        with self.open(*arguments, **headers) as response:
            return response.status, response.read().decode()

    def pair(self, address):
        status, text = self.request("POST", "/api/pair", {"secret": address.partition("=")[2]})
        self.token = json.loads(text).get("token", self.token)
        return status, text

    def act(self, action, **fields):
        """Return what the page would show, whether it is a result or an error."""
        fields = {"action": action, "id": token()} | fields
        reply = json.loads(self.request("POST", "/api/act", fields)[1])
        return reply.get("said", reply.get("error"))

    def stream(self, view, **query):
        return self.open("GET", f"/api/events?{urlencode({'view': view} | query)}")

    def until(self, holds, view="inbox", **query):
        """Return the view's HTML, by part, once `holds` is true of all of it."""
        parts, deadline = {}, time.monotonic() + PATIENCE
        with self.stream(view, **query) as response:
            for line in filter(bytes.strip, response):
                event = json.loads(line.removeprefix(b"data: "))
                parts = {key: (parts | event["parts"])[key] for key in event["order"]}
                if holds("".join(parts.values())):
                    return parts
                assert time.monotonic() < deadline, parts
        raise AssertionError("the stream ended")

    def prompt_id(self, text):
        parts = self.until(lambda html: 'data-draft="prompt' in html and text in html)
        return next(key.split()[1] for key, html in parts.items() if text in html)


async def in_thread(function, *arguments, **options):
    return await trio.to_thread.run_sync(
        lambda: function(*arguments, **options), abandon_on_cancel=True
    )


async def paired(site):
    client = Client(site.addresses.port)
    assert (await in_thread(client.pair, site.new_pairing_address()))[0] == 200
    return client
