"""Tasks: their state, the standing of each holder, reminders, and their wording.

Read `task.py` (the state machine) first, then `standings.py` (who is working, waiting or stalled).
"""
