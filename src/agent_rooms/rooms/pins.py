"""Each room's pin: a permanent note from the user, stored apart from the messages."""

import os
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.text import check_text
from agent_rooms.messages.names import is_room
from agent_rooms.store.base import Base, make_folder, names_in, read_value, to_json

MAX_PIN = 2_000


@frozen
class Pin:
    text: str
    at: int


def _path(base: Base, room: str) -> Path:
    return base.pins / f"{room}.json"


def rooms(base: Base) -> list[str]:
    if not os.access(base.pins, os.F_OK):  # A fast path: this runs on every push.
        return []
    return sorted(filter(is_room, (name.removesuffix(".json") for name in names_in(base.pins))))


def load(base: Base, room: str) -> Pin | None:
    """Return None if there is no pin, and raise `UserError` if it is damaged."""
    return read_value(Pin, _path(base, room))


def read(base: Base, room: str) -> Pin | None:
    try:
        return load(base, room)
    except UserError as error:
        base.report_damage(_path(base, room), str(error))
        return None


def write(base: Base, room: str, text: str) -> None:
    if len(text := text.strip()) > MAX_PIN:
        raise UserError(
            f"Not pinned: the text has {len(text):,} characters, and a pin has at most "
            f"{MAX_PIN:,}. Put it in a file, and pin the path."
        )
    base.replace(_path(base, room), to_json(Pin(check_text(text), now())))


def remove(base: Base, room: str) -> None:
    base.delete(_path(base, room))


def archive(base: Base, room: str) -> None:
    if pin := read(base, room):
        make_folder(base.archive / room)
        with suppress(FileNotFoundError):
            os.rename(_path(base, room), base.archive / room / f"pin-{pin.at}.json")
