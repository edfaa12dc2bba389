"""Untrusted text: limits, terminal escaping, code fences and normalising for search."""

import re
import unicodedata
from itertools import filterfalse

from agent_rooms.common.errors import UserError

# Roughly the largest tool result that hosts allow, so that any message can be read whole.
MAX_TEXT = 32_000

# Half of a UTF-16 pair, such as the U+D83D that is left when an emoji is cut in two.
_SURROGATE = re.compile("[\ud800-\udfff]")
# A control code or a direction override, such as ESC, a lone carriage return or U+202E. Tabs and
# line breaks, CRLF among them, are left alone.
_CONTROL = re.compile(
    r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\u202a-\u202e\u2066-\u2069]"
)
# Anything that a reader may treat as a line end, such as LF, CRLF or U+2028.
_LINE_BREAK = re.compile(r"\r\n|[\n\x85\u2028\u2029]")
FENCE = re.compile("`{3,}+|~{3,}+")
# A fence that starts a line, perhaps in a quotation or a list: "```python", "> ~~~" or "1. ```".
FENCE_LINE = re.compile(
    r"[ \t>]*+(?:[-*+] ++|\d++[.)] ++)?"
    rf"(?P<fence>{FENCE.pattern})[ \t]*+(?P<language>[\w+-]*+)"
)
# A line of prose that ends with a fence, such as "Run this: ```sh".
_LATE_OPENING = re.compile(r"[^`]*+(`{3,}+)\w*+\s*+")
# A closing fence. It starts a line and names no language ("``` and then"), or it ends a line
# ("done()```"), or it comes before a mention ("done()``` @api").
_CLOSING = re.compile(r"^[ \t>]*+[`~]{3,}+(?![A-Za-z{])|(?<![`~])[`~]{3,}+(?=\s*+(?:$|[@＠]))")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def check_text(text: str) -> str:
    """Validate a message's text, and return it as it will be stored."""
    if len(text) > MAX_TEXT:
        raise UserError(
            f"The text has {len(text):,} characters; the limit is {MAX_TEXT:,}. "
            "Put it in a file and send the path."
        )
    if not text.strip():
        raise UserError("The text is empty.")
    return well_formed(text)


def escape_controls(text: str) -> str:
    """Escape control characters, so that a terminal shows them instead of obeying them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def lines(text: str) -> list[str]:
    return _LINE_BREAK.split(escape_controls(text))


def indent(text: str, margin: str) -> str:
    """Start every line but the first with `margin`, so that none can pass for a heading."""
    return _LINE_BREAK.sub(lambda found: found[0] + margin, text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 200) -> str:
    """Return the text as one escaped line of at most `limit` characters."""
    return shorten(escape_controls(" ".join(well_formed(text).split())), limit)


def code_widths(text_lines: list[str], *, unclosed: bool = True) -> list[int]:
    """Return, for each line, how many of its first characters are in a fenced block.

    A block that is never closed runs to the end if `unclosed`, and is otherwise prose.
    """
    # A fence after prose opens a block only if the text's fences come in pairs.
    paired = sum("`" in run for line in text_lines for run in FENCE.findall(line)) % 2 == 0
    widths: list[int] = []
    fence, opened_at = "", 0
    for line in text_lines:
        if fence:
            ends = (found for found in _CLOSING.finditer(line) if fence in found[0])
            closing = next(ends, None)
            widths.append(closing.end() if closing else len(line))
            fence = "" if closing else fence
        elif (opening := FENCE_LINE.match(line)) and not _is_inline_code(opening):
            fence, opened_at = opening["fence"], len(widths)
            widths.append(len(line))
        else:
            if paired and (opening := _LATE_OPENING.fullmatch(line)):
                fence, opened_at = opening[1], len(widths)
            widths.append(0)
    if fence and not unclosed:
        widths[opened_at:] = [0] * (len(widths) - opened_at)
    return widths


def _is_inline_code(opening: re.Match[str]) -> bool:
    """Return True for a line such as "```x```", whose backticks open no block."""
    return "`" in opening["fence"] and "`" in opening.string[opening.end() :]


def fenced(text_lines: list[str]) -> list[bool]:
    """Return, for each line, True if all of it is in a fenced block."""
    widths = code_widths(text_lines)
    return [0 < n >= len(line.rstrip()) for line, n in zip(text_lines, widths, strict=True)]


def unaccented(text: str) -> str:
    """Strip accents, in chunks: normalising a long run of combining marks takes quadratic time."""
    pieces = (unicodedata.normalize("NFKD", text[at : at + 64]) for at in range(0, len(text), 64))
    return "".join(filterfalse(unicodedata.combining, "".join(pieces)))


def searchable(text: str) -> str:
    """Return the text without case and accents, and with runs of white space as one space."""
    return " ".join((text if text.isascii() else unaccented(text)).casefold().split())


def query_words(query: str) -> list[str]:
    """Split a query into the words to search for, without quotation marks around them."""
    return [word.strip("\"'“”") or word for word in searchable(query).split()]


def ending(text: str, limit: int) -> str:
    """Like `one_line`, but keep the end of the text."""
    line = escape_controls(" ".join(well_formed(text).split()))
    return line if len(line) <= limit else "…" + line[1 - limit :]


def first_line(text: str, limit: int = 200) -> str:
    """Return a text's first line that has words, which a code fence does not."""
    worded = (line for line in map(str.strip, lines(text)) if not FENCE_LINE.fullmatch(line))
    return one_line(next(filter(None, worded), text), limit)
