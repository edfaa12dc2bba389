"""What each host's `__init__.py` says about it. Most commands read this, so it must stay light."""

from typing import NamedTuple


class Declaration(NamedTuple):
    title: str
    # A regular expression for the client name that it sends in the MCP handshake.
    client: str
    # These mark the commands that its agents run, so that those are not taken for the user's.
    agent_variables: tuple[str, ...]
    # The others that it sets for one session, which `start` must not pass on.
    session_variables: tuple[str, ...]
    # If its waker's `reach` is the host's own name, what `who` shows for that.
    woken_by: str = ""
    # Whether, on default settings, a background `agent-rooms wait` starts a turn when it exits.
    is_woken_by_wait: bool = False
    # Whether it keeps a post in memory during a turn, and never says if the model got it.
    queues_posts: bool = False
    # If it can run commands in a sandbox, what an agent should do about a denied one.
    sandbox_remedy: str = ""
    # Whether `start` and `setup` fall back to it.
    is_default: bool = False
