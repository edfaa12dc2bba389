"""Reading and writing times and spans."""

import re
from datetime import UTC, datetime, timedelta

from agent_rooms.core.errors import Refusal

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Later than any clock, and early enough for every date library.
END_OF_TIME = 1_000_000 * DAY


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def iso(time: int) -> str:
    return moment(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_iso(stamp: str) -> int:
    parsed = datetime.fromisoformat(stamp)
    return (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def ago(time: int, now: int) -> str:
    span = max(0, now - time)
    for unit, letter in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")):
        if span >= unit:
            return f"{span // unit}{letter} ago"
    return f"{span // SECOND}s ago"


def parse_span(typed: str) -> int:
    """A span such as `30d`, `1.5h` or `2 weeks`."""
    units = {"seconds": SECOND, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}
    if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)", typed.strip().lower()):
        for name, unit in units.items():
            if name.startswith(found[2]):
                return int(float(found[1]) * unit)
    raise Refusal(f"{typed!r} is not a span. Write a number and s, m, h, d or w, as in 30d.")
