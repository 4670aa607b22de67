"""Erasing content. Events and listings stay, so the chain and the lineage are unharmed."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from ..verify import values
from ..verify.claims.exports import Exported, Subject
from ..verify.claims.housekeeping import Forgotten
from ..verify.claims.lineage import latest_versions, trace
from ..verify.claims.steps import Output
from ..verify.derivation import folder_digests, named_artifacts
from ..verify.digests import FILE, digest_of, stored_as
from ..verify.errors import BadInput, Refusal
from ..verify.events import Stream
from ..verify.names import holders_of
from .ledger import Ledger
from .present import Workspace
from .project import Project
from .restore import digest_prefix

_PER_EVENT = 50_000
_EMPTY = digest_of(b"")


class Erased(Struct):
    digests: list[str]
    size: int


def forget(
    project: Project,
    targets: Iterable[str] = (),
    *,
    older_than: timedelta | None = None,
    dry_run: bool = False,
) -> Erased:
    """Erase every version of some paths, some digests, or what no current result needs."""
    ledger, targets = project.ledger, list(targets)
    if not targets and older_than is None:
        raise BadInput("no-target", "name what to forget: a path, a digest or --older-than")
    streams = ledger.streams()
    chosen = _named(project, streams, targets) if targets else set[str]()
    if older_than is not None:
        chosen |= _outdated(project, streams, datetime.now(UTC) - older_than)
    chosen -= _structure(streams) | {_EMPTY}
    held = sorted(chosen - ledger.content.missing(chosen))
    erased = Erased(held, sum(ledger.content.size(digest) or 0 for digest in held))
    if not dry_run:
        # The event comes first, so that a crash never leaves content missing without a reason.
        for at in range(0, len(held), _PER_EVENT):
            ledger.append([Forgotten(held[at : at + _PER_EVENT])])
        ledger.content.erase(held)
        ledger.content.scrub()
    for name in sorted(os.listdir(project.store)):
        if name.startswith("old-"):
            place = os.path.join(project.store, name)
            project.tell(f"The store that was set aside keeps its copies. Delete {place} for that.")
    return erased


def _structure(streams: Iterable[Stream]) -> set[str]:
    streams = list(streams)
    listings = {stored_as(d) for a in named_artifacts(streams, ()) for d in folder_digests(a)}
    return listings | {export.subjects for stream in streams for export in stream.all(Exported)}


def _attachments(stream: Stream) -> Iterator[str]:
    return (digest for body in stream.bodies() for _, digest in body.attachments())


def _named(project: Project, streams: Sequence[Stream], targets: list[str]) -> set[str]:
    unmatched = {project.name(target): target for target in targets}
    names, named = set(unmatched), set[str]()
    others: dict[str, str] = {}
    for artifact in named_artifacts(streams, ()):
        for path, digest, _ in project.ledger.files(artifact):
            if found := names.intersection(holders_of(path)):
                named.add(digest)
                for name in found:
                    unmatched.pop(name, None)
            else:
                others[digest] = path
    known = sorted(named.union(others, *map(_attachments, streams))) if unmatched else []
    by_digest = {_digest_among(known, target) for target in unmatched.values()}
    # The store holds one copy of equal files, so forgetting one path would lose the other too.
    if shared := sorted((others[digest], digest) for digest in named & others.keys() - {_EMPTY}):
        paths = ", ".join(path for path, _ in shared[:10])
        message = f"that would also erase the stored copy of {paths}, which has the same content."
        raise Refusal("shared-content", f"{message} Name that too, or give {shared[0][1][:19]}.")
    return named | by_digest


def _digest_among(known: list[str], target: str) -> str:
    try:
        prefix = FILE + digest_prefix(target)
    except BadInput:
        raise BadInput("no-record", f"{target} is neither a recorded path nor a digest") from None
    found = known[bisect_left(known, prefix) : bisect_left(known, prefix + "g")]
    if len(found) != 1:
        raise Refusal(
            "no-record", f"{len(found)} recorded files or logs have a digest that starts {target}"
        )
    return found[0]


def _outdated(project: Project, streams: Iterable[Stream], cutoff: datetime) -> set[str]:
    ledger, streams = project.ledger, list(streams)
    old: set[str] = set()
    spared = _needed(project, streams)
    for stream in streams:
        ended = datetime.fromisoformat(stream.events[-1].time)
        is_old = stream.kind == "step" and stream.closed and ended < cutoff
        files = (digest for a in named_artifacts([stream], ()) for _, digest, _ in ledger.files(a))
        (old if is_old else spared).update(files, _attachments(stream))
        # A feature's own attachments, such as a raw response, are what its claim is derived from.
        own = (body for body in stream.bodies() if not body.TYPE.startswith("step."))
        spared.update(digest for body in own for _, digest in body.attachments())
    return old - spared


def _needed(project: Project, streams: list[Stream]) -> set[str]:
    """The content that exporting a current or an exported result would ship."""
    ledger, workspace = project.ledger, Workspace(project)
    subjects = [s for owner in {s.ledger for s in streams} for s in latest_versions(streams, owner)]
    for path in {subject.name for subject in subjects}:
        # The file in the project may be an older version that was restored.
        if (version := workspace.version(path)) and not version.differences:
            subjects.append(Subject(path, version.origin.producers, version.artifact))
    subjects += _exported(ledger, streams)
    trail = trace(ledger, [ref for subject in subjects for ref in subject.events])
    whole = {ref for subject in subjects if not subject.artifact for ref in subject.events}
    artifacts = [a for a in named_artifacts(trail.streams, subjects) if not isinstance(a, Output)]
    artifacts += named_artifacts((s for s in trail.streams if s.events[0].ref in whole), ())
    needed = {digest for artifact in artifacts for _, digest, _ in ledger.files(artifact)}
    return needed.union(*map(_attachments, trail.streams))


def _exported(ledger: Ledger, streams: list[Stream]) -> Iterator[Subject]:
    for export in (export for stream in streams for export in stream.all(Exported)):
        if data := ledger.read(export.subjects):
            yield from values.decode(data, list[Subject])
