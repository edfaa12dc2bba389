"""Converting between JSON data and attrs classes, without silent coercion.

`load` is for what programs wrote, and takes exact types only. `load_typed` is for what users
and models typed, and also takes "20" for 20, "false" for false, and null for "omitted".
Both ignore unknown fields, unless the class has a field called `unknown`, which keeps them for
`dump`. A field's `key` metadata is its name in JSON. A `RARE` field is written only when set.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line, well_formed

T = TypeVar("T")
Data = dict[str, Any]
_Hook = Callable[[Any, Any], Any]

RARE = {"rare": True}

_EXPECTED = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _wrong(value: object, expected: str) -> UserError:
    return UserError(f"must be {expected}, not {one_line(repr(value), 40)}")


def _exact(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise _wrong(value, _EXPECTED[kind])
    return well_formed(value) if isinstance(value, str) else value


def _coerce(value: Any, kind: type) -> Any:
    """Convert a scalar that was typed loosely, such as "20", "#20" or "yes", to `kind`."""
    if type(value) not in _EXPECTED:
        raise _wrong(value, _EXPECTED[kind])
    if kind is str:
        return _exact(value if type(value) is bool else str(value), str)
    word = str(value).strip().lower()
    try:
        if kind is bool:
            return _BOOLEANS[word]
        number = float(word.removeprefix("#"))
        if not math.isfinite(number) or kind(number) != number:
            raise ValueError(word)
    except (KeyError, ValueError):
        raise _wrong(value, _EXPECTED[kind]) from None
    return kind(number)


def _choice(value: Any, kind: Any) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in get_args(kind):
        raise _wrong(value, " or ".join(get_args(kind)))
    return word


def _overrides(cls: type) -> Any:
    return {
        f.name: override(rename=f.metadata.get("key"), omit_if_default=f.metadata.get("rare"))
        for f in attrs.fields(cls)
    }


def _reader(cls: type, converter: cattrs.Converter) -> _Hook:
    read: _Hook = make_dict_structure_fn(cls, converter, **_overrides(cls))
    if "unknown" not in attrs.fields_dict(cls):
        return read
    known = {f.metadata.get("key", f.name) for f in attrs.fields(cls)} - {"unknown"}
    return lambda data, kind: read(
        data | {"unknown": {key: data[key] for key in data if key not in known}}, kind
    )


def _writer(cls: type, converter: cattrs.Converter) -> Callable[[Any], Data]:
    if "unknown" not in attrs.fields_dict(cls):
        return make_dict_unstructure_fn(cls, converter, **_overrides(cls))
    overrides = _overrides(cls) | {"unknown": override(omit=True)}
    write: Callable[[Any], Data] = make_dict_unstructure_fn(cls, converter, **overrides)
    return lambda value: write(value) | value.unknown


def _converter(scalar: _Hook) -> cattrs.Converter:
    """Make a converter that checks the shape of containers, and gives scalars to `scalar`."""
    converter = cattrs.Converter()

    def shaped(shape: type, expected: str, hook: _Hook) -> _Hook:
        def check(value: Any, kind: Any) -> Any:
            if not isinstance(value, shape):
                raise _wrong(value, expected)
            return hook(value, kind)

        return check

    def items(value: Any, kind: Any) -> tuple[Any, ...]:
        return tuple(converter.structure(item, get_args(kind)[0]) for item in value)

    def entries(value: Any, kind: Any) -> Data:
        return {well_formed(k): converter.structure(v, get_args(kind)[1]) for k, v in value.items()}

    for kind in _EXPECTED:
        converter.register_structure_hook(kind, scalar)
    for origin, hook in (
        (Literal, _choice),
        (tuple, shaped(list, "a list", items)),
        (dict, shaped(dict, "an object", entries)),
    ):
        converter.register_structure_hook_func(_is_generic(origin), hook)
    converter.register_structure_hook_factory(
        attrs.has, lambda cls: shaped(dict, "an object", _reader(cls, converter))
    )
    converter.register_unstructure_hook_factory(attrs.has, lambda cls: _writer(cls, converter))
    return converter


def _is_generic(origin: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is origin


_STRICT = _converter(_exact)
_LENIENT = _converter(_coerce)


def _structure(converter: cattrs.Converter, cls: type[T], data: object) -> T:
    """Build a `cls`, or raise a one-line `UserError` that names every invalid field."""

    def reason(error: BaseException, _: object) -> str:
        return "is missing" if isinstance(error, KeyError) else str(error)

    try:
        return converter.structure(data, cls)
    except cattrs.BaseValidationError as error:
        faults = [fault.rpartition(" @ ") for fault in cattrs.transform_error(error, "", reason)]
        raise UserError(
            "; ".join(f"{path.lstrip('.')} {why}".strip() for why, _, path in faults)
        ) from None


def load(cls: type[T], data: object) -> T:
    return _structure(_STRICT, cls, data)


def load_typed(cls: type[T], data: Mapping[str, Any]) -> T:
    """A null counts as omitted, and so does an empty string in an optional field."""
    required = {f.name for f in attrs.fields(cls) if f.default is attrs.NOTHING}  # type: ignore[arg-type]
    given = {k: v for k, v in data.items() if v is not None and (v != "" or k in required)}
    return _structure(_LENIENT, cls, given)


def dump(value: object) -> Data:
    data: Data = _STRICT.unstructure(value)
    return data
