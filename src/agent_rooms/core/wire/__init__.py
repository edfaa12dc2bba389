"""What travels on the hub's socket: lines, requests, replies and subscriptions."""
