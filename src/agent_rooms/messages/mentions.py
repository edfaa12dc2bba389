"""Finding the mentions in a text, and the names that it only seems to address.

A mention is an at sign and a whole name, outside code, URLs, addresses, file and package names.
A *miss*, such as "api, please review", wakes nobody, so the sender is warned about it.

Both searches take linear time, and look up only single words in `names`.
"""

import re
import unicodedata
from collections.abc import Container, Iterator
from itertools import takewhile

from attrs import frozen

from agent_rooms.common.text import code_widths
from agent_rooms.messages.names import ALL, HUMAN, MAX_NAME, fold, is_name_character, is_remote

# A character, such as "请", of a script written without spaces: Thai, Lao, Myanmar, Khmer, Hangul,
# kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u3007\u3040-\ud7ff"
    "\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"
)
# The sign, and any emphasis, bracket or invisible character between it and the name: the "@" of
# "@api", or the "@**" of "@**api**".
_AT = re.compile("[@＠]([*~`\"'“「\\[(<{\u200b-\u200f\u2060\ufeff]{0,3})")
# A URL from its "://", "www." or "mailto:" on, such as the "://x.org/@api" of "https://x.org/@api".
_URL = re.compile(r"(?:://|\bwww\.|\bmailto:)[!-~]+")
_ENDS_IN_QUESTION = re.compile(r"\?[!)\]>*_\"']{0,3}$")
# Inline code, such as "`@api`". A backtick opens none if it stands for an apostrophe
# ("it`s here"), or if the next one is placed like an opening ("a ` b `code`").
_INLINE_CODE = re.compile(
    r"(?<!`)(?!(?<=[A-Za-z])`[a-z]{1,2} )(`{1,4})(?!`)"
    r"(?>.+?(?<!`)(?=\1(?!`)))(?:(?<![\s(])\1|\1(?![\w@/$-]|\.\S))"
)
# What follows a name that is part of a path, a file or a version, as in "@types/node", "@api.py" or
# "@v1.2". It does not match in "@api.Please", which only lacks a space.
_PATH_SUFFIX = re.compile(r"/[\w*.]|\.(?![A-Z][a-z]|I\b)[^\W_]|\\_", re.ASCII)
# What follows a name that is a host: the ".co" of "ops@api.com", or the ":r" of "git@api:repo".
_HOST = re.compile(r"\.[A-Za-z]{2}|:[\w/~]", re.ASCII)
# What follows a name that is a file or a call: the ".md" of "@api.md", the ".get(" of "@api.get(".
_FILE_OR_CALL = re.compile(r"(?:\.\w+)*\.(?:md|py|[jt]sx?|json|ya?ml|toml|txt|rs|sh|\w+\()", re.A)
# What comes just before a sign that is part of a login or a path: "root", "ssh deploy" or "lib/".
_LOGIN = re.compile(r"(?:[/=]|\b(?:root|git|ssh \S+))\Z")

# The rest are for finding misses.

# The start of a sentence, up to where a name would be. It includes a bullet ("- "), a filler ("ok,
# "), a greeting ("hey ") and an at sign in code ("`@").
_SENTENCE = re.compile(
    r"(?:^|(?<=[.!?;] )|(?<=[。！？])|(?<=\\n))[-*•_ \t]*+(?:(?:\d+[.)]|ok,?|also,?|thanks,) +)?"
    r"(?:(?P<greeting>hey|hi|hello|dear|cc|ping|attn)[:,]? +)?[*_]*+(?P<quoted>`@)?(?=\w)",
    re.IGNORECASE | re.MULTILINE,
)
# What joins the names in a list: the ", " and the " and " of "api, web and db".
_AND = re.compile(r",? and | ?[,/&+、，] ?")
# Punctuation after a name that is being addressed: the ", " of "api, look", or ": ", " —" or "?".
_PAUSE = re.compile(r"[*_`]{0,3}(?:(?P<comma>,\s|，)|:[*_]{0,3}\s|：| ?[—–]| --? |\?)")
# A request straight after a name: the " please" of "api please look", or " can you".
_ASKS = re.compile(r"[*_` ]{1,4}(?:please|pls|(?:can|could|would|will|did|are) you)\b|请|你", re.I)
# The start of a line that speaks to someone, such as "the build is red, can you" or "is it up?".
_TO_YOU = re.compile(r"[^\n]{0,200}?(?:\b(?:please|pls|your?)\b|[?？请你])", re.IGNORECASE)
# A word after a comma that ends a question or a line: the ", api?" of "can you look, api?".
_LAST_WORD = re.compile(r"[,，] ?([-\w]{1,32}+)(?:[?？]|(?=[.!]?$))", re.MULTILINE)


