"""Telling the person, through their `alert_command`, of each new row in their inbox.

`review.py` decides which rows call for an alert, `command.py` runs the command, and `later.py` has
the rows reviewed when no server may be left to do it.
"""
