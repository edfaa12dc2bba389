"""Safe reading and rewriting of the user's files, such as a host's settings."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from agent_rooms.common.convert import Data
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.nesting import parse_shallow


@frozen
class Change:
    """One step of `setup`, which is described to the user before it is applied."""

    description: str
    apply: Callable[[], object]
    # What the user should do if `apply` fails, unless the description already says it.
    by_hand: str = ""


# A plan yields the changes to make, and strings that tell the user what is left for them to do.
Plan = Iterator[Change | str]


def chain_plans(*plans: Plan) -> Plan:
    """Chain plans. One that fails becomes a note, and the rest still run."""
    for plan in plans:
        try:
            yield from plan
        except (UserError, OSError) as error:
            yield explain(error)


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""


def rewrite(path: Path, content: bytes) -> None:
    """Replace a file's content, keeping its mode, its owner and all links to it."""
    path = path.resolve()
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise UserError(f"{path} is read-only, so it was left as it is.")
    if has_hard_links(path):
        _rewrite_in_place(path, content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        replacement = Path(scratch, path.name)
        replacement.touch()
        _overwrite(replacement, content)  # Unflushed, a power cut could leave the file empty.
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(path, replacement)
            os.chown(replacement, path.stat().st_uid, path.stat().st_gid)
        replacement.replace(path)


def has_hard_links(path: Path) -> bool:
    return path.is_file() and path.stat().st_nlink > 1


def _rewrite_in_place(path: Path, content: bytes) -> None:
    """Renaming over the file would break its hard links, so write in place, with a backup."""
    old = path.read_bytes()
    descriptor, name = tempfile.mkstemp(".backup", f"{path.name}.", path.parent)
    os.close(descriptor)
    backup = Path(name)
    try:
        _overwrite(backup, old)
    except OSError:
        backup.unlink()
        raise
    try:
        _overwrite(path, content)
    except OSError as error:
        failure = f"{path} could not be written ({explain(error)})"
        try:
            _overwrite(path, old)
        except OSError:
            raise UserError(f"{failure}. Its old content is in {backup}") from None
        backup.unlink()
        raise UserError(f"{failure}, so it was left as it is.") from None
    backup.unlink()


def _overwrite(path: Path, content: bytes) -> None:
    """Write before truncating, so that a full disk still has room for the old content."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())


def read_json(path: Path) -> Data:
    try:
        data = parse_shallow(json.loads, read(path).decode("utf-8-sig").strip() or "{}")
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Fix it first.") from None
    if not isinstance(data, dict):
        raise UserError(f"{path} does not hold a JSON object. Fix it first.")
    return data


def section(data: Data, key: str, path: Path) -> Data:
    found = data.get(key, {})
    if not isinstance(found, dict):
        raise UserError(f'"{key}" in {path} is not an object. Fix it first.')
    return found


def items(data: Data, key: str, path: Path) -> list[object]:
    found = data.get(key, [])
    if not isinstance(found, list):
        raise UserError(f'"{key}" in {path} is not a list. Fix it first.')
    return found


@frozen
class Plugin:
    """Files that a host needs from us, at `path` or within it."""

    path: Path
    contents: Mapping[Path, bytes]

    def is_present(self) -> bool:
        return any(copy.exists() for copy in self.contents)

    def is_current(self) -> bool:
        return all(read(copy) == content for copy, content in self.contents.items())

    def plan(self, *, remove: bool) -> Plan:
        if remove and self.is_present():
            yield Change(f"remove the plugin {self.path}", self._remove, f"Delete {self.path}.")
        elif not remove and not self.is_current():
            verb = "update" if self.is_present() else "install"
            by_hand = f"Make {self.path} writable, and run setup again."
            yield Change(f"{verb} the plugin {self.path}", self._copy, by_hand)

    def _copy(self) -> None:
        for copy, content in self.contents.items():
            rewrite(copy, content)

    def _remove(self) -> None:
        for copy in self.contents:
            copy.unlink(missing_ok=True)
            for folder in copy.parents:
                if folder.is_relative_to(self.path):
                    with suppress(OSError):  # A folder that is not empty stays.
                        folder.rmdir()
