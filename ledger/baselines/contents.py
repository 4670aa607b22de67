"""The digest that a baseline pins, of a file or a folder, on disk or in git."""

import os
import stat
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from ...verify.claims.baselines.events import Mode, is_ignored
from ...verify.digests import digest_of, stored_as
from ...verify.errors import BadInput
from ...verify.hashing import digest_chunks, read_chunks
from ...verify.meaning import LARGEST, Format, canonical, canonical_form, digest_form, format_of
from ...verify.names import recordable
from ...verify.progress import advance


class Large(Struct):
    """A file too large to hold, by the digest of its bytes."""

    digest: str


class Link(Struct):
    target: str


File = Callable[[], bytes | Large]


class Folder(dict[str, File | Link]):
    """Everything below a folder, by its relative path."""


def on_disk(place: str) -> File | Folder | None:
    try:
        mode = os.stat(place).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Folder(_walk(place, "")) if stat.S_ISDIR(mode) else _file(place, stat.S_ISREG(mode))


def require_shallow(prefix: str) -> None:
    if prefix.count("/") > 200:
        raise BadInput("too-deep", f"the folder {prefix[:60]}... is nested more than 200 deep")


def _walk(place: str, prefix: str) -> Iterator[tuple[str, File | Link]]:
    require_shallow(prefix)
    with os.scandir(place) as found:
        entries = [entry for entry in found if not is_ignored(entry.name)]
    for entry in entries:
        if entry.is_symlink():
            yield prefix + entry.name, Link(os.readlink(entry.path).replace(os.sep, "/"))
        elif entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, _file(entry.path, entry.is_file())


def _file(place: str, is_regular: bool) -> File:
    if not is_regular:
        raise BadInput("not-a-file", f"{place} is a pipe, socket or device, and has no digest")
    return partial(_read, place)


def _read(place: str) -> bytes | Large:
    with open(place, "rb") as file:
        if os.fstat(file.fileno()).st_size <= LARGEST:
            return file.read()
    return Large(digest_chunks(read_chunks(place)))


def default_mode(path: str, content: File | Folder) -> Mode:
    return "folder" if isinstance(content, Folder) else format_of(path) or "bytes"


class Contents:
    """Takes digests, and remembers where to find the bytes behind each."""

    def __init__(self, room: int = 128 << 20) -> None:
        self._room = room
        self._found: dict[str, bytes | Callable[[], tuple[str, bytes | None]]] = {}

    def digest(self, content: File | Folder, mode: Mode, name: str) -> str:
        """Raises `BadInput` if the content is not of the kind that `mode` needs."""
        if mode in ("folder", "folder-bytes"):
            if not isinstance(content, Folder):
                raise BadInput("wrong-kind", f"{name} is a file, where a folder is pinned")
            form = canonical(self._listing(content, mode == "folder", name))
            digest = digest_form(form, "folder")
            self._found[stored_as(digest)] = form
            return digest
        if isinstance(content, Folder):
            raise BadInput("wrong-kind", f"{name} is a folder, where a file is pinned")
        take = partial(_take, content, None if mode == "bytes" else mode, name)
        digest, form = take()
        if form is not None and not isinstance(self._found.get(stored_as(digest)), bytes):
            self._room -= len(form)
            self._found[stored_as(digest)] = form if self._room > 0 else take
        return digest

    def _listing(self, folder: Folder, by_meaning: bool, name: str) -> dict[str, str]:
        listing: dict[str, str] = {}
        for path, item in folder.items():
            if (key := _spelling(path)) in listing:
                raise BadInput("bad-file", f"{name} holds two spellings of the name {key}")
            if isinstance(item, Link):
                listing[key] = "link:" + _spelling(item.target)
            else:
                mode = (format_of(path) if by_meaning else None) or "bytes"
                listing[key] = self.digest(item, mode, f"{name}/{key}")
        return listing

    def read(self, digest: str) -> bytes | None:
        found = self._found.get(digest)
        if found is None or isinstance(found, bytes):
            return found
        form = found()[1]
        return form if form is not None and digest_of(form) == digest else None


def _spelling(path: str) -> str:
    return recordable(unicodedata.normalize("NFC", path))


def _take(file: File, kind: Format | None, name: str) -> tuple[str, bytes | None]:
    data = file()
    if isinstance(data, Large):
        if kind is None:
            return data.digest, None
        raise BadInput("too-large", f"{name} is over 64 MiB, the limit for a digest by meaning")
    advance(len(data))
    if kind is None:
        return digest_of(data), data
    form = canonical_form(data, kind, name)
    return digest_form(form, kind), form
