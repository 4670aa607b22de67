"""Whether each pinned file is what its baseline says, and what differs if not."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from ...verify.claims.baselines.diffs import Read, derive
from ...verify.claims.baselines.events import Entry
from ...verify.claims.baselines.history import History, open_history
from ...verify.digests import digest_of, stored_as
from ...verify.errors import BadInput, Problem
from ...verify.meaning_diff import Diff, Difference, bounded, read_listing
from ..secrets import credential_files
from .checkout import HISTORIES, Checkout, set_line

_WORTH_FORKING = 1 << 19


class State(Struct):
    name: str
    state: Literal["matches", "changed", "missing", "unreadable", "retired", "broken"]
    path: str | None = None
    version: str | None = None
    digest: str | None = None
    found: str | None = None
    diff: Diff | None = None
    fix: str | None = None
    problems: list[Problem] = []


class Check(Struct):
    ok: bool
    baselines: list[State]
    problems: list[Problem]


NO_BASELINES = Problem(
    "O1", "no-baselines", HISTORIES, "there is no baseline, so nothing was checked. Start with: "
    'stepseal baseline set NAME PATH --version 1 --reason "..."',
)  # fmt: skip


def check(checkout: Checkout, names: Sequence[str] = ()) -> Check:
    if names:
        states = [state_of(checkout, history) for history in checkout.histories(names).values()]
    else:
        states = _all_states(checkout.root, list(checkout.files().items()))
    problems = [problem for state in states for problem in state.problems]
    problems += [] if states else [NO_BASELINES]
    return Check(not problems, states, problems)


def _all_states(root: str, files: list[tuple[str, bytes]]) -> list[State]:
    def work(share: list[tuple[str, bytes]]) -> list[State]:
        with Checkout(root) as own:  # No two processes may share git's pipes or the ledger.
            return [state_of(own, open_history(*file)) for file in share]

    if sum(len(data) for _, data in files) < _WORTH_FORKING:
        return work(files)
    from .forking import map_forked, spare_cores

    count = 1 + spare_cores()
    shares = map_forked(work, [files[at::count] for at in range(count)])
    return [shares[at % count][at // count] for at in range(len(files))]


def state_of(checkout: Checkout, history: History, *commits: str) -> State:
    name = history.name
    if history.problems:
        return State(name, "broken", problems=history.problems)
    head = history.heads[-1].entry
    state = State(name, "retired", head.path, head.version, head.digest, problems=history.faults())
    if state.problems:
        state.state = "broken"
    elif head.digest is not None:
        _compare(checkout, head, state, commits)
    if state.state in ("broken", "changed"):
        state.fix = set_line(name, checkout.shown(head.path), history)
    return state


def _compare(checkout: Checkout, head: Entry, state: State, commits: Sequence[str]) -> None:
    try:
        state.found = checkout.digest(head.path, head.mode)
    except (BadInput, OSError) as error:
        state.state, message = "unreadable", str(error)
    else:
        if state.found == head.digest:
            state.state = "matches"
            return
        if state.found is None:
            state.state = "missing"
            message = f"{head.path} is gone. Restore it, set its new path, or retire the baseline"
        else:
            state.state = "changed"
            state.diff = diff_from(checkout, head, head.path, state.found, *commits)
            message = f"{head.path} differs from version {head.version}, and no entry says why"
            if head.mode == "bytes" and _only_line_ends(checkout, head, state.found):
                message += ". Only line ends differ: mark the file -text in .gitattributes"
    state.problems = [Problem("O3", f"file-{state.state}", state.name, message)]


def _only_line_ends(checkout: Checkout, head: Entry, found: str) -> bool:
    unix = (checkout.read(found) or b"").replace(b"\r\n", b"\n")
    return bool(unix) and head.digest in (digest_of(unix), digest_of(unix.replace(b"\n", b"\r\n")))


def diff_from(checkout: Checkout, old: Entry, path: str, digest: str, *commits: str) -> Diff | None:
    found = changes_from(checkout, old, path, digest, *commits)
    return None if found is None else bounded(found)


def changes_from(
    checkout: Checkout, old: Entry, path: str, digest: str, *commits: str
) -> Iterator[Difference] | None:
    """From an entry's content to another, looking into a folder's files. None if not at hand."""
    if credential_files([os.path.realpath(os.path.join(checkout.root, path))]):
        return None
    checkout.fetch([old], *commits)
    found = derive(path, old.digest, digest, checkout.read) if old.digest else None
    if found is not None and old.digest and old.digest[:6] == digest[:6] == "folder":
        return _inside(found, old.digest, digest, checkout.read)
    return found


def _inside(files: Iterable[Difference], old: str, new: str, read: Read) -> Iterator[Difference]:
    before, after = (read_listing(read(stored_as(digest)) or b"{}") for digest in (old, new))
    for file in files:
        name, inner = file.where, list[Difference]()
        are_files = all(side and not side.startswith("link:") for side in (file.old, file.new))
        if are_files and not credential_files([name]):
            with suppress(BadInput):
                inner += derive(name, before[name], after[name], read) or ()
        yield from [Difference(f"{name}: {d.where}", d.old, d.new) for d in inner] or [file]
