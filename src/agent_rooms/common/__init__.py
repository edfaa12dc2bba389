"""Helpers that belong to no feature: errors, text, times, JSON, streams, git and file watches."""
