"""What is known about an agent: its badge, the person's steering, and how it is listed."""
