"""What an agent has read, what it is pushed, and waiting for messages."""
