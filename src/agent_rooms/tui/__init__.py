"""The chat screen, `agent-rooms chat`. No other package imports `textual`.

Start at `app.py`, which handles the keys and lays out four widgets: the `sidebar`, a room's
`transcript`, a `listing` that can replace it, and the `composer`, where the user types.
`commands` parses a typed line, and `actions` runs it. `backend` talks to the hub, and supplies new
messages and a `snapshot` of all other state.
"""
