"""This package runs one agent: its name, its rooms, its calls that block, and its wake-ups."""
