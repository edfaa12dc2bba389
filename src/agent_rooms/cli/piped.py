"""Builds the text for `send` and `pin` from the arguments and stdin.

A `-` as the first or last argument, or `--tail`, reads stdin. A `-` elsewhere is refused if stdin
is a pipe. Otherwise stdin is never read, because it may belong to a `while read` loop.

A pipe cannot be read twice, so text that is read but not sent is saved in a private file.
"""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click

from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import FENCE, MAX_TEXT, code_widths, shorten
from agent_rooms.messages.mentions import find_mentions

# Large enough to save a rejected build log. Without `--tail`, it also cuts off an endless pipe.
_MAX_PIPED = 16 << 20
_MAX_FIRST_LINE = 1000
_MAX_FENCE = 20
_MAX_FENCE_LINES = 100_000


def reads_stdin(words: Sequence[str], *, tail: bool | None = None) -> bool:
    return bool(tail) or "-" in (*words[:1], *words[-1:])


@contextmanager
def compose(words: Sequence[str], *, tail: bool | None = None) -> Iterator[str]:
    """Yield the text. If the caller then fails, the error names the file that holds stdin.

    `tail` is None for a command that has no `--tail` option.
    """
    mode = os.fstat(0).st_mode if sys.stdin else 0
    if "-" in words[1:-1] and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        raise UserError(
            "A - reads stdin only as the first or last argument of the text. "
            "Move it there, or quote the text to keep it as a dash."
        )
    if not reads_stdin(words, tail=tail):
        yield " ".join(words)
        return
    if not sys.stdin:
        raise UserError("The text cannot be read, since stdin is closed.")
    if sys.stdin.isatty():
        click.echo("agent-rooms: Reading the text from stdin. End it with Ctrl-D.", err=True)

    if words[-1] == "-":
        before, after = _lines(" ".join(words[:-1])), []
    elif words[0] == "-":
        before, after = [], _lines(" ".join(words[1:]))
    else:
        before, after = _lines(" ".join(words)), []

    data, saved = sys.stdin.buffer.read(_MAX_PIPED), ""
    is_whole = len(data) < _MAX_PIPED
    try:
        piped = _decode(data)
        text = _join(before + _lines(piped), after) if len(piped) <= MAX_TEXT else piped
        if not is_whole or len(text) > MAX_TEXT:
            if not tail:
                size = f"{len(text):,} characters" if is_whole else "at least 16 MiB"
                stopped = "" if is_whole else " Reading stopped there."
                hint = "" if tail is None else " Pass --tail to send its end."
                raise UserError(
                    f"The text has {size}; the limit is {MAX_TEXT:,} characters.{stopped}{hint}"
                )
            saved = _save(data, "log", copy_rest=not is_whole)
            text = _tail_of(saved, before, after)
        yield text
    except (UserError, OSError) as error:
        if not saved and data.strip() and not stat.S_ISREG(mode):
            with suppress(UserError, OSError):
                saved = _save(data, "unsent")
        if not saved:
            raise
        raise UserError(f"{explain(error).rstrip('.')}. The text is kept in {saved}") from None


def _decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").rstrip("\r\n")


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def _join(above: list[str], after: list[str]) -> str:
    """Join the lines, closing any code block left open, which would hide a mention in `after`."""
    return "\n".join(above + _fence_between(above, after, as_after=[]) + after)


def _save(data: bytes, purpose: str, *, copy_rest: bool = False) -> str:
    """Write `data` to a private file, followed by the rest of stdin if `copy_rest` is set."""
    descriptor, path = tempfile.mkstemp(".txt", f"agent-rooms-{purpose}-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            if copy_rest:
                shutil.copyfileobj(sys.stdin.buffer, file)
    except OSError as error:
        cause = explain(error).rstrip(".")
        raise UserError(f"Only a part of the text could be written to {path}: {cause}.") from None
    return path


def _tail_of(path: str, before: list[str], after: list[str]) -> str:
    """Return the typed words, the log's path, and as much of its end as fits in a message."""
    with open(path, "rb") as file:  # To bound memory, the middle of a huge log is skipped.
        start = file.read(_MAX_PIPED)
        file.seek(max(len(start), os.path.getsize(path) - _MAX_PIPED))
        log = _decode(start + file.read())
    # In `(echo "@api look"; cat log) | ...`, the first line says whom the message is for.
    first_line = shorten(log.lstrip().partition("\n")[0].rstrip(), _MAX_FIRST_LINE)
    heading = before + ([first_line] if any(find_mentions(first_line, ())) else [])
    heading.append(f"[Only the end follows. The whole text is in {path} ]")
    available = MAX_TEXT - sum(len(line) + 1 for line in heading + after) - 2 * (_MAX_FENCE + 1)
    if available <= 0:
        raise UserError(f"The words leave no room for the piped text; the limit is {MAX_TEXT:,}.")
    # Start at a whole line, unless the last line alone is too long.
    end = log[-available - 1 :].partition("\n")[2]
    end = end if end.strip() else log[-available:]
    # If the cut falls inside a code block, that block's closing fence would open a new one.
    fence_lines = re.findall(rf"(?m)^.*?(?:{FENCE.pattern}).*", log.removesuffix(end))
    uncut = before + fence_lines[:_MAX_FENCE_LINES]
    opening = _fence_between(heading, _lines(end), as_after=uncut)
    return _join(heading + opening + _lines(end), after)


def _fence_between(above: list[str], below: list[str], *, as_after: list[str]) -> list[str]:
    """Return the fence, if any, to insert between `above` and `below`.

    `below` originally followed the lines `as_after`. The fence keeps the same parts of it inside
    code blocks when it follows `above` instead.
    """
    if not below:
        return []

    def code_after(lines: list[str]) -> list[int]:
        return code_widths(lines + below)[len(lines) :]

    wanted = code_after(as_after)
    fences = {fence for line in above + as_after for fence in FENCE.findall(line)}
    choices = [[], *([fence] for fence in sorted(fences) if len(fence) <= _MAX_FENCE)]
    return next((choice for choice in choices if code_after(above + choice) == wanted), [])
