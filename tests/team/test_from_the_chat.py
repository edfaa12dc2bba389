"""The chat screen's way to an agent's terminal, in the real tmux."""

import os
import subprocess
import time

from tests.support import SCRIPT, WATCHDOG


def until(holds):
    """tmux reports no change of a screen, so this asks until it has changed."""
    deadline = time.monotonic() + WATCHDOG
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_one_key_goes_to_the_selected_agents_terminal(desk):
    desk.run("start", "api")
    folder = f"AGENT_ROOMS_DIR={desk.base.path}"
    desk.program("tmux", "new-window", "-n", "chat", "-e", folder, SCRIPT, "chat", "general")

    def shows(text):
        until(lambda: text in desk.program("tmux", "capture-pane", "-p", "-t", ":chat"))

    def press(*keys):
        desk.program("tmux", "send-keys", "-t", ":chat", *keys)

    shows("api")
    press("C-t")
    shows("No agent is selected")
    press("/dm api", "Enter")
    shows("─ @api")
    ours, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    environment = desk.shell.environment(**desk.variables, TERM="xterm")
    with (
        open(ours, "rb", buffering=0) as screen,
        open(terminal),
        subprocess.Popen(["tmux", "attach"], env=environment, start_new_session=True, **streams),
    ):
        shown = b""
        while b"chat*" not in shown:
            shown += screen.read(4096)
        press("C-t")
        while b"api*" not in shown:
            shown += screen.read(4096)
        desk.program("tmux", "kill-server")
