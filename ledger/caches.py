"""Tables that make questions quick. `audit` rebuilds them from the events and compares.

`n` orders events: it is `seq` for this ledger's own, and negative for imported ones, so that
one's own record of a file always comes first.
"""

from collections.abc import Iterator, Sequence
from typing import Self

from ..verify.claims.steps import Metric, StepRead, StepStarted, StepWrote, versions
from ..verify.digests import is_folder
from ..verify.events import Event, name_of
from ..verify.evidence import Evidence
from .database import Database

LOWEST_LEVEL = 6
BLOCK = 1 << LOWEST_LEVEL
IMPORTED = -(1 << 50)
FOUND = -(1 << 52)
"""Added to the rank of a step that found a file already there, so it never displaces a writer."""

CACHE_TABLES = """
CREATE TABLE nodes (
    level INTEGER, position INTEGER, hash BLOB NOT NULL, PRIMARY KEY (level, position)
) WITHOUT ROWID;
CREATE TABLE streams (
    n INTEGER PRIMARY KEY, id TEXT NOT NULL, ledger TEXT NOT NULL, kind TEXT NOT NULL,
    name TEXT NOT NULL, time TEXT NOT NULL, state TEXT NOT NULL
);
CREATE INDEX streams_by_id ON streams (id);
CREATE INDEX streams_by_kind ON streams (kind, time);
CREATE INDEX streams_by_name ON streams (name, time);
CREATE INDEX streams_of_exports ON streams (n) WHERE kind = 'bundle';
CREATE INDEX streams_attached ON streams (n) WHERE state = 'attached';
CREATE TABLE marks (
    n INTEGER PRIMARY KEY, id TEXT NOT NULL, ledger TEXT NOT NULL, stream TEXT NOT NULL
);
CREATE INDEX marks_by_id ON marks (id);
CREATE TABLE versions (
    path TEXT, digest TEXT, rank INTEGER NOT NULL, seen INTEGER NOT NULL, top INTEGER NOT NULL,
    PRIMARY KEY (path, digest)
) WITHOUT ROWID;
CREATE INDEX versions_by_digest ON versions (digest, rank);
CREATE INDEX versions_on_top ON versions (path) WHERE top;
CREATE TABLE reads (
    path TEXT, n INTEGER, digest TEXT NOT NULL, PRIMARY KEY (path, n)
) WITHOUT ROWID;
CREATE INDEX reads_by_digest ON reads (digest);
CREATE TABLE links (target TEXT, n INTEGER, PRIMARY KEY (target, n)) WITHOUT ROWID
"""
CACHES = ("nodes", "streams", "marks", "versions", "reads", "links")

_STATEMENTS = _STREAM, _CLOSE, _MARK, _LINK, _READ = (
    "INSERT INTO streams VALUES (?, ?, ?, ?, ?, ?, ?)",
    "UPDATE streams SET state = 'closed' WHERE id = ? AND ledger = ?",
    "INSERT INTO marks VALUES (?, ?, ?, ?)",
    "INSERT OR IGNORE INTO links VALUES (?, ?)",
    "INSERT OR IGNORE INTO reads VALUES (?, ?, ?)",
)
_VERSION = """
INSERT INTO versions VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET rank = max(rank, excluded.rank), seen = max(seen, excluded.seen), top = max(top, excluded.top)
"""


def event_of(rank: int) -> int:
    return rank if was_written(rank) else rank - FOUND


def was_written(rank: int) -> bool:
    return rank >= IMPORTED


class CacheWriter:
    """Gathers the rows of some commits, and writes them together."""

    def __init__(self, db: Database, evidence: Evidence) -> None:
        self._db, self._evidence = db, evidence
        self._rows: dict[str, list[Sequence[object]]] = {sql: [] for sql in _STATEMENTS}
        self._wrote: list[tuple[StepWrote, int]] = []

    def add(self, events: Sequence[Event], start: int) -> Self:
        """`start` is the `n` of the commit's first event."""
        rows, first, last = self._rows, events[0], events[-1]
        if first.pos == 0:
            # A step is attached while a process of this machine is to finish it.
            attached = (
                start >= 0 and isinstance(first.body, StepStarted) and not first.body.detached
            )
            kind, state = first.type.partition(".")[0], "attached" if attached else "open"
            rows[_STREAM].append(
                (start, first.stream, first.ledger, kind, name_of(first), first.time, state)
            )
        if last.body is not None and last.body.CLOSES:
            rows[_CLOSE].append((last.stream, last.ledger))
        for event in [event for event in events if event.type != Metric.TYPE]:
            n = start + event.seq - first.seq
            rows[_MARK].append((n, event.id, event.ledger, event.stream))
            if (body := event.body) is not None:
                rows[_LINK] += ((ref.event, n) for ref in (*body.needs(), *body.follows()))
            if isinstance(body, StepRead):
                rows[_READ] += ((item.path, n, item.digest or "") for item in body.inputs)
            elif isinstance(body, StepWrote):
                self._wrote.append((body, n))
        return self

    def write(self) -> None:
        with self._db.writing():
            for sql, rows in self._rows.items():
                if rows:
                    self._db.connection.executemany(sql, rows)
                    rows.clear()
            if self._wrote:
                found = (
                    row for body, n in self._wrote for row in _versions(body, self._evidence, n)
                )
                self._db.connection.executemany(_VERSION, found)
                self._wrote.clear()


def _versions(
    body: StepWrote, evidence: Evidence, n: int
) -> Iterator[tuple[str, str | None, int, int, bool]]:
    on_top = {output.path for output in body.outputs}
    for output in body.outputs:
        if is_folder(output.digest):
            yield (
                output.path,
                output.digest,
                n + FOUND * (output.untouched == output.digest),
                n,
                True,
            )
    for path, digest, _, written in versions(body, evidence):
        yield path, digest, n if written else n + FOUND, n, path in on_top
