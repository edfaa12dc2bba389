"""The manual's recipe for a phone, against a stand-in for the service."""

import re
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support import WATCHDOG

PAGE = Path(__file__).parents[2] / "docs/reference/inbox.md"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_recipe_posts_an_agents_words_as_text(desktop, shell):
    posts = []

    class StandIn(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.send_response(200)
            self.end_headers()

    page, script = PAGE.read_text(encoding="utf-8"), shell.home / "bin/alert-phone"
    script.parent.mkdir()
    script.write_text(re.search(r"```sh\n(#!/bin/sh\n.*?)```", page, re.DOTALL)[1])
    script.chmod(0o700)
    text = "@human $(touch pwned) `id` %s \\n \"é' @config.toml -o pwned"
    with HTTPServer(("127.0.0.1", 0), StandIn) as service:
        service.timeout = WATCHDOG
        url = f"http://127.0.0.1:{service.server_port}/topic"
        desktop.configure(f'alert_command = ["~/bin/alert-phone", "{url}"]')
        assert shell.run("send", "ci", text).returncode == 0
        service.handle_request()
    assert posts == [("/topic", f"agent-rooms: script needs you\n[#ci 1] script: {text}")]
    assert not list(shell.home.rglob("pwned"))
