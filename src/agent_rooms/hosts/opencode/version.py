"""Distinguishes OpenCode 1 from 2. Both use the command `opencode`."""

import re
from contextlib import suppress

from agent_rooms.common.errors import UserError
from agent_rooms.common.programs import run


def is_version_2(version: str) -> bool:
    """Accepts forms such as `1.19.5` and `opencode v2.2.5`."""
    found = re.fullmatch(r"(?:opencode v)?(\d{1,9})\.\d+\.\S+", version.strip())
    return found is not None and int(found[1]) >= 2


def version_2_is_on_path() -> bool:
    with suppress(UserError, OSError):
        return is_version_2(run("opencode", "--version"))
    return False
