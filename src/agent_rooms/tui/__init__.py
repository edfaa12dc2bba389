"""This package is the chat screen, `agent-rooms chat`. No other package imports `textual`.

Start at `app.py`, which lays out four widgets and handles the keys: the `sidebar`, the `transcript`
of a room, a `listing` that can take its place, and the `composer` in which the person types.
`commands` parses a typed line, and `actions` carries it out. `backend` talks to the hub, and keeps
the screen supplied with new messages and a fresh `snapshot` of everything else.
"""
