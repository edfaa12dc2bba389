"""Turns the error of a failed Codex turn into a `Failure`."""

import re
from contextlib import suppress
from datetime import datetime

from agent_rooms.common.convert import Data
from agent_rooms.common.times import SECOND
from agent_rooms.hosts.http_status import group_of_status
from agent_rooms.session.failure import Failure, FailureGroup

# The values of `codexErrorInfo`. An HTTP status that comes with one takes precedence.
_KINDS: dict[FailureGroup, tuple[str, ...]] = {
    "passing": (
        "flexUnavailable",
        "httpConnectionFailed",
        "internalServerError",
        "policyCapacityUnavailable",
        "responseStreamConnectionFailed",
        "responseStreamDisconnected",
        "responseTooManyFailedAttempts",
        "serverOverloaded",
    ),
    "limit": ("rateLimitExceeded", "usageLimitExceeded"),
    "login": ("unauthorized",),
    "billing": (
        "apiKeySpendLimitExceeded",
        "organizationSpendLimitExceeded",
        "projectSpendLimitExceeded",
    ),
    "permanent": (
        "badRequest",
        "bioPolicy",
        "contextWindowExceeded",
        "cyberPolicy",
        "inferenceHookDenied",
        "misalignmentPolicyViolation",
        "modelNotFound",
        "sessionBudgetExceeded",
        "tooManyDenials",
    ),
}
_GROUPS = {kind: group for group, kinds in _KINDS.items() for kind in kinds}
# Codex gives a reset time only in its message, in local time: "try again at 11:38 AM" if that is
# on the same day, or else "try again at Jan 1st, 2027 9:38 AM".
_RESET = re.compile(r"[Tt]ry again at (?:(\w+ \d+)\w\w, (\d+) )?(\d+:\d+ [AP]M)")


def failure_of(turn: Data) -> Failure:
    error = turn.get("error") or {}
    text, kind, status = str(error.get("message") or ""), error.get("codexErrorInfo"), None
    if isinstance(kind, dict) and kind:  # As in {"httpConnectionFailed": {"httpStatusCode": 401}}.
        kind, details = next(iter(kind.items()))
        status = details.get("httpStatusCode") if isinstance(details, dict) else None
    kind = str(kind or "systemError")
    group = group_of_status(status) or _GROUPS.get(kind, "unknown")
    resets_at = _reset_time(text, turn.get("completedAt"))
    if kind == "usageLimitExceeded" and "billing" in text and not resets_at:
        group = "billing"  # An API key with no credit has the same kind as a plan's limit.
    return Failure(group, kind, text, resets_at)


def _reset_time(text: str, failed_at: object) -> int:
    if (found := _RESET.search(text)) and isinstance(failed_at, int):
        day, year, time = found.groups()
        with suppress(ValueError, OverflowError):
            date = f"{day} {year}" if day else f"{datetime.fromtimestamp(failed_at):%b %d %Y}"
            reset = datetime.strptime(f"{date} {time}", "%b %d %Y %I:%M %p")
            return int(reset.timestamp()) * SECOND
    return 0
