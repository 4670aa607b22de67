"""The project's files as they are now, held against their records."""

import os
import stat
from functools import cached_property

from msgspec import Struct

from ..verify.claims.freshness import Change
from ..verify.claims.lineage import step_of
from ..verify.claims.steps import Step, Sweep
from ..verify.digests import digest_of, is_folder
from ..verify.errors import BadInput
from ..verify.events import Artifact, Ref
from ..verify.hashing import CHUNK
from ..verify.listing import differences
from ..verify.names import join
from .ignoring import read_ignores
from .keys import own_signers
from .producers import Origin, latest_record, origin_of
from .project import Project
from .scan import Scanner
from .walk import walk

_NAMED_FILES = 10


class Version(Struct):
    """A path's present version, or its last recorded one if it is gone."""

    artifact: Artifact
    origin: Origin
    exists: bool
    differences: list[str]
    """How it departs from its record. Empty if it is recorded as it is."""


class Workspace:
    def __init__(self, project: Project) -> None:
        self.project, self.ledger = project, project.ledger
        self.scanner = Scanner(project, keep=False)
        self.unreadable: set[str] = set()
        self._now: dict[str, Artifact | None] = {}
        self._swept: dict[Sweep, list[str]] = {}

    def now(self, path: str) -> Artifact | None:
        if path not in self._now:
            try:
                self._now[path] = self.scanner.capture(path, on_record=False)
            except (FileNotFoundError, NotADirectoryError, BadInput):
                self._now[path] = None
            except PermissionError:
                self._now[path] = None
                self.unreadable.add(path)
        return self._now[path]

    def digest(self, path: str) -> str | None:
        artifact = self.now(path)
        return artifact.digest if artifact else None

    def last_digest(self, path: str) -> str | None:
        record = latest_record(self.ledger, path)
        return record.digest if record else None

    def swept(self, sweep: Sweep) -> list[str]:
        if sweep not in self._swept:
            self._swept[sweep] = list(swept_files(self.project, sweep))
        return self._swept[sweep]

    def is_users(self, signer: str) -> bool:
        return signer in self._signers

    @cached_property
    def _signers(self) -> set[str]:
        return own_signers()

    def producers(self, artifact: Artifact) -> list[Ref]:
        return origin_of(self.ledger, artifact).producers

    def readers(self, artifact: Artifact) -> list[Step]:
        """The latest steps that read this very version."""
        sql = (
            "SELECT stream, ledger FROM reads CROSS JOIN marks USING (n) "
            "WHERE path = ? AND digest = ? ORDER BY n DESC LIMIT 20"
        )
        streams = (
            self.ledger.stream(*row)
            for row in self.ledger.db.rows(sql, artifact.path, artifact.digest)
        )
        return [step for stream in streams if (step := step_of(stream, self.ledger))]

    def version(self, path: str) -> Version | None:
        """None if the path has no record."""
        now = self.now(path)
        if now is None or now.digest is None:
            record = latest_record(self.ledger, path)
            return record and Version(record, origin_of(self.ledger, record), False, [])
        origin = origin_of(self.ledger, now)
        if not origin.unrecorded and origin.producers and not is_folder(now.digest):
            return Version(now, origin, True, [])
        record = latest_record(self.ledger, path)
        if (
            record is None
            or record.digest is None
            or is_folder(now.digest) > is_folder(record.digest)
        ):
            found = [f"{name} has no record" for name in origin.unrecorded]
            return Version(now, origin, True, _some(found)) if origin.producers else None
        if record.digest == now.digest:
            return Version(now, origin, True, [])
        if is_folder(now.digest) and is_folder(record.digest):
            # Files that later steps wrote into the folder are on record, so they are no change.
            recorded = {name for name, _, _ in self.ledger.files(now)} - set(origin.unrecorded)
            changes = self._changes(path, record.digest, now.digest)
            emptied = {
                join(path, e.path) for e in self.ledger.listing(record.digest) if e.kind == "folder"
            }
            recorded |= emptied
            found = [f"{name} was {how}" for name, how in changes if name not in recorded]
            return Version(now, origin, True, _some(found))
        return Version(now, origin, True, [self.describe(Change(path, record.digest, now.digest))])

    def _changes(self, path: str, old: str, new: str) -> list[tuple[str, str]]:
        changes = differences(self.ledger.listing(old), self.ledger.listing(new))
        return [(join(path, name), how) for name, how in changes]

    def describe(self, change: Change) -> str:
        if change.old is None:
            return f"{change.path} is new, and a step read every such file in that folder"
        if change.new is None:
            return f"{change.path} is gone"
        if change.new != self.digest(change.path):
            return f"{change.path} was made again with other content, and then deleted"
        if is_folder(change.old) and is_folder(change.new):
            changes = self._changes(change.path, change.old, change.new)
            return ", ".join(_some([f"{name} was {how}" for name, how in changes]))
        hint = " (only its line ends differ)" if self._only_line_ends(change) else ""
        return f"{change.path} was changed{hint}"

    def _only_line_ends(self, change: Change) -> bool:
        now = self.now(change.path)
        if now is None or is_folder(now.digest) or now.size > 64 * CHUNK:
            return False
        with open(self.project.place(change.path), "rb") as file:
            plain = file.read().replace(b"\r\n", b"\n")
        return change.old in (digest_of(plain), digest_of(plain.replace(b"\n", b"\r\n")))


def swept_files(project: Project, sweep: Sweep) -> dict[str, int]:
    """Each file that matches now, with its time of last change. Hidden ones never match."""

    def skip(folder: str) -> bool:
        return not sweep.deep or os.path.basename(folder).startswith(".")

    found = walk(project.place(sweep.folder), skip, lenient=True)
    is_ignored = read_ignores(project.root)
    return {
        name: changed
        for path, mode, _, _, changed in found
        if sweep.suffix in (None, os.path.splitext(path)[1]) and not stat.S_ISDIR(mode)
        if not os.path.basename(path).startswith(".")
        if not is_ignored(name := join(sweep.folder, path))
    }


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _NAMED_FILES
    return lines if more <= 0 else [*lines[:_NAMED_FILES], f"{more} more files differ"]
