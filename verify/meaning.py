"""Digests by meaning: every spelling of the same JSON, TOML or YAML has one canonical form.

A value here is a dict, list, str, bool or None, or a number held as `Raw` canonical text, so
that no digit is rounded away and `1` never equals `true`. docs/baseline-format.md has the rules.
"""

import json
import re
from datetime import date, datetime, time
from typing import Any, Literal, cast

from blake3 import blake3
from msgspec import Raw
from msgspec.json import Encoder

from .errors import BadInput
from .userfiles import load_toml

Format = Literal["json", "toml", "yaml"]

LARGEST = 64 << 20
"""No larger file is parsed, kept or compared."""
SPECIAL = "\0"
"""Starts each key that stands for something that JSON cannot hold."""

_DEEPEST = 200
_SQUARE, _UNMARKED = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'"[]{}'))
_SUFFIXES: dict[str, Format] = {"json": "json", "toml": "toml", "yaml": "yaml", "yml": "yaml"}
_DECIMAL = re.compile(r"([-+]?)([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]+))?")
_PLAIN = re.compile(r"-?(?:[1-9][0-9]{0,20}(?:\.[0-9]*[1-9])?|0\.(?!0{6})[0-9]*[1-9])").fullmatch

canonical = Encoder(order="sorted").encode


def format_of(path: str) -> Format | None:
    _, dot, suffix = path.rpartition(".")
    return _SUFFIXES.get(suffix.lower()) if dot else None


def number(text: str) -> Raw:
    """The exact decimal in `text`, laid out as ECMAScript lays out its numbers."""
    if _PLAIN(text):
        return Raw(text.encode())
    if (match := _DECIMAL.fullmatch(text)) is None:
        infinity = b"-Infinity" if text[0] == "-" else b"Infinity"
        return Raw(b"NaN" if "nan" in text.lower() else infinity)
    sign, whole, fraction, exponent = match.groups()
    digits = (whole + fraction).lstrip("0")
    point = len(digits) - len(fraction) + int(exponent or 0)
    if not (digits := digits.rstrip("0")):
        return Raw(b"0")
    if not -6 < point <= 21:
        text = f"{digits[0]}.{digits[1:]}".rstrip(".") + f"e{point - 1:+}"
    elif point <= 0:
        text = "0." + "0" * -point + digits
    else:
        text = f"{digits[:point].ljust(point, '0')}.{digits[point:]}".rstrip(".")
    return Raw((sign.strip("+") + text).encode())


def key_for(value: Any) -> str:
    """A TOML or YAML key as text. No two different keys get the same."""
    if isinstance(value, str) and not value.startswith(SPECIAL):
        return value
    return SPECIAL + canonical(value).decode()


def canonical_form(data: bytes, kind: Format, name: str) -> bytes:
    """The bytes that a digest by meaning is taken of. Raises `BadInput`."""
    try:
        text = data.decode(json.detect_encoding(data))
        if kind == "yaml":
            from .meaning_yaml import read_yaml_meaning

            return canonical(read_yaml_meaning(text, name))
        return _shallow(canonical(_read_toml(text, name) if kind == "toml" else _read_json(text)))
    except UnicodeDecodeError as error:
        message = f"{name} is not Unicode text (byte {error.start}). Save it as UTF-8."
        raise BadInput("not-utf8", message) from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise BadInput("bad-file", f"{name} is not valid {kind.upper()}: {cause}") from None


def _shallow(form: bytes) -> bytes:
    """Without a limit of our own, one Python would pin what another cannot read."""
    marks = form.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE, _UNMARKED)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(_DEEPEST):
        if not (brackets := brackets.replace(b"[]", b"")):
            return form
    raise ValueError(f"it is nested more than {_DEEPEST} deep")


def digest_form(form: bytes, kind: str) -> str:
    return f"{kind}1:{blake3(form).hexdigest()}"


def read_form(form: bytes) -> Any:
    """The value that a canonical form stands for. Raises `BadInput` on any other bytes."""
    try:
        if canonical(value := _read_json(form.decode())) == form:
            return value
    except (ValueError, RecursionError):
        pass
    raise BadInput("bad-file", "a digest by meaning names content that is not in canonical form")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        repeated = next(key for key, _ in pairs if found.pop(key, found) is found)
        raise ValueError(f"the key {repeated[:80]!r} is repeated")
    return found


_read_json = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=number, parse_int=number, parse_constant=number
).decode


def _read_toml(text: str, name: str) -> Any:
    # tomllib drops the digits past a microsecond, which would hide a change to them.
    too_fine = set(re.findall(r"(\d\d:\d\d:\d\d\.\d{6})0*[1-9]", text))

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {key_for(k): convert(v) for k, v in cast("dict[str, Any]", value).items()}
        if isinstance(value, list):
            return [convert(item) for item in cast("list[Any]", value)]
        if isinstance(value, datetime | time) and f"{value:%H:%M:%S.%f}" in too_fine:
            raise ValueError(f"the time {value} has digits past a microsecond")
        if isinstance(value, date | time):
            return {SPECIAL + "time": value.isoformat()}
        return number(str(value)) if type(value) is int else value

    return convert(load_toml(text, name, lambda text: number(text.replace("_", ""))))
