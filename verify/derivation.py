"""The `claims` and `outcome` verdicts: what follows from an intact bundle's events."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from .bundle import Bundle
from .claims.exports import FILES, OBJECTS, SUBJECTS, Subject, subject_files
from .claims.lineage import Trail, latest_versions
from .claims.steps import Output, attribute
from .digests import is_folder, stored_as
from .errors import BadInput, Problem
from .events import Artifact, Stream, family_of
from .evidence import Evidence
from .names import parents


def folder_digests(artifact: Artifact) -> list[str]:
    """The listings that a reader of `artifact` needs."""
    digests = [artifact.digest, artifact.untouched if isinstance(artifact, Output) else None]
    return [digest for digest in digests if digest and is_folder(digest)]


def named_artifacts(streams: Iterable[Stream], subjects: Iterable[Subject]) -> list[Artifact]:
    """Every artifact that the events and subjects name; later ones are newer or are subjects."""
    events = sorted((e for stream in streams for e in stream.events), key=lambda e: e.time)
    named = [artifact for event in events if event.body for artifact in event.body.artifacts()]
    # A sweep reads one folder many times, and it is walked once.
    distinct = {_identity(artifact): artifact for artifact in reversed(named)}
    return [*reversed(distinct.values()), *(s.artifact for s in subjects if s.artifact)]


def _identity(artifact: Artifact) -> tuple[object, ...]:
    how = getattr(artifact, "known_by", None), getattr(artifact, "untouched", None), artifact.sha256
    return type(artifact), artifact.path, artifact.digest, artifact.size, artifact.kept, how


class Layout:
    """Which version may stand at a path, so that unpacked subjects are just what was verified."""

    def __init__(self, evidence: Evidence, subjects: Sequence[Subject]) -> None:
        self.files = subject_files(evidence, subjects)
        self._subjects = {subject.artifact.path for subject in subjects if subject.artifact}
        self._holders = {folder for path in self._subjects for folder in parents(path)}

    def admits(self, path: str, digest: str | None) -> bool:
        if path in self.files:
            return self.files[path] == digest
        return path not in self._holders and self._subjects.isdisjoint([path, *parents(path), "."])


def check_foundations(evidence: Evidence, subjects: Iterable[Subject]) -> Iterator[Problem]:
    """C1 and C2: nothing that a derivation needs is unknown or absent."""
    for stream in evidence.streams():
        for name in dict.fromkeys(event.type for event in stream.events if event.body is None):
            message = f"this release does not know this version of {name}. Upgrade Stepseal."
            yield Problem("C1", "unknown-event", stream.label, message)
        for body in stream.bodies():
            for ref in (*body.needs(), *body.follows()):
                if evidence.find(ref) is None:
                    message = f"it rests on event {ref.event[:12]}, which is not included"
                    yield Problem("C2", "dangling-reference", stream.label, message)
    for artifact in named_artifacts(evidence.streams(), subjects):
        for digest in folder_digests(artifact):
            try:
                evidence.listing(digest)
            except BadInput as error:
                yield Problem("C2", "bad-listing", artifact.path, str(error))


def judge_stream(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    """C3, C4, C7 and O3: what each family of events in the stream has to say of it."""
    for family in dict.fromkeys(family_of(name) for name in {e.type: 0 for e in stream.events}):
        if judge := getattr(family, "judge", None):
            try:
                yield from judge(stream, evidence)
            except (BadInput, RecursionError) as error:
                yield Problem("C7", "cannot-derive", stream.label, str(error))


def problems_of(stream: Stream, evidence: Evidence) -> list[Problem]:
    """`judge_stream`, worked out once for an export's warnings, report and documents."""
    return evidence.derived((stream.key, len(stream.events)), _listed, stream, evidence)


def _listed(stream: Stream, evidence: Evidence) -> list[Problem]:
    return list(judge_stream(stream, evidence))


