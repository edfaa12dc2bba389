"""What the person may change about an agent, at no cost of a turn."""

from typing import Literal

from attrs import frozen

Notify = Literal["all", "mentions"]


@frozen(kw_only=True)
class Steer:
    """`room` may be left out of a `notify`, which then holds for all the agent's rooms.

    For an `invite`, `at` is the room's newest `at`, and `level` the setting at the time.
    """

    action: Literal["invite", "kick", "notify"]
    room: str | None = None
    level: Notify = "all"
    at: int = 0
