"""Telling a step that read `data/*.csv` from one that named its files."""

import os
from collections.abc import Collection, Iterator
from functools import cache

from ...ledger.present import swept_files
from ...ledger.project import Project
from ...verify.claims.steps import Sweep
from ...verify.names import is_outside, parents
from .touches import Touches

_MOST = 1000


def find_sweeps(
    project: Project, touches: Touches, read: Collection[str], began_ns: int
) -> list[Sweep]:
    """Each folder that was listed, and whose files of one ending were then all read."""
    name = project.name_exactly
    # Interpreters and tools list these for their own ends.
    routine = {".", *(_holder(path) for path in read if path.endswith(".py"))}
    listed = set(map(name, touches.globbed)) | (set(map(name, touches.listed)) - routine)
    if not listed:
        return []
    written = set(map(name, touches.written))

    @cache
    def was_read_whole(sweep: Sweep) -> bool:
        files = swept_files(project, sweep)
        # One folder or one ending is no sign that the step takes any.
        if sweep.deep and len(set(map(_holder, files))) < 2:
            return False
        if sweep.suffix is None and len(set(map(_ending, files))) < 2:
            return False
        # What appeared while the step ran is new to it, unless it is the step's own.
        return all(p in read or (at > began_ns and p not in written) for p, at in files.items())

    kinds = {(_holder(path), _ending(path)) for path in read if not is_outside(path)}
    widest = (next(filter(was_read_whole, _candidates(*kind, listed)), None) for kind in kinds)
    return sorted(set(filter(None, widest)), key=repr)[:_MOST]


def _holder(path: str) -> str:
    return path.rpartition("/")[0] or "."


def _ending(path: str) -> str:
    return os.path.splitext(path)[1]


def _candidates(folder: str, suffix: str, listed: set[str]) -> Iterator[Sweep]:
    """The widest first. `samples/*/counts.csv` lists only `samples`."""
    if suffix != ".py":
        for above in reversed([folder, *parents(folder)]):
            if above in listed and above != ".":
                yield Sweep(above, suffix, deep=True)
        if folder in listed:
            yield from (Sweep(folder, None), Sweep(folder, suffix))
