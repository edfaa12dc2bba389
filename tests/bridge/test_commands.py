"""The commands, their errors, and the bridge as a session's child."""

import base64
import datetime
import errno
import ipaddress
import json
import os
import signal
import subprocess
import sys

import nkeys
import psutil
import pytest
import trio
from attrs import evolve
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import agent_rooms.bridge
from agent_rooms.bridge import bridge, bridge_process, dialing, links, machines
from agent_rooms.cli import machines as commands
from agent_rooms.common.errors import UserError
from agent_rooms.driver import PROGRAM, scratch_environment
from agent_rooms.store.base import Base
from tests.bridge.running import runner
from tests.bridge.sites import record, subject
from tests.support.network import open_nats, until

SECRET = "s3cr3t-t0k3n"


@pytest.fixture
def run(home, monkeypatch):
    return runner(home, monkeypatch)


def failures(base):
    return [text for level, text in commands.findings(base) if level == "fail"]


async def doctor(base):
    return "\n".join(await trio.to_thread.run_sync(failures, base))


async def test_from_connect_to_disconnect(net, run):
    base, b = Base(net.home / "a"), await net.site("b")
    assert "First run: agent-rooms connect" in await run("share", "general")
    address = net.server.url.removeprefix("nats://")
    assert f"Linked to {net.server.url} as laptop." in await run(
        "connect", address, "--machine", "Laptop"
    )
    assert "Sharing #general" in await run("share", "#General")
    assert "stay on this machine" in await run("share", "@api")
    assert "Did you mean #general?" in await run("unshare", "genral")
    assert "Shared: #general" in await run("connect", net.server.url, "--machine", "laptop")
    assert await doctor(base) == ""
    assert "no bridge is running" in machines.summary(base)[0]
    await until(lambda: "laptop" in links.read_health(b.base).machines)
    assert "no longer shared" in await run("unshare", "general")
    assert links.read(base).rooms == {}

    await net.publish(record(machine=links.read(base).id), on=subject("laptop"))
    assert "The link is removed" in await run("disconnect")
    assert (machines.summary(base), list(commands.findings(base))) == ([], [])
    await until(lambda: "laptop" not in links.read_health(b.base).machines)
    assert await run("disconnect") == "There is no link.\n"
    assert "in use" in await run("connect", net.server.url, "--machine", "laptop", folder="c")
    assert "Linked" in await run("connect", net.server.url, "--machine", "laptop")
    assert "label b is in use" in await run("connect", net.server.url, "--machine", "b")
    assert links.read(base).machine == "laptop"


async def test_a_new_label_shares_from_now_on(net, run):
    a = await net.site("a", start=False)
    said = await a.say("under the old label")
    await run("connect", net.server.url, "--machine", "other")
    assert links.read(a.base).rooms == {"general": said.message.at}


async def test_no_server_and_no_jetstream(net, run):
    async with open_nats(net.home / "plain", "-n", "plain") as plain:
        assert "JetStream is off" in await run("connect", plain.url, "--machine", "a")
    assert not Base(net.home / "a").link.exists()
    await run("connect", net.server.url, "--machine", "a")
    await net.server.kill()
    assert "no server could be reached" in await run("connect", net.server.url, "--machine", "a")
    assert "no server could be reached" in await doctor(Base(net.home / "a"))


async def test_a_token_is_checked_and_never_shown(net, run, monkeypatch, caplog):
    (net.home / "token.conf").write_text(f'authorization {{ token: "{SECRET}" }}\n')
    (net.home / "token").write_text(f"\ufeff{SECRET}\r\n")
    async with open_nats(net.home / "guarded", "-js", "-c", net.home / "token.conf") as server:
        connect = ("connect", server.url, "--machine", "a")
        refused = [
            await run(*connect),
            await run(*connect, "--token-file", "-", stdin=f"not-{SECRET}"),
        ]
        assert all("refused the token" in answer for answer in refused)
        in_url = server.url.replace("//", f"//{SECRET}@")
        said = [
            await run("connect", in_url, "--machine", "a"),
            await run("connect", f"{server.url}/?token={SECRET}", "--machine", "a"),
            await run(*connect, "--token-file", SECRET),
        ]
        assert all(answer.startswith("refused") for answer in said)
        assert "Linked" in await run(*connect, "--token-file", net.home / "token")
        monkeypatch.setenv("AGENT_ROOMS_TOKEN", SECRET)
        assert "Linked" in await run(*connect)
        site = await net.site("b", url=server.url, start=False)
        site.relink(token=f"not-{SECRET}")
        await site.start(wait=False)
        await site.down("refused the token")
        said += [await doctor(site.base), repr(links.read(site.base)), caplog.text]
        site.relink(token=SECRET)
        await site.up()
    assert SECRET not in "".join([*refused, *said, *machines.summary(site.base)])
    assert site.base.link.stat().st_mode & 0o777 == 0o600
    site.base.link.write_text(f'{{"token": ["{SECRET}"]}}')
    damage = await doctor(site.base)
    assert "is damaged" in damage
    assert SECRET not in damage


