"""The process's one clock. Everything asks it for the time, so a test can replace it with `use`.

Times are microseconds. `now` is the wall clock, which messages and records are stamped with. It
jumps when the machine sleeps or its clock is set. `awake` does neither, so deadlines count that.
"""

import time


class Clock:
    def now(self) -> int:
        return time.time_ns() // 1000

    def awake(self) -> int:
        # On Linux and macOS this stops during sleep, and is the same in every process.
        return time.monotonic_ns() // 1000


_clock = Clock()


def use(clock: Clock) -> None:
    global _clock
    _clock = clock


def now() -> int:
    """Return the time since 1970, which is the unit of every `at`."""
    return _clock.now()


def awake() -> int:
    """Return for how long the machine has been awake since it booted."""
    return _clock.awake()
