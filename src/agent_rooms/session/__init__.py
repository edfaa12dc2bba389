"""An agent's session: its name, its record and what it is doing."""
