"""Steering is how the person changes an agent's rooms, without costing the agent a turn."""

from typing import Literal

from attrs import frozen

Notify = Literal["all", "mentions"]


@frozen(kw_only=True)
class Steer:
    """A steer puts an agent in a room, takes it out of one, or sets what wakes it there.

    A `notify` with no `room` holds for all the agent's rooms. For an `invite`, `at` is the room's
    newest `at`, and `level` is the `notify` setting at the time.
    """

    action: Literal["invite", "kick", "notify"]
    room: str | None = None
    level: Notify = "all"
    at: int = 0
