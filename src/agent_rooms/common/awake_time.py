"""Measuring how long the machine has been awake since a wall-clock time.

A laptop that sleeps for an hour has not given a background job an hour to finish. Records are
stamped with the wall clock, so the supervisor notes each jump of that clock against the awake
clock, and deadlines leave the jumps out.
"""

from attrs import frozen

from agent_rooms.common.times import END_OF_TIME, SECOND

# The supervisor reads the clocks about this often, so it cannot date a smaller jump.
_SMALLEST_JUMP = 5 * SECOND
_KEPT_JUMPS = 50


@frozen
class Jump:
    # The wall-clock time just after the jump, and how far it went. Backwards is negative.
    to: int
    size: int


@frozen
class AwakeTime:
    """A reading of both clocks, with the jumps before it."""

    now: int
    awake: int = 0
    jumps: tuple[Jump, ...] = ()

    def later(self, now: int, awake: int) -> "AwakeTime":
        """Return a new reading, recording any jump since this one."""
        if awake < self.awake:  # The machine has been restarted.
            return AwakeTime(now, awake)
        elapsed = awake - self.awake
        size = now - self.now - elapsed
        new = (Jump(now - elapsed, size),) if abs(size) > _SMALLEST_JUMP else ()
        return AwakeTime(now, awake, (*self.jumps, *new)[-_KEPT_JUMPS:])

    def since(self, time: int) -> int:
        """Return how long the machine has been awake since `time`."""
        for jump in self.jumps[self._jumps_before(time) :]:
            time = min(time + jump.size, jump.to + _SMALLEST_JUMP)
        return self.now - time

    def _jumps_before(self, time: int) -> int:
        """Return how many jumps came before `time`.

        A clock that was set back shows some times twice. The later of the two is then assumed.
        """
        best, best_error, end = 0, END_OF_TIME, self.now
        for count in range(len(self.jumps), -1, -1):
            jump = self.jumps[count - 1] if count else Jump(to=-END_OF_TIME, size=0)
            # Between this jump and the next, the clock ran from `jump.to` to about `end`.
            error = max(0, time - end - _SMALLEST_JUMP)
            if time >= jump.to and error < best_error:
                best, best_error = count, error
            if not best_error:
                break
            end = jump.to - jump.size
        return best
