"""The hub accepts connections, stores each message as a file, and passes it to subscribers.

Any process can be the hub (see `hub/election.py`). It keeps nothing that a successor needs.

A send comes in through `listener.py`, is checked in `requests.py`, and goes to `Hub.publish` in
`state.py`. There `ledger.py` makes it a file, and `peer.py` writes it to each subscriber.
"""
