"""Keeping text as text: limits, and forms that cannot act on a terminal or on a host."""

import re
import unicodedata

from agent_rooms.core.errors import Refusal

# About the most that a host lets one tool result carry, so that any message can be read whole.
MAX_TEXT = 32_000

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control codes and direction overrides. Tabs and line breaks, CRLF among them, are left alone.
_ACTIVE = re.compile(
    r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\u202a-\u202e\u2066-\u2069]"
)
_LINE_BREAK = re.compile(r"\r\n|[\n\x85\u2028\u2029]")
_FENCE = re.compile(r"[ \t>]*(?:[-*+] +|\d+[.)] +)?(`{3,}(?!.*`)|~{3,})")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def check_text(text: str) -> str:
    """Return a message's text as it will be stored, or refuse it."""
    if len(text) > MAX_TEXT:
        raise Refusal(
            f"The text has {len(text):,} characters; the limit is {MAX_TEXT:,}. "
            "Put it in a file and send the path."
        )
    if not text.strip():
        raise Refusal("The text is empty.")
    return well_formed(text)


def inert(text: str) -> str:
    r"""Spell out whatever a terminal would obey, as in `\x1b[2J`."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def lines(text: str) -> list[str]:
    """The inert lines of a text."""
    return _LINE_BREAK.split(inert(text))


def indent(text: str, margin: str) -> str:
    """Start every line but the first with `margin`, so that none can pass for a heading."""
    return _LINE_BREAK.sub(lambda found: found[0] + margin, text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 200) -> str:
    return shorten(inert(" ".join(well_formed(text).split())), limit)


def fenced(text_lines: list[str]) -> list[bool]:
    """For each line, whether it is part of a fenced code block. An open block runs to the end."""
    flags = []
    fence = ""
    for line in text_lines:
        if fence:
            flags.append(True)
            if line.rstrip().endswith(fence):
                fence = ""
        else:
            opening = _FENCE.match(line)
            fence = opening[1] if opening else ""
            flags.append(bool(fence))
    return flags


def searchable(text: str) -> str:
    """The text without case and accents, and with runs of white space as one space."""
    if not text.isascii():
        text = "".join(
            char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)
        )
    return " ".join(text.casefold().split())


def query_words(query: str) -> list[str]:
    """What a search looks for. Quotation marks around words are not part of them."""
    return [word.strip("\"'“”") or word for word in searchable(query).split()]
