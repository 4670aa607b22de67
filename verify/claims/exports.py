"""The event that governs a bundle, and the two members that it binds by digest."""

from collections.abc import Iterable
from typing import Literal

from ..digests import Digest, FileDigest, Size
from ..events import Artifact, Body, Data, Ref, Stream
from ..evidence import Evidence

EVENTS = "events.jsonl"
SEALS = "seals.txt"
CHECKPOINT = "checkpoint"
INCLUSION = "inclusion.txt"
CONSISTENCY = "consistency.txt"
MANIFEST = "manifest.json"
SUBJECTS = "subjects.json"
TIMESTAMP = "timestamp.tsr"
TIMESTAMP_SEAL = "timestamp.sig"
HANDOVERS = "handovers.txt"
REPORT = "report.html"
GUIDE = "REPRODUCE.md"
CRATE = "ro-crate-metadata.json"

REQUIRED = (EVENTS, SEALS, CHECKPOINT, INCLUSION, CONSISTENCY, MANIFEST, SUBJECTS)
DOCUMENTS = (HANDOVERS, REPORT, GUIDE, CRATE)
FILES, OBJECTS = "files/", "objects/"


class Subject(Data):
    """What a bundle is about: a path with its producers, or streams under a name."""

    name: str
    events: list[Ref]
    artifact: Artifact | None = None
    inferred: bool = False
    """Whether it was recorded under another path, and matched by digest."""

    @classmethod
    def of(cls, stream: Stream) -> "Subject":
        return cls(stream.title, [stream.events[0].ref])


def subject_files(evidence: Evidence, subjects: Iterable[Subject]) -> dict[str, str]:
    """The digest of each file among the subjects. Where two name a path, the later counts."""
    artifacts = (subject.artifact for subject in subjects if subject.artifact)
    return {path: digest for a in artifacts for path, digest, _ in evidence.files(a)}


class Member(Data, gc=False):
    name: str
    digest: str
    size: Size


class Omission(Data, gc=False):
    """Content left out on purpose. A folder's digest covers its files that are not shipped."""

    path: str
    digest: Digest
    reason: Literal["not-needed", "large", "excluded", "outside", "unavailable"]


OMISSION_REASONS = {
    "not-needed": "nothing here rests on it",
    "large": "it is over 100 MiB",
    "excluded": "the sender left it out",
    "outside": "it lies outside the project and was not declared",
    "unavailable": "the sender no longer has it",
}


class Manifest(Data):
    members: list[Member]
    omitted: list[Omission]


class Exported(Body):
    TYPE = "bundle.exported"
    CLOSES = True

    format: Size
    events: FileDigest
    subjects: FileDigest
    manifest: FileDigest
    earlier: list[Size]
    since: list[Size] = []
    whole: Size | None = None
    timestamped: bool = False
    allowed_secrets: list[str] = []


def timestamp_message(token_digest: str, export_id: str) -> bytes:
    return f"stepseal timestamp v1\n{export_id}\n{token_digest}\n".encode()
