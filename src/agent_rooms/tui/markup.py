"""Styles the Markdown in a message, and highlights fenced code.

It only adds styles. Every character is kept, markers included, so a wrong guess never hides text.
"""

import re
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any, Literal

from pygments.lexers import get_lexer_by_name
from rich.text import Span, Text

from agent_rooms.common.text import FENCE_LINE, fenced

LineKind = Literal["prose", "table", "fence", "code"]

# Lexer -> aliases. A message chooses both the lexer and its input, and regular expressions can be
# made very slow, so only these lexers are allowed. The tests run each on hostile text.
LANGUAGES = {
    "bash": "sh shell zsh",
    "c": "h",
    "console": "shell-session",
    "cpp": "c++",
    "css": "",
    "diff": "patch udiff",
    "go": "golang",
    "html": "",
    "java": "",
    "javascript": "js jsx mjs",
    "json": "jsonl jsonc",
    "pytb": "traceback",
    "python": "py python3",
    "ruby": "rb",
    "rust": "rs",
    "sql": "postgresql psql mysql sqlite",
    "toml": "",
    "typescript": "ts tsx",
    "yaml": "yml",
}
_LEXER_NAMES = {alias: name for name, more in LANGUAGES.items() for alias in (name, *more.split())}
# Limits on lexing. Code that is not reached within a message's time limit stays plain.
_CHUNK_CHARACTERS = 2_000
_LONGEST_LEXED_LINE = 200
_LEXING_SECONDS = 0.2
# A token takes the style of the first name here that its type starts with.
_TOKEN_STYLES = {
    "Token.Comment": "dim italic",
    "Token.Keyword": "color(134)",
    "Token.Operator.Word": "color(134)",
    "Token.Literal.String": "color(71)",
    "Token.Literal.Number": "color(172)",
    "Token.Name.Builtin": "color(37)",
    "Token.Name.Class": "color(33)",
    "Token.Name.Decorator": "color(172)",
    "Token.Name.Function": "color(33)",
    "Token.Name.Tag": "color(33)",
    "Token.Generic.Deleted": "color(167)",
    "Token.Generic.Error": "color(167)",
    "Token.Generic.Heading": "bold",
    "Token.Generic.Inserted": "color(71)",
    "Token.Generic.Prompt": "dim",
    "Token.Generic.Subheading": "color(37)",
}
_ACCENT = "color(37)"

# A line that only a diff has, such as "@@ -1,2 +1,3 @@".
_DIFF_LINE = re.compile(r"@@ -\d|diff --git |\+\+\+ \S")
_HEADING = re.compile(r" {0,3}(#{1,6}) ")
# What starts a quotation or an item of a list, such as "> ", "  - ", "1. " or "- [x] ".
LEAD = re.compile(r" *+(?:> ?)*+(?:(?:[-*+]|\d{1,4}[.)]) ++(?:\[[ xX]\] )?)?")
# A rule, or the line under a table's header: "---" or "|:--|--:|".
_RULE = re.compile(r"(?=.*---|.*\|)[-|: ]++")
BAR = re.compile(r"(?<!\\)\|")
# Text between two equal markers. Markers inside a word don't count, as in `a*b*c` and
# `snake_case_name`, and neither do double underscores, as in `__init__`.
_INLINE = re.compile(
    r"(?<!`)(?P<code>`{1,2})(?!`).{1,300}?(?<!`)(?P=code)(?!`)"
    r"|(?<![\w*/])(?P<strong>\*{2,3})(?=[^\s*/])[^*]{1,300}+(?<!\s)(?P=strong)(?![\w*])"
    r"|(?<![\w*/.])(?P<slanted>\*)(?=\w)[^*`]{1,300}+(?<![\s/.])\*(?![\w*])"
    r"|(?<![\w/.])(?P<underscored>_)(?=\w)[^_`]{1,300}+(?<!\s)_(?!\w|\.\w)"
    r"|(?<!~)(?P<struck>~~)(?=\S)[^~]{1,300}+(?<!\s)~~"
)
_INLINE_STYLES = {
    "code": _ACCENT,
    "strong": "bold",
    "slanted": "italic",
    "underscored": "italic",
    "struck": "strike",
}


