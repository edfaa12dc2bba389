"""A limit on how deeply a settings file may nest, to prevent stack overflows."""

from collections.abc import Callable, ValuesView
from typing import TypeVar

T = TypeVar("T")

MAX_DEPTH = 100
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def parse_shallow(parse: Callable[[str], T], text: str) -> T:
    """Parse JSON or TOML with `parse`, and raise `ValueError` if it is nested too deeply.

    Catching the parser's `RecursionError` is not enough: TOML's dotted keys nest without one, and
    the result then overflows the stack when it is compared or printed.
    """
    try:
        data = parse(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    level: list[object] = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = (each.values() if isinstance(each, dict) else each for each in level)
        level = [
            item for each in containers if isinstance(each, list | ValuesView) for item in each
        ]
    if level:
        raise ValueError(_TOO_DEEP)
    return data
