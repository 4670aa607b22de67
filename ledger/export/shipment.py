"""Which content leaves the machine, and under what names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Literal

from msgspec import Struct

from ...verify.claims.exports import FILES, OBJECTS, Omission
from ...verify.claims.steps import Input, Output
from ...verify.derivation import Layout, folder_digests, named_artifacts
from ...verify.digests import hex_of, is_folder, stored_as
from ...verify.errors import BadInput, Refusal
from ...verify.events import Artifact
from ...verify.hashing import read_chunks
from ...verify.held import Held
from ...verify.listing import Entry
from ...verify.names import (
    folded,
    is_control_path,
    is_litter,
    is_outside,
    is_portable,
    join,
    parents,
)
from ..content import KEPT_BY_DEFAULT, checked
from ..present import Workspace
from .selection import Selection

Reason = Literal["not-needed", "large", "excluded", "outside", "unavailable"]
LOGS = ".logs"
"""Logs and other attachments go by `.logs/STEP/LABEL` in messages and patterns."""

_NAMED_OMISSIONS = 20


class Parcel(Struct, gc=False):
    """One member of content. `path` is what the sender knows it by."""

    path: str
    digest: str
    size: int
    role: Literal["data", "attachment", "listing"]
    executable: bool = False
    named: bool = False
    """Whether it goes under its path."""
    on_disk: bool = False
    """Whether it is read from the project, since the store lacks it."""

    @property
    def member(self) -> str:
        return FILES + self.path if self.named else OBJECTS + hex_of(self.digest)


class Shipment(Held):
    """The evidence as its recipient will have it: what is not shipped cannot be read."""

    def __init__(
        self,
        workspace: Workspace,
        selection: Selection,
        including: Sequence[str] = (),
        excluding: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.hold(selection.streams)
        self.workspace, self.selection = workspace, selection
        self.parcels: list[Parcel] = []
        self.omitted: list[Omission] = []
        self._ledger = workspace.ledger
        self._shipped: dict[str, Parcel] = {}
        self._artifacts = named_artifacts(selection.streams, selection.subjects)[::-1]
        self._attachments = {
            digest: f"{LOGS}/{stream.id[:8]}/{label}"
            for stream in selection.streams
            for body in stream.bodies()
            for label, digest in body.attachments()
        }
        named = (
            [(p, d) for a in self._artifacts for p, d, _ in self.files(a)]
            if including or excluding
            else []
        )
        named += ((path, digest) for digest, path in self._attachments.items())
        # By digest, so that a copy under another name cannot slip out.
        self._excluded = _matching(excluding, named, "--without")
        self._included = _matching(including, named, "--with")
        self._plan()

    def listing(self, digest: str) -> list[Entry]:
        return self._ledger.listing(digest)

    def read(self, digest: str) -> bytes | None:
        return b"".join(self.chunks(digest)) if digest in self._shipped else None

    def size(self, digest: str) -> int | None:
        return self._shipped[digest].size if digest in self._shipped else None

    def chunks(self, digest: str) -> Iterator[bytes]:
        parcel = self._shipped[digest]
        if not parcel.on_disk and (stored := self._ledger.content.chunks(digest)) is not None:
            return stored
        changed = Refusal("changed", f"{parcel.path} changed during the export. Export again.")
        return checked(read_chunks(self.workspace.project.place(parcel.path)), digest, changed)

    def _add(self, parcel: Parcel) -> None:
        if parcel.named or parcel.digest not in self._shipped:
            self.parcels.append(parcel)
            self._shipped.setdefault(parcel.digest, parcel)

    def _plan(self) -> None:
        needed = self._needed()
        digests = (digest for a in self._artifacts for _, digest, _ in self.files(a))
        absent = self._ledger.content.missing(chain(digests, self._attachments))
        reasons: dict[str, Reason] = {}
        layout = Layout(self, self.selection.subjects)
        names = _Names(layout)
        for artifact in self._artifacts:
            discovered = isinstance(artifact, Input | Output) and artifact.known_by != "declared"
            private = discovered and is_outside(artifact.path) and not artifact.kept
            for path, digest, size, executable in self._entries(artifact):
                if (first := self._shipped.get(digest)) and first.path == path:
                    continue
                forced = digest in self._included
                if digest in self._excluded:
                    reasons[digest] = "excluded"
                elif (artifact.path, artifact.digest) not in needed and not forced:
                    reasons.setdefault(digest, "not-needed")
                elif private:
                    reasons[digest] = "outside"
                elif size > KEPT_BY_DEFAULT and layout.files.get(path) != digest and not forced:
                    reasons[digest] = "large"
                elif digest in absent and not self._is_on_disk(artifact, path, digest):
                    reasons[digest] = "unavailable"
                else:
                    named = names.take(path, digest)
                    self._add(
                        Parcel(path, digest, size, "data", executable, named, digest in absent)
                    )
        self._plan_records(absent)
        self._list_omissions(reasons)

    def _needed(self) -> set[tuple[str, str | None]]:
        """The artifacts to ship: all but the outputs that nothing here uses."""
        selection = self.selection
        refs = (
            ref for subject in selection.subjects if not subject.artifact for ref in subject.events
        )
        streams = [found[0] for ref in refs if (found := self.find(ref))]
        wanted = [a for a in self._artifacts if selection.whole or not isinstance(a, Output)]
        return {(a.path, a.digest) for a in [*wanted, *named_artifacts(streams, ())]}

    def _entries(self, artifact: Artifact) -> Iterator[tuple[str, str, int, bool]]:
        if artifact.digest and is_folder(artifact.digest):
            for entry in self.listing(artifact.digest):
                if entry.digest:
                    yield (
                        join(artifact.path, entry.path),
                        entry.digest,
                        entry.size,
                        entry.executable,
                    )
        elif artifact.digest:
            yield artifact.path, artifact.digest, artifact.size, artifact.executable

    def _is_on_disk(self, artifact: Artifact, path: str, digest: str) -> bool:
        now = self.workspace.digest(artifact.path)
        return now == artifact.digest or self.workspace.digest(path) == digest

    def _plan_records(self, absent: set[str]) -> None:
        """Listings always travel; attachments do unless they were excluded or forgotten."""
        records = {stored_as(d): a.path for a in self._artifacts for d in folder_digests(a)}
        for digest, path in (self._attachments | records).items():
            if digest not in records and (digest in self._excluded or digest in absent):
                if digest not in self._shipped:
                    reason = "excluded" if digest in self._excluded else "unavailable"
                    self.omitted.append(Omission(path, digest, reason))
            elif digest not in self._shipped:
                size = self._ledger.content.size(digest) or 0
                role = "listing" if digest in records else "attachment"
                self._add(Parcel(path, digest, size, role))

    def _list_omissions(self, reasons: dict[str, Reason]) -> None:
        found: dict[tuple[str, str, Reason], None] = {}
        for artifact in self._artifacts:
            left = [
                (p, d, reasons[d]) for p, d, _ in self.files(artifact) if d not in self._shipped
            ]
            if len(left) > _NAMED_OMISSIONS:
                left = [(artifact.path, artifact.digest or "", reason) for _, _, reason in left]
            found.update(dict.fromkeys(left))
        self.omitted[:0] = [Omission(*fields) for fields in sorted(found)]


def _matching(patterns: Sequence[str], named: list[tuple[str, str]], option: str) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        matches = _matcher(pattern, option)
        hits = {digest for path, digest in named if matches(path)}
        if not hits and pattern != LOGS:
            message = f"{option} {pattern} matches nothing that this export names."
            raise BadInput("no-match", f"{message} Globs start at the project's root.")
        found |= hits
    return found


def _matcher(pattern: str, option: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines([pattern[1:] if pattern.startswith("./") else pattern])
    except ValueError as error:
        raise BadInput("bad-pattern", f"{option} {pattern}: {error}") from None
    return lambda path: path == pattern or spec.match_file(path)


class _Names:
    """Gives out names under `files/` that stay apart wherever the bundle is unpacked."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._files: set[str] = set()
        self._folders: dict[str, str] = {}

    def take(self, path: str, digest: str) -> bool:
        if not self._layout.admits(path, digest) or is_outside(path) or not is_portable(path):
            return False
        key = folded(path)
        if key in self._files or key in self._folders or is_litter(path) or is_control_path(path):
            return False
        above = {folded(folder): folder for folder in parents(path)}
        for folder_key, folder in above.items():
            if folder_key in self._files or self._folders.get(folder_key, folder) != folder:
                return False
        self._files.add(path if key == path else key)
        self._folders |= above
        return True
