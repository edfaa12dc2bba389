"""Parsing, validating and displaying the names of agents and rooms.

Input is normalised by `fold`, and that form is used everywhere else, including on disk.
A direct conversation is the room `@a+b`, and each party sees it as `@other`.
"""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line, unaccented

MAX_NAME = 32
MAX_ROOM = 60  # At four bytes a character, this still fits in a file name.

ALL = "all"
HUMAN = "human"
SCRIPT = "script"
RESERVED = (ALL, HUMAN, SCRIPT, "user", "system")

# What other chat programs call `all`, and what models call the user.
_SYNONYMS = {
    **dict.fromkeys(("everyone", "everybody", "here", "channel", "room", "team", "agents"), ALL),
    **dict.fromkeys(("group", "anyone", "todos", "所有人", "全体成员", "大家", "全員"), ALL),
    **dict.fromkeys(("user", "person", "operator", "owner"), HUMAN),
}
# Invisible letters and marks: fillers, joiners and variation selectors.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
# Cyrillic, Greek, Armenian and phonetic letters that pass for those of a reserved name.
_LOOK_ALIKES = {
    ord(other): letter
    for letter, others in {
        "a": "аαɑᴀ", "c": "сϲᴄ", "e": "еεᴇ", "h": "һнհʜ", "i": "іιıɩɪ", "l": "ӏǀłʟ", "m": "мμᴍ",
        "n": "пηոɴ", "p": "рρᴘ", "r": "гʀ", "s": "ѕꜱ", "t": "тτᴛ", "u": "υսʋᴜ", "y": "уүγʏ",
    }.items()
    for other in others
}  # fmt: skip
# No spelling of a name or a room is longer, and normalising a run of marks takes quadratic time.
_MAX_SPELLING = 8 * MAX_ROOM


def fold(text: str) -> str:
    """Return the form in which a name is compared and stored: without case, and in NFC."""
    if len(text) > _MAX_SPELLING:
        return text.casefold()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFC", text).casefold())


def is_name_character(char: str) -> bool:
    return char in "-_" or unicodedata.category(char).startswith(("L", "M", "Nd", "Nl"))


@lru_cache(maxsize=2048)  # Every listing of rooms or of agents checks all their names again.
def _parse(typed: str, sigils: str, what: str, limit: int) -> str:
    """Fold a typed name or room without its leading `@` or `#`, and validate it."""
    word = fold(typed.strip().lstrip(sigils).strip())
    if not 0 < len(word) <= limit or not all(map(is_name_character, word)):
        if what == "name" and "@" in word.strip("@"):
            raise UserError(
                f'"{one_line(typed, 70)}" is not a valid name here. An agent on another machine '
                "can only be mentioned, in a shared room."
            )
        spaced = "".join(c if is_name_character(c) else " " for c in word[:_MAX_SPELLING])
        offer = "-".join(spaced.replace("-", " ").split())
        usable = 0 < len(offer) <= limit and offer not in RESERVED
        raise UserError(
            f'"{one_line(typed, 70)}" is not a valid {what}: '
            f"use 1 to {limit} letters, digits, - or _.{did_you_mean([offer] if usable else [])}"
        )
    return word


def parse_name(typed: str, *, allow: tuple[str, ...] = ()) -> str:
    name = _parse(typed, "@＠", "name", MAX_NAME)
    if name in RESERVED and name not in allow:
        raise UserError(f'The name "{name}" is reserved, as are all of {", ".join(RESERVED)}.')
    return name


def check_new_name(name: str) -> None:
    """Reject a name that looks blank or reserved, or has invisible characters."""
    visible = _INVISIBLE.sub("", name)
    drawn = "".join(c for c in unaccented(visible) if unicodedata.category(c)[0] != "M")
    reads_as = drawn.casefold().translate(_LOOK_ALIKES)
    if not reads_as:
        raise UserError(f"The name {name!a} looks blank. Use letters or digits.")
    if reads_as in RESERVED and name != reads_as:
        raise UserError(f'The name {name!a} looks like "{reads_as}", which is reserved.')
    if visible != name:
        raise UserError(f"The name {name!a} has an invisible character.{did_you_mean([visible])}")


def parse_room(typed: str, viewer: str | None) -> str:
    """Return the room that `viewer` means by `general`, `#General`, `@other` or `@a+b`."""
    if not typed.lstrip().startswith(("@", "＠")):
        return _parse(typed, "#＃", "room", MAX_ROOM)
    names = [parse_name(part, allow=(HUMAN, SCRIPT)) for part in typed.split("+", 1)]
    if len(names) == 1:
        if viewer is None:
            raise UserError("A direct conversation needs your name: call register_name first.")
        names.append(viewer)
    if names[0] == names[1]:
        raise UserError(f"You are {names[0]}: a direct conversation needs someone else.")
    return "@" + "+".join(sorted(names))


def is_room(folder: str) -> bool:
    try:
        return parse_room(folder, None) == folder
    except UserError:
        return False


def is_name(stem: str) -> bool:
    try:
        return parse_name(stem) == stem
    except UserError:
        return False


def split_list(typed: str) -> list[str]:
    """Split a typed list into words: `general, db`, `general db` or `["general", "db"]`."""
    return re.findall(r"""[^\s,;，、"'\[\]]+""", typed)


def is_remote(name: str) -> bool:
    """Return True for a name on another machine, such as `api@devbox`."""
    return "@" in name


def without_machine(name: str) -> str:
    return name.partition("@")[0]


def is_user(name: str) -> bool:
    return without_machine(name) == HUMAN


def parties(room: str) -> list[str]:
    """Return the two names in a direct conversation, or none for any other room."""
    return room[1:].split("+") if room.startswith("@") else []


def visible_to(room: str, viewer: str | None) -> bool:
    return not parties(room) or viewer in parties(room)


def check_visible(room: str, viewer: str | None) -> None:
    if not visible_to(room, viewer):
        raise UserError(f"{room} is a conversation between others.")


def seen_as(room: str, viewer: str | None) -> str:
    """Return the room as `viewer` would pass it to a tool: `general`, or `@other`."""
    others = [name for name in parties(room) if name != viewer]
    return "@" + "+".join(others) if others else room


def label(room: str, viewer: str | None = None) -> str:
    """Return the room as it is shown: `#general`, or `@other`."""
    return seen_as(room, viewer) if parties(room) else f"#{room}"


def near(word: str, choices: Iterable[str]) -> list[str]:
    """Return up to three choices that may have been meant by `word`, likeliest first."""
    others = sorted(set(choices) - {word})
    close = get_close_matches(word, others, n=3, cutoff=0.65)
    stems = [c for c in others if min(len(c), len(word)) > 2 and (c in word or word in c)]
    meant = [c for c in others if c == _SYNONYMS.get(word)]
    return list(dict.fromkeys(meant + close + stems))[:3]


def did_you_mean(matches: Iterable[str]) -> str:
    options = " or ".join(matches)
    return f" Did you mean {options}?" if options else ""


def split_seqs(typed: str) -> list[str]:
    """Split a list of message numbers, such as `2,3`, `[2, 3]` or `#2 and #3`."""
    words = (word.removeprefix("#") for word in split_list(typed))
    return [word for word in words if word and word.lower() != "and"]
