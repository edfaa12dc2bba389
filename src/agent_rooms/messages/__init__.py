"""Messages: their names and mentions, whom they are for, sending them, and reading history."""
