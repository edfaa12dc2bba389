"""What the user does to a room: pins, membership, and removing its messages."""