def nkey(prefix):
    pair = nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))
    return pair, pair.public_key.decode()


def jwt(issuer, subject, kind, **more):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject, "nats": {"type": kind, "version": 2}}
    body["nats"] |= more
    head = {"typ": "JWT", "alg": "ed25519-nkey"}
    signed = b".".join(encode(json.dumps(part).encode()) for part in (head, body))
    return (signed + b"." + encode(issuer.sign(signed))).decode()


async def test_a_credentials_file(net, run):
    kinds = (nkeys.PREFIX_BYTE_OPERATOR, *[nkeys.PREFIX_BYTE_ACCOUNT] * 2, nkeys.PREFIX_BYTE_USER)
    (operator, o), (_, system), (account, a), (user, u) = map(nkey, kinds)
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = free | dict.fromkeys(
        ("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1
    )
    (net.home / "operator.conf").write_text(
        f"operator: {jwt(operator, o, 'operator')}\nsystem_account: {system}\nresolver: MEMORY\n"
        f"resolver_preload: {{\n{system}: {jwt(operator, system, 'account')}\n"
        f"{a}: {jwt(operator, a, 'account', limits=limits)}\n}}\n"
    )
    creds = net.home / "user.creds"
    async with open_nats(net.home / "guarded", "-js", "-c", net.home / "operator.conf") as server:
        connect = ("connect", server.url, "--machine", "a", "--creds", creds)
        assert f"credentials file {creds} cannot be used: No such file" in await run(*connect)
        creds.write_text("something else\n")
        assert "lacks a user's JWT or its seed" in await run(*connect)
        good = (
            f"-----BEGIN NATS USER JWT-----\n{jwt(account, u, 'user', **free)}\n"
            "------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n"
            f"{user.seed.decode()}\n------END USER NKEY SEED------\n"
        )
        creds.write_text(good.replace(user.seed.decode(), "not a seed"))
        assert "lacks a user's JWT or its seed" in await run(*connect)
        creds.write_text(good.replace("\n", "\r\n"))
        assert "Linked" in await run(*connect)
        creds.unlink()
        assert "cannot be used: No such file" in await doctor(Base(net.home / "a"))


async def test_tls_and_an_unknown_authority(net, run):
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day = datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
    pem, ca, key_file = serialization.Encoding.PEM, net.home / "ca.pem", net.home / "key.pem"
    ca.write_bytes(
        builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    plainly = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    key_file.write_bytes(key.private_bytes(pem, *plainly))
    options = ("-js", "--tls", "--tlscert", ca, "--tlskey", key_file)
    async with open_nats(net.home / "secure", *options) as server:
        connect = ("connect", server.url.replace("nats:", "tls:"), "--machine", "a")
        assert "certificate is not trusted" in await run(*connect)
        assert "CA file" in await run(*connect, "--ca", key_file)
        assert "Linked" in await run(*connect, "--ca", ca)
    bare = await run("connect", net.server.url.replace("nats:", "tls:"), "--machine", "a")
    assert "does not offer TLS" in bare


@pytest.mark.parametrize(
    ("url", "more", "refused"),
    [
        ("nats://box.invalid", ["--token-file", "-"], True),
        ("nats://192.0.2.1", ["--creds", "file"], True),
        ("nats://box.invalid", [], False),
        ("tls://box.invalid", ["--token-file", "-"], False),
        ("nats://box.invalid", ["--token-file", "-", "--ca", "file"], False),
        ("tls://box.invalid,nats://other.invalid", ["--token-file", "-"], True),
        ("nats://box.invalid", ["--token-file", "-", "--no-tls"], False),
        ("localhost", ["--token-file", "-"], False),
        ("nats://[::1]:4222", ["--token-file", "-"], False),
    ],
)
async def test_a_secret_without_tls_is_refused(home, run, monkeypatch, url, more, refused):
    joined = []  # Nothing is contacted.
    monkeypatch.setattr(commands, "_join", lambda *_: joined.append(url) or ("", ()))
    said = await run("connect", url, "--machine", "a", *more, stdin=SECRET)
    assert ("without TLS" in said, "--no-tls" in said, "Linked" in said) == (
        refused,
        refused,
        not refused,
    )
    assert bool(joined) == Base(home / "a").link.exists() == (not refused)


async def test_a_stored_link_that_would_expose_its_token_stops(net, run, monkeypatch):
    dialed = []

    async def connect(link, node, seconds):  # Nothing is contacted.
        dialed.append(node)
        raise UserError("dialed")

    monkeypatch.setattr(dialing, "_connect", connect)
    a = await net.site("a", url="nats://box.invalid:4222", start=False)
    a.relink(token=SECRET)
    assert "add --no-tls" in await doctor(a.base)
    await a.start(wait=False)
    await until(lambda: "without TLS" in links.read_health(a.base).problem)
    assert "add --no-tls" in (await a.say("hi")).link
    link = links.read(a.base)
    assert "The link is removed" in await run("disconnect")
    assert dialed == []
    with pytest.raises(UserError, match="dialed"):
        await bridge.check(a.base, evolve(link, no_tls=True))


async def test_without_the_extra_connect_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr(agent_rooms.bridge, "find_spec", lambda name: None)
    assert "pip install '.[nats]'" in await run("connect", "127.0.0.1:1", "--machine", "a")


def test_what_sessions_and_commands_import_has_nothing_of_nats(home):
    modules = "agent_rooms.cli.machines, agent_rooms.messages.sending"
    code = f"import sys, {modules}; sys.exit('nats' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], env=scratch_environment(home)).returncode == 0
    )


def test_a_bridge_is_frozen_once_it_has_not_written_for_30_seconds_awake(base, clock):
    links.write(base, links.Link(url="nats://127.0.0.1:1", machine="a", id="a"))
    lock = trio.run(bridge_process.wait_for_lock, base)
    assert machines.link_problem(base) == "connecting"
    clock.jump(3600)
    assert machines.link_problem(base) == "connecting"
    clock.jump(-7200)
    clock.advance(31)
    assert "is frozen" in machines.link_problem(base)
    lock.release()
    assert machines.link_problem(base) == machines.NO_BRIDGE


def test_a_full_disk_does_not_make_a_bridge_look_frozen(base, clock, monkeypatch):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    links.write(base, links.Link(url="nats://127.0.0.1:1", machine="a", id="a"))
    lock = trio.run(bridge_process.wait_for_lock, base)
    monkeypatch.setattr(Base, "write_temporary", no_space)
    clock.advance(31)
    links.write_health(base, links.Health(pid=os.getpid(), awake=clock.awake(), problem=""))
    assert machines.link_problem(base) == ""
    lock.release()


async def test_sessions_keep_one_bridge_between_them_which_ends_with_its_session(net):
    b, home = await net.site("b"), net.home / "home"
    base = Base(home / "base")
    home.mkdir()
    code = (
        "import sys, pathlib, trio\n"
        "from agent_rooms.bridge import bridge_process\n"
        "from agent_rooms.hub import hub_client\n"
        "async def main():\n"
        "    base = bridge_process.Base(pathlib.Path(sys.argv[1]))\n"
        "    async with hub_client.open_hub_client(base, server=True) as hub:\n"
        "        await hub.status()\n"
        "        pathlib.Path(sys.argv[2]).touch()\n"
        "        await bridge_process.keep_bridge(hub)\n"
        "trio.run(main)"
    )

    async def start(*command):
        async def keep(task_status):
            await trio.run_process(
                command, env=scratch_environment(home), check=False, task_status=task_status
            )

        return await net.nursery.start(keep)

    async def bridge_other_than(*earlier):
        def find():
            pid = links.read_health(base).pid
            return not machines.link_problem(base) and pid not in [p.pid for p in earlier] and pid

        return psutil.Process(await until(find))

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    started = [await start(sys.executable, "-c", code, base.path, home / n) for n in "12"]
    sessions = [psutil.Process(process.pid) for process in started]
    await until(lambda: (home / "1").exists() and (home / "2").exists())
    assert not any(session.children() for session in sessions)
    rooms = {"general": 0}
    links.write(base, links.Link(url=net.server.url, machine="a", id="a", rooms=rooms))
    first = await bridge_other_than()
    assert [child for session in sessions for child in session.children()] == [first]

    first.send_signal(signal.SIGSTOP)
    await until(lambda: f"(pid {first.pid}) is frozen" in machines.link_problem(base))
    first.kill()
    second = await bridge_other_than(first)
    second.parent().kill()
    third = await bridge_other_than(first, second)
    await until(lambda: has_ended(second))

    by_hand = await start(*PROGRAM, "bridge")
    third.parent().kill()
    assert (await bridge_other_than(third)).pid == by_hand.pid
    await b.say("hello")
    await until(lambda: list(base.rooms.glob("general/*.json")))
    base.link.unlink()
    assert await by_hand.wait() == 0
