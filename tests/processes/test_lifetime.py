"""Real servers that start, end, freeze and stall."""

import json
import resource
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import trio

from agent_rooms.driver import ServerGone
from agent_rooms.hub.hub_socket import identify
from tests.support import SCRIPT, texts

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="these use Linux's prlimit and SO_PEERCRED"
)


@pytest.mark.parametrize("end", ["stdin", "wrapped stdin", "stdout", "SIGINT", "SIGTERM", "SIGHUP"])
async def test_every_clean_end_frees_the_name_and_the_hub(world, end):
    command = ("sh", "-c", f"{SCRIPT} serve; exit $?") if "wrapped" in end else (SCRIPT, "serve")
    host = await world.server("api", command=command)
    other = await world.agent("other")
    await host.begin("tools/call", {"name": "wait_for_messages"})
    if end.startswith("SIG"):
        host.process.send_signal(signal.Signals[end])
    else:
        getattr(host, end.split()[-1]).shutdown(socket.SHUT_RDWR)
    assert await host.process.wait() == 0
    assert "(offline)" in await other.say("@api gone?")
    assert "You are api" in await (await world.session()).call("register_name", name="api")


async def test_a_server_ends_with_stdin_though_its_host_has_stopped_reading(world):
    host = await world.server()
    host.stall()
    # The requests fit in the socket's buffer, and their answers are far past it.
    await host.write(b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n' * 1000)
    host.stdin.shutdown(socket.SHUT_WR)
    assert await host.process.wait() == 0


@pytest.mark.stress
async def test_the_hub_is_killed_again_and_again_while_six_agents_send(world):
    names = [f"agent{number}" for number in range(10)]
    hosts = dict(zip(names, await world.servers(*names), strict=True))
    acknowledged, progress, doomed = [], trio.Condition(), set()
    finished = False

    async def talk(name, host):
        for number in range(10**6):
            try:
                await host.call("send_message", room="general", text=f"{name}/{number}")
            except ServerGone:
                assert name in doomed
                return
            acknowledged.append(f"{name}/{number}")
            async with progress:
                progress.notify_all()
            if finished:
                return

    async def more_talk():
        goal = len(acknowledged) + 40
        async with progress:
            while len(acknowledged) < goal:
                await progress.wait()

    async with trio.open_nursery() as nursery:
        for name, host in hosts.items():
            nursery.start_soon(talk, name, host)
        for _ in range(4):
            await more_talk()
            pid = world.hub_pid()
            name = next(name for name, host in hosts.items() if host.process.pid == pid)
            doomed.add(name)
            hosts[name].process.kill()
            await hosts.pop(name).process.wait()
        await more_talk()
        finished = True
    await world.raw().ask("say general end")
    stored = world.stored()
    assert len(stored) == len(set(stored))
    assert set(acknowledged) <= set(stored)
    for name, host in hosts.items():
        await host.push_with("end")
        assert texts(host) == [text for text in stored if not text.startswith(f"{name}/")]


@pytest.mark.stress
async def test_ten_servers_on_a_dead_socket_settle_on_one_hub(world):
    world.base.path.mkdir()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(world.base.socket))
    names = [f"agent{number}" for number in range(10)]
    hosts = await world.servers(*names)
    for name, host in zip(names, hosts, strict=True):
        await host.call("send_message", room="general", text=name)
    for name, host in zip(names, hosts, strict=True):
        await host.until(lambda host=host: len(host.pushes) >= 9)
        assert texts(host) == [other for other in names if other != name]
    assert (await world.raw().ask("status"))["connections"] == 2 * 10 + 1


@pytest.mark.stress
async def test_thirty_short_lived_servers_disturb_nothing(world):
    a, b = await world.agents("a", "b")
    await a.say("before")
    identity = identify(world.base.socket)
    for host in [await world.process() for _ in range(30)]:
        await host.initialize()
        host.stdin.shutdown(socket.SHUT_WR)
        assert await host.process.wait() == 0
    await a.say("after")
    await b.push_with("after")
    assert texts(b) == ["before", "after"]
    assert identify(world.base.socket) == identity
    assert len((await a.call("list_agents")).splitlines()) == 2


