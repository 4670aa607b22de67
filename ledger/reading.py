"""Reading the files of one artifact: hashing them, and keeping their content if asked."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from io import FileIO
from itertools import chain, starmap

from blake3 import blake3

from ..verify import progress
from ..verify.digests import FILE
from ..verify.hashing import CHUNK, digest_region, in_parallel
from ..verify.listing import Entry
from ..verify.names import MARK, native, recordable
from ..verify.progress import advance
from .content import SMALL, ContentStore
from .files import BINARY
from .secrets import KEY_OPENINGS, Redactor, Watcher, credential_files, is_private_key
from .sharing import SMALLEST_SHARE, in_child, shares
from .walk import Found, opened_folder

# Opening must not wait if a FIFO has taken the file's place.
_READ = os.O_RDONLY | BINARY | getattr(os, "O_NONBLOCK", 0)
_FULL = "the disk is nearly full"


class _HoldsSecretError(Exception):
    pass


class Reader:
    """Keeps the content of files of up to `limit` bytes. A negative limit keeps none."""

    def __init__(self, content: ContentStore, redactor: Redactor, limit: int) -> None:
        self._content, self._redactor, self._limit = content, redactor, limit
        self._hasher = blake3()
        self.hashed = 0
        self.unkept: list[tuple[str, str]] = []
        """Each name whose content is not kept though the default is to, and why."""

    def entries(self, folder: str, found: list[Found], known: list[str | None]) -> list[Entry]:
        """An entry for each name in `folder`. Those whose digest is `known` may need no reading."""
        secret = credential_files([item[0] for item in found], folder)
        if self._limit >= 0:
            known = self._plan_keeping(found, known)
        entries: list[Entry] = []
        large: list[int] = []
        with opened_folder(folder) as (at, prefix), ExitStack() as children:
            digests = self._shared(found, known, at, children) if self._limit < 0 and at else known
            try:
                for (path, mode, size, _, _), digest in zip(found, digests, strict=True):
                    source = prefix + (native(path) if MARK in path else path)
                    if not stat.S_ISREG(mode):
                        entries.append(self._other(path, mode, source, at))
                        continue
                    if digest is None and path not in secret:
                        if size > SMALL:
                            large.append(len(entries))
                            digest = ""
                        else:
                            digest, size = self._small(
                                path, os.open(source, _READ, dir_fd=at), size
                            )
                    if digest is None or path in secret:
                        self.unkept.append((path, "a credential file is recorded by name only"))
                        entries.append(Entry(path, kind="credential"))
                    else:
                        entries.append(Entry(path, digest, size, mode & 0o100 != 0))

                def finish(index: int) -> None:
                    self._large(entries[index], prefix, at)

                in_parallel(finish, large, [entries[index].size for index in large])
            except OSError as error:
                if isinstance(error.filename, str):
                    error.filename = os.path.join(folder, error.filename)
                raise
        return entries

    def _shared(
        self, found: list[Found], known: list[str | None], at: int, children: ExitStack
    ) -> Iterable[str | None]:
        """`known`, with later small files hashed on other cores. What they give up on is None."""

        def work(part: range) -> str:
            progress.listeners.clear()
            lines = [""] * len(part)
            for line, (path, mode, size, _, _) in enumerate(found[part.start : part.stop]):
                if stat.S_ISREG(mode) and size <= SMALL and known[part.start + line] is None:
                    digest, length = self._small(
                        path, os.open(native(path), _READ, dir_fd=at), size
                    )
                    lines[line] = digest if digest and length == size else ""
            return "\n".join([*lines, "end"])

        def collect(part: range, wait: Callable[[], str]) -> list[str | None]:
            *lines, last = wait().split("\n")
            ours = known[part.start : part.stop]
            self.hashed += len(lines) - lines.count("")
            return [a or b for a, b in zip(lines, ours, strict=True)] if last == "end" else ours

        if known.count(None) < 2 * SMALLEST_SHARE:
            return known
        first, *others = shares(len(found))
        started = [(part, in_child(work, part, children)) for part in others]
        return chain(known[: first.stop], chain.from_iterable(starmap(collect, started)))

    def _plan_keeping(self, found: list[Found], known: list[str | None]) -> list[str | None]:
        """`known`, without the digests of files that must be read again to be kept."""
        absent = self._content.missing([digest for digest in known if digest])
        lacking = [f for f, d in zip(found, known, strict=True) if d is None or d in absent]
        over = [path for path, _, size, _, _ in lacking if size > self._limit]
        self.unkept += ((path, "it is over 100 MiB (--keep keeps it)") for path in over)
        # Small files pass through SQLite's log, so they need room twice.
        sizes = [size for _, _, size, _, _ in lacking if size <= self._limit]
        if sizes and not self._content.has_room(
            sum(s if s > SMALL else 2 * s + 500 for s in sizes)
        ):
            self.unkept += ((item[0], _FULL) for item in lacking)
            self._limit = -1
        limit = self._limit
        pairs = zip(found, known, strict=True)
        return [None if digest in absent and item[2] <= limit else digest for item, digest in pairs]

    def _other(self, path: str, mode: int, source: str, at: int | None) -> Entry:
        if stat.S_ISLNK(mode):
            return Entry(path, kind="link", target=recordable(os.readlink(source, dir_fd=at)))
        if stat.S_ISDIR(mode):
            return Entry(path, kind="folder")
        self.unkept.append((path, "a pipe, socket or device is recorded by name only"))
        return Entry(path, kind="special")

    def _small(self, path: str, descriptor: int, size: int) -> tuple[str | None, int]:
        """The digest, or None for a private key, and the size."""
        try:
            data = os.read(descriptor, size + 1)
            if len(data) != size:  # It is growing, or its file system does not know its size.
                data += b"".join(iter(lambda: os.read(descriptor, CHUNK), b""))
        finally:
            os.close(descriptor)
        self.hashed += 1
        if not self.hashed % 256:
            advance(256 * size)
        if data.startswith(KEY_OPENINGS) and is_private_key(data):
            return None, 0
        self._hasher.reset()
        digest = FILE + self._hasher.update(data).hexdigest()
        if self._limit >= 0:
            if mask := self._redactor.known_in(data):
                self.unkept.append((path, f"it holds the value of {mask}"))
            else:
                self._content.put(data, digest)
        return digest, len(data)

    def _large(self, entry: Entry, prefix: str, at: int | None) -> None:
        self.hashed += 1
        descriptor = os.open(prefix + native(entry.path), _READ, dir_fd=at)
        try:
            if entry.size <= self._limit:
                try:
                    entry.digest, entry.size = self._content.put_file(descriptor, self._screened)
                    return
                except _HoldsSecretError as secret:
                    self.unkept.append((entry.path, f"it holds the value of {secret}"))
                except OSError as error:
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                        raise
                    self.unkept.append((entry.path, _FULL))
            with FileIO(descriptor, closefd=False) as file:
                entry.digest, entry.size = digest_region(file, 0, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def _screened(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        watcher = Watcher(self._redactor.longest)
        for chunk in chunks:
            for view in watcher.views(chunk):
                if mask := self._redactor.known_in(view):
                    raise _HoldsSecretError(mask)
            yield chunk
