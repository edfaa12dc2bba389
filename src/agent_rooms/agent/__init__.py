"""One agent's life: its name, its rooms, its brakes and what it has not read."""
