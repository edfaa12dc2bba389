"""This package answers questions from the files. It writes only what can be rebuilt from them."""