@frozen
class Mention:
    """A mention at `text[start:end]`. It is `known` if somebody has that name."""

    name: str
    known: bool
    start: int
    end: int


def has_sign(text: str) -> bool:
    return _AT.search(text) is not None


def prose_of(text: str) -> str:
    """Return a text with its code and URLs turned into spaces."""
    return _URL.sub(_blank, _blank_code(text, sure=False))


def has_a_question(text: str) -> bool:
    """Return True if a text has a question mark outside code and URLs."""
    if "?" not in text and "？" not in text:
        return False
    # In "is it at https://x.org/a?" the question mark belongs to the sentence, not the URL.
    prose = _URL.sub(
        lambda url: "?" if _ENDS_IN_QUESTION.search(url[0]) else "", _blank_code(text, sure=True)
    )
    return "?" in prose or "？" in prose


def find_mentions(text: str, names: Container[str]) -> Iterator[Mention]:
    """Yield each mention in a text, in order. `@all` and `@human` are always known."""
    if not has_sign(text):
        return
    prose = prose_of(text)
    end = 0
    for sign in _AT.finditer(prose):
        if sign.start() < end:
            continue
        word = _word(prose, sign.end())
        name, length = _known_name(word, names)
        if remote := _remote(prose, sign.end(), word, names):
            name, length = _known_name(remote, names, shortest=len(word) + 2)
            word = remote
        stop = sign.end() + length
        if _PATH_SUFFIX.match(prose, stop) or _is_address(prose, sign.start(), stop):
            continue
        # An unknown name counts only if nothing but emphasis stands between it and the sign.
        is_plain_word = word.strip("-_") and not sign[1].strip("*")
        if name or is_plain_word:
            end = stop
            yield Mention(name or fold(word.rstrip("-_")), bool(name), sign.start(), end)


def find_misses(text: str, names: Container[str], found: list[Mention]) -> list[str]:
    """List the known names that the text seems to address, beyond the mentions `found` in it."""
    prose = _blank_code(text, sure=True)
    candidates = [*_names_after_at(prose, names, found), *_names_without_at(prose, names)]
    woken = {mention.name for mention in found if mention.known}
    return [name for name in dict.fromkeys(candidates) if name not in woken]


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _blank_code(text: str, *, sure: bool) -> str:
    """Turn code into spaces, keeping every position. With `sure`, blank only what must be code."""
    if "`" not in text and "~~~" not in text:
        return text

    def blank_inline(found: re.Match[str]) -> str:
        follows_sign = found.string.endswith(("@", "＠"), 0, found.start())
        lone_name = sure and found[0].startswith("`@") and " " not in found[0]
        return found[0] if follows_sign or lone_name else _blank(found)

    def blank(line: str, width: int) -> str:
        rest = line[width:]
        is_in_doubt = sure and rest.count("`") % 2 == 1
        return " " * width + (rest if is_in_doubt else _INLINE_CODE.sub(blank_inline, rest))

    lines = text.split("\n")
    return "\n".join(map(blank, lines, code_widths(lines, unclosed=not sure)))


def _word(prose: str, start: int) -> str:
    return "".join(takewhile(is_name_character, prose[start : start + 3 * MAX_NAME]))


def _known_name(word: str, names: Container[str], shortest: int = 1) -> tuple[str | None, int]:
    """Return the longest known name that `word` starts with, and its length in `word`.

    The name may be followed by punctuation (`_@api_`, `@api--see`), or run into unspaced words
    (`@api请看`). If there is no such name, return None and the whole length.
    """
    for cut in range(len(word), shortest - 1, -1):
        rest = word[cut:]
        ends_at_punctuation = not rest.strip("-_") or rest.startswith("--")
        if ends_at_punctuation or _UNSPACED.search(word, cut - 1, cut + 1):
            typed = fold(word[:cut])
            for name in dict.fromkeys((typed, unicodedata.normalize("NFKC", typed).lstrip("_"))):
                if name in (ALL, HUMAN) or name in names:
                    return name, cut
    return None, len(word)


