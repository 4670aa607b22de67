"""Check O5: what a recipient asks of a bundle, from a file of their own."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from .bundle import Bundle
from .claims.coverage import Basis
from .claims.lineage import Trail, source_files, step_of, trace
from .claims.steps import Step
from .derivation import check_outcome
from .digests import Digest
from .errors import BadInput, Problem
from .events import Data
from .keys import fingerprint, parse_keys, reachable
from .trust import Trust, successions
from .userfiles import parse_toml, read_text

Positive = Annotated[int, Meta(ge=1)]
Keys = Annotated[list[str], Meta(min_length=1)]
Judged = dict[tuple[str, str], list[Problem]]


class RequiredStep(Data):
    name: str
    command: list[str] | None = None
    accept_exit: list[int] = []
    reads_subject: bool = True
    signers: Keys | None = None


class RequiredSource(Data):
    digest: Digest
    path: str | None = None


class Requirements(Data):
    signers: Keys | None = None
    min_signers: Positive | None = None
    max_age_days: Annotated[float, Meta(gt=0, le=365_000)] | None = None
    timestamp: bool = False
    complete_inputs: bool = False
    allow_absent_content: bool = False
    subjects: list[str] = []
    steps: list[RequiredStep] = []
    sources: list[RequiredSource] = []


def read_requirements(path: str) -> Requirements:
    wanted = parse_toml(read_text(path), Requirements, path)
    if wanted == Requirements():
        raise BadInput("bad-file", f"{path} requires nothing. docs/trust.md lists the keys.")
    for holder in (wanted, *wanted.steps):
        if holder.signers:
            holder.signers = [
                k for line in holder.signers for k in parse_keys(line, f"{path}: signers")
            ]
            if not holder.signers:
                raise BadInput("bad-file", f"{path}: `signers` holds no key")
    return wanted


class Audit:
    """One bundle held against one recipient's requirements."""

    def __init__(self, bundle: Bundle, trail: Trail, judged: Judged, trust: Trust) -> None:
        self.bundle, self.trail, self.judged = bundle, trail, judged
        self.links = successions(bundle.handovers, trust)
        # A sender can leave out a hand-over that the recipient has seen before.
        self.one_person = self.links | trust.successions
        self.paths = [subject.artifact for subject in bundle.subjects if subject.artifact]

    def check(self, wanted: Requirements, stamped: datetime | None) -> Iterator[Problem]:
        checks = {
            "signers": self._signers(wanted),
            "age": self._age(wanted, stamped),
            "subjects": self._subjects(wanted),
            "steps": self._steps(wanted),
            "sources": self._sources(wanted),
        }
        for name, messages in checks.items():
            yield from (Problem("O5", f"required-{name}", name, message) for message in messages)

    def _signers(self, wanted: Requirements) -> Iterator[str]:
        behind = [event for stream in self.trail.streams for event in stream.events]
        signed = set(map(fingerprint, {e.signer for e in [*behind, self.bundle.export_event]}))
        if wanted.signers:
            for key in sorted(signed - reachable(wanted.signers, self.links)):
                yield f"{key} signed part of this, and is not among your `signers`"
        # A key and its successors are one person.
        both_ways = self.one_person | {(new, old) for old, new in self.one_person}
        people = {min(reachable([key], both_ways)) for key in signed}
        if len(people) < (wanted.min_signers or 1):
            yield f"{wanted.min_signers} distinct signers are required, and it has {len(people)}"

    def _age(self, wanted: Requirements, stamped: datetime | None) -> Iterator[str]:
        if wanted.timestamp and stamped is None:
            yield "a timestamp that your --tsa-root vouches for is required"
        if wanted.max_age_days is None:
            return
        now = datetime.now(UTC)
        # Exporting old work again must not make it recent.
        for subject in self.bundle.subjects:
            found = filter(None, map(self.bundle.find, subject.events))
            times = [datetime.fromisoformat(stream.events[-1].time) for stream, _ in found]
            made = min([*times, stamped or now])
            if now - made > timedelta(days=wanted.max_age_days):
                yield f"{subject.name} dates from {made:%Y-%m-%d %H:%M} UTC, which is too old"
            if max(times) > (stamped or now) + timedelta(minutes=10):
                yield f"{subject.name} is dated after its timestamp, or in the future"

    def _subjects(self, wanted: Requirements) -> Iterator[str]:
        for pattern in wanted.subjects:
            if not any(fnmatchcase(artifact.path, pattern) for artifact in self.paths):
                yield f"no subject matches {pattern!r}"

    def _steps(self, wanted: Requirements) -> Iterator[str]:
        if wanted.complete_inputs:
            for step in self.trail.incomplete():
                yield f"the inputs of {step.stream.label} are incomplete: {step.gaps[0]}"
        steps = [s for stream in self.bundle.streams() if (s := step_of(stream, self.bundle))]
        for required in wanted.steps:
            pool = steps if required.reads_subject or self.paths else self.trail.steps
            fitting = [step for step in pool if self._fits(step, required)]
            if not fitting:
                yield f"no step {required.name!r} that passed, as you describe it, is behind it"
            elif required.reads_subject:
                yield from self._unread(fitting, required.name)
            else:
                yield from self._unrelated(fitting, required.name)

    def _fits(self, step: Step, required: RequiredStep) -> bool:
        if step.started.name != required.name or step.started.kind in ("source", "manual"):
            return False
        if required.command not in (None, step.started.argv):
            return False
        # Which exit codes are good is the recipient's to say here, not the sender's.
        if step.finished and step.finished.exit_code not in (None, 0, *required.accept_exit):
            return False
        signer = fingerprint(step.stream.events[0].signer)
        if required.signers and signer not in reachable(required.signers, self.links):
            return False
        behind = trace(self.bundle, [step.stream.events[0].ref])
        return not any(check_outcome(self.bundle.subjects, behind, self.judged))

    def _unread(self, steps: list[Step], name: str) -> Iterator[str]:
        read = {d for step in steps for item in step.inputs for _, d, _ in self.bundle.files(item)}
        if not self.paths:
            yield f"step {name!r} must have read the subject, and no subject is a file"
        for artifact in self.paths:
            if any(digest not in read for _, digest, _ in self.bundle.files(artifact)):
                yield f"no passing step {name!r} read this version of {artifact.path}"

    def _unrelated(self, steps: list[Step], name: str) -> Iterator[str]:
        """The sender can ship any passing step, the tests of another build too."""
        for subject in self.bundle.subjects:
            if subject.artifact is None:
                continue
            basis = self.bundle.derived(tuple(subject.events), Basis, self.bundle, subject.events)
            for step in steps:
                if basis.holds(step) or basis.compare(step, [subject.artifact]) == (True, []):
                    break
            else:
                yield f"no passing step {name!r} is behind {subject.name}, or read what is"

    def _sources(self, wanted: Requirements) -> Iterator[str]:
        if not wanted.sources:
            return
        found: set[tuple[str, str | None]] = set()
        for artifact, files in source_files(self.trail, self.bundle):
            if unmade := [file[:2] for file in files]:
                found.update([(artifact.path, artifact.digest), *unmade])
        for source in wanted.sources:
            versions = {digest for path, digest in found if source.path in (None, path)}
            if source.digest not in versions:
                yield f"{source.path or 'the source'} at {source.digest} is not behind the subjects"
            elif source.path and len(versions) > 1:
                yield f"another version of {source.path} is behind the subjects too"
