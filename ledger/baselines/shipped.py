"""Baselines that ship as package data. Any key may have sealed them."""

import os

from ...verify.claims.baselines.events import Entry
from ...verify.claims.baselines.history import open_history
from ...verify.errors import Refusal
from ..files import PathLike
from .checkout import SUFFIX, require_sound, set_line
from .contents import Contents, on_disk


def require_baseline(history_file: PathLike, content_path: PathLike) -> Entry:
    """The head entry, if every seal holds and the content has its digest. Raises `Refusal`."""
    name, place = os.path.basename(history_file).removesuffix(SUFFIX), os.fspath(content_path)
    if not os.path.isfile(history_file):
        message = f"{place} has no baseline. Pin it with: {set_line(name, place, None)}"
        raise Refusal("no-baseline", message)
    with open(history_file, "rb") as file:
        history = require_sound(open_history(name, file.read()))
    head = history.heads[0].entry
    remedy = f"record the change with: {set_line(name, head.path, history)}"
    for fault in history.faults():
        raise Refusal(fault.code, f"{name}: {fault.message}. Settle it, and {remedy}")
    content = on_disk(place)
    if content is None or Contents(room=0).digest(content, head.mode, place) != head.digest:
        message = f"{place} is not {history.heads[0].label} of the baseline {name}"
        raise Refusal("baseline-differs", f"{message}. Restore it, or {remedy}")
    return head
