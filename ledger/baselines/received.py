"""What failed comparisons received, set aside until someone pins it with a version and a reason."""

import os
import shutil
from collections.abc import Sequence

from blake3 import blake3
from msgspec import Struct

from ...verify import values
from ...verify.claims.baselines.events import FOLDER, is_path
from ...verify.errors import BadInput, Refusal
from ..files import replacing, write_file
from .checkout import Checkout
from .contents import Folder, Link, on_disk
from .recording import Target

RECEIVED = f"{FOLDER}/received"


class _About(Struct):
    name: str
    path: str
    heads: list[str]
    """What it was compared with. Once the baseline has moved on, it is out of date."""


def _place(checkout: Checkout, name: str, *parts: str) -> str:
    return checkout.own_place("/".join([RECEIVED, blake3(name.encode()).hexdigest(8), *parts]))


def discard(checkout: Checkout, name: str) -> None:
    shutil.rmtree(_place(checkout, name), ignore_errors=True)


def set_aside(checkout: Checkout, name: str, path: str, heads: list[str], got: bytes | str) -> None:
    """`got` is the content, or where it lies."""
    discard(checkout, name)
    os.makedirs(_place(checkout, name), exist_ok=True)
    write_file(checkout.own_place(f"{RECEIVED}/.gitignore"), b"*\n")
    if isinstance(got, bytes):
        write_file(_place(checkout, name, "content"), got)
    else:
        _copy(got, _place(checkout, name, "content"))
    write_file(_place(checkout, name, "about"), values.encode(_About(name, path, heads)))


def waiting(checkout: Checkout, name: str | None = None) -> list[Target]:
    folder, found = checkout.own_place(RECEIVED), list[Target]()
    for key in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if callable(file := on_disk(os.path.join(folder, key, "about"))):
            try:
                about = values.decode(data if isinstance(data := file(), bytes) else b"", _About)
            except BadInput:
                message = f"{RECEIVED}/{key} is damaged. Delete it, and run the tests again."
                raise BadInput("bad-file", message) from None
            if name in (None, about.name) and is_path(about.path):
                history = checkout.history(about.name)
                if about.heads == ([head.id for head in history.heads] if history else []):
                    source = _place(checkout, about.name, "content")
                    found.append(Target(about.name, about.path, source))
    if not found:
        message = f"no test has received anything new{f' for {name}' if name else ''}"
        raise BadInput("nothing-received", f"{message}. Run the tests first.")
    return sorted(found, key=lambda target: target.name)


def put_in_place(checkout: Checkout, targets: Sequence[Target]) -> None:
    """Copy what was received over the pinned paths, unless that would lose unrecorded work."""
    for target in targets:
        if (present := on_disk(checkout.place(target.path))) in (None, {}):
            continue
        history = checkout.history(target.name)
        heads = [head.entry for head in history.heads] if history else []
        if not any(h.digest == checkout.digest(target.path, h.mode) for h in heads if h.digest):
            received = on_disk(target.source or "")
            mode = "folder-bytes" if isinstance(present, Folder) else "bytes"
            sides = {
                checkout.contents.digest(c, mode, target.path) for c in (present, received) if c
            }
            if len(sides) > 1:
                message = f"{target.path} holds work that no entry records, and would be lost."
                raise Refusal("would-overwrite", f"{message} Restore it or move it away first.")
    for target in targets:
        _copy(target.source or "", os.path.realpath(checkout.place(target.path)))


def _copy(source: str, target: str) -> None:
    """Make `target` hold what `source` does, leaving alone what a digest ignores."""
    new, old = on_disk(source), on_disk(target)
    if not isinstance(new, Folder):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(source, "rb") as reading, replacing(target) as writing:
            shutil.copyfileobj(reading, writing)
        return
    for path, item in old.items() if isinstance(old, Folder) else ():
        if isinstance(item, Link) or not callable(new.get(path)):
            os.unlink(os.path.join(target, path))
    for path, item in new.items():
        place = os.path.join(target, path)
        if os.path.isdir(place):
            shutil.rmtree(place)
        if isinstance(item, Link):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            os.symlink(item.target, place)
        else:
            _copy(os.path.join(source, path), place)