def kinds_of(lines: Sequence[str]) -> list[LineKind]:
    """Classify each line. Control characters must already be escaped by `escape_controls`."""
    kinds: list[LineKind] = []
    fence = ""
    for line, is_fenced in zip(lines, fenced(list(lines)), strict=True):
        if not is_fenced:
            fence = ""
            kinds.append("table" if line.lstrip().startswith("|") else "prose")
        elif (found := FENCE_LINE.match(line)) and found["fence"].startswith(fence):
            follows_code = bool(kinds) and kinds[-1] == "code"
            fence = "" if fence or follows_code else found["fence"]
            kinds.append("fence")
        else:
            kinds.append("code")
    return kinds


def styled(lines: Sequence[str]) -> Text:
    """Join lines, already escaped by `escape_controls`, into one styled text."""
    spans: list[Span] = []
    deadline = time.thread_time() + _LEXING_SECONDS
    start, line_above = 0, ""
    for kind, run in groupby(zip(kinds_of(lines), lines, strict=True), key=lambda pair: pair[0]):
        block = [line for _, line in run]
        if kind == "code":
            spans += (span.move(start) for span in _code(block, line_above, deadline))
        for number, line in enumerate(block):
            if kind == "fence":
                spans.append(Span(start, start + len(line), "dim"))
            elif kind == "table":
                is_header = number == 0 and len(block) > 1 and bool(_RULE.fullmatch(block[1]))
                spans += (span.move(start) for span in _table_row(line, is_header))
            elif kind == "prose":
                spans += (span.move(start) for span in _prose(line))
            start += len(line) + 1
        line_above = block[-1]
    return Text("\n".join(lines), spans=spans)


def _prose(line: str) -> Iterator[Span]:
    if heading := _HEADING.match(line):
        yield Span(0, heading.end(), "dim")
        yield Span(heading.end(), len(line), "bold underline")
    elif _RULE.fullmatch(line):
        yield Span(0, len(line), "dim")
    elif (lead := LEAD.match(line)) and lead[0].strip():
        yield Span(0, lead.end(), _ACCENT)
        if ">" in lead[0]:
            yield Span(lead.end(), len(line), "italic")
    yield from _inline(line, 0, len(line))


def _table_row(line: str, is_header: bool) -> Iterator[Span]:
    if _RULE.fullmatch(line):
        yield Span(0, len(line), "dim")
        return
    if is_header:
        yield Span(0, len(line), "bold")
    yield from (Span(*bar.span(), "dim not bold") for bar in BAR.finditer(line))
    yield from _inline(line, 0, len(line))


def _inline(line: str, start: int, end: int) -> Iterator[Span]:
    """Style inline code and emphasis in a part of a line, and dim their markers."""
    for found in _INLINE.finditer(line, start, end):
        kind = str(found.lastgroup)
        opened, closing = found.end(kind), found.end() - len(found[kind])
        yield Span(found.start(), opened, "dim")
        yield Span(opened, closing, _INLINE_STYLES[kind])
        yield Span(closing, found.end(), "dim")
        if kind != "code":
            yield from _inline(line, opened, closing)


def _code(block: Sequence[str], fence: str, deadline: float) -> Iterator[Span]:
    """Highlight a block in the language that its fence names, or as a diff if it looks like one."""
    named = FENCE_LINE.search(fence[-80:])
    language = _LEXER_NAMES.get(named["language"].lower()) if named else None
    if not language and any(map(_DIFF_LINE.match, block)):
        language = "diff"
    if not language:
        return
    for start, chunk in _chunks(block):
        if time.thread_time() > deadline:
            return
        at = 0  # The lexer for shell sessions reports wrong positions, so they are counted here.
        for _, token, value in _lexer(language).get_tokens_unprocessed(chunk):
            if time.thread_time() > deadline:
                return
            if style := _token_style(token):
                yield Span(at, min(at + len(value), len(chunk) - 1), style).move(start)
            at += len(value)


def _chunks(block: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield (offset, chunk) pairs of whole lines. Very long lines are truncated."""
    start, size, chunk = 0, 0, ""
    for line in block:
        chunk += line[:_LONGEST_LEXED_LINE] + "\n"
        size += len(line) + 1
        if size >= _CHUNK_CHARACTERS or len(line) > _LONGEST_LEXED_LINE:
            yield start, chunk
            start, size, chunk = start + size, 0, ""
    if chunk:
        yield start, chunk


@cache
def _lexer(language: str) -> Any:
    return get_lexer_by_name(language)


@cache
def _token_style(token: object) -> str:
    return next((style for name, style in _TOKEN_STYLES.items() if str(token).startswith(name)), "")
