"""Attached content that a derivation reads whole, and how JSON values are compared."""

import hashlib
import json
from typing import Any, cast

from ..errors import BadInput
from ..evidence import Evidence

DOCUMENT_BYTES = 16 << 20


def bounded(data: bytes, what: str) -> bytes:
    """Writers keep to this limit too, so that what they store can be read."""
    if len(data) > DOCUMENT_BYTES:
        raise BadInput("too-large", f"{what} is over the limit of {DOCUMENT_BYTES >> 20} MiB")
    return data


def required(evidence: Evidence, digest: str, what: str) -> bytes:
    """Content that a derivation rests on. Its absence is never a pass."""
    if (data := evidence.read(digest)) is None:
        raise BadInput("content-absent", f"{what} is not at hand, so nothing follows from it")
    return bounded(data, what)


def same(one: Any, other: Any) -> bool:
    """JSON equality: 1 is 1.0, and neither is true."""
    if isinstance(one, list) and isinstance(other, list):
        these, those = cast("list[Any]", one), cast("list[Any]", other)
        return len(these) == len(those) and all(map(same, these, those))
    if isinstance(one, dict) and isinstance(other, dict):
        left, right = cast("dict[Any, Any]", one), cast("dict[Any, Any]", other)
        return left.keys() == right.keys() and all(same(left[k], right[k]) for k in left)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def canonical_sha256(value: object) -> str:
    """Of `value` as sorted-key, compact UTF-8 JSON."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()
