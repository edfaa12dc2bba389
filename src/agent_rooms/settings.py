"""The environment and `config.toml`, read once into one frozen value."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from agent_rooms.core.badge import Notify
from agent_rooms.core.convert import load_typed
from agent_rooms.core.errors import Refusal
from agent_rooms.core.names import did_you_mean, near

Delivery = Literal["auto", "channel", "inbox", "pull"]


@attrs.frozen
class Settings:
    rate_limit: int = 10
    max_thread_depth: int = 15
    stop_thread_depth: int = 50
    notify: Notify = "all"
    delivery: Delivery = "auto"


def base_folder(environ: Mapping[str, str]) -> Path:
    typed = environ.get("AGENT_ROOMS_DIR", "").strip() or "~/.agent-rooms"
    return Path(os.path.expanduser(typed)).absolute()


def load_settings(environ: Mapping[str, str]) -> Settings:
    path = base_folder(environ) / "config.toml"
    given = {key: (value, str(path)) for key, value in _read_config(path).items()}
    for key in attrs.fields_dict(Settings):
        variable = f"AGENT_ROOMS_{key.upper()}"
        if environ.get(variable, "").strip():
            given[key] = (environ[variable], variable)
    return Settings(**{key: _checked(key, *source) for key, source in given.items()})


def _checked(key: str, value: object, where: str) -> Any:
    keys = attrs.fields_dict(Settings)
    if key not in keys:
        hint = did_you_mean(near(key, keys)[:1]) or f" The settings are {', '.join(keys)}."
        raise Refusal(f"{where}: there is no setting {key!r}.{hint}")
    try:
        checked = getattr(load_typed(Settings, {key: value}), key)
    except Refusal as refusal:
        raise Refusal(f"{where}: {refusal}.") from None
    if isinstance(checked, int) and checked < 0:
        raise Refusal(f"{where}: {key} must be 0 or more, not {checked}.")
    return checked


def _read_config(path: Path) -> dict[str, object]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f'{path}: {error}. Lines look like: notify = "mentions"') from None
    return {re.sub("[- ]", "_", key.lower()): value for key, value in table.items()}
