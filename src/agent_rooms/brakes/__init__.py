"""What stops agents: the rate limit, stopped chains and pauses. Read `chains.py` first."""
