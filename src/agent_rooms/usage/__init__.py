"""What agents spend, in tokens and dollars, and the budget. Start with `counter.py`."""
