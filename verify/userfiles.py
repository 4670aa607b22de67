"""Reading the files that people write by hand."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from .errors import BadInput

T = TypeVar("T")

LONGEST = 64 << 20
_KEY_PART = r"""[ \t]*(?:[A-Za-z0-9_-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_DEEP_KEY = rf"(?:\A|[\n\[{{,])(?:{_KEY_PART}\.){{32}}"


def as_text(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(
            "not-utf8", f"{name} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None


def read_bytes(path: str | os.PathLike[str], limit: int = LONGEST) -> bytes:
    """At most one byte past `limit`, so that the caller can refuse a file without holding it."""
    try:
        with open(path, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable", f"cannot read {path}: {error.strerror}") from None


def read_text(path: str | os.PathLike[str]) -> str:
    data = read_bytes(path)
    if len(data) > LONGEST:
        raise BadInput("limit", f"{path} is over the limit of {LONGEST >> 20} MiB")
    return as_text(data, os.fspath(path))


def shaped(value: Any, kind: type[T], name: str) -> T:
    """`value` as `kind`, or an error that names the file and the key."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise BadInput("bad-file", f"{name}: {error}") from None


def load_toml(text: str, name: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    import tomllib

    # tomllib's time and memory grow with the square of a dotted key's length.
    if re.search(_DEEP_KEY, text):
        raise BadInput("bad-file", f"{name} has a dotted name over the limit of 32 parts")
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        raise BadInput("bad-file", f"{name} is not valid TOML: {error}") from None


def parse_toml(text: str, kind: type[T], name: str) -> T:
    return shaped(load_toml(text, name), kind, name)
