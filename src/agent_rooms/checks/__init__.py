"""The repository's check, which must pass before an agent's `done` counts.

`submitting.py` decides whether a result needs it, and `runner.py` runs it and sends the verdict.
"""
