"""Helpers that belong to no feature. Read `errors.py` and `convert.py` first."""
