"""Telling a step that read `data/*.csv` from one that named its files."""

import os
from collections.abc import Collection, Iterator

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
    written = set(map(name, touches.written)) if listed else set[str]()

    def was_read_whole(sweep: Sweep) -> bool:
        files = swept_files(project, sweep).items()
        # What appeared while the step ran is new to it, unless it is the step's own.
        return all(p in read or (at > began_ns and p not in written) for p, at in files)

    kinds = {(_holder(path), os.path.splitext(path)[1]) for path in read if not is_outside(path)}
    judged: dict[Sweep, bool] = {}
    found: set[Sweep] = set()
    for folder, suffix in kinds:
        for sweep in _candidates(folder, suffix, listed):
            if sweep not in judged:
                judged[sweep] = was_read_whole(sweep)
            if judged[sweep]:
                found.add(sweep)
                break
    return sorted(found)[:_MOST]


def _holder(path: str) -> str:
    return path.rpartition("/")[0] or "."


def _candidates(folder: str, suffix: str, listed: set[str]) -> Iterator[Sweep]:
    """The widest first."""
    if folder in listed and suffix != ".py":
        top = folder
        for above in [*parents(folder), "."]:
            if above not in listed:
                break
            top = above
        if top != folder:
            yield Sweep(top, suffix, deep=True)
        yield Sweep(folder, suffix)
