"""An agent's session: its name, its stored record and its state.

Start with `session.py`, then `agent.py`. `agent_state.py` explains working, idle and other states.
"""
