"""Tasks: their state, who waits for whom, and reminding their holders."""
