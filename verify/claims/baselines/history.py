"""A history file: its sealed lines, and the graph of entries that they form.

The order of lines and their repetition mean nothing, since git's union merge decides both.
"""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter

from msgspec import Struct

from ...errors import Failed, Problem
from ...events import Event
from ...seals import Commit, open_commit
from .events import Approval, Entry, is_name, is_path

LARGEST_HISTORY = 64 << 20
MOST_LINES = 20_000
_START = re.compile(rb'\{"ledger":"([0-9a-f]{64})","seal":"([A-Za-z0-9+/=]{88})","event":(?=\{)')


class Sealed(Struct, gc=False):
    """An entry, with the event that holds it."""

    event: Event
    entry: Entry

    @property
    def id(self) -> str:
        return self.event.id

    @property
    def label(self) -> str:
        version = self.entry.version
        return f"{f'version {version}' if version else 'the retirement'} ({self.id[:8]})"


class History(Struct):
    """With any problem, nothing in it may be relied on."""

    name: str
    entries: dict[str, Sealed] = {}
    """By id, each after its parents."""
    approvals: dict[str, list[Event]] = {}
    heads: list[Sealed] = []
    problems: list[Problem] = []
    lines: dict[bytes, Event] = {}

    def fail(self, code: str, message: str) -> None:
        self.problems.append(Problem("C7", code, self.name, message))

    def faults(self) -> list[Problem]:
        """Why it has no single head, if it has none."""
        if self.problems or len(self.heads) == 1:
            return self.problems
        heads = " and ".join(head.label for head in self.heads)
        message = f"two branches changed it, so it has several heads: {heads}"
        return [Problem("O3", "two-heads", self.name, message)]


def line_of(commit: Commit) -> bytes:
    start = f'{{"ledger":"{commit.ledger}","seal":"{commit.signature}","event":'
    return start.encode() + commit.lines[0] + b"}"


def commit_of(line: bytes) -> Commit:
    if not (start := _START.match(line)) or not line.endswith(b"}}"):
        raise Failed("I3", "line-malformed", "", "this is not a sealed entry")
    return Commit(start[1].decode(), [line[start.end() : -1]], start[2].decode())


def split_lines(data: bytes) -> dict[bytes, int]:
    """Each distinct line, with its number."""
    # A union merge can leave one side's BOM in the middle of the file.
    lines = (line.removeprefix(BOM_UTF8).strip() for line in data.splitlines())
    numbered = {line: number for number, line in enumerate(lines, 1)}
    numbered.pop(b"", None)
    return numbered


def is_too_long(data: bytes) -> bool:
    return len(data) > LARGEST_HISTORY or max(map(data.count, (b"\n", b"\r"))) > MOST_LINES


def open_history(name: str, data: bytes) -> History:
    """Check every seal and link. Says nothing of who may sign."""
    history = History(name)
    if is_too_long(data):
        history.fail("history-too-long", f"its history is over 64 MiB or {MOST_LINES:,} lines")
        return history
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        history.fail("history-edited", "its history was saved as UTF-16. Save it as UTF-8")
        return history
    for line, number in split_lines(data).items():
        try:
            history.lines[line] = open_commit(commit_of(line), name)[0]
        except Failed as failure:
            cause = failure.problem.message
            if line.startswith((b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")):
                history.fail("conflict-marker", f"delete line {number} and keep both sides' lines")
            else:
                history.fail("history-edited", f"line {number} of its history was edited: {cause}")
    return history if history.problems else link(history, history.lines.values())


def link(history: History, events: Iterable[Event]) -> History:
    """Fill `history` from events whose seals hold."""
    entries: dict[str, Sealed] = {}
    if not is_name(history.name):
        history.fail("bad-name", "a baseline cannot have this name")
    for event in {event.id: event for event in events}.values():
        body = event.body
        if not isinstance(body, Entry | Approval) or event.pos:
            message = f"its history holds a {event.type} event that this release cannot judge"
            history.fail("unknown-event", message)
        elif body.baseline != history.name:
            message = f"its history holds a line that was signed for {body.baseline}"
            history.fail("wrong-baseline", message)
        elif isinstance(body, Entry):
            entries[event.id] = Sealed(event, body)
        else:
            history.approvals.setdefault(body.entry, []).append(event)
    for approved in sorted(history.approvals.keys() - entries.keys()):
        message = f"an approval is for entry {approved[:8]}, which is not in its history"
        history.fail("approval-misplaced", message)
    parents = {parent for sealed in entries.values() for parent in sealed.entry.parents}
    for absent in sorted(parents - entries.keys()):
        history.fail("history-cut", f"entry {absent[:8]} was cut out of its history")
    if not entries and not history.problems:
        history.fail("history-cut", "its history is empty")
    if parents <= entries.keys():
        history.entries = {sealed.id: sealed for sealed in _in_order(entries)}
        history.heads = [sealed for id_, sealed in history.entries.items() if id_ not in parents]
        _check_entries(history)
    return history


def _in_order(entries: dict[str, Sealed]) -> Iterator[Sealed]:
    seen: set[str] = set()
    for id_, sealed in entries.items():
        if not seen.issuperset(sealed.entry.parents):
            # An id is a hash over the parents' ids, so there is no cycle.
            graph = {key: each.entry.parents for key, each in entries.items()}
            return (entries[key] for key in TopologicalSorter(graph).static_order())
        seen.add(id_)
    return iter(entries.values())


def _check_entries(history: History) -> None:
    # Sets of entries, a bit for each.
    bits = {id_: 1 << at for at, id_ in enumerate(history.entries)}
    ancestors: dict[str, int] = {}
    versions: dict[str | None, int] = {}
    for id_, sealed in history.entries.items():
        entry, direct, further = sealed.entry, 0, 0
        for parent in entry.parents:
            direct, further = direct | bits[parent], further | ancestors[parent]
        ancestors[id_], alike = direct | further, versions.get(entry.version, 0)
        versions[entry.version] = alike | bits[id_]
        if entry.version and alike & ancestors[id_]:
            history.fail("version-reused", f"{sealed.label} takes a version that was used before")
        # With an older entry as its first parent, a step back would be shown as no change.
        if direct & further:
            history.fail("false-parents", f"{sealed.label} follows an entry that was not a head")
        first = history.entries[entry.parents[0]].entry if entry.parents else None
        if entry.old != (first and first.digest):
            history.fail("false-old-digest", f"{sealed.label} misstates the digest before it")
        if first and not entry.digest and (entry.path, entry.mode) != (first.path, first.mode):
            history.fail("bad-path", f"{sealed.label} misstates what was pinned before it")
    # An approver sees the sum of several entries. Without the last, the sum is another change.
    for event in (event for events in history.approvals.values() for event in events):
        if isinstance(body := event.body, Approval) and body.head and body.entry in bits:
            if not ancestors.get(body.head, 0) & bits[body.entry]:
                message = (
                    f"approval {event.id[:8]} is for a change that went on to entry "
                    f"{body.head[:8]}. Restore that, or delete the approval and ask again"
                )
                history.fail("approval-misplaced", message)
    for path in {sealed.entry.path for sealed in history.entries.values()}:
        if not is_path(path):
            history.fail("bad-path", f"an entry pins {path}, which no baseline may")
