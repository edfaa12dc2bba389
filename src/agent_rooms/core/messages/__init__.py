"""This package has messages, the names in them, and the reports on sending and reading them."""
