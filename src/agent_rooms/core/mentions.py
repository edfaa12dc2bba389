"""Finding mentions: `@` and a whole name, outside code, URLs, addresses and package names."""

import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import takewhile

from attrs import frozen

from agent_rooms.core.names import ALL, HUMAN, MAX_NAME, fold, is_name_character
from agent_rooms.core.text import fenced

_AT = re.compile("[@＠]")
_CODE_OR_URL = re.compile(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|(?:://|\bwww\.|\bmailto:)[!-~]+")
_PACKAGE_PATH = re.compile(r"/[\w*.]", re.ASCII)
_DOMAIN = re.compile(r"\.[A-Za-z]{2}")
# Scripts in which a word may touch the next one.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


@frozen
class Mention:
    name: str
    known: bool
    start: int
    end: int


def find_mentions(text: str, names: Container[str]) -> Iterator[Mention]:
    """Each mention in order. `@all` and `@human` are always known."""
    if not _AT.search(text):
        return
    prose = _blank_code(text)
    for sign in _AT.finditer(prose):
        start = sign.end()
        word = "".join(takewhile(is_name_character, prose[start : start + 3 * MAX_NAME]))
        readings = (r for r in _readings(word) if fold(r) in (ALL, HUMAN) or fold(r) in names)
        known = next(readings, None)
        end = start + len(known or word)
        if word.strip("-_") and not _is_address(prose, sign.start(), end):
            yield Mention(fold(known or word.rstrip("-_")), bool(known), sign.start(), end)


def _blank_code(text: str) -> str:
    """Turn code and URLs into spaces, keeping every position."""
    if not any(sign in text for sign in ("`", "~~~", "://", "www.", "mailto:")):
        return text
    lines = text.split("\n")
    return "\n".join(
        " " * len(line) if code else _CODE_OR_URL.sub(lambda found: " " * len(found[0]), line)
        for line, code in zip(lines, fenced(lines), strict=True)
    )


def _is_unspaced(char: str) -> bool:
    return unicodedata.name(char, "").startswith(_UNSPACED)


def _is_address(prose: str, sign: int, end: int) -> bool:
    """Whether this `@` belongs to `ops@host`, `git@host:repo` or `@scope/package`."""
    if _PACKAGE_PATH.match(prose, end):
        return True
    # A mark belongs to the character before it, which may be a letter or an emoji.
    bases = [c for c in prose[max(0, sign - 4) : sign] if unicodedata.category(c)[0] != "M"]
    before = "".join(bases).rstrip("_")[-1:]
    if not before or before == "-" or not is_name_character(before):
        return False
    return not _is_unspaced(before) or bool(_DOMAIN.match(prose, end))


def _readings(word: str) -> Iterator[str]:
    """The names that a run of name characters may stand for, longest first.

    It can end in punctuation (`_@api_`, `@api--see`), or run into unspaced words (`@api请看`).
    """
    yield word
    for cut in range(len(word) - 1, 0, -1):
        rest = word[cut:]
        if not rest.strip("-_") or rest.startswith("--") or _is_unspaced(rest[0]):
            yield word[:cut]
