"""Settings, from the environment and `config.toml`, and the folders that hold the data."""

import os
import re
import shlex
import tomllib
import unicodedata
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from agent_rooms.common.convert import load_typed
from agent_rooms.common.errors import UserError
from agent_rooms.common.git import repository
from agent_rooms.common.nesting import parse_shallow
from agent_rooms.common.times import END_OF_TIME, parse_span
from agent_rooms.messages.names import RESERVED, did_you_mean, near, parse_name
from agent_rooms.session.agent_record import Notify
from agent_rooms.store.base import log_damage, read_cached

DeliverySetting = Literal["auto", "channel", "inbox", "pull"]

DEFAULT_SPACE = "default"
SPACE_KEY = "agent-rooms.space"


@attrs.frozen
class Settings:
    rate_limit: int = 10
    max_thread_depth: int = 15
    stop_thread_depth: int = 50
    notify: Notify = "all"
    delivery: DeliverySetting = "auto"
    alert_command: tuple[str, ...] = ()
    # A span, or 0 for never.
    hung_after: str = "30m"


def top_folder(environ: Mapping[str, str]) -> Path:
    """Return `AGENT_ROOMS_DIR`: the default space, which also holds settings and other spaces."""
    typed = _typed_folder(environ)
    return typed if typed.is_absolute() else Path(_working_folder(), typed)


def base_folder(environ: Mapping[str, str]) -> Path:
    """Return the folder that holds the rooms and the agents of the current space."""
    top, name = top_folder(environ), space(environ)
    return top if name == DEFAULT_SPACE else top / "spaces" / name


def project_folder(environ: Mapping[str, str]) -> str:
    return environ.get("CLAUDE_PROJECT_DIR") or _working_folder()


def space(environ: Mapping[str, str]) -> str:
    """Return the current space's name: from the environment, else from git, else the default."""
    where, typed = "AGENT_ROOMS_SPACE", environ.get("AGENT_ROOMS_SPACE", "").strip()
    if not typed and (found := repository(project_folder(environ))):
        where, typed = f"{SPACE_KEY} in {found.config}", found.setting(SPACE_KEY)
    try:
        return parse_space(typed or DEFAULT_SPACE)
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def parse_space(typed: str) -> str:
    return parse_name(typed, allow=RESERVED)


def spaces(environ: Mapping[str, str]) -> dict[str, Path]:
    """Map each space's name to its base folder, with the default space first."""
    top = top_folder(environ)
    others = sorted(top.glob("spaces/*/"))
    named = {folder.name: folder for folder in others if folder.name != DEFAULT_SPACE}
    return {DEFAULT_SPACE: top} | named


def relative_folder_warning(environ: Mapping[str, str]) -> str | None:
    if _typed_folder(environ).is_absolute():
        return None
    return (
        f"AGENT_ROOMS_DIR is relative, so only sessions started in {_working_folder()} "
        "share these rooms. Set it to an absolute path."
    )


def _typed_folder(environ: Mapping[str, str]) -> Path:
    """Expand `~` and `${HOME}`, since no shell reads a host's configuration."""
    typed = environ.get("AGENT_ROOMS_DIR", "").strip() or "~/.agent-rooms"
    return Path(os.path.expanduser(os.path.expandvars(typed)))


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UserError("The working folder has been deleted. Go to another one with cd.") from None


def load_settings(environ: Mapping[str, str]) -> Settings:
    return Settings(**{key: _checked(key, *source) for key, source in _given(environ).items()})


def _given(environ: Mapping[str, str]) -> dict[str, tuple[object, str]]:
    """Return each setting as typed, and where. Environment variables override `config.toml`."""
    path = top_folder(environ) / "config.toml"
    given = {key: (value, str(path)) for key, value in read_cached(str(path), _read_config).items()}
    for key in attrs.fields_dict(Settings):
        variable = f"AGENT_ROOMS_{key.upper()}"
        if environ.get(variable, "").strip():
            given[key] = (environ[variable], variable)
    return given


def space_of(base_folder: Path) -> str:
    """Return the name of a base folder's space, or "" for the default one."""
    is_space = base_folder.parent.name == "spaces" and base_folder != top_folder(os.environ)
    return base_folder.name if is_space else ""


def _environment_of(base_folder: Path) -> Mapping[str, str]:
    """A space uses the settings of its top folder."""
    top = base_folder.parents[1] if space_of(base_folder) else base_folder
    return ChainMap({"AGENT_ROOMS_DIR": str(top)}, os.environ)


def settings_of(base_folder: Path) -> Settings:
    return load_settings(_environment_of(base_folder))


def alert_command_of(base_folder: Path) -> tuple[str, ...]:
    return _only(base_folder, "alert_command").alert_command


def hung_after_of(base_folder: Path) -> int:
    return _span_or_never(_only(base_folder, "hung_after").hung_after)


def _only(base_folder: Path, key: str) -> Settings:
    """Load one setting, so that a typo in another cannot turn the alerts off for a night.

    If it is unreadable itself, that is logged and its default applies.
    """
    try:
        source = _given(_environment_of(base_folder)).get(key)
        return Settings(**{key: _checked(key, *source)} if source else {})
    except (UserError, OSError) as error:
        log_damage(f"the setting {key}", str(error))
        return Settings()


def _span_or_never(typed: str) -> int:
    return (0 if typed.strip() == "0" else parse_span(typed)) or END_OF_TIME


def _checked(key: str, value: object, where: str) -> Any:
    """Convert and validate one setting. `where` names its source in errors."""
    keys = attrs.fields_dict(Settings)
    if key not in keys:
        hint = did_you_mean(near(key, keys)[:1]) or f" The settings are {', '.join(keys)}."
        raise UserError(f"{where}: there is no setting {key!r}.{hint}")
    if value == "" and key != "alert_command":
        raise UserError(f"{where}: {key} is empty. Give it a value, or remove its line.")
    try:
        if key == "alert_command" and isinstance(value, str):
            value = shlex.split(value)
        checked = getattr(load_typed(Settings, {key: value}), key)
    except ValueError as error:
        raise UserError(f"{where}: {key} cannot be split into words: {error}.") from None
    except UserError as error:
        raise UserError(f"{where}: {error}.") from None
    if isinstance(checked, int) and checked < 0:
        raise UserError(f"{where}: {key} must be 0 or more, not {checked}.")
    if key == "hung_after":
        try:
            _span_or_never(checked)
        except UserError as error:
            raise UserError(f"{where}: {key}: {error}") from None
    if key == "alert_command" and checked:
        return (os.path.expanduser(checked[0]), *checked[1:])
    return checked


def _read_config(name: str) -> dict[str, object]:
    path = Path(name)
    try:
        table = parse_shallow(tomllib.loads, text := path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        cause = ""
        # Text pasted from a document may contain curly quotes or unusual spaces.
        if pasted := re.search("[\xa0\u2018\u2019\u201c\u201d\u3000]", text):
            cause = f" It contains a {unicodedata.name(pasted[0]).lower()}: type a plain one."
        raise UserError(f'{path}: {error}.{cause} Lines look like: notify = "mentions"') from None
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    spellings: dict[str, str] = {}
    for typed in table:
        if (first := spellings.setdefault(re.sub("[- ]", "_", typed.lower()), typed)) != typed:
            raise UserError(f"{path}: {first} and {typed} are the same setting. Remove one.")
    return {key: table[typed] for key, typed in spellings.items()}
