"""This module reads and edits JSON that may have comments and trailing commas.

An edit changes only the characters of one member, so that all the rest stays as it was typed. To
find them, it searches copies of the text in which comments, or comments and trailing commas, have
been replaced by spaces. A position in such a copy is the same position in the text.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agent_rooms.common.nesting import parse_shallow

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?\*/|\A\ufeff", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_KEY = re.compile(rf"[\s,]*{_STRING}\s*:\s*")
_COMMA = re.compile(r"\s*,")


class _Member(NamedTuple):
    """One `"key": value` of an object, with where it starts, its value starts, and it ends."""

    key: str
    start: int
    value_start: int
    end: int


def parse(text: str) -> Any:
    return parse_shallow(json.loads, _blank(_LAST_COMMA, _blank(_COMMENT, text)).rstrip() or "{}")


def put(text: str, keys: Sequence[str], value: object) -> str:
    """Return `text` with `value` set under a path of keys.

    A value of None removes the key, and also its parent object if that would be left empty.
    """
    if not _blank(_COMMENT, text).strip():
        text += "\n{}\n" if text else "{}\n"
    uncommented = _blank(_COMMENT, text)
    strict_json = _blank(_LAST_COMMA, uncommented)
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "

    def written(value: object, depth: int) -> str:
        lines = json.dumps(value, indent=indent, ensure_ascii=False)
        return lines.replace("\n", newline + indent * depth)

    def edit(brace: int, depth: int) -> str:
        """Make the edit within the object that opens at `brace`, and is `depth` keys deep."""
        key, *inner = keys[depth:]
        members = list(_members(strict_json, brace))
        member = {member.key: member for member in members}.get(key)  # The last duplicate wins.
        if not member:
            if value is None:
                return text
            nested = value
            for name in reversed(inner):
                nested = {name: nested}
            new = f'{newline}{indent * (depth + 1)}"{key}": {written(nested, depth + 1)}'
            after = "," if members else newline + indent * depth
            return text[: brace + 1] + new + after + text[brace + 1 :]
        has_comments = text[member.start : member.end] != uncommented[member.start : member.end]
        holds_only_the_key = (
            len(inner) == 1 and [m.key for m in _members(strict_json, member.value_start)] == inner
        )
        would_be_left_empty = value is None and holds_only_the_key and not has_comments
        if inner and not would_be_left_empty:
            return edit(member.value_start, depth + 1)
        if value is not None:
            return text[: member.value_start] + written(value, depth + 1) + text[member.end :]
        return _without(text, uncommented, member)

    return edit(strict_json.index("{"), 0)


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match outside a string with spaces, so that every position stays the same."""
    return pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)


def _members(strict_json: str, brace: int) -> Iterator[_Member]:
    """Yield the members of the object that opens at the position `brace`."""
    end = brace + 1
    while found := _KEY.match(strict_json, end):
        _, end = json.JSONDecoder().raw_decode(strict_json, found.end())
        yield _Member(json.loads(found[1]), found.start(1), found.end(), end)


def _without(text: str, uncommented: str, member: _Member) -> str:
    """Return `text` without a member and one comma beside it. The comments around it stay."""
    separator = len(uncommented[: member.start].rstrip()) - 1  # The brace or comma before it.
    gap = text[separator + 1 : member.start]
    gap = gap if gap.strip() else ""  # A comment keeps the line break that ends it.
    if comma := _COMMA.match(uncommented, member.end):
        return (
            text[: separator + 1] + gap + text[member.end : comma.end() - 1] + text[comma.end() :]
        )
    return text[:separator] + text[separator].strip(",") + gap + text[member.end :]
