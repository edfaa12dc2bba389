"""This package defines what travels on the hub's socket: lines, requests and replies."""
