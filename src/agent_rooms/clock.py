"""The process's only clock. Tests replace it with `use`.

Times are in microseconds. `now` is wall-clock time since 1970, for timestamps. It jumps when the
machine sleeps or its clock is set, so deadlines use `awake`, the time awake since boot.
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
    return _clock.now()


def awake() -> int:
    return _clock.awake()
