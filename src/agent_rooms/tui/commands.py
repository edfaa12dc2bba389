"""The chat screen's slash commands: their list, parsing and completion."""

import re
from collections.abc import Sequence

from attrs import frozen

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line
from agent_rooms.messages.names import did_you_mean, fold, near

# Command -> (arguments, help). `parse` reads these: each argument fills the `Line` field of that
# name, brackets mean optional, and TEXT or an ellipsis takes the rest of the line.
COMMANDS = {
    "join": ("ROOM", "Open a room"),
    "dm": ("NAME [TEXT]", "Open a direct conversation"),
    "reply": ("SEQ TEXT", "Reply to a message"),
    "to": ("NAMES TEXT", "Mention exactly these, as in api,web"),
    "next": ("", "The same as Ctrl-G"),
    "dismiss": ("[SEQ]", "Leave a question unanswered"),
    "task": ("TEXT", "Give a task to those mentioned, or to the first taker"),
    "after": ("SEQS TEXT", "Give a task that starts when these are done, as in 2,3"),
    "assign": ("SEQ NAME…", "Move a task, or reopen it. End with : NOTE to say why"),
    "done": ("SEQ TEXT", "Finish a task, or accept a missing part or a failed check"),
    "drop": ("SEQ [TEXT]", "Cancel a task, or give yours up"),
    "tasks": ("", "List the unfinished tasks"),
    "who": ("", "List the agents"),
    "attach": ("[NAME]", "Go to an agent's terminal in tmux"),
    "search": ("TEXT", "Search every room"),
    "invite": ("NAME [ROOM]", "Put an agent in this room"),
    "kick": ("NAME [ROOM]", "Take an agent out of this room"),
    "notify": ("LEVEL [NAME]", "Wake agents here on all messages, or on mentions"),
    "pin": ("[TEXT]", "Show or set this room's standing note"),
    "unpin": ("", "Remove this room's standing note"),
    "pause": ("[now]", "Wake nobody here. With now, end running turns too"),
    "resume": ("", "Lift this room's pause and stopped chains"),
    "help": ("", "Show this"),
    "quit": ("", "Quit"),
}
KEYS = {
    "Ctrl-G": "Go to the next thing that needs you",
    "Ctrl-T": "Go to the selected agent's terminal",
    "Ctrl-N, Ctrl-P": "Next room, previous room",
    "Home, End": "First unread message, newest message",
    "PgUp, PgDn": "Scroll",
    "Ctrl-O": "Unfold or fold long messages and notices",
    "Tab": "Complete a name, a room or a command",
    "Up, Down": "Recall what you sent",
    "Ctrl-J": "Start a new line",
    "Ctrl-S": "Pause all rooms, or resume if all are paused",
    "//": "Start a message with a slash",
}

# A first word with a second slash or a dot is a path, as in `/etc/hosts is wrong`.
_COMMAND = re.compile(r"\s*/([\w?-]*)(?:\s+|$)(.*)", re.DOTALL)
# A number may be written as it is shown: 12, #12, [12] or 12:.
_SEQ = re.compile(r"[#\[]?([1-9]\d{0,9})[\]:]?")
_NAME_OR_ROOM = re.compile(r"(?<![A-Za-z0-9])[@#][\w@-]*\Z")


@frozen
class Line:
    """A parsed line. Missing arguments are empty, as is the `command` of a plain message."""

    command: str = ""
    text: str = ""
    room: str = ""
    name: str = ""
    names: str = ""
    level: str = ""
    now: str = ""
    seq: int | None = None
    seqs: tuple[int, ...] = ()


def usage(command: str) -> str:
    return f"/{command} {COMMANDS[command][0]}".rstrip()


def is_command(typed: str) -> bool:
    return _COMMAND.fullmatch(typed) is not None


def describe(typed: str) -> str:
    """Return the usage and help of the command that is being typed, if one is."""
    found = _COMMAND.fullmatch(typed)
    command = fold(found[1]) if found else ""
    return f"{usage(command)}: {COMMANDS[command][1]}" if command in COMMANDS else ""