def _remote(prose: str, start: int, word: str, names: Container[str]) -> str | None:
    """Return the whole of `api@devbox`, if a sign and a machine follow the word at `start`.

    In an unspaced script two mentions may simply touch, so there the whole must be a known name.
    """
    sign = start + len(word)
    if not word or not prose.startswith("@", sign) or not (machine := _word(prose, sign + 1)):
        return None
    whole = f"{word}@{machine}"
    touching = _UNSPACED.search(prose, sign - 1, sign + 2)
    return None if touching and not _known_name(whole, names, len(word) + 2)[0] else whole


def _is_address(prose: str, sign: int, end: int) -> bool:
    """Return True if the `@` at `sign` is in an address such as `ops@host` or `git@host:repo`."""
    # A combining mark belongs to the character before it, which may be a letter or an emoji.
    bases = [c for c in prose[max(0, sign - 12) : sign] if unicodedata.category(c)[0] != "M"]
    before = "".join(bases).rstrip("_")
    if before.endswith(("-", r"\n", r"\r", r"\t")):  # Some models escape a line break twice.
        return False
    login = "".join(takewhile(is_name_character, reversed(before)))
    unspaced = _UNSPACED.search(login + prose[sign : end + 1])
    return bool(login) and (not unspaced or bool(_HOST.match(prose, end)))


def _listed(prose: str, start: int, names: Container[str]) -> tuple[list[str], int]:
    """Return the known names in a list such as `api, web and db`, and where the last one ends."""
    listed, end = [], start
    while True:
        name, length = _known_name(_word(prose, start), names)
        if not name:
            break
        listed.append(name)
        end = start + length
        if not (separator := _AND.match(prose, end)):
            break
        start = separator.end()
    return listed, end


def _names_after_at(prose: str, names: Container[str], found: list[Mention]) -> Iterator[str]:
    """Yield the names after each `@`, unless they plainly belong to a host, a file or code."""
    remote = {mention.start for mention in found if is_remote(mention.name)}
    for sign in _AT.finditer(prose):
        start, before = sign.end(), prose[max(0, sign.start() - 40) : sign.start()]
        starts_a_word = not before[-1:].strip()
        is_detached = starts_a_word and prose.startswith(" ", start)  # As in `@ api`.
        listed, end = _listed(prose, start + 1 if is_detached else start, names)
        if not listed or sign.start() in remote or _FILE_OR_CALL.match(prose, end, end + 40):
            continue
        quoted = before.endswith("`") and prose.startswith("`", end)
        if quoted and not _ASKS.match(prose, end):
            continue
        if _LOGIN.search(before) or (not starts_a_word and _HOST.match(prose, end)):
            continue
        # In `@api, web is down` the second name is not being addressed.
        only_first = " " in prose[start + 1 : end] and not _follows_address(prose, end)
        yield from listed[:1] if only_first else listed


def _follows_address(prose: str, end: int) -> bool:
    return bool(_PAUSE.match(prose, end) or _ASKS.match(prose, end))


def _names_without_at(prose: str, names: Container[str]) -> Iterator[str]:
    """Yield names addressed with no `@`: `api, please review`, `hey api`, `can you look, api?`."""
    for lead in _SENTENCE.finditer(prose):
        listed, end = _listed(prose, lead.end(), names)
        if not listed or listed == [ALL]:
            continue
        # `api: 200 OK` is a line of a report, unless it opens the text or asks for something.
        pause = _PAUSE.match(prose, end)
        opens_the_text = lead.start() == 0
        is_addressed = pause and (pause["comma"] or opens_the_text or _TO_YOU.match(prose, end))
        if is_addressed or lead["greeting"] or lead["quoted"] or _ASKS.match(prose, end):
            yield from listed
    for last in _LAST_WORD.finditer(prose):
        clause = re.split(r"[.!?]\s|\n", prose[max(0, last.start() - 100) : last.start()])[-1]
        if _TO_YOU.match(clause) and fold(last[1]) in names:
            yield fold(last[1])
