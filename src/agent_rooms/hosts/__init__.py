"""Host-specific code: how each host is woken, set up and launched. Start with `known.py`.

A host is a program that runs a model and starts our MCP server, such as Claude Code or Codex. One
that has no code here still works, but its user must register the server by hand, and its agents
may have to call `wait_for_messages` to get messages.

To add a host called Acme, make the folder `hosts/acme/`, with an `__init__.py` and three modules.
The base classes, in `session/host.py`, `hosts/installer.py` and `hosts/launcher.py`, describe every
member.

1. `wake.py` is used by the running server. Write `class Acme(Host)`, whose `__init__` takes the
   server's environment. Set `program` to Acme's command, and override the defaults that do not
   fit. If Acme offers a way to start a turn, set `self.waker` to a `Waker`.

2. `install.py` is used by `setup` and `doctor`. If Acme lists its MCP servers in one file, subclass
   `FileInstaller`. Override `parse` and `put` if the file is not JSON, and extend `plan` if a
   plugin must be copied into the host. Otherwise subclass `Installer`.

3. `launch.py` is used by `start` and `up`. Write `class AcmeLauncher(Launcher)`, with the same
   `program`. It gives the arguments for a new conversation and for a resumed one, and its `syntax`
   says which of the user's arguments are a prompt or choose a conversation.

Then register them:

4. In `hosts/known.py`, add the `Host` class to `_HOSTS_BY_WORD`, under a lower-case word from the
   client name that Acme sends in the MCP handshake. Add the launcher to `LAUNCHERS`.
5. In `cli/setup.py`, add an instance of the installer to `HOSTS`, and name Acme in the help text
   of `setup`.
6. If there is a waker, add its `reach` to `Reach` in `session/agent_record.py`, and its label to
   `REACHES` in `server/listings.py`.
7. In Acme's `__init__.py`, list the variables that mark the commands that its agents run as
   `AGENT_VARIABLES`, so that an agent's `agent-rooms send` is not taken for the user's. List the
   others that it sets for one session as `SESSION_VARIABLES`, so that `start` does not pass them
   on. Add the package to `_HOSTS` in `hosts/variables.py`. If Acme can run commands in a sandbox,
   name its setting in `SANDBOX_REMEDY`.

If Acme has several sessions share one server, see `server/session_router.py`.

`codex/` is the shortest example with a waker, and `gemini/` is one without. Waking is tested
in `tests/hosts/`, and setting up in `tests/cli/test_other_hosts.py`, with the stand-ins of
`tests/hosts/standins.py`.
"""
