"""Checking a ledger's stored commits, a batch at a time and on several cores.

Each batch is checked on its own and comes back without its metrics, which nothing else needs.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec import Struct

from ..verify import progress
from ..verify.claims.steps import Metric
from ..verify.errors import Failed, Problem
from ..verify.events import Event
from ..verify.seals import Commit, open_commit
from .caches import BLOCK
from .database import Database
from .tree import block_hashes

_BATCH_EVENTS = 4096
_PARALLEL_FROM_BATCHES = 8

Seal = tuple[int, int, str, str, str]
"""The rows of a commit's first and last event, and its stream, signature and ledger."""


class Checked(Struct):
    commits: list[list[Event]] = []
    """Each with its first and last event, and those between that are not metrics."""
    blocks: list[bytes] = []
    """The root of each block of the tree that ends within the batch."""
    problem: Problem | None = None


def _check_batch(connection: sqlite3.Connection, imported: bool, seals: Sequence[Seal]) -> Checked:
    table, key = ("imported_events", "n") if imported else ("events", "seq")
    checked, start = Checked(), seals[0][0]
    ids: list[str] = []
    if not imported:
        sql = "SELECT id FROM events WHERE seq >= ? AND seq < ? ORDER BY seq"
        ids += (row[0] for row in connection.execute(sql, (start - start % BLOCK, start)))
    sql = f"""
        SELECT CAST(group_concat(data, char(10)) AS BLOB), group_concat(id, ' '),
            group_concat(type, ' '), min(seq), max(seq), count(*)
        FROM (SELECT * FROM {table} WHERE {key} BETWEEN ? AND ? ORDER BY {key})
    """
    try:
        for first, last, stream, signature, ledger in seals:
            where = f"{'imported ' * imported}event {first}"
            data, *columns, count = connection.execute(sql, (first, last)).fetchone()
            if not data or count != last - first + 1:
                raise Failed("I4", "event-missing", where, "an event of this commit is missing")
            events = open_commit(Commit(ledger, data.split(b"\n"), str(signature)), where)
            found = [event.id for event in events]
            types = " ".join([event.type for event in events])
            derived = [" ".join(found), types, events[0].seq, events[-1].seq]
            if columns != derived or len(events) != count or stream != events[0].stream:
                raise Failed("I4", "event-changed", where, "its columns do not match its bytes")
            ids += found
            inner = [event for event in events[1:-1] if type(event.body) is not Metric]
            checked.commits.append([events[0], *inner, *events[1:][-1:]])
    except Failed as failure:
        checked.problem = failure.problem
    if not imported and not checked.problem:
        checked.blocks = block_hashes(ids)
    return checked


def _check_in_worker(task: tuple[str, bool, Sequence[Seal]]) -> Checked:
    # Events never change, so a worker needs no share in the caller's snapshot.
    with closing(Database(task[0])) as db, db.snapshot():
        return _check_batch(db.connection, *task[1:])


def _batches(seals: Sequence[Seal]) -> Iterator[Sequence[Seal]]:
    start = 0
    for at, seal in enumerate(seals):
        if seal[1] - seals[start][0] >= _BATCH_EVENTS or at == len(seals) - 1:
            yield seals[start : at + 1]
            start = at + 1


class Checkers:
    """Made before any transaction begins, since forking closes every connection."""

    def __init__(self, db: Database, parallel: bool) -> None:
        self._db, self._pool = db, None
        cores = min(8, os.cpu_count() or 1)
        if parallel and cores > 1 and hasattr(os, "fork"):
            if (
                db.value("SELECT max(seq) FROM events") or 0
            ) > _PARALLEL_FROM_BATCHES * _BATCH_EVENTS:
                from multiprocessing import get_context

                self._pool = get_context("fork").Pool(cores, _leave_ctrl_c_to_the_parent)

    def check(self, seals: Sequence[Seal], imported: bool) -> Iterator[Checked]:
        if self._pool is None:
            return (_check_batch(self._db.connection, imported, batch) for batch in _batches(seals))
        tasks = ((self._db.path, imported, batch) for batch in _batches(seals))
        return self._pool.imap(_check_in_worker, tasks)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.terminate()


def _leave_ctrl_c_to_the_parent() -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    progress.listeners.clear()
