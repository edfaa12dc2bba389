"""Managing rooms. Start with `admin.py` for the user's commands, or `removal.py` for `prune`."""
