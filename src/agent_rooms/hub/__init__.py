"""The hub, which stores each message and passes it to subscribers, and the hub's clients.

Any process can be the hub, and a successor needs only the files. Read `election.py` first.

A send goes from `hub_client.py` through `listener.py` and `handlers.py` to `publishing.py`. Then
`room_writer.py` stores it, and `peer.py` writes it to each subscriber's `feed.py`.
"""
