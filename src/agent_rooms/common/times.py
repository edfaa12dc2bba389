"""Parsing and formatting times and spans (durations), all in microseconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line, unaccented

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Later than any clock, and early enough for every date library.
END_OF_TIME = 1_000_000 * DAY

# A unit may be shortened to any prefix. The first match wins, so `m` is minutes.
_UNITS = {
    "seconds": SECOND,
    "minutes": MINUTE,
    "hours": HOUR,
    "days": DAY,
    "weeks": 7 * DAY,
    "months": 30 * DAY,
    "years": 365 * DAY,
    "milliseconds": SECOND // 1000,
}
# Abbreviations that are not a prefix of their unit, each with a prefix that is.
_SHORT = {"secs": "s", "mins": "m", "hr": "h", "hrs": "h", "wk": "w", "wks": "w", "mos": "mo"}
_SHORT |= {"yr": "y", "yrs": "y", "ms": "milli"}
# One amount and its unit, such as "30d", "1.5 hours, " or "an hour and ".
_PART = re.compile(r"(\d++(?:\.\d++)?|\.\d++|an?(?= )) ?([a-z]++),? ?(?:and )?", re.IGNORECASE)
# The start of a date or of a time of day, such as "2026-" or "14:".
_CALENDAR = re.compile(r"\d++[-/:]")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def moment(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def iso(time: int) -> str:
    return moment(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_iso(stamp: str) -> int:
    """Read an ISO 8601 time. One with no zone is taken as UTC."""
    parsed = datetime.fromisoformat(stamp)
    return (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def span(length: int) -> str:
    for unit, letter in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")):
        if length >= unit:
            return f"{length // unit}{letter}"
    return f"{max(0, length) // SECOND}s"


def exact_span(length: int) -> str:
    """Format a span to the second, as in `1h30m`."""
    parts, left = [], max(0, length)
    for unit, letter in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s")):
        amount, left = divmod(left, unit)
        parts += [f"{amount}{letter}"] if amount else []
    return "".join(parts) or "0s"


def ago(time: int, now: int) -> str:
    return f"{span(now - time)} ago"


def on_the_clock(time: int, now: int) -> str:
    """Format a time to come in the local zone, with its date if it is not within 12 hours."""
    local = moment(min(time, END_OF_TIME)).astimezone()
    return f"{local:%H:%M}" if time - now < 12 * HOUR else f"{local:%Y-%m-%d %H:%M}"


def parse_span(typed: str, *, bare: int | None = None) -> int:
    """Read a span such as `30d`, `2 hrs` or `1h30m`, whose units must go from large to small.

    With `bare`, a plain number counts in that unit, and `ms` is allowed. Only timeouts
    are parsed that way: in an age, `3Ms` would be meant as months.
    """
    text = _plain(typed)
    if bare:
        with suppress(ValueError):
            if (number := float(text)) >= 0:
                return round(min(number * bare, END_OF_TIME))
    smallest_unit = 1 if bare else SECOND
    total, position, previous_unit = 0.0, 0, END_OF_TIME
    while part := _PART.match(text, position):
        amount, word = part.groups()
        if word == "M" and previous_unit != HOUR:
            raise UserError(f"{amount}M could be minutes or months. Write {amount}m or {amount}mo.")
        unit = _unit(word.lower())
        if not smallest_unit <= unit < previous_unit:
            break
        total += unit * (1 if amount[0].isalpha() else float(amount))
        position, previous_unit = part.end(), unit
    if not text or position < len(text):
        raise UserError(
            f'"{one_line(typed, 70)}" is not a span. '
            "Write a number and s, m, h, d, w, mo or y, as in 30d or 1h30m."
        )
    return round(min(total, END_OF_TIME))


def parse_moment(typed: str, now: int, zone: tzinfo | None) -> int:
    """Read a past time: a span ago, or a date or a time of day in `zone` (None is local)."""
    text = _plain(typed)
    if text.lower() == "now":
        return now
    if not (_CALENDAR.match(text) or text.lower() in _DAYS_BACK):
        return now - parse_span(re.sub("(?i) ago$", "", text))
    try:
        local = _on_calendar(text, moment(now).astimezone(zone).replace(tzinfo=None))
        stamp = local.replace(tzinfo=local.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UserError(
            f'"{one_line(typed, 70)}" is not a date or a time. Write 2026-01-31, 14:30 or both.'
        ) from None
    if stamp > moment(now):
        raise UserError(f'"{one_line(typed, 70)}" is in the future.')
    return (stamp - _EPOCH) // timedelta(microseconds=1)


def _plain(typed: str) -> str:
    return " ".join(unaccented(typed).split())


def _unit(word: str) -> int:
    """Return the length of the unit that `word` names or abbreviates, or 0."""
    word = _SHORT.get(word, word)
    return next((unit for name, unit in _UNITS.items() if name.startswith(word)), 0)


def _on_calendar(text: str, local_now: datetime) -> datetime:
    """Parse `today`, `yesterday`, a date or a time of day. A future time means yesterday."""
    if text.lower() in _DAYS_BACK:
        midnight = local_now.replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight - timedelta(days=_DAYS_BACK[text.lower()])
    padded = re.sub(r"(?<![\d.])\d(?!\d)", r"0\g<0>", text.upper().replace("/", "-"))
    if padded[2] != ":":
        return datetime.fromisoformat(padded)
    today = datetime.fromisoformat(f"{local_now.date()} {padded}")
    is_ahead = today.replace(tzinfo=None) > local_now
    return today - timedelta(days=1) if is_ahead else today
