"""Items and results as they are recorded: small plain values in full, others by digest."""

import pickle
from importlib import import_module
from typing import Any, cast

from ...ledger.secrets import Redactor
from ...verify import values
from ...verify.digests import digest_of
from ...verify.errors import BadInput

_LARGEST = 64 << 10


def summarise(value: object, redactor: Redactor) -> Any:
    try:
        if type(value) in (int, float, bool, type(None)):
            return values.tag(value)
        # Dask only estimates, from a sample, but spares us the encoding of what is plainly large.
        if import_module("dask.sizeof").sizeof(value) <= _LARGEST:
            if len(values.encode(plain := _masked(values.tag(value), redactor))) <= _LARGEST:
                return plain
    except (BadInput, ValueError, RecursionError):
        pass
    kind = type(value)
    try:
        digest = digest_of(pickle.dumps(value, 5))
    except Exception:  # A class may refuse to be pickled with any error.
        digest = None
    return {"$object": f"{kind.__module__}.{kind.__qualname__}", "pickle": digest}


def _masked(value: Any, redactor: Redactor) -> Any:
    match value:
        case str():
            return redactor.mask(value.encode()).decode(errors="replace")
        case list():
            return [_masked(item, redactor) for item in cast("list[Any]", value)]
        case dict():
            pairs = cast("dict[str, Any]", value).items()
            return {_masked(key, redactor): _masked(item, redactor) for key, item in pairs}
        case _:
            return value
