"""Content by digest: small files inside SQLite, large ones as files of their own."""

import os
import sys
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from blake3 import blake3

from ..verify import values
from ..verify.digests import FILE, digest_of, hex_of
from ..verify.errors import Refusal
from ..verify.hashing import CHUNK, read_chunks
from ..verify.progress import advance
from .database import Database
from .files import BINARY, sync, sync_folder, temporary_name

SMALL = 256 << 10
KEPT_BY_DEFAULT = 100 << 20
RESERVE = 32 << 20
"""Free space that content never takes, so that events can always be written."""

_BATCH = 16 << 20
_AHEAD = 8 << 20
_INSERT = "INSERT OR IGNORE INTO content (digest, size, data) VALUES (?, ?, ?)"
_FICLONE = 0x40049409


class ContentStore:
    """What `put` takes is durable once `flush` returns. Every append to the ledger flushes."""

    def __init__(self, db: Database, folder: str) -> None:
        self.db = db
        self.folder = folder
        self._pending: dict[str, tuple[int, bytes | None]] = {}
        self._unwritten: list[str] = []
        self._pending_bytes = 0

    def path_of(self, digest: str) -> str:
        return os.path.join(self.folder, hex_of(digest)[:2], hex_of(digest))

    def has_room(self, size: int) -> bool:
        if sys.platform == "win32":
            from shutil import disk_usage

            return disk_usage(self.folder).free > RESERVE + size
        status = os.statvfs(self.folder)
        return status.f_bavail * status.f_frsize > RESERVE + size or status.f_blocks == 0

    def put(self, data: bytes, digest: str | None = None) -> str:
        digest = digest or digest_of(data)
        if len(data) <= SMALL:
            self._note(digest, len(data), data)
        elif self.missing([digest]):
            self.put_chunks([data])
        return digest

    def put_chunks(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Store a large file. Returns the digest and size of what was stored."""
        return self._store(lambda target: _copy(chunks, target))

    def put_file(
        self, source: int, screen: Callable[[Iterable[bytes]], Iterable[bytes]]
    ) -> tuple[str, int]:
        """Store an open file, sharing its blocks where the file system can."""

        def fill(target: int) -> tuple[str, int]:
            shared = _reflink(source, target)
            chunks = iter(lambda: os.read(target if shared else source, CHUNK), b"")
            return _copy(screen(chunks), None if shared else target)

        return self._store(fill)

    def _store(self, fill: Callable[[int], tuple[str, int]]) -> tuple[str, int]:
        partial = temporary_name(os.path.join(self.folder, ""))
        target = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL | BINARY, 0o666)
        try:
            try:
                digest, size = fill(target)
                if is_new := bool(self.missing([digest])):
                    sync(target)
            finally:
                os.close(target)
            if is_new:
                final = self.path_of(digest)
                os.makedirs(os.path.dirname(final), exist_ok=True)
                os.replace(partial, final)
                sync_folder(os.path.dirname(final))
                sync_folder(self.folder)
                self._note(digest, size, None)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
        return digest, size

    def _note(self, digest: str, size: int, data: bytes | None) -> None:
        with self.db.lock:
            self._pending[digest] = size, data
            self._unwritten.append(digest)
            self._pending_bytes += len(data or b"") + 200
            if self._pending_bytes > _BATCH:
                self.flush()

    @contextmanager
    def writing(self) -> Generator[None]:
        """A write transaction that first stores what is pending. On failure, that stays so."""
        with self.db.lock:
            try:
                with self.db.writing():
                    if rows := [(digest, *self._pending[digest]) for digest in self._unwritten]:
                        self.db.connection.executemany(_INSERT, rows)
                    self._unwritten = []
                    yield
            except BaseException:
                self._unwritten = list(self._pending)
                raise
            if not self.db.connection.in_transaction:
                self._pending = {digest: self._pending[digest] for digest in self._unwritten}
                self._pending_bytes = 0

    def flush(self) -> None:
        with self.writing():
            pass

    def missing(self, digests: Iterable[str]) -> set[str]:
        sql = "SELECT key FROM json_each(?) WHERE value NOT IN (SELECT digest FROM content)"
        absent: set[str] = set()
        rest = iter(digests)
        with self.db.lock:
            while batch := list(islice(rest, 20_000)):
                rows: list[tuple[int]] = self.db.rows(sql, values.encode(batch).decode())
                absent.update(batch[at] for (at,) in rows if batch[at] not in self._pending)
        return absent

    def size(self, digest: str) -> int | None:
        held = self._held(digest)
        return held[0] if held else None

    def _held(self, digest: str) -> tuple[int, bytes | None] | None:
        with self.db.lock:
            if digest in self._pending:
                return self._pending[digest]
            rows = self.db.rows("SELECT size, data FROM content WHERE digest = ?", digest)
        return rows[0] if rows else None

    def chunks(self, digest: str) -> Iterator[bytes] | None:
        """The content, if it is held. Raises after the last chunk if it is damaged."""
        held = self._held(digest)
        if held is None:
            return None
        damaged = f"the stored copy of {digest} is damaged. Run: stepseal audit --repair"
        source = read_chunks(self.path_of(digest)) if held[1] is None else [held[1]]
        return checked(source, digest, Refusal("content-damaged", damaged))

    def get(self, digest: str) -> bytes | None:
        chunks = self.chunks(digest)
        return None if chunks is None else b"".join(chunks)

    def erase(self, digests: Collection[str]) -> None:
        """Remove content. `scrub` then removes what SQLite's files still hold of it."""
        for digest in digests:
            with suppress(FileNotFoundError):
                os.unlink(self.path_of(digest))
        self.db.many("DELETE FROM content WHERE digest = ?", [(digest,) for digest in digests])

    def scrub(self) -> None:
        # Moving rows between pages can leave copies that secure_delete does not reach.
        if self.has_room(2 * os.path.getsize(self.db.path)):
            self.db.rows("VACUUM")
        if self.db.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            message = (
                "another program is reading the ledger, so its log may still hold the content."
            )
            raise Refusal("store-busy", f"{message} Close it, and run `stepseal forget` again.")


def checked(chunks: Iterable[bytes], digest: str, failure: Refusal) -> Iterator[bytes]:
    hasher = blake3()
    try:
        for chunk in chunks:
            hasher.update(chunk)
            advance(len(chunk))
            yield chunk
    except FileNotFoundError:
        raise failure from None
    if FILE + hasher.hexdigest() != digest:
        raise failure


def _copy(chunks: Iterable[bytes], target: int | None) -> tuple[str, int]:
    hasher, size, sent = blake3(), 0, 0
    for chunk in chunks:
        hasher.update(chunk)
        size += len(chunk)
        advance(len(chunk))
        while target is not None and chunk:
            chunk = chunk[os.write(target, chunk) :]
        if target is not None and size - sent >= _AHEAD and sys.platform == "linux":
            # This starts the disk on it now, so that the final sync has little to wait for.
            os.posix_fadvise(target, 0, sent := size, os.POSIX_FADV_DONTNEED)
    return FILE + hasher.hexdigest(), size


def _reflink(source: int, target: int) -> bool:
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True
