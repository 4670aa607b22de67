"""From what a step touched to the names of its inputs and outputs."""

import os
import stat
from collections.abc import Collection

from msgspec import Struct

from ...ledger.project import Project
from ...verify.claims.steps import KnownBy, Sweep, read_step
from ...verify.names import parents
from .scope import Scope, source_of
from .sweeps import find_sweeps
from .touches import Touches


class Discovered(Struct):
    """By recorded path."""

    read: set[str] = set()
    """Read, and not changed since the step began."""
    lost: set[str] = set()
    """Read, in a version that is no longer there to hash."""
    changed: set[str] = set()
    """Those of `lost` that were read, and then changed."""
    removed: set[str] = set()
    folders: set[str] = set()
    swept: list[Sweep] = []
    outputs: dict[str, KnownBy] = {}
    uncertain: set[str] = set()
    ignored: int = 0


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def discover(touches: Touches, scope: Scope, began_ns: int, stream: str, since: int) -> Discovered:
    """`stream` is the step's id, and `since` the position of its first event."""
    found = Discovered()
    name = scope.project.name_exactly
    scope.add_programs(touches.programs)
    written = set(touches.written)
    doubtful = set(touches.doubtful)
    for path in [path for path in written if os.path.isdir(path)]:  # It was moved there.
        written.update(os.path.join(holder, n) for holder, _, names in os.walk(path) for n in names)
    read = set(map(source_of, touches.read))
    for path in read | touches.extended:
        status = None if scope.is_environment(path) else _status(path)
        if scope.is_environment(path) or (status and not stat.S_ISREG(status.st_mode)):
            continue
        last = status and (status.st_mtime_ns if path in touches.relabelled else status.st_ctime_ns)
        untouched = last is not None and path not in written and last <= began_ns
        if path in touches.extended and not untouched:
            written.add(path)
        if path not in read:
            doubtful.add(path)  # Nothing was read from it, but older bytes may live on in it.
        elif scope.is_ignored(path):
            found.ignored += 1
        elif untouched:
            found.read.add(name(path))
        else:
            found.lost.add(name(path))
            if status and (path in written or status.st_mtime_ns > began_ns):
                found.changed.add(name(path))
    found.swept = find_sweeps(scope.project, touches, found.read, began_ns)
    found.removed = set(map(name, touches.removed))
    found.folders = set(map(name, touches.folders))

    def is_output(path: str) -> bool:
        return (
            not scope.is_environment(path) and not scope.is_ignored(path) and os.path.isfile(path)
        )

    found.outputs = {name(path): "traced" for path in written if is_output(path)}
    found.uncertain = set(map(name, doubtful & written))
    guessed = {name(path) for path in touches.changed - written if is_output(path)}
    if guessed:
        overlapped, claimed = _claims_of_others(scope.project, stream, since)
        guessed = {path for path in guessed if not is_covered(path, claimed)}
        found.outputs.update(dict.fromkeys(guessed, "inferred"))
        found.uncertain |= (
            guessed if overlapped or (touches.basis == "hooked" and not touches.gaps) else set()
        )
    return found


def is_covered(path: str, names: Collection[str]) -> bool:
    """Whether `path` is one of `names`, or lies in one."""
    return path in names or "." in names or any(above in names for above in parents(path))


def _claims_of_others(project: Project, stream: str, since: int) -> tuple[bool, set[str]]:
    """Whether a step that may write anywhere ran beside this one, and what others wrote."""
    overlapped, claimed = False, set[str]()
    rows = project.ledger.db.rows(
        "SELECT stream FROM marks WHERE n > ? "
        "UNION SELECT id FROM streams WHERE state = 'attached'",
        since,
    )
    for (other,) in rows:
        if other != stream and (step := read_step(project.ledger.stream(other))):
            overlapped |= not step.started.promised
            claimed.update(step.started.promised)
            claimed.update(
                o.path for o in step.outputs if o.known_by != "inferred" and not o.untouched
            )
    return overlapped, claimed
