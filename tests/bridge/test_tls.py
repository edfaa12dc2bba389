"""TLS with certificates from the openssl command, made as docs/reference/nats.md says."""

import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from agent_rooms.bridge import nodes
from agent_rooms.bridge.links import Link
from agent_rooms.bridge.nodes import Node
from agent_rooms.bridge.server import open_server
from tests.bridge.running import runner
from tests.support.network import NATS_SERVER, open_nats

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")

PAGE = Path(__file__).parents[2] / "docs/reference/nats.md"
KEY_USAGE = " -addext keyUsage=critical,keyCertSign"


def recipes():
    """Return the page's commands for making certificates, and those for mending a CA."""
    return re.findall(r"(?s)```sh\n(openssl .*?)```", PAGE.read_text())


def shell(home, script):
    environment = {"PATH": str(Path(shutil.which("openssl")).parent), "HOME": str(home)}
    command = ["/bin/sh", "-ec", script]
    subprocess.run(command, cwd=home, env=environment, check=True, capture_output=True)


def open_secure(home, more=""):
    files = f'cert_file: "{home}/server.pem"\nkey_file: "{home}/server-key.pem"'
    (home / "tls.conf").write_text(f"tls {{\n{files}\n{more}\n}}\n")
    return open_nats(home / "secure", "-js", "-c", home / "tls.conf")


@pytest.fixture
def connect(needs_server, home, monkeypatch):
    """Return a function that runs `connect`, with the checks of Python 3.13 on any Python."""
    run, create = runner(home, monkeypatch), ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)

    def connect(nats, ca="ca.pem"):
        trust = ["--ca", home / ca] if ca else []
        return run("connect", nats.url.replace("nats:", "tls:"), "--machine", "a", *trust)

    return connect


async def test_the_recipe_works_and_another_authority_is_named(home, connect):
    shell(home, recipes()[0])
    (home / "other").mkdir()
    shell(home / "other", recipes()[0].replace("agent-rooms CA", "another"))
    async with open_secure(home) as nats:
        assert "Linked" in await connect(nats)
        assert "give --ca" in await connect(nats, ca=None)
        assert f"not signed by the authority in {home}/other" in await connect(nats, "other/ca.pem")


async def test_a_plain_ca_is_explained_and_can_be_mended(home, connect):
    make, mend = recipes()
    shell(home, make.replace(KEY_USAGE, ""))
    async with open_secure(home) as nats:
        said = await connect(nats)
        assert "does not include key usage" in said
        assert KEY_USAGE in said
        assert "give --ca" not in said
        shell(home, mend)
        assert "Linked" in await connect(nats)


async def test_a_certificate_for_another_host_is_explained(home, connect):
    shell(home, recipes()[0].replace(",IP:127.0.0.1", ""))
    async with open_secure(home) as nats:
        assert "a name that is in its subjectAltName" in await connect(nats)


async def test_a_server_that_wants_the_handshake_first(home, connect):
    version = subprocess.run([NATS_SERVER, "-v"], env={}, capture_output=True, text=True).stdout
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < (2, 10, 4):
        pytest.skip("handshake_first needs nats-server 2.10.4")
    shell(home, recipes()[0])
    async with open_secure(home, "handshake_first: true") as nats:
        assert "Linked" in await connect(nats)
        assert "give --ca" in await connect(nats, ca=None)


async def test_a_node_that_is_announced_by_address_is_checked_against_the_given_name(
    home, needs_server
):
    shell(home, recipes()[0].replace("DNS:devbox,IP:127.0.0.1", "DNS:localhost"))
    options = ("--tls", "--tlscert", home / "server.pem", "--tlskey", home / "server-key.pem")
    async with open_nats(home / "secure", "-js", *options) as nats:
        link = Link(
            url=f"tls://localhost:{nats.port}", ca=str(home / "ca.pem"), machine="a", id="a"
        )
        found = nodes.announced_by(Node(link.url), [f"127.0.0.1:{nats.port}"])
        async with open_server(link, found) as connected:
            assert connected.replicas == 1
