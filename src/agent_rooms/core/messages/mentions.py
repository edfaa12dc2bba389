"""Finding mentions: `@` and a whole name, outside code, URLs, addresses, files and packages.

Only what is sure wakes anyone. What merely seems to address a name is a miss, for the sender to
be told of. Both take time in proportion to the text, and ask `names` only about single words.
"""

import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import takewhile

from attrs import frozen

from agent_rooms.core.messages.names import ALL, HUMAN, MAX_NAME, fold, is_name_character, is_remote
from agent_rooms.core.text import code_widths

# Scripts in which a word may touch the next one: Thai, Lao, Myanmar, Khmer, Hangul, kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u3007\u3040-\ud7ff"
    "\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"
)
# The sign, and any emphasis, bracket or invisible character between it and the name.
_AT = re.compile("[@＠]([*~`\"'“「\\[(<{\u200b-\u200f\u2060\ufeff]{0,3})")
_URL = re.compile(r"(?:://|\bwww\.|\bmailto:)[!-~]+")
# A backtick is stray if it stands for an apostrophe, or if the next one is placed like an opening.
_CODE_SPAN = re.compile(
    r"(?<!`)(?!(?<=[A-Za-z])`[a-z]{1,2} )(`{1,4})(?!`)"
    r"(?>.+?(?<!`)(?=\1(?!`)))(?:(?<![\s(])\1|\1(?![\w@/$-]|\.\S))"
)
# What makes a name part of a path, a file or a version. `@api.Please` only lacks a space.
_GOES_ON = re.compile(r"/[\w*.]|\.(?![A-Z][a-z]|I\b)[^\W_]|\\_", re.ASCII)
_HOST = re.compile(r"\.[A-Za-z]{2}|:[\w/~]", re.ASCII)
_FILE_OR_CALL = re.compile(r"(?:\.\w+)*\.(?:md|py|[jt]sx?|json|ya?ml|toml|txt|rs|sh|\w+\()", re.A)
_LOGIN = re.compile(r"(?:[/=]|\b(?:root|git|ssh \S+))\Z")

# Addressing someone with no sign: where it starts, what joins several names, and what follows.
_SENTENCE = re.compile(
    r"(?:^|(?<=[.!?;] )|(?<=[。！？])|(?<=\\n))[-*•_ \t]*+(?:(?:\d+[.)]|ok,?|also,?|thanks,) +)?"
    r"(?:(?P<hail>hey|hi|hello|dear|cc|ping|attn)[:,]? +)?[*_]*+(?P<quoted>`@)?(?=\w)",
    re.IGNORECASE | re.MULTILINE,
)
_AND = re.compile(r",? and | ?[,/&+、，] ?")
_PAUSE = re.compile(r"[*_`]{0,3}(?:(?P<comma>,\s|，)|:[*_]{0,3}\s|：| ?[—–]| --? |\?)")
_ASKS = re.compile(r"[*_` ]{1,4}(?:please|pls|(?:can|could|would|will|did|are) you)\b|请|你", re.I)
_TO_YOU = re.compile(r"[^\n]{0,200}?(?:\b(?:please|pls|your?)\b|[?？请你])", re.IGNORECASE)
_LAST_WORD = re.compile(r"[,，] ?([-\w]{1,32}+)(?:[?？]|(?=[.!]?$))", re.MULTILINE)


@frozen
class Mention:
    name: str
    known: bool
    start: int
    end: int


def has_sign(text: str) -> bool:
    return _AT.search(text) is not None


def find_mentions(text: str, names: Container[str]) -> Iterator[Mention]:
    """Each mention in order. `@all` and `@human` are always known."""
    if not has_sign(text):
        return
    prose = _URL.sub(_blank, _blank_code(text, sure=False))
    end = 0
    for sign in _AT.finditer(prose):
        if sign.start() < end:
            continue
        word = _word(prose, sign.end())
        name, length = _read(word, names)
        if remote := _remote(prose, sign.end(), word, names):
            name, length = _read(remote, names, shortest=len(word) + 2)
            word = remote
        stop = sign.end() + length
        if _GOES_ON.match(prose, stop) or _is_address(prose, sign.start(), stop):
            continue
        if name or (word.strip("-_") and not sign[1].strip("*")):
            end = stop
            yield Mention(name or fold(word.rstrip("-_")), bool(name), sign.start(), end)


def find_misses(text: str, names: Container[str], found: list[Mention]) -> list[str]:
    """List the known names that the text seems to address, beyond the mentions `found` in it."""
    prose = _blank_code(text, sure=True)
    seeming = [*_signed(prose, names, found), *_unsigned(prose, names)]
    woken = {mention.name for mention in found if mention.known}
    return [name for name in dict.fromkeys(seeming) if name not in woken]


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _blank_code(text: str, *, sure: bool) -> str:
    """Turn code into spaces, keeping every position. With `sure`, only what must be code."""
    if "`" not in text and "~~~" not in text:
        return text

    def span(found: re.Match[str]) -> str:
        signed = found.string.endswith(("@", "＠"), 0, found.start())
        lone_name = sure and found[0].startswith("`@") and " " not in found[0]
        return found[0] if signed or lone_name else _blank(found)

    def blank(line: str, width: int) -> str:
        rest = line[width:]
        return " " * width + (rest if sure and rest.count("`") % 2 else _CODE_SPAN.sub(span, rest))

    lines = text.split("\n")
    return "\n".join(map(blank, lines, code_widths(lines, unclosed=not sure)))


