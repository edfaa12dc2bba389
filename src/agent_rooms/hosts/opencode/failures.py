"""Turns an error that our plugin passes on, from either version of OpenCode, into a `Failure`."""

import re

from agent_rooms.common.convert import Data
from agent_rooms.common.times import END_OF_TIME
from agent_rooms.hosts.http_status import group_of_status
from agent_rooms.session.failure import Failure, FailureGroup

# Version 1's error names, and version 2's error types. Any other is sorted by its HTTP status.
_KINDS: dict[FailureGroup, tuple[str, ...]] = {
    "passing": (
        "MessageOutputLengthError",
        "provider.internal",
        "provider.timeout",
        "provider.transport",
    ),
    "limit": (
        "account_rate_limit",
        "free_tier_limit",
        "provider.budget-limit",
        "provider.chatgpt-limit",
        "provider.free-limit",
        "provider.go-limit",
        "provider.model-budget-limit",
        "provider.rate-limit",
    ),
    "login": ("ProviderAuthError", "provider.auth"),
    "billing": ("provider.quota",),
    "permanent": (
        "ContentFilterError",
        "ContextOverflowError",
        "compaction.failed",
        "provider.content-filter",
        "provider.invalid-request",
        "provider.no-route",
        "provider.unsupported-operation",
    ),
}
_GROUPS = {kind: group for group, kinds in _KINDS.items() for kind in kinds}
# Version 1 gives only a message for a retry, and for a model that it does not know.
_ABOUT_A_LIMIT = re.compile(r"quota|limit|too many requests|exhausted|\b429\b", re.IGNORECASE)
_NO_SUCH_MODEL = re.compile(r"Model ?not ?found", re.IGNORECASE)


def failure_of(error: Data) -> Failure:
    kind, text = str(error.get("kind") or "error"), str(error.get("text") or "")
    group = _GROUPS.get(kind) or group_of_status(error.get("status"))
    if isinstance(milliseconds := error.get("retryAt"), int | float):
        is_a_limit = group in ("limit", "billing") or (not group and _ABOUT_A_LIMIT.search(text))
        retry_at = int(min(milliseconds * 1000, END_OF_TIME))
        return Failure("limit" if is_a_limit else "passing", kind, text, retry_at)
    return Failure(group or ("permanent" if _NO_SUCH_MODEL.search(text) else "unknown"), kind, text)