def check_subjects(bundle: Bundle) -> Iterator[Problem]:
    """C5: each subject is what the events recorded."""
    for subject in bundle.subjects:
        artifact = subject.artifact
        streams = [found[0] for ref in subject.events if (found := bundle.find(ref))]
        if not streams or len(streams) < len(subject.events):
            reason = "the events that it names are not in the bundle"
        elif artifact is None:
            if all(stream.title == subject.name for stream in streams):
                continue
            reason = "the record that it names is called otherwise"
        elif artifact.digest is None or artifact.path != subject.name:
            reason = "it has no digest, or is called by another file's name"
        elif any(attribute(artifact, subject.events, bundle, by_digest=subject.inferred)):
            reason = "the events that it names did not record this content"
        else:
            continue
        yield Problem("C5", "subject-unrecorded", subject.name, reason)
    if bundle.export.whole is not None:
        stated = [(s.name, s.artifact.digest, s.events) for s in bundle.subjects if s.artifact]
        latest = latest_versions(bundle.streams(), bundle.ledger)
        if stated != [(s.name, s.artifact and s.artifact.digest, s.events) for s in latest]:
            message = "the subjects of a whole-ledger export are not each path's latest version"
            yield Problem("C5", "subject-left-out", SUBJECTS, message)


def check_content(bundle: Bundle) -> Iterator[Problem]:
    """C6: members are what the events name, and what they name is shipped or left out openly."""
    shipped = bundle.members
    omitted = {omission.digest for omission in bundle.manifest.omitted}
    # Each member is struck off these as the events account for it.
    placed = {m.name: m.digest for m in bundle.manifest.members if m.name.startswith(FILES)}
    loose = {m.digest: m.name for m in bundle.manifest.members if m.name.startswith(OBJECTS)}
    named = named_artifacts(bundle.streams(), bundle.subjects)
    layout, sizes = Layout(bundle, bundle.subjects), bundle.archive.sizes
    for artifact in {(a.path, a.digest, a.size): a for a in named}.values():
        for path, digest, size in bundle.files(artifact):
            loose.pop(digest, None)
            if placed.get(FILES + path) == digest and layout.admits(path, digest):
                del placed[FILES + path]
            if digest in shipped:
                if sizes[shipped[digest]] != size:
                    yield Problem("C6", "wrong-size", path, "its recorded size is not its size")
            elif digest not in omitted and artifact.digest not in omitted:
                yield _unaccounted(path)
    for digest in (digest for artifact in named for digest in folder_digests(artifact)):
        loose.pop(stored_as(digest), None)
    for stream in bundle.streams():
        for label, digest in (pair for body in stream.bodies() for pair in body.attachments()):
            loose.pop(digest, None)
            if digest not in shipped and digest not in omitted:
                yield _unaccounted(f"{label} of {stream.label}")
    yield from _check_sha256(bundle, named)
    for name in (*placed, *loose.values()):
        message = "this member is not the content that the events record under its name"
        yield Problem("C6", "member-unrecorded", name, message)


def _check_sha256(bundle: Bundle, named: Iterable[Artifact]) -> Iterator[Problem]:
    for digest, stated in sorted({(a.digest or "", a.sha256) for a in named if a.sha256}):
        if digest in bundle.members:
            hasher = sha256()
            for chunk in bundle.chunks(digest):
                hasher.update(chunk)
            if hasher.hexdigest() != stated:
                message = "its recorded SHA-256 is not that of its content"
                yield Problem("C6", "wrong-sha256", bundle.members[digest], message)


def _unaccounted(where: str) -> Problem:
    return Problem(
        "C6", "content-unaccounted", where, "it is neither shipped nor listed as left out"
    )


def check_outcome(
    subjects: list[Subject], trail: Trail, judged: dict[tuple[str, str], list[Problem]]
) -> Iterator[Problem]:
    """O1 to O3: there is a subject, and every stream behind one ended and passed."""
    if not subjects:
        yield Problem("O1", "no-subject", "bundle", "the bundle is about nothing")
    for stream in trail.streams:
        if not stream.closed:
            yield Problem("O2", "open-stream", stream.label, "it had not finished at the export")
        for problem in judged[stream.key]:
            excused = problem.code == "step-failed" and stream.key in trail.excused
            if problem.check[0] == "O" and not excused:
                yield problem
