"""Sorts a model provider's HTTP status into a failure group, for the hosts that pass it on."""

import re

from agent_rooms.session.failure import Failure, FailureGroup


def group_of_status(status: object) -> FailureGroup | None:
    match status:
        case 401 | 403:
            return "login"
        case 402:
            return "billing"
        case 429:
            return "limit"
        case 400 | 404 | 413 | 422:
            return "permanent"
        case int() if status == 408 or status >= 500:
            return "passing"
    return None


def failure_of(kind: str, text: str, status: object = None) -> Failure:
    """Without a `status`, use the one that the error's text begins with, as in `401 bad key`."""
    if status is None and (found := re.match(r"(\d{3})\b", text)):
        status = int(found[1])
    return Failure(group_of_status(status) or "unknown", kind, text)
