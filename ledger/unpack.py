"""Writing recorded files into a folder, and never through a link or outside it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from ..verify.digests import is_folder, short
from ..verify.errors import Refusal
from ..verify.events import Artifact
from ..verify.evidence import Evidence
from ..verify.listing import Entry
from ..verify.names import is_control_path, is_outside, is_portable, join, native, parents
from .files import replacing

ASIDE = "_aside"
"""Holds what cannot safely have its own path: git's files, say, or a name that is taken."""


class Unpacked(Struct):
    written: list[str] = []
    renamed: dict[str, str] = {}
    skipped: dict[str, str] = {}


def entries_of(artifact: Artifact, evidence: Evidence) -> Iterator[tuple[str, Entry]]:
    """Each recorded path that the artifact stands for."""
    if artifact.digest and is_folder(artifact.digest):
        listing = evidence.listing(artifact.digest)
        yield from ((join(artifact.path, entry.path), entry) for entry in listing)
        if not listing:
            yield artifact.path, Entry("", kind="folder")
    elif artifact.digest:
        yield artifact.path, Entry("", artifact.digest, artifact.size, artifact.executable)


class Unpacker:
    """`chunks` gives the content of a digest, or None if it is not at hand."""

    def __init__(self, folder: str, chunks: Callable[[str], Iterable[bytes] | None]) -> None:
        self._root, self._chunks = os.path.realpath(folder), chunks
        self._checked: set[str] = set()
        self.result = Unpacked()

    def place(self, path: str) -> str | None:
        """Where `path` goes, unless it has to be set aside."""
        if is_outside(path) or is_control_path(path) or (os.name == "nt" and not is_portable(path)):
            return None
        return os.path.normpath(os.path.join(self._root, native(path)))

    def unpack(
        self, entries: Mapping[str, Entry], *, replace: bool = False, any_link: bool = False
    ) -> Unpacked:
        """With `replace`, the caller has made sure that existing files may be overwritten."""
        holders = {folder for path in entries for folder in parents(path)}
        made: set[tuple[int, int]] = set()
        # Links come last, so that nothing is written through one.
        for path, entry in sorted(entries.items(), key=lambda item: item[1].kind == "link"):
            place = None if path in holders and entry.kind != "folder" else self.place(path)
            if entry.kind == "file":
                self._write(path, entry, place, made, replace)
            elif place is None or entry.kind in ("special", "credential"):
                self.result.skipped[path] = f"a {entry.kind} entry is not written"
            elif self._make_folder(place if entry.kind == "folder" else os.path.dirname(place)):
                if entry.target is not None and not os.path.lexists(place):
                    self._link(path, entry.target, place)
            else:
                self.result.skipped[path] = "a file or link is in its way"
        if not any_link:
            self._remove_escaping_links(entries)
        return self.result

    def _make_folder(self, folder: str) -> bool:
        if folder not in self._checked:
            if not self._is_inside(folder):
                return False
            try:
                os.makedirs(folder, exist_ok=True)
            except (FileExistsError, NotADirectoryError):
                return False
            self._checked.add(folder)
        return True

    def _is_inside(self, place: str) -> bool:
        real = os.path.join(os.path.realpath(place), "")
        return real.startswith(os.path.join(self._root, "")) and not is_control_path(
            real[len(self._root) :]
        )

    def _write(
        self, path: str, entry: Entry, place: str | None, made: set[tuple[int, int]], replace: bool
    ) -> None:
        chunks = self._chunks(entry.digest or "")
        if chunks is None:
            self.result.skipped[path] = "its content is not at hand"
            return
        # On a file system that ignores case, an existing file may be one that we just wrote.
        taken = (
            place is not None
            and os.path.lexists(place)
            and (not replace or _identity(place) in made)
        )
        if place is None or taken or not self._make_folder(os.path.dirname(place)):
            plain = "".join(c if c.isalnum() or c in ".-" else "_" for c in path)[-80:].rstrip(".")
            self.result.renamed[path] = f"{ASIDE}/{short(entry.digest)}-{plain}"
            place = os.path.join(self._root, self.result.renamed[path])
            if not self._make_folder(os.path.dirname(place)):
                raise Refusal("unwritable", f"{ASIDE} is in the way in {self._root}")
            if os.path.lexists(place):
                self.result.skipped[path] = f"{self.result.renamed.pop(path)} is there already"
                return
        mode = 0o777 if entry.executable else 0o666
        if replace and os.path.isfile(place):  # A private file stays private.
            mode &= (old := os.stat(place).st_mode) | 0o700 | (old & 0o044) >> 2
        with replacing(place, mode, durable=False) as file:
            file.writelines(chunks)
        made.add(_identity(place))
        self.result.written.append(path)

    def _link(self, path: str, target: str, place: str) -> None:
        try:
            os.symlink(native(target), place)
            self.result.written.append(path)
        except (OSError, ValueError) as error:
            self.result.skipped[path] = f"its link cannot be made: {error}"

    def _remove_escaping_links(self, entries: Mapping[str, Entry]) -> None:
        """Judged once all exist, since one link can lead out through another."""
        links = {p: self.place(p) or "" for p in self.result.written if entries[p].kind == "link"}
        while escaping := [path for path, place in links.items() if not self._is_inside(place)]:
            for path in escaping:
                with suppress(OSError):
                    os.unlink(links.pop(path))
                self.result.written.remove(path)
                self.result.skipped[path] = (
                    f"it is a link out of the folder, to {entries[path].target}"
                )


def _identity(place: str) -> tuple[int, int]:
    status = os.lstat(place)
    return status.st_dev, status.st_ino
