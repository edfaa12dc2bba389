"""The `crooms` shell alias, which starts Claude Code with our channel enabled.

Start-up files are edited as bytes, so the rest of their content is unchanged.
"""

import os
import re
import shutil
import sys
from functools import partial
from pathlib import Path

from agent_rooms.common.programs import run
from agent_rooms.hosts.files import Change, Plan, read, rewrite

SHELLS = ("bash", "zsh", "fish")
# All three shells read this form.
ALIAS = "alias crooms='claude --dangerously-load-development-channels server:agent-rooms'"
WHY = (
    "The alias is optional: plain claude works, and is not changed. crooms has messages delivered "
    "through channels, a preview feature for which Claude Code requires that flag. It skips no "
    "permission prompts."
)

_MARK = "  # added by agent-rooms setup"
_OUR_LINE = re.compile(rb"^alias crooms=.*" + _MARK.encode() + rb"\r?(?:\n|\Z)", re.MULTILINE)
# Also matches the user's own alias, abbreviation or function named `crooms`.
_ANY_DEFINITION = re.compile(
    rb"^[ \t]*(?:(?:alias|abbr(?: -\S+)*|function) +crooms[=\s(]|crooms *\()", re.M
)


def login_shell() -> str | None:
    name = Path(os.environ.get("SHELL", "")).name
    return name if name in SHELLS else None


def startup_file(shell: str) -> Path:
    home = Path.home()
    if shell == "fish":
        return Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "fish", "config.fish")
    if shell == "zsh":
        folder = os.environ.get("ZDOTDIR") or home
        if shutil.which("zsh"):  # `.zshenv` may set ZDOTDIR without exporting it.
            folder = run("zsh", "-c", r'printf "\0%s\0" "${ZDOTDIR:-$HOME}"').split("\0")[-2]
        return Path(folder, ".zshrc")
    if sys.platform == "darwin":
        # Terminals on macOS start login shells, which read only the first of these that exists.
        return next(filter(Path.exists, _login_files()), home / ".bash_profile")
    return home / ".bashrc"


def _login_files() -> list[Path]:
    return [Path.home() / name for name in (".bash_profile", ".bash_login", ".profile")]


def is_defined(shell: str) -> bool:
    return _ANY_DEFINITION.search(read(startup_file(shell))) is not None


def plan_adding(shell: str) -> Plan:
    path = startup_file(shell)

    def apply() -> None:
        content = read(path)
        gap = b"\n" if content and not content.endswith(b"\n") else b""
        rewrite(path, content + gap + f"{ALIAS}{_MARK}\n".encode())

    if not is_defined(shell):
        description = f"add to {path}: {ALIAS}\n    {WHY}"
        yield Change(description, apply, f"For channels, add this line:\n{ALIAS}")


def plan_removing(shell: str | None) -> Plan:
    def apply(path: Path) -> None:
        rewrite(path, _OUR_LINE.sub(b"", read(path)))

    paths = {path for each in ([shell] if shell else SHELLS) for path in _possible_files(each)}
    for path in sorted(paths):
        if _OUR_LINE.search(read(path)):
            description = f"remove the crooms alias from {path}"
            yield Change(description, partial(apply, path), "Delete its line `alias crooms=`.")


def _possible_files(shell: str) -> list[Path]:
    """Return every file that may once have been the start-up file."""
    others = _login_files() if shell == "bash" else []
    return [startup_file(shell), Path.home() / f".{shell}rc", *others]
