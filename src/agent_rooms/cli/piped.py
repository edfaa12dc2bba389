"""This module builds the text for `send` from the typed words, and what is piped in for a `-`.

A `-` alone always stands for stdin. Among other words it may be punctuation, so it stands for
stdin only if text is piped there, and only where it is set apart: first, last, after a colon, or
beside a quoted phrase. Of several dashes, the last one is that place. With no such dash and no
`--tail`, stdin is never read, because it may belong to a `while read` loop around the command.

A pipe cannot be read twice, so whatever is read and not sent is kept in a private file.
"""

import fcntl
import os
import re
import select
import shutil
import stat
import sys
import tempfile
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click
from attrs import frozen

from agent_rooms.core.errors import Refusal, explain
from agent_rooms.core.messages.mentions import find_mentions
from agent_rooms.core.text import MAX_TEXT, code_widths, shorten

# Without `--tail`, this is enough to keep a refused build log, and it ends an endless pipe.
_MAX_PIPED = 16 << 20
_SECONDS_BEFORE_NOTICE = 2
_MAX_FIRST_LINE = 1000
_MAX_FENCE = 20
# This bounds the memory that a huge log can take through its code fences.
_MAX_FENCE_LINES = 100_000
_FENCE = re.compile("`{3,}|~{3,}")
_USE_TAIL = "Pass --tail to send its end, with the path of the whole."


@frozen
class Composed:
    """The text of a message, and whether any of it came from stdin."""

    text: str
    is_piped: bool = False


@frozen
class _Words:
    """The typed lines that go before the piped text, and those that go after it."""

    before: list[str]
    after: list[str]

    @classmethod
    def split(cls, words: Sequence[str]) -> "_Words":
        """Split the words at the last dash. With no dash, the piped text goes at the end."""
        dash = max((at for at, word in enumerate(words) if word == "-"), default=len(words))
        before, after = " ".join(words[:dash]), " ".join(words[dash + 1 :])
        return cls(before.split("\n") if before else [], after.split("\n") if after else [])

    def around(self, piped: list[str]) -> str:
        """Join it all, closing any code block that the piped lines would leave open.

        Such a block would take in the words after it, and a mention in code wakes nobody.
        """
        above = self.before + piped
        closing = _fence_between(above, self.after, as_after=self.before)
        return "\n".join(above + closing + self.after)


@contextmanager
def compose(words: Sequence[str], *, tail: bool) -> Iterator[Composed]:
    """Yield the text to send. If sending fails, the error says where the piped text is kept."""
    typed = Composed(" ".join(words))
    is_only_a_dash = typed.text == "-"
    if not _should_read(words, tail=tail):
        if is_only_a_dash:
            raise Refusal("The text is empty, since stdin is closed.")
        yield typed
        # The warning comes after the send, so that a failed send prints only its error, and so
        # that the pipe has had time to fill.
        _warn_of_unread_text(was_meant=typed.text.rstrip().endswith((" -", "\n-")))
        return
    if not is_only_a_dash:
        _explain_a_long_wait()

    data = sys.stdin.buffer.read(_MAX_PIPED)
    is_whole = len(data) < _MAX_PIPED
    piped = data.decode("utf-8-sig", "replace").rstrip("\r\n")
    if is_whole and not piped.strip():
        yield Composed(piped, is_piped=True) if is_only_a_dash else typed
        return

    place, saved = _Words.split(words), None
    try:
        text = place.around(piped.split("\n")) if len(piped) <= MAX_TEXT else piped
        if not is_whole or len(text) > MAX_TEXT:
            if not tail:
                size = f"{len(text):,} characters" if is_whole else "at least 16 MiB"
                stopped = "" if is_whole else " Reading stopped there."
                limit = f"the limit is {MAX_TEXT:,} characters"
                raise Refusal(f"The text has {size}; {limit}.{stopped} {_USE_TAIL}")
            saved = _save(data, "log", with_the_rest=not is_whole)
            text = _with_end_of(saved, place)
        yield Composed(text, is_piped=True)
    except (Refusal, OSError) as error:
        if not saved and not stat.S_ISREG(os.fstat(0).st_mode):
            with suppress(Refusal, OSError):
                saved = _save(data, "unsent")
        if not saved:
            raise
        raise Refusal(f"{explain(error).rstrip('.')}. The text is kept in {saved}") from None


def _should_read(words: Sequence[str], *, tail: bool) -> bool:
    """Say whether stdin is a part of the message, by the rules at the top of this module."""
    if sys.stdin is None:
        return False
    if list(words) == ["-"]:
        return True
    mode = os.fstat(0).st_mode
    if stat.S_ISCHR(mode) or stat.S_ISDIR(mode):  # A terminal and /dev/null are among these.
        return False
    if tail or "-" in (words[0], words[-1]):
        return True
    return not _is_partly_read_file() and _has_a_dash_set_apart(words)


def _has_a_dash_set_apart(words: Sequence[str]) -> bool:
    """Say whether a dash between two words follows a colon, or stands beside a quoted phrase."""
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        is_beside_a_phrase = " " in before or " " in after
        if word == "-" and (before.endswith(":") or is_beside_a_phrase):
            return True
    return False


