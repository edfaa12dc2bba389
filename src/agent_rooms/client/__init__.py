"""This package talks to whichever process is the hub, and carries on when that changes.

Start at `sending.py` for sending a message, `feed.py` for receiving them, and `election.py` for how
a process finds the hub or becomes it.
"""
