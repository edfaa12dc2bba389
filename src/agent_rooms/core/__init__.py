"""This package holds the rules and values, with no I/O, clock or randomness.

Times are microseconds since 1970.
"""