def parse(typed: str) -> Line:
    found = _COMMAND.fullmatch(typed)
    if not found:
        return Line(text=re.sub(r"\A(\s*)//", r"\1/", typed))
    command = "help" if found[1] in ("", "?") else fold(found[1])
    rest = found[2]
    if command not in COMMANDS:
        meant = did_you_mean(f"/{match}" for match in near(command, COMMANDS)[:1])
        raise UserError(f"There is no /{one_line(command, 30)}.{meant} Start with // to send it.")
    if command == "pin" and rest.strip() == "--remove":  # The CLI's spelling.
        return Line("unpin")
    if command in ("to", "after"):  # Allow spaces after commas.
        listed = r"\A(?:[^\s,]+,\s*)+" if command == "to" else r"\A(?:[^\s,]+,\s*(?=[#\[]?\d))+"
        rest = re.sub(listed, lambda names: "".join(names[0].split()), rest)
    values, missing = {}, False
    for slot in COMMANDS[command][0].split():
        parts = [rest] if "TEXT" in slot or "…" in slot else rest.split(maxsplit=1)
        value, rest = [*parts, "", ""][:2]
        values[slot.strip("[]").replace("…", "s").lower()] = value
        if not value and not slot.startswith("["):
            missing = True
    if command == "assign":
        names, _, note = values["names"].partition(":")
        values |= {"names": names.strip(), "text": note.strip()}
        missing = missing or not names.strip()
    one, several = values.pop("seq", ""), values.pop("seqs", "")
    typed_seqs = [one] if one else list(filter(None, several.split(",")))
    seqs = tuple(int(seq[1]) for seq in map(_SEQ.fullmatch, typed_seqs) if seq)
    missing = missing or len(seqs) < len(typed_seqs) or bool(several and not seqs)
    if missing or rest or fold(values.get("now", "")) not in ("", "now"):
        raise UserError(f"Write it as: {usage(command)}")
    return Line(command, **values, seq=seqs[0] if one else None, seqs=() if one else seqs)


def choices(left: str, names: Sequence[str], rooms: Sequence[str]) -> tuple[str, list[str]]:
    """Return the last word of `left`, the text before the cursor, and that word's completions.

    `rooms` are labels, such as `#general` or `@api`.
    """
    word = re.split(r"[\s,]", left[-100:])[-1]
    if word.startswith("/") and left.lstrip() == word:
        return word, [f"/{name}" for name in COMMANDS if name.startswith(fold(word[1:]))]
    by_slot = {
        "ROOM": rooms,
        "NAME": names,
        "NAMES": names,
        "NAME…": names,
        "LEVEL": ("all", "mentions"),
        "now": ("now",),
    }
    if options := by_slot.get(_next_slot(left.removesuffix(word))):
        start = fold(word).lstrip("@#")
        return word, [option for option in options if option.lstrip("@#").startswith(start)]
    if found := _NAME_OR_ROOM.search(word):
        begun = found[0]
        options = rooms if begun.startswith("#") else [f"@{name}" for name in (*names, "all")]
        return begun, [option for option in options if option.startswith(fold(begun))]
    return word, []


def _next_slot(typed: str) -> str:
    """Return the next argument of a partly typed command, such as ROOM, or ""."""
    found = _COMMAND.fullmatch(typed)
    if not found or fold(found[1]) not in COMMANDS:
        return ""
    slots = COMMANDS[fold(found[1])][0].split()
    # A name that ends in a comma leaves its argument unfinished.
    given = len(re.sub(r"\S*,\s*", "", found[2]).split())
    if given >= len(slots) and slots and slots[-1].endswith("…"):
        return "" if re.search(r"\s.*:", found[2]) else slots[-1]  # A colon begins the note.
    return slots[given].strip("[]") if given < len(slots) else ""
