"""The supervisor: one process per base folder, which does the work that must follow a message.

It tells askers of stalled holders, forwards results, asks sessions to remind their agents, and
alerts the user. This folder also owns the user's inbox (`inbox.py`). Read `stall_rules.py` first.
Like a Kubernetes controller, the supervisor compares the files with what should be, and acts:

    state = read the files                              `loop.py`
    due = what is due in that state, at this time       `due.py`, a pure function
    carry out what has not been carried out             `loop.py` and `alert_command.py`
    sleep until a file changes or the next deadline

So a kill loses nothing: the next pass finds the same work. A notice has a deterministic id, so the
hub stores it once. An alert is recorded only after its command succeeds, so a kill may repeat it.
"""
