"""The hub: accept, commit, fan out. It keeps nothing that a successor needs."""
