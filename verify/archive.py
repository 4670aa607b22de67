"""Checks I1 and I2: a bundle's members, from a zip file or from the folder it was unpacked to."""

import io
import os
import stat
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from . import limits
from .errors import BadInput, Failed
from .hashing import CHUNK, digest_chunks, digest_region, read_chunks
from .names import is_confined
from .zipindex import ZipMember, read_index


class Archive(ABC):
    """Named members that can be read as streams. `sizes` lists them all."""

    def __init__(self, path: str, sizes: dict[str, int]) -> None:
        limits.require(sum(sizes.values()), limits.TOTAL_BYTES, "the size in bytes", path)
        if sizes and not is_confined("/".join(sizes).replace("\ufffd", "?")):
            name = next(n for n in sizes if not is_confined(n.replace("\ufffd", "?")))
            raise Failed("I1", "unsafe-name", name, "this member's name leaves the bundle")
        self.path = path
        self.sizes = sizes

    @abstractmethod
    def chunks(self, name: str) -> Iterator[bytes]: ...

    @abstractmethod
    def digest(self, name: str) -> str: ...

    def packed_size(self, name: str) -> int:
        return self.sizes[name]

    def close(self) -> None:  # noqa: B027 - only some archives hold anything open
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_modest(self, name: str) -> None:
        allowed = limits.PARSED_ALLOWANCE + limits.PARSED_EXPANSION * self.packed_size(name)
        limits.require(self.sizes[name], allowed, "the unpacked size of this member", name)

    def read(self, name: str) -> bytes:
        """A member that has to be held in memory."""
        limits.require(self.sizes[name], limits.PARSED_BYTES, "the size of this member", name)
        self._require_modest(name)
        return b"".join(self.chunks(name))

    def lines(self, name: str) -> Iterator[bytes]:
        """A member's lines, without the line feed that each must have."""
        self._require_modest(name)
        if self.sizes[name] > limits.EVENTS:
            self._require_few_and_short_lines(name)
        rest = b""
        for chunk in self.chunks(name):
            *whole, rest = (rest + chunk).split(b"\n")
            yield from whole
        if rest:
            raise Failed("I3", "member-malformed", name, "the last line does not end")

    def _require_few_and_short_lines(self, name: str) -> None:
        """A pass of its own, so that the refusal comes before any line is held or parsed."""
        count = unfinished = 0
        for chunk in self.chunks(name):
            count += chunk.count(b"\n")
            first, last = chunk.find(b"\n"), chunk.rfind(b"\n")
            length = unfinished + (first if first >= 0 else len(chunk))
            unfinished = length if first < 0 else len(chunk) - last - 1
            limits.require(count, limits.EVENTS, "the number of lines", name)
            limits.require(length, limits.EVENT_BYTES, "the length of a line", name)


def open_archive(path: str) -> Archive:
    try:
        return Folder(path) if os.path.isdir(path) else Zip(path)
    except OSError as error:
        message = f"cannot read {error.filename or path}: {error.strerror}"
        raise BadInput("unreadable", message) from None


class Zip(Archive):
    def __init__(self, path: str) -> None:
        self._file = io.FileIO(path)
        self._lock = threading.Lock()
        try:
            self._members = read_index(self._read_at, self._file.seek(0, os.SEEK_END), path)
            super().__init__(path, {name: m.size for name, m in self._members.items()})
        except BaseException:
            self._file.close()
            raise

    def close(self) -> None:
        self._file.close()

    def _read_at(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)

    def packed_size(self, name: str) -> int:
        return self._members[name].packed

    def digest(self, name: str) -> str:
        member = self._members[name]
        if member.deflated:
            return digest_chunks(self.chunks(name))
        if member.size <= CHUNK:
            return digest_chunks((self._read_at(member.start, member.size),))
        with io.FileIO(self.path) as own:  # Threads cannot share a position in the file.
            if not os.path.sameopenfile(own.fileno(), self._file.fileno()):
                raise Failed("I1", "bad-archive", self.path, "it was replaced while being read")
            return digest_region(own, member.start, member.size)[0]

    def chunks(self, name: str) -> Iterator[bytes]:
        member = self._members[name]
        end = member.start + member.packed
        packed = (self._read_at(at, min(CHUNK, end - at)) for at in range(member.start, end, CHUNK))
        return _inflate(packed, member, name) if member.deflated else packed


def _inflate(packed: Iterator[bytes], member: ZipMember, name: str) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    left = member.size
    try:
        for data in packed:
            while left >= 0 and not inflater.unused_data:
                chunk = inflater.decompress(data, CHUNK)
                data = inflater.unconsumed_tail
                if not chunk:
                    break
                left -= len(chunk)
                yield chunk
    except zlib.error:
        left = -1
    if left or not inflater.eof or inflater.unused_data:
        raise Failed("I1", "bad-archive", name, "its compressed data is damaged")


class Folder(Archive):
    def __init__(self, path: str) -> None:
        sizes: dict[str, int] = {}
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            with os.scandir(os.path.join(path, prefix)) as entries:
                for entry in entries:
                    name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(name + "/")
                    elif stat.S_ISREG(status.st_mode):
                        sizes[name] = status.st_size
                    else:
                        raise Failed("I1", "not-a-file", name, "a bundle holds only plain files")
                    limits.require(len(sizes), limits.MEMBERS, "the number of members", path)
        super().__init__(path, sizes)

    def chunks(self, name: str) -> Iterator[bytes]:
        return read_chunks(os.path.join(self.path, name))

    def digest(self, name: str) -> str:
        return digest_chunks(self.chunks(name))