def _is_partly_read_file() -> bool:
    """Say whether stdin is a file that something else has begun, as a `while read` loop does."""
    return stat.S_ISREG(os.fstat(0).st_mode) and os.lseek(0, 0, os.SEEK_CUR) > 0


def _warn_of_unread_text(*, was_meant: bool) -> None:
    """Warn if text is waiting on stdin. The kernel counts it, so nothing is read or awaited.

    If a dash inside the quotes shows that it `was_meant`, a pipe that is still empty counts too.
    """
    with suppress(OSError):
        if os.isatty(0) or _is_partly_read_file():
            return
        may_come = was_meant and stat.S_ISFIFO(os.fstat(0).st_mode)
        if may_come or any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            dash = "a - outside the quotes" if was_meant else "a -"
            remedy = f"To send it, end the words with {dash}. "
            remedy += "If it is not for send, add </dev/null."
            click.echo(f"agent-rooms: The text on stdin is left out. {remedy}", err=True)


def _explain_a_long_wait() -> None:
    """Say what is awaited, since a slow build looks the same as a pipe that nobody will use."""
    if not select.select([0], [], [], _SECONDS_BEFORE_NOTICE)[0]:
        remedy = "If none will come, run it again with </dev/null."
        click.echo(f"agent-rooms: Waiting for the text on stdin. {remedy}", err=True)


def _save(data: bytes, purpose: str, *, with_the_rest: bool = False) -> Path:
    """Write `data` to a file that only the user can read, and stream the rest of stdin if asked."""
    descriptor, path = tempfile.mkstemp(".txt", f"agent-rooms-{purpose}-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if with_the_rest:
                shutil.copyfileobj(sys.stdin.buffer, file)
    except OSError as error:
        cause = explain(error).rstrip(".")
        raise Refusal(f"Only a part of the text could be written to {path}: {cause}.") from None
    return Path(path)


def _with_end_of(log: Path, place: _Words) -> str:
    """Return the words, the path of the log, and as much of its end as fits in a message."""
    first_line, fence_lines, end = _read_log(log)
    # In `(echo "@api look"; cat log) | ...`, the first line says whom the message is for.
    heading = [first_line] if any(find_mentions(first_line, ())) else []
    heading.append(f"[Only the end follows. The whole text is in {log} ]")
    taken = sum(len(line) + 1 for line in place.before + heading + place.after)
    room = MAX_TEXT - taken - 2 * (_MAX_FENCE + 1)
    if room <= 0:
        raise Refusal(f"The words leave no room for the piped text; the limit is {MAX_TEXT:,}.")
    dropped, kept = _cut(end, room)
    lines = kept.split("\n")
    # If the cut falls inside a code block, that block's closing fence would open a new one.
    uncut = place.before + fence_lines + _lines_with_fences(dropped)
    opening = _fence_between(place.before + heading, lines, as_after=uncut)
    return place.around(heading + opening + lines)


def _read_log(log: Path) -> tuple[str, list[str], str]:
    """Read a log of any size in bounded memory, and return three parts of it.

    They are its first line, the lines with code fences that come before its end, and the end
    itself, which may be longer than fits in a message.
    """
    fence_lines: list[str] = []
    with log.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        end = file.read(MAX_TEXT)
        first_line = shorten(end.lstrip().partition("\n")[0].rstrip(), _MAX_FIRST_LINE)
        while piece := file.read(1 << 20):
            dropped, end = _cut(end + piece, 2 * MAX_TEXT)
            if len(fence_lines) < _MAX_FENCE_LINES:
                fence_lines += _lines_with_fences(dropped)
    return first_line, fence_lines, end.rstrip("\r\n")


def _cut(text: str, room: int) -> tuple[str, str]:
    """Split off the last `room` characters, or fewer if they can then start with a whole line."""
    start = len(text) - room
    if start <= 0:
        return "", text
    line_start = text.find("\n", start - 1) + 1
    if line_start and text[line_start:].strip():
        start = line_start
    return text[:start], text[start:]


def _lines_with_fences(text: str) -> list[str]:
    if "```" not in text and "~~~" not in text:
        return []
    return [line for line in text.split("\n") if _FENCE.search(line)]


def _fence_between(above: list[str], below: list[str], *, as_after: list[str]) -> list[str]:
    """Return the fence, if any, to put between `above` and `below` so that code stays code.

    `below` was written to follow the lines `as_after`, and now follows the lines `above`. The fence
    makes the same parts of it count as code in both places.
    """
    if not below:
        return []

    def code_after(lines: list[str]) -> list[int]:
        return code_widths(lines + below)[len(lines) :]

    wanted = code_after(as_after)
    fences = {fence for line in above + as_after for fence in _FENCE.findall(line)}
    choices = [[], *([fence] for fence in sorted(fences) if len(fence) <= _MAX_FENCE)]
    return next((choice for choice in choices if code_after(above + choice) == wanted), [])
