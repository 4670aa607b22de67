"""Check O4: the subjects' content is at hand, in the bundle or in the recipient's folder."""

import os
from collections.abc import Iterator
from unicodedata import normalize

from .bundle import Bundle
from .derivation import named_artifacts
from .digests import is_folder
from .errors import BadInput, Problem
from .hashing import digest_chunks, in_parallel, read_chunks
from .names import holders_of, is_litter, is_outside, join, native, recordable


class Supplied:
    """The recipient's own copies, at the paths that the bundle speaks of."""

    def __init__(self, bundle: Bundle, folder: str) -> None:
        if not os.path.isdir(folder):
            raise BadInput("unreadable", f"--files {folder} is not a folder")
        self._bundle, self._folder = bundle, folder
        artifacts = named_artifacts(bundle.streams(), bundle.subjects)
        self._recorded = {(p, digest) for a in artifacts for p, digest, _ in bundle.files(a)}
        places = {path: self._place(path) for path, _ in self._recorded}
        found = {path: place for path, place in places.items() if os.path.isfile(place)}
        files = list(found.values())
        sizes = [os.path.getsize(file) for file in files]
        digests = in_parallel(lambda file: digest_chunks(read_chunks(file)), files, sizes)
        self.digests = dict(sorted(zip(found, digests, strict=True)))

    def _place(self, path: str) -> str:
        # A bundle must not make us read outside the folder, so only such a file's name counts.
        relative = path.rpartition("/")[2] if is_outside(path) else path
        if os.name == "nt" and ("\\" in relative or ":" in relative):
            return ""
        place = os.path.join(self._folder, native(relative))
        if not relative.isascii() and not os.path.lexists(place):
            return os.path.join(self._folder, normalize("NFD", native(relative)))
        return place

    def uncompared(self) -> list[str]:
        """The subjects that the folder does not hold."""
        paths = (subject.name for subject in self._bundle.subjects if subject.artifact)
        return [path for path in paths if not os.path.exists(self._place(path))]

    def check(self) -> Iterator[Problem]:
        bundle, final = self._bundle, self._bundle.subject_files()
        wanted = final.keys() | {p for p, digest in self._recorded if digest not in bundle.members}
        if wanted.isdisjoint(self.digests) and (final or not self.digests):
            message = "the folder holds no subject, and nothing that was left out, at its path"
            yield Problem("O4", "no-file-supplied", "--files", message)
        for path, digest in self.digests.items():
            if digest != final[path] if path in final else (path, digest) not in self._recorded:
                yield _differs(path, "your file is not the one that was recorded")
        folders = [
            (artifact.path, artifact.digest)
            for artifact in (subject.artifact for subject in bundle.subjects)
            if artifact and artifact.digest and is_folder(artifact.digest)
        ]
        inside = {folder: set[str]() for folder, _ in folders}
        for path in final if folders else ():
            for holder in inside.keys() & holders_of(path):
                inside[holder].add(path)
        for folder, digest in folders:
            if os.path.isdir(self._place(folder)) and not is_outside(folder):
                yield from self._compare_folder(folder, digest, inside[folder])

    def _compare_folder(self, folder: str, digest: str, final: set[str]) -> Iterator[Problem]:
        """A folder is the recorded one only with nothing added, missing or linked anew."""
        entries = {join(folder, e.path): e for e in self._bundle.listing(digest)}
        links = {path: e.target for path, e in entries.items() if e.kind == "link"}
        found: dict[str, str | None] = {}
        for holder, folders, files in os.walk(top := self._place(folder)):
            folders[:] = [name for name in folders if name not in (".git", ".stepseal")]
            for place in (os.path.join(holder, name) for name in folders + files):
                path = join(folder, recordable(os.path.relpath(place, top).replace(os.sep, "/")))
                path = path if path in entries else normalize("NFC", path)
                if os.path.islink(place):
                    found[path] = recordable(os.readlink(place))
                elif not os.path.isdir(place):
                    found[path] = None
        for path in sorted(found.keys() | links.keys() | final):
            if path not in found:
                yield _differs(path, "it is missing from your folder")
            elif path not in entries and path not in final:
                if not is_litter(path):
                    yield _differs(path, "your folder holds it, and the recorded one does not")
            elif path in links and found[path] != links[path]:
                yield _differs(path, f"it is not the recorded link to {links[path]}")


def _differs(path: str, message: str) -> Problem:
    return Problem("O4", "file-differs", path, message)


def check_presence(bundle: Bundle, supplied: Supplied | None) -> Iterator[Problem]:
    for path, digest in bundle.subject_files().items():
        if digest not in bundle.members and not (supplied and path in supplied.digests):
            message = "its content is not in the bundle. Supply it with --files DIR."
            yield Problem("O4", "content-absent", path, message)
