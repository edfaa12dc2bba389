"""The supervisor: one process for each base folder, which does the work that must follow a message.

It tells askers of stalled holders, forwards results, has sessions remind their agents, and alerts
the user. Like a Kubernetes controller, it compares the files with what should be, and acts:

    state = read the files                              `loop.py`
    due = what is due in that state, at this time       `due.py`, a pure function
    carry out what has not been carried out             `loop.py` and `alert_command.py`
    sleep until a file changes or the next deadline

So a kill at any point loses nothing: the next pass finds the same work. A notice has an id that
follows from its content, so the hub stores it once. An alert is recorded only after its command has
succeeded, so it may be repeated, and is never lost.
"""
