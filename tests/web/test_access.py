"""Who gets anything from the page's server, and how the command starts."""

import os
import re
import shutil
import socket

import pytest

from agent_rooms.common.errors import UserError
from agent_rooms.supervisor import alert_command, page_address
from agent_rooms.supervisor.inbox import inbox_items
from agent_rooms.web import app, pairing
from agent_rooms.web.addresses import parse_url
from tests.support import SCRIPT
from tests.web.site import Client, in_thread, paired, serve

SEND = {"action": "send", "room": "general", "text": "hi", "id": "1"}
PRIVATE = [("GET", "/api/events?view=inbox", None), ("POST", "/api/act", SEND)]


@pytest.mark.parametrize("token", [None, "made-up", "../lock"])
async def test_an_unpaired_browser_learns_nothing_and_changes_nothing(world, token):
    await (await world.agent("secretive")).say("@human a secret?")
    site, _ = await serve(world)
    await paired(site)
    stranger = Client(site.addresses.port, token)
    for request in PRIVATE:
        answer = await in_thread(stranger.request, *request)
        assert answer == (401, '{"error":"This browser is not paired."}')
    status, page = await in_thread(stranger.request, "GET", "/")
    assert (status, "secret" in page) == (200, False)
    assert (await in_thread(stranger.request, "GET", "/../app.py"))[0] == 404
    assert world.stored() == ["@human a secret?"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "127.0.0.1:1"},
        {"Origin": "https://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://rooms.example"},
        {"Origin": "null"},
    ],
)
async def test_a_wrong_host_or_another_origin_gets_nothing_even_with_a_token(world, headers):
    await world.agent("api")
    site, _ = await serve(world, url="https://rooms.example")
    client, secret = await paired(site), {"secret": site.pairings.new_secret()}
    for request in [*PRIVATE, ("GET", "/", None), ("POST", "/api/pair", secret)]:
        assert (await in_thread(client.request, *request, **headers))[0] == 403
    assert world.stored() == []
    ours = {"Host": "rooms.example", "Origin": "https://rooms.example"}
    assert (await in_thread(client.request, "POST", "/api/act", SEND, **ours))[0] == 200


async def test_responses_have_a_strict_policy_and_no_cookie(world):
    site, _ = await serve(world)
    secret = {"secret": site.pairings.new_secret()}
    for request in (("GET", "/"), ("POST", "/api/pair", secret)):
        with await in_thread(Client(site.addresses.port).open, *request) as response:
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert "unsafe" not in response.headers["Content-Security-Policy"]
            assert not {"set-cookie", "access-control-allow-origin"} & {*response.headers}


async def test_an_address_works_once_and_for_ten_minutes(world, clock):
    site, _ = await serve(world)
    client = Client(site.addresses.port)
    first, second = site.new_pairing_address(), site.new_pairing_address()
    clock.advance(590)
    assert (await in_thread(client.pair, first))[0] == 200
    assert "already been used" in (await in_thread(client.pair, first))[1]
    assert "incomplete" in (await in_thread(client.pair, second[:-1]))[1]
    clock.jump(11)
    assert "has expired" in (await in_thread(client.pair, second))[1]


async def test_a_pairing_is_stored_as_a_hash_and_lasts_until_it_is_forgotten(world):
    site, stop = await serve(world)
    client = await paired(site)
    await stop()
    files = [path for path in world.base.path.rglob("*") if path.is_file()]
    assert not any(client.token.encode() in bytes(path) + path.read_bytes() for path in files)
    await serve(world, client.port)
    with await in_thread(client.stream, "inbox") as stream:
        assert b"Nothing needs you" in await in_thread(stream.readline)
        assert pairing.forget_all(world.base) == 1
        await world.user("after it was forgotten")
        assert b"forgotten" not in await in_thread(stream.read)
    assert await in_thread(client.act, "pause") == "This browser is not paired."


async def test_refused_requests_are_limited_without_locking_the_user_out(world, clock):
    site, _ = await serve(world)
    stranger = Client(site.addresses.port)
    attempts = range(app.FAILURES_A_MINUTE + 1)
    statuses = await in_thread(lambda: [stranger.pair("=guess")[0] for _ in attempts])
    assert statuses[-2:] == [401, 429]
    assert "Paused" in await in_thread((await paired(site)).act, "pause")
    clock.advance(61)
    assert (await in_thread(stranger.pair, "=guess"))[0] == 401


async def test_alerts_link_to_the_page_only_while_it_runs(world):
    await (await world.agent("api")).say("@human which one?")
    _, stop = await serve(world, url="https://rooms.example")
    _, body = alert_command.format_alert(inbox_items(world.base), page_address.read(world.base))
    assert body.endswith("which one?\nhttps://rooms.example")
    await stop()
    assert page_address.read(world.base) == ""


@pytest.mark.parametrize(
    "typed", ["https://a.example", "HTTPS://A.example:443/", " a.example ", "a.example/"]
)
def test_a_url_is_taken_as_people_type_it(typed):
    assert parse_url(typed) == "https://a.example"


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("http://192.168.1.2:7466", "must be https"),
        ("https://a.example/rooms", "only a host and a port"),
        ("https://me:pw@a.example", "only a host and a port"),
        ("https://a.example:x", "not an address"),
        ("ftp://a.example", "not an address"),
        ("my laptop", "not an address"),
    ],
)
def test_a_url_that_cannot_work_is_refused(typed, why):
    with pytest.raises(UserError, match=why):
        parse_url(typed)


@pytest.fixture
def terminal():
    ours, theirs = os.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def test_only_the_user_may_run_it_and_a_port_in_use_is_named(shell, terminal):
    for done in (
        shell.run("web"),
        shell.run("web", stdin=terminal[1], CLAUDE_CODE_ENTRYPOINT="cli"),
    ):
        assert (done.returncode, "only you can run web" in done.stderr) == (1, True)
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        done = shell.run("web", "--port", str(port), stdin=terminal[1])
    assert done.stderr == f"agent-rooms: Port {port} is in use. Choose another with --port.\n"


async def test_the_command_prints_a_qr_code_and_a_new_address_for_each_enter(world, terminal):
    ours, theirs = terminal
    web = await world.start(SCRIPT, "web", "--port=0", "--url=rooms.example", stdin=theirs)

    async def printed():
        text = b""
        while b"Press Enter" not in text:
            text += await web.stdout.receive_some() or pytest.fail(text.decode())
        return text.decode()

    first = await printed()
    os.write(ours, b"\n")
    second = await printed()
    assert "█" in second
    client = Client(int(re.search(r"127.0.0.1:(\d+)", first)[1]))
    for text in (first, second):
        address = re.search(r"https://rooms.example/#pair=\S+", text)[0]
        assert (await in_thread(client.pair, address))[0] == 200
    assert "already running" in (await world.command("web", "--port=0", stdin=theirs)).stderr
    assert (await world.command("web", "--forget", stdin=theirs)).stdout == "Unpaired 2 browsers.\n"
    assert await in_thread(client.act, "pause") == "This browser is not paired."
    shutil.rmtree(world.base.web)
    assert await web.wait() == 1
