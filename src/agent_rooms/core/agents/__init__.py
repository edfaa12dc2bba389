"""This package describes an agent: its badge, the person's steering, and how it is listed."""
