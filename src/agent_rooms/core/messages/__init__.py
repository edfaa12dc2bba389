"""Messages, the names in them, and what is reported about sending and reading them."""
