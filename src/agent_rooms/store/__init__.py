"""This package reads and writes the files, which are the only record of rooms and agents.

Nothing here knows of sockets or awaits anything. A new message's file is written by the hub, in
`hub/room_writer.py`.
"""
