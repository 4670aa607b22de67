"""Reading a corpus from disk, once, so that what is scored is what is recorded."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from msgspec import Struct

from ..ledger.files import PathLike
from ..verify.claims.scores.cases import FILE_BYTES, Corpus, Status, read_corpus, require_size
from ..verify.claims.scores.classes import CLASSES
from ..verify.digests import digest_of
from ..verify.errors import BadInput
from ..verify.listing import Entry
from ..verify.names import is_control_path, is_litter, recordable

_ROOM = os.path.dirname(os.path.abspath(__file__))
SHIPPED = os.path.join(_ROOM, "cases")
HISTORY = os.path.join(os.path.dirname(_ROOM), ".approved", "baselines", "corpus.jsonl")


class Snapshot(Struct):
    """A corpus, with the listing and the content that it was read from."""

    corpus: Corpus
    entries: list[Entry]
    content: dict[str, bytes]
    is_shipped: bool


def load(folder: PathLike | None = None) -> Snapshot:
    """The cases in `folder`, problems and all. The shipped ones must match their baseline."""
    if folder is None:
        from ..ledger.baselines.shipped import require_baseline

        require_baseline(HISTORY, SHIPPED)
    place = SHIPPED if folder is None else os.fspath(folder)
    entries: list[Entry] = []
    content: dict[str, bytes] = {}
    total = 0
    try:
        for path, item in _items(place):
            if item.is_symlink():
                entries.append(Entry(path, kind="link", target=recordable(os.readlink(item))))
            elif item.is_file():
                with open(item, "rb", buffering=0) as file:
                    status = os.fstat(file.fileno())
                    data = file.read(min(status.st_size, FILE_BYTES) + 1)
                total += len(data)
                require_size(item.path, len(data), total)
                content[digest := digest_of(data)] = data
                entries.append(Entry(path, digest, len(data), status.st_mode & 0o100 != 0))
            else:
                entries.append(Entry(path, kind="folder" if item.is_dir() else "special"))
    except OSError as error:
        raise BadInput("unreadable", f"cannot read {error.filename}: {error.strerror}") from None
    entries.sort(key=lambda entry: entry.path)
    return Snapshot(read_corpus(entries, content.get), entries, content, folder is None)


def _items(folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """What lies in the case folders. Other folders are named, and never entered."""
    if os.path.isfile(os.path.join(folder, "case.yaml")):
        raise BadInput("bad-corpus", f"{folder} is one case. Name the folder that holds it.")
    # A corpus may be a repository or a project of its own.
    named = [item for item in _listed(folder) if item.name != ".approved"]
    subfolders = [item for item in named if item.is_dir() and not is_control_path(item.name)]
    cases = {item.name for item in subfolders if os.path.lexists(f"{item.path}/case.yaml")}
    if not cases and os.path.isdir(inner := os.path.join(folder, "cases")):
        raise BadInput("bad-corpus", f"{folder} holds no cases itself. Try: --corpus {inner}")
    waiting = [(recordable(item.name), item) for item in subfolders]
    for path, item in waiting:
        enters = item.is_dir(follow_symlinks=False) and ("/" in path or item.name in cases)
        if enters and (inside := _listed(item.path)):
            waiting += ((f"{path}/{recordable(each.name)}", each) for each in inside)
        else:
            yield path, item


def _listed(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as items:
        return [item for item in items if not is_litter(item.name)]


def statistics(corpus: Corpus) -> dict[str, Any]:
    """A case with labels of several classes counts under each."""
    cases = [case.about for case in corpus.require_sound().cases.values()]
    named = [[label.weakness_class for label in case.expected] for case in cases]
    statuses = Counter(case.status for case in cases)
    return {
        "digest": corpus.digest,
        "cases": len(cases),
        "clean": sum(case.is_negative for case in cases),
        "several_labels": sum(len(names) > 1 for names in named),
        "classes": [
            {
                "class": name,
                "cases": sum(name in names for names in named),
                "labels": sum(names.count(name) for names in named),
            }
            for name in CLASSES
        ],
        "statuses": {status: statuses[status] for status in get_args(Status)},
    }
