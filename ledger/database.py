"""One SQLite connection that threads may share, and that never crosses a fork."""

import os
import sqlite3
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any
from weakref import WeakSet

from ..verify.errors import Refusal, StepsealError
from .files import no_locks

BUSY_SECONDS = 600
_databases: "WeakSet[Database]" = WeakSet()
_forking: list["Database"] = []
_fork_lock = threading.RLock()


class Database:
    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        with _fork_lock:
            _databases.add(self)

    @property
    def connection(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self._address(), timeout=BUSY_SECONDS, isolation_level=None,
                check_same_thread=False, uri=True,
            )  # fmt: skip
            connection.executescript(
                "PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;"
                "PRAGMA trusted_schema=OFF; PRAGMA cache_size=-16000; PRAGMA temp_store=FILE"
            )
            self._connection = connection
        return self._connection

    @property
    def in_transaction(self) -> bool:
        return self._connection is not None and self._connection.in_transaction

    def _address(self) -> str:
        """SQLite reads a WAL database in a read-only folder only if told that it is at rest."""
        folder = os.path.dirname(self.path)
        if not folder or os.access(folder, os.W_OK) or os.path.exists(self.path + "-wal"):
            return self.path
        from pathlib import Path

        return Path(self.path).absolute().as_uri() + "?immutable=1"

    def close(self) -> None:
        with self.lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        with self.lock:
            try:
                return self.connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def value(self, sql: str, *parameters: object) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self.writing():
            self.connection.executemany(sql, rows)

    def insert(self, table: str, shape: str, rows: Sequence[Sequence[object]]) -> None:
        """`shape` is one row's placeholders. Fifty rows a statement save a quarter of the time."""
        with self.writing():
            for at in range(0, len(rows), 50):
                batch = rows[at : at + 50]
                sql = f"INSERT INTO {table} VALUES {','.join([shape] * len(batch))}"
                self.connection.execute(sql, list(chain.from_iterable(batch)))

    def writing(self) -> AbstractContextManager[None]:
        """A short write transaction. Nested uses join the outer one."""
        return self._transaction("BEGIN IMMEDIATE")

    def snapshot(self) -> AbstractContextManager[None]:
        """Reads that see one state of the database."""
        return self._transaction("BEGIN")

    @contextmanager
    def _transaction(self, begin: str) -> Generator[None]:
        with self.lock:
            try:
                connection = self.connection
                if connection.in_transaction:
                    yield
                    return
                try:
                    connection.execute(begin)
                    yield
                    connection.execute("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def _explain(self, error: sqlite3.Error) -> StepsealError:
        name = getattr(error, "sqlite_errorname", "")
        folder = os.path.dirname(self.path)
        if "LOCK" in name and "IOERR" in name:
            return no_locks(folder, error)
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            message = f"cannot write to {self.path} ({error}). Is the disk full?"
            return Refusal("store-unwritable", f"{message} What was recorded before is safe.")
        if name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
            message = f"cannot use {self.path} ({error}). You need write access to {folder}."
            return Refusal("store-unwritable", message)
        if name.startswith("SQLITE_BUSY"):
            message = f"another program has kept {self.path} locked for {BUSY_SECONDS} s."
            return Refusal("store-busy", message)
        message = f"{self.path} is damaged ({error}). `stepseal audit` says what is still sound."
        return Refusal("store-damaged", message)


def is_any_in_transaction() -> bool:
    """A fork closes every connection, which would end it."""
    return any(each.in_transaction for each in list(_databases))


def _before_fork() -> None:
    # A child would inherit SQLite's belief that it holds the parent's locks, and lose commits.
    _fork_lock.acquire()
    for database in list(_databases):
        database.lock.acquire()
        _forking.append(database)
        database.close()


def _after_fork() -> None:
    while _forking:
        _forking.pop().lock.release()
    _fork_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
