"""The files on disk, which are the only record of rooms and agents, and their disposable index.

Read `base.py` (paths and atomic writes) first, then `room.py`. All code here is synchronous.
New messages are written by `hub/room_writer.py`, and removed by `rooms/removal.py`.
"""
