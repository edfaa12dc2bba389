"""Reads the error of Claude Code's `StopFailure` hook."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from agent_rooms.common import times
from agent_rooms.session.failure import Failure, FailureGroup

_KINDS: dict[FailureGroup, tuple[str, ...]] = {
    "passing": ("overloaded", "server_error", "max_output_tokens"),
    "limit": ("rate_limit",),
    "login": ("authentication_failed", "cloud_credential_error"),
    "billing": ("billing_error",),
    "permanent": (
        *("invalid_request", "model_not_found"),
        *("oauth_org_not_allowed", "account_on_hold", "verification_required"),
    ),
}
# As in "resets 3pm (Europe/Berlin)", "resets Mon 12:30am" or "resets Jan 3, 9am (UTC)".
_RESET = re.compile(
    r"resets? (?:at |on )?(?:(?P<day>[a-z]{3})[a-z]*(?: (?P<date>\d\d?))?(?:, \d{4})?,? (?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
# A reset time that passed less than this long ago does not mean the same time tomorrow.
_JUST_PASSED = timedelta(hours=1)


def failure_of(kind: str, text: str, now: int) -> Failure:
    group = next((group for group, kinds in _KINDS.items() if kind in kinds), None)
    resets_at = _reset_time(" ".join(text.split()), now) if group == "limit" else 0
    return Failure(group or "unknown", kind or "unknown", text, resets_at)


def _reset_time(text: str, now: int) -> int:
    """Return the first time to come that matches the text, or 0 if it names none."""
    if not (found := _RESET.search(text)):
        return 0
    with suppress(ValueError, KeyError, OSError):
        zone = ZoneInfo(found["zone"]) if found["zone"] else None
        here = times.moment(now).astimezone(zone).replace(tzinfo=zone)
        hour = int(found["hour"]) % 12 + (12 if found["half"].lower() == "p" else 0)
        today = here.replace(hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0)
        for when in (today + timedelta(days=days) for days in range(-1, 32)):
            if when > here - _JUST_PASSED and _is_on(when, found["day"], found["date"]):
                return round(when.timestamp()) * times.SECOND
    return 0


def _is_on(when: datetime, day: str | None, date: str | None) -> bool:
    """`day` is a month if there is a `date`, and otherwise a day of the week."""
    weekday, month, *_ = when.ctime().lower().split()  # `ctime` is English in every locale.
    if day and date:
        return (month, when.day) == (day.lower(), int(date))
    return not day or weekday == day.lower()
