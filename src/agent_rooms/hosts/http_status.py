"""Sorts a model provider's HTTP status into a failure group, for the hosts that pass it on."""

from agent_rooms.session.failure import FailureGroup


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
