"""The model requests that a host reports. No text of a conversation is kept."""

from attrs import astuple, field, frozen

from agent_rooms.common.convert import Data

# A position follows this many of an agent's conversations, since rows may come after a switch.
KEPT_CONVERSATIONS = 4
# What reading a host's JSON can raise, if it has another shape than expected.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


def token_count(value: object) -> int:
    """Check a count that a host gives. Null is 0."""
    if value is None:
        return 0
    if type(value) is not int or not 0 <= value < 10**12:
        raise ValueError("not a count of tokens")
    return value


@frozen
class Tokens:
    """The counts do not overlap: `input` leaves out what was read from or written to a cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Tokens") -> "Tokens":
        return Tokens(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


@frozen(kw_only=True)
class Request:
    time: int
    # The host's id of the conversation. A subagent's request has that of its parent.
    conversation: str = ""
    model: str
    tokens: Tokens
    provider: str = ""
    # The part of `cache_write` that is kept for an hour, and so costs more.
    cache_write_1h: int = 0
    web_searches: int = 0
    # Such as `fast`, which has prices of its own.
    speed: str = ""
    # In US dollars, if the host states it.
    cost: float | None = None
    # True if it takes back an earlier report of a request, whose counts have grown since.
    is_retracted: bool = False


@frozen(kw_only=True)
class Reading:
    """The requests that a host has made since a position."""

    requests: tuple[Request, ...] = ()
    # Where to go on from. It is the host's own data, and is stored together with the totals.
    position: Data = field(factory=dict)
    # Whether it stopped early, to keep one reading short.
    has_more: bool = False
    # Why usage cannot be read now, and why some of it never can, each phrased as a clause.
    problem: str = ""
    loss: str = ""
