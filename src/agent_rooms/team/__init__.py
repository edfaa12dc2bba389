"""Starting agents in tmux, going to their terminals, and ending them.

tmux holds the terminals, so there is no daemon of ours. There is no team file either: the team is
the agents that have worked in a repository, and each badge says how its session was started.
"""
