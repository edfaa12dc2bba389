"""What environment a started agent gets, and where else that environment can be seen."""

import json
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from agent_rooms.hosts.declared import SESSION_VARIABLES
from agent_rooms.store.base import Base, token
from agent_rooms.team import started

# The stand-in's own shell and Python add these.
ADDED = {"_", "SHLVL", "LC_CTYPE", "__CF_USER_TEXT_ENCODING"}


def all_that_tmux_keeps(desk):
    sessions = desk.program("tmux", "list-sessions", "-F", "#{session_id}").split()
    shown = [desk.program("tmux", "show-environment", "-t", session) for session in sessions]
    shown.append(desk.program("tmux", "show-environment", "-g"))
    shown.append(desk.program("tmux", "list-panes", "-a", "-F", "#{pane_start_command}"))
    server = psutil.Process(int(desk.program("tmux", "display-message", "-p", "#{pid}")))
    return "".join([*shown, json.dumps(server.environ())])


def command_lines(desk):
    server = psutil.Process(int(desk.program("tmux", "display-message", "-p", "#{pid}")))
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.Error):
            yield from process.cmdline()


def test_each_agent_has_its_callers_keys_and_they_are_nowhere_else(desk):
    a, b = f"key-{token()}", f"key-{token()}"
    # Every command line that tmux is given is logged, and its configuration asks for the key.
    tmux = (desk.bin / "tmux").resolve()
    (desk.bin / "tmux").unlink()
    (desk.bin / "tmux").write_text(f'#!/bin/sh\necho "$@" >>"$HOME/given"\nexec {tmux} "$@"\n')
    (desk.bin / "tmux").chmod(0o700)
    (desk.home / ".tmux.conf").write_text("set -ga update-environment API_KEY\n")

    desk.run("start", "api", API_KEY=a, DATABASE_URL=a, CLAUDE_CONFIG_DIR=f"{desk.home}/{a}")
    desk.run("start", "web", cwd=desk.repository("blog"), API_KEY=b)
    api, web = (launch["environment"] for launch in desk.launches())
    assert (api["API_KEY"], api["DATABASE_URL"], web["API_KEY"]) == (a, a, b)
    assert a not in json.dumps(web) and b not in json.dumps(api)
    files = [p for p in desk.home.rglob("*") if p.is_file() and not p.is_symlink()]
    # The stand-in writes `launches`, and an agent's server records where its host keeps its state.
    stored = "".join(p.read_text("latin-1") for p in files if p.name != "launches")
    stored = stored.replace(f"{desk.home}/{a}/sessions", "")
    for position in (all_that_tmux_keeps(desk), " ".join(command_lines(desk)), stored):
        assert a not in position and b not in position
    assert not any(path.is_fifo() for path in desk.home.rglob("*"))

    desk.run("down")
    desk.run("up", API_KEY="new")
    again = desk.launches()[-1]["environment"]
    assert (again["API_KEY"], "DATABASE_URL" in again) == ("new", False)


def test_it_gets_nothing_of_the_callers_session_and_only_tmuxs_own_from_tmux(desk):
    desk.program("env", "THEIRS=1", "PYTHONHOME=/gone", "tmux", "new-session", "-d", "sleep", "600")
    desk.program("tmux", "set-environment", "-g", "CLAUDE_CODE_SESSION_ID", "theirs")
    desk.program("tmux", "set-option", "-g", "default-terminal", "screen")
    callers = [*SESSION_VARIABLES, "TERM", "TERM_PROGRAM", "TMUX_PANE", "COLUMNS", "OLDPWD"]
    session = dict.fromkeys(callers, str(desk.home / "of-the-caller"))
    kept = {"AGENT_ROOMS_SPACE": "shop", "EMPTY": "", "ODD": "a=b\n#{x} $(y) \udcff é;"}
    kept |= {"LONG": "x" * 100_000}
    desk.run("start", "api", **session | kept)

    (launch,) = desk.launches()
    got = launch["environment"]
    assert "of-the-caller" not in json.dumps(got)
    space = Base(desk.base.path / "spaces/shop")
    pane = started.read(space, "api").pane
    assert (got.pop("TMUX_PANE"), got.pop("TMUX").split(",")[0]) == (pane.id, pane.socket)
    ours = {"AGENT_ROOMS_NAME": "api", "AGENT_ROOMS_JOIN": "general", "AGENT_ROOMS_RESUMED": ""}
    of_the_pane = {"TERM": "screen", "PWD": str(desk.shop)}
    ignored = ADDED | {"TERM_PROGRAM", "TERM_PROGRAM_VERSION"}  # Older tmux sets neither.
    assert {name: value for name, value in got.items() if name not in ignored} == (
        desk.shell.environment(**desk.variables) | kept | ours | of_the_pane
    )


@pytest.mark.parametrize("name", [".tmux.conf", "elsewhere/tmux/tmux.conf"])
def test_a_tmux_that_we_start_reads_the_users_configuration(desk, name):
    (desk.home / name).parent.mkdir(parents=True, exist_ok=True)
    (desk.home / name).write_text("set -g @mine yes\n")
    desk.run("start", "api", XDG_CONFIG_HOME=str(desk.home / "elsewhere"))
    assert desk.program("tmux", "show-options", "-gv", "@mine") == "yes\n"


def test_arguments_may_be_longer_than_a_command_of_tmux(desk):
    desk.run("start", "api", "--", "--append-system-prompt", "x" * 20_000)
    assert desk.launches()[0]["arguments"][1] == "x" * 20_000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_host_does_not_inherit_the_signals_that_python_ignores(desk):
    script = 'while read -r k v; do [ "$k" = SigIgn: ] && echo "ignored $v."; done </proc/$$/status'
    (desk.bin / "claude").write_text(f"#!/bin/sh\n{script}\n")
    mask = int(desk.refusal("start", "api").split("ignored ")[1].partition(".")[0], 16)
    assert not mask & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_a_host_that_cannot_be_run_is_reported(desk):
    (desk.bin / "claude").write_text("#!/gone\n")
    assert f"{desk.bin}/claude: No such file or directory" in desk.refusal("start", "api")
    assert desk.windows() == []
