"""Getting messages to an agent's model, by a push or in a tool result.

Start with `waking.py` (which messages wake an agent), then `read_state.py` (what it has read).
`outbox.py` sends pushes, and `mailbox.py` serves waits and other tool calls.
"""
