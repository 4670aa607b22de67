"""Discovery without strace: what Python's audit hook reported, and what changed in the project."""

import os
import stat
from collections.abc import Mapping

from ...ledger.walk import walk
from ...verify.names import native
from ..environment import language_of
from .hook import stepseal_hook
from .scope import Scope
from .touches import TALKED, Touches


def hook_variables(log: str, env: Mapping[str, str]) -> dict[str, str]:
    """What makes Python children report to `log`."""
    folders = [os.path.dirname(stepseal_hook.__file__), env.get("PYTHONPATH")]
    return {stepseal_hook.VARIABLE: log, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def read_reports(data: bytes, owner: str = "", *, alone: bool = True) -> tuple[Touches, set[int]]:
    """What `owner` did, and the Python processes that reported.

    A report with no owner, from a thread or child, is surely this step's only if it ran `alone`.
    """
    touches, pythons = Touches("hooked"), set[int]()
    fields = iter(os.fsdecode(data).split("\0"))
    for owners, pid, action, first, second in zip(*[fields] * 5, strict=False):
        if owners and owner not in owners:
            continue
        if not owners and not alone and action != "list":
            touches.gap("a thread or child could not be told from those of another step")
            touches.doubtful.add(second if action == "move" else first)
        if action == "open":
            fresh = second == "fresh"
            touches.opens(first, reading=second[:1] == "r", writing=second != "r", fresh=fresh)
        elif action == "move":
            touches.moves(first, second)
        elif action == "remove":
            touches.removes(first)
        elif action == "mkdir":
            touches.makes_folder(first)
        elif action == "chmod":
            touches.relabelled.add(first)
        elif action == "list":
            touches.listed.add(first)
        elif action == "python":
            pythons.add(int(pid))
            touches.programs[first] = None
        elif action == "reader":
            touches.gap(unseen_reader(first))
        elif action == "connect":
            touches.gap(TALKED)
        elif language_of(name := os.path.basename(first)) != "python":
            touches.gap(f"it ran {name}, whose files were not observed")
    return touches, pythons


def unseen_reader(library: str) -> str:
    return f"it loaded {library}, whose files were not observed"


def survey(scope: Scope) -> dict[str, tuple[int, int]]:
    """The stamp and the time of last change of each file in the project."""
    root = scope.project.root
    return {
        os.path.join(root, native(path)): (stamp, changed)
        for path, mode, _, stamp, changed in walk(root, scope.skips, lenient=True)
        if stat.S_ISREG(mode)
    }


def changed_since(before: Mapping[str, tuple[int, int]], scope: Scope) -> set[str]:
    return {path for path, state in survey(scope).items() if before.get(path) != state}
