"""Host-specific code: how each host is woken, set up and launched.

A host is a program that runs a model and starts our MCP server, such as Claude Code or Codex. One
that has no code here still works, but its user must register the server by hand, and its agents
must call `wait_for_messages` to get messages.

To add a host whose command is `acme`, make the folder `hosts/acme/` with four modules. Nothing else
needs to change, since `declared.py` finds the folder. The base classes describe every member.

1. `__init__.py` sets `DECLARATION` (see `declaration.py`).

2. `wake.py` is used by the running server. Its `HOST` is a subclass of `session.host.Host`, whose
   `__init__` takes the server's environment. If Acme can start a turn, set `self.waker`.
   These parts can be reused:

       plugin_socket.py    a plugin inside the host starts turns, and reports on them
       session_socket.py   the host takes posts on a socket of its own
       background_wait.py  the agent leaves `agent-rooms wait` running
       session_log.py      usage and activity come from a file that the host appends to

3. `install.py` is used by `setup` and `doctor`. Its `INSTALLER` is an `installer.Installer`, or a
   `FileInstaller` if Acme lists its MCP servers in one file.

4. `launch.py` is used by `start` and `up`. Its `LAUNCHER` is a `launcher.Launcher`.

`qwen/` is a short example. `tests/hosts/test_every_host.py` runs against every folder, and needs a
stand-in for the new host.
"""
