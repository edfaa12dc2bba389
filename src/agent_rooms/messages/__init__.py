"""Messages: names, mentions, addressing, sending and history.

Read `message.py` first, then `addressing.py` (whom a message is for) and `sending.py`.
"""
