"""All that runs on a worker. It loads nothing else of Stepseal: no key, and no store."""

import pickle
import time
import traceback
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

_load: Callable[[bytes], Callable[[Any], Any]] = lru_cache(maxsize=1)(pickle.loads)


def attempt(pickled: bytes, item: Any) -> tuple[str, float, str | None, Any]:
    """The worker's address, the seconds taken, and the traceback or else the result."""
    worker, began = import_module("distributed").get_worker().address, time.perf_counter()
    try:
        value, error = _load(pickled)(item), None
    except (Exception, SystemExit) as raised:  # An exit would take the worker with it.
        frames = raised.__traceback__ and raised.__traceback__.tb_next
        text = "".join(traceback.format_exception(None, raised, frames))
        value, error = None, text.encode(errors="backslashreplace").decode()
    return worker, round(time.perf_counter() - began, 6), error, value