async def test_a_frozen_hub_is_replaced_and_catches_up_when_it_thaws(world):
    hub = await world.server("hub")
    a, idle = await world.agents("a", "idle")
    hub.process.send_signal(signal.SIGTSTP)
    await a.say("one")
    await hub.push_with("one")
    assert world.hub_pid() == hub.process.pid
    hub.process.send_signal(signal.SIGSTOP)
    assert "@hub: kept for later (suspended)" in await a.say("@hub two")
    await idle.push_with("two")
    assert "hub is suspended" in (await world.command("doctor")).stdout
    hub.process.send_signal(signal.SIGCONT)
    await hub.call("send_message", room="general", text="three")
    await a.say("four")
    for agent in (hub, idle):
        await agent.push_with("four")
    assert texts(hub) == ["one", "@hub two", "four"]
    assert texts(idle) == world.stored() == ["one", "@hub two", "three", "four"]
    log = world.base.log.read_text()
    assert ("became the hub" in log, "resigned" in log) == (True, True)


@pytest.mark.stress
async def test_a_hub_whose_host_stops_reading_keeps_serving_in_flat_memory(world):
    hub = await world.server("hub")
    process, sender = psutil.Process(hub.process.pid), world.raw()
    hub.stall()
    memory = []
    for number in range(4_000):
        assert (await sender.ask(f"say general @hub {number} {'x' * 3000}"))["ok"]
        if number in (1_000, 3_999):
            memory.append(process.memory_info().rss)
    assert memory[1] - memory[0] < 2_000_000  # The messages in between are 9 MB.
    hub.unstall()
    await hub.until(lambda: len(hub.pushes) >= 4_000)
    assert [int(push.meta["seq"]) for push in hub.pushes] == list(range(1, 4_001))


@pytest.mark.stress
async def test_descriptors_stay_flat_under_a_low_limit(world):
    hub = await world.server("hub", command=("sh", "-c", f"ulimit -n 256; exec {SCRIPT} serve"))
    for visit in range(500):
        raw = world.raw()
        assert (await raw.ask(f"say room{visit} hi"))["ok"]
        await raw.ask("tail" if visit % 25 == 0 else f"tail room{visit}")
        raw.socket.close()
    assert (await world.raw().ask("status"))["connections"] <= 4
    assert psutil.Process(hub.process.pid).num_fds() < 25


async def test_a_disk_that_takes_no_more_fails_the_send_with_the_cause(world):
    host = await world.server("a")
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (20, most))
    result = await host.attempt("send_message", room="general", text="lost?")
    assert (result.is_error, result.text) == (True, "Not sent. File too large")
    assert world.stored() == list(world.base.tmp.glob("commit*")) == []
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert "as seq 1" in await host.call("send_message", room="general", text="again")


async def test_a_server_with_an_unusable_folder_lives_and_says_why(world):
    world.base.path.mkdir()
    world.base.tmp.write_text("a file, where a folder should be")
    host = await world.server()
    assert "Not a directory" in (await host.attempt("register_name", name="a")).text
    world.base.tmp.unlink()
    await host.call("register_name", name="a")
    assert "as seq 1" in await host.call("send_message", room="general", text="now it works")


async def test_a_session_loads_the_sdk_once_it_has_a_name(world):
    command = (sys.executable, "-X", "importtime", "-m", "agent_rooms", "serve")
    environment, imported = world.environment(AGENT_ROOMS_NAME="api"), b""
    named = await world.start(*command, env=environment, stderr=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "0"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    await named.stdin.send_all(json.dumps(request).encode() + b"\n")
    async with named.stderr:
        while b"mcp.server.runner" not in imported:
            imported += (more := await named.stderr.receive_some())
            assert more
