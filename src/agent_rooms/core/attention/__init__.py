"""What an agent has seen, what it has yet to be given, and whether that is worth waking it."""
