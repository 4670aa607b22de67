"""JSON that every reader sees alike: no duplicate keys, and tags for what JSON cannot hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec

from .errors import BadInput, Malformed
from .names import native, recordable

T = TypeVar("T")
encode = msgspec.json.encode
_SLICE = 10_000
_DEEPEST = 30
"""With its tags, a value is then under 100 deep, which every JSON reader takes."""


def parse(data: bytes) -> Any:
    """Decode JSON strictly. Raises `Malformed`."""
    try:
        value = msgspec.json.decode(data)
        # A repeated key cannot survive a round trip, so only other spellings need a closer look.
        if encode(value) != data.removesuffix(b"\n"):
            import json

            json.loads(data, object_pairs_hook=_refuse_duplicates)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"not valid JSON: {error}") from None
    return value


def _refuse_duplicates(pairs: list[tuple[str, object]]) -> None:
    seen: set[str] = set()
    for key, _ in pairs:
        if key in seen:
            raise ValueError(f"the key {key!r} is repeated")
        seen.add(key)


def typed(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise Malformed(str(error)) from None


def decode(data: bytes, kind: type[T]) -> T:
    """Strictly decode JSON as `kind`. Raises `Malformed`."""
    try:
        value = msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Malformed(str(error)) from None
    if not _spells(value, data):
        parse(data)
    return value


def _spells(value: object, data: bytes) -> bool:
    """Whether `data` is our own encoding of `value`. A long list is compared part by part."""
    if not isinstance(value, list) or not (items := cast("list[object]", value)):
        return encode(value) == data.removesuffix(b"\n")
    at = 0
    for start in range(0, len(items), _SLICE):
        part = (b"," if start else b"[") + encode(items[start : start + _SLICE])[1:-1]
        if not data.startswith(part, at):
            return False
        at += len(part)
    return data[at : at + 2] == b"]"


def tag(value: object, depth: int = 0) -> Any:
    """`value` as JSON data from which `untag` gives it back unaltered."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"$float": repr(float(value))}
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 1 << 53 else {"$int": str(int(value))}
    if isinstance(value, str):
        return str(value) if recordable(value) == value else {"$text": recordable(value)}
    if (depth := depth + 1) > _DEEPEST:
        raise BadInput("bad-value", f"a value is nested over the limit of {_DEEPEST} deep")
    if isinstance(value, Mapping):
        items = cast("Mapping[object, object]", value).items()
        if all(type(key) is str and key[:1] != "$" and tag(key) == key for key, _ in items):
            return {key: tag(item, depth) for key, item in items}
        return {"$map": [[tag(key, depth), tag(item, depth)] for key, item in items]}
    if isinstance(value, list | tuple):
        return [tag(item, depth) for item in cast("Sequence[object]", value)]
    # NumPy and PyTorch scalars and arrays give their exact values this way.
    if callable(as_plain := getattr(value, "tolist", None)):
        if type(plain := as_plain()) is not type(value):
            return tag(plain, depth - 1)
    raise BadInput(
        "bad-value",
        f"cannot record a {type(value).__name__}: give a number, text, list or dict",
    )


def untag(value: Any) -> Any:
    match value:
        case {"$float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"$int": str(text)}:
            return int(text)
        case {"$text": str(text)}:
            return native(text)
        case {"$map": pairs}:
            return {_hashable(untag(key)): untag(item) for key, item in pairs}
        case dict():
            return {key: untag(item) for key, item in cast("dict[str, Any]", value).items()}
        case list():
            return [untag(item) for item in cast("list[Any]", value)]
        case _:
            return value


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, cast("list[Any]", key))) if isinstance(key, list) else key