def _word(prose: str, start: int) -> str:
    return "".join(takewhile(is_name_character, prose[start : start + 3 * MAX_NAME]))


def _read(word: str, names: Container[str], shortest: int = 1) -> tuple[str | None, int]:
    """The longest known name that a run of name characters stands for, and how much of it that is.

    It can end in punctuation (`_@api_`, `@api--see`), or run into unspaced words (`@api请看`).
    """
    for cut in range(len(word), shortest - 1, -1):
        rest = word[cut:]
        if not rest.strip("-_") or rest[:2] == "--" or _UNSPACED.search(word, cut - 1, cut + 1):
            typed = fold(word[:cut])
            for name in dict.fromkeys((typed, unicodedata.normalize("NFKC", typed).lstrip("_"))):
                if name in (ALL, HUMAN) or name in names:
                    return name, cut
    return None, len(word)


def _remote(prose: str, start: int, word: str, names: Container[str]) -> str | None:
    """`api@devbox`, if a machine follows the word. Unspaced mentions may simply touch."""
    sign = start + len(word)
    if not word or not prose.startswith("@", sign) or not (machine := _word(prose, sign + 1)):
        return None
    whole = f"{word}@{machine}"
    touching = _UNSPACED.search(prose, sign - 1, sign + 2)
    return None if touching and not _read(whole, names, len(word) + 2)[0] else whole


def _is_address(prose: str, sign: int, end: int) -> bool:
    """Whether this `@` belongs to `ops@host` or `git@host:repo`."""
    # A mark belongs to the character before it, which may be a letter or an emoji.
    bases = [c for c in prose[max(0, sign - 12) : sign] if unicodedata.category(c)[0] != "M"]
    before = "".join(bases).rstrip("_")
    if before.endswith(("-", r"\n", r"\r", r"\t")):  # Some models escape a line break twice.
        return False
    login = "".join(takewhile(is_name_character, reversed(before)))
    unspaced = _UNSPACED.search(login + prose[sign : end + 1])
    return bool(login) and (not unspaced or bool(_HOST.match(prose, end)))


def _listed(prose: str, start: int, names: Container[str]) -> tuple[list[str], int]:
    """The known names in a list such as `api, web and db`, and where the last of them ends."""
    listed, end = [], start
    while (found := _read(_word(prose, start), names))[0]:
        listed.append(found[0])
        end = start + found[1]
        if not (joint := _AND.match(prose, end)):
            break
        start = joint.end()
    return listed, end


def _signed(prose: str, names: Container[str], found: list[Mention]) -> Iterator[str]:
    """The names after each `@`, unless they plainly belong to a host, a file or quoted code."""
    remote = {mention.start for mention in found if is_remote(mention.name)}
    for sign in _AT.finditer(prose):
        start, before = sign.end(), prose[max(0, sign.start() - 40) : sign.start()]
        alone = not before[-1:].strip()
        listed, end = _listed(prose, start + (alone and prose.startswith(" ", start)), names)
        if not listed or sign.start() in remote or _FILE_OR_CALL.match(prose, end, end + 40):
            continue
        quoted = before.endswith("`") and prose.startswith("`", end)
        if quoted and not _ASKS.match(prose, end):
            continue
        if _LOGIN.search(before) or (not alone and _HOST.match(prose, end)):
            continue
        # In `@api, web is down` the second name is only spoken of.
        spoken_of = " " in prose[start + 1 : end] and not _follows_address(prose, end)
        yield from listed[:1] if spoken_of else listed


def _follows_address(prose: str, end: int) -> bool:
    return bool(_PAUSE.match(prose, end) or _ASKS.match(prose, end))


def _unsigned(prose: str, names: Container[str]) -> Iterator[str]:
    """The names in `api, please review`, `hey api` and `can you look, api?`."""
    for lead in _SENTENCE.finditer(prose):
        listed, end = _listed(prose, lead.end(), names)
        if not listed or listed == [ALL]:
            continue
        # Past the opening, `api: 200 OK` is a line of a report unless it asks for something.
        pause = _PAUSE.match(prose, end)
        spoken = pause and (pause["comma"] or not lead.start() or _TO_YOU.match(prose, end))
        if spoken or lead["hail"] or lead["quoted"] or _ASKS.match(prose, end):
            yield from listed
    for last in _LAST_WORD.finditer(prose):
        clause = re.split(r"[.!?]\s|\n", prose[max(0, last.start() - 100) : last.start()])[-1]
        if _TO_YOU.match(clause) and fold(last[1]) in names:
            yield fold(last[1])
