"""What the chat screen and the web page share: the state that they show, and the user's actions."""
