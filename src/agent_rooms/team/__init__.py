"""Starting agents in tmux, and finding their terminals. Read `plan.py`, then `starting.py`.

`in_pane.py` is the host's parent in its window, and `restarting.py` brings it back after a crash.
`ending.py` closes the window, and `retiring.py` also forgets the agent.

tmux holds the terminals, so there is no daemon. There is no team file either: the team is the
agents that have worked in a repository, and each agent record says how its session was started.
"""
