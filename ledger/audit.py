"""Checking a store: every event, link and seal, the content, and the caches."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress

from msgspec import Struct, structs

from ..verify.claims.housekeeping import Forgotten
from ..verify.derivation import folder_digests
from ..verify.digests import stored_as
from ..verify.errors import BadInput, Failed, Refusal
from ..verify.events import Event
from ..verify.progress import advance
from ..verify.seals import broken_chain
from ..verify.streams import check_continues
from .caches import CACHE_TABLES, CACHES, IMPORTED, CacheWriter
from .database import Database
from .ledger import Ledger
from .replay import Checkers, Seal
from .tree import store_blocks

_GUARDS = 12


class Finding(Struct):
    code: str
    where: str
    message: str


class Audit(Struct):
    ok: bool = False
    events: int = 0
    """How many of the ledger's own events are sound, counted from the first."""
    imported_events: int = 0
    content: int = 0
    problems: list[Finding] = []
    repaired: list[Finding] = []


def audit(ledger: Ledger, *, repair: bool = False, parallel: bool = False) -> Audit:
    """With `repair`, caches are rebuilt and damaged content is dropped. Events never change.

    `parallel` forks, which is safe only in a program that runs no other threads.
    """
    report = Audit()
    try:
        with (
            closing(Checkers(ledger.db, parallel)) as checkers,
            # SQLite keeps a database without a name in memory, and on disk once it grows.
            closing(Database("")) as rebuilt,
            # A repair must see every event that the rebuilt caches are to cover.
            ledger.writing() if repair else ledger.db.snapshot(),
        ):
            _Auditor(ledger, checkers, rebuilt, report).run(repair)
    except Refusal as error:
        report.problems.append(Finding(error.code, ledger.db.path, _first_sentence(error)))
    report.ok = not report.problems
    return report


def _first_sentence(error: Exception) -> str:
    return str(error).partition(". ")[0]


