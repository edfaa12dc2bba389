"""Why a turn failed, and when it is tried again. Each host sorts its own errors into these groups.

Group       Examples                       Retried                           Reported
passing     an overloaded server           after 10 s, at gaps that double   after 30 s
                                           up to 30 minutes
limit       a rate or usage limit          the same, or 2 minutes after the  after 30 s
                                           reset time if the host gives one
login       an expired login               every 30 minutes                  at once
billing     no credit left                 every 30 minutes                  at once
permanent   a full context, a wrong model  never                             at once
unknown     anything else                  as `passing`, but only 3 times    after 30 s
"""

from typing import Literal

from attrs import field, frozen

from agent_rooms.common.text import one_line
from agent_rooms.common.times import MINUTE, SECOND

FailureGroup = Literal["passing", "limit", "login", "billing", "permanent", "unknown"]

FIRST_RETRY, LONGEST_RETRY_GAP = 10 * SECOND, 30 * MINUTE
# A host may continue by itself when a limit resets, and two wake-ups would cost two turns.
AFTER_A_RESET = 2 * MINUTE
_UNKNOWN_RETRIES = 3


def _short_line(text: str) -> str:
    return one_line(text, 300)


@frozen
class Failure:
    group: FailureGroup
    # The host's name for the error, such as `rate_limit`, and its own text about it.
    kind: str = field(converter=_short_line)
    text: str = field(default="", converter=_short_line)
    # When the limit ends, or the host itself tries again. 0 if it does not say.
    resets_at: int = 0

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.kind, self.text)))

    @property
    def is_about_quota(self) -> bool:
        return self.group in ("limit", "billing")

    @property
    def needs_the_user(self) -> bool:
        """Whether waiting cannot help."""
        return self.group in ("login", "billing", "permanent")

    def retry_gap(self, failures: int, unknown: int) -> int | None:
        """Return how long to wait after this many failures in a row, or None for no retry.

        `unknown` is how many of them were in that group.
        """
        if self.group == "permanent" or (self.group == "unknown" and unknown > _UNKNOWN_RETRIES):
            return None
        if self.needs_the_user:
            return LONGEST_RETRY_GAP
        gap: int = FIRST_RETRY * 2 ** min(max(failures - 1, 0), 20)
        return min(gap, LONGEST_RETRY_GAP)
