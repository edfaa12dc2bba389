"""This package has the words that a model reads. Each is paid for in tokens, so they are few."""