class _Auditor:
    def __init__(
        self, ledger: Ledger, checkers: Checkers, rebuilt: Database, report: Audit
    ) -> None:
        self.ledger, self.checkers, self.rebuilt, self.report = ledger, checkers, rebuilt, report
        rebuilt.connection.executescript(f"PRAGMA journal_mode=OFF; {CACHE_TABLES}")
        self.caches = CacheWriter(rebuilt, ledger)
        self.handovers = ledger.handovers
        self.tails: dict[tuple[str, str], Event] = {}
        self.closed: set[tuple[str, str]] = set()
        self.expected: dict[str, str] = {}
        self.forgotten: set[str] = set()
        self.written_off: list[str] = []

    def find(self, code: str, where: str, message: str) -> None:
        self.report.problems.append(Finding(code, where, message))

    def run(self, repair: bool) -> None:
        try:
            with self.rebuilt.writing():
                self.replay()
        except Failed as failure:
            self.find(failure.code, failure.problem.where, failure.problem.message)
            return
        except BadInput as error:
            self.find(
                "listing-lost", "content", f"{error}, so the files of that folder are unknown"
            )
            return
        self.check_content(repair)
        self.check_caches(repair)
        guards = "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND name GLOB '*_no_*'"
        if self.ledger.db.value(guards) != _GUARDS:
            self.find(
                "guards-removed", "ledger.db", "a trigger that keeps it append-only was removed"
            )

    def commits(self, imported: bool) -> Iterator[tuple[int, list[Event]]]:
        """Each commit that is sound in itself, with the row of its first event."""
        db, position, blocks = self.ledger.db, int(imported), 0
        prefix, key = ("imported_", "n") if imported else ("", "seq")
        owner = "ledger" if imported else "(SELECT id FROM events WHERE seq = 0)"
        seals: list[Seal] = db.rows(
            f"SELECT first, last, stream, signature, coalesce({owner}, '') "
            f"FROM {prefix}seals ORDER BY first"
        )
        rows = iter(seals)
        for checked in self.checkers.check(seals, imported):
            for events, (first, last, *_) in zip(checked.commits, rows, strict=False):
                if first != position:
                    raise Failed("I4", "event-missing", f"event {position}", "its seal is missing")
                self.follow(events, own=not imported)
                yield first, events
                position = last + 1
            if checked.problem:
                raise Failed(*structs.astuple(checked.problem))
            store_blocks(self.rebuilt, blocks, checked.blocks)
            blocks += len(checked.blocks)
            self.caches.write()
            self.ledger.drop_memory()
            advance()
        sql = f"SELECT 1 FROM {prefix}events WHERE {key} >= ? OR {key} < ?"
        if db.value(sql, position, int(imported)):
            raise Failed("I4", "unsealed-event", f"event {position}", "no seal covers this event")

    def replay(self) -> None:
        before: Event | None = None
        for first, events in self.commits(imported=False):
            if before is not None and events[0].prev != before.id:
                raise broken_chain(f"event {first}", before, events[0])
            before = events[-1]
            self.report.events = before.seq + 1
            self.caches.add(events, first)
        if before is None:
            raise Failed("I4", "event-missing", "event 0", "the ledger is empty")
        for first, events in self.commits(imported=True):
            self.caches.add(events, IMPORTED + first)
            self.report.imported_events += events[-1].seq - events[0].seq + 1

    def follow(self, events: list[Event], own: bool) -> None:
        """Streams are whole. Notes the content that the store should hold."""
        key = (events[0].ledger, events[0].stream)
        if key in self.closed:
            raise Failed(
                "I5", "stream-reopened", f"event {events[0].seq}", "it follows its stream's end"
            )
        tail = self.tails.pop(key, None)
        check_continues(
            tail, events, self.handovers() if tail and tail.signer != events[0].signer else ()
        )
        if events[-1].body is not None and events[-1].body.CLOSES:
            self.closed.add(key)
        else:
            self.tails[key] = events[-1]
        for event in [event for event in events if event.type != "step.metric"]:
            if (body := event.body) is None:
                raise Failed(
                    "C1",
                    "unknown-event",
                    f"event {event.seq}",
                    f"this release cannot read {event.type}",
                )
            if own and isinstance(body, Forgotten):
                self.forgotten.update(body.digests)
            for artifact in body.artifacts():
                self.expected.update(
                    (stored_as(d), artifact.path) for d in folder_digests(artifact)
                )
                if own and artifact.kept:
                    kept = {d: path for path, d, _ in self.ledger.files(artifact)}
                    self.expected |= kept
                    self.forgotten.difference_update(kept)
            if own:
                self.expected.update(
                    (d, f"{label} of {key[1][:8]}") for label, d in body.attachments()
                )

    def check_content(self, repair: bool) -> None:
        content, damaged = self.ledger.content, list[str]()
        for (digest,) in self.ledger.db.rows("SELECT digest FROM content"):
            self.report.content += 1
            try:
                deque(content.chunks(digest) or (), 0)
            except (Refusal, OSError, TypeError):
                # A crash in the middle of `forget` leaves such a row behind.
                if (
                    repair
                    or digest not in self.forgotten
                    or os.path.exists(content.path_of(digest))
                ):
                    damaged.append(digest)
        lost = sorted(content.missing(self.expected.keys() - self.forgotten))
        findings = [
            Finding(
                "content-damaged", self.expected.get(d, d), f"the stored copy of {d} is damaged"
            )
            for d in damaged
        ]
        findings += (
            Finding("content-missing", self.expected[d], f"the stored copy of {d} is gone")
            for d in lost
        )
        (self.report.repaired if repair else self.report.problems).extend(findings)
        if repair and findings:
            content.erase(damaged)
            self.written_off = damaged + lost
        if repair:
            self.sweep()

    def sweep(self) -> None:
        """Remove what killed processes left half written, unless it may still be in use."""
        folder = self.ledger.content.folder
        for entry in os.scandir(folder):
            with suppress(OSError):
                if entry.name.endswith(".part") and entry.stat().st_mtime < time.time() - 3600:
                    os.unlink(entry.path)

    def check_caches(self, repair: bool) -> None:
        db = self.ledger.db
        for table in CACHES:
            # Each is ordered by its key, which lies in its first two columns.
            sql = f"SELECT * FROM {table} ORDER BY 1, 2"
            ours, theirs = self.rebuilt.connection.execute(sql), db.connection.execute(sql)
            while (page := ours.fetchmany(4096)) == (other := theirs.fetchmany(4096)) and page:
                pass
            theirs.close()
            if page != other:
                finding = Finding(
                    "cache-wrong", table, "this cache does not follow from the events"
                )
                (self.report.repaired if repair else self.report.problems).append(finding)
                if repair:
                    db.rows(f"DELETE FROM {table}")
                    marks = ", ".join("?" * len(ours.description))
                    db.many(
                        f"INSERT INTO {table} VALUES ({marks})",
                        self.rebuilt.connection.execute(sql),
                    )
        if repair:
            db.rows("DELETE FROM memo")
            if self.written_off:
                self.ledger.append([Forgotten(sorted(self.written_off))])
