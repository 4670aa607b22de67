"""The four verdicts on a bundle.

1. `intact` (integrity.py): every member, seal, link and proof is right. If not, nothing else is
   judged.
2. `claims` (derivation.py, claims/): each stated result follows from the events.
3. `trusted` (trust.py): the recipient trusts every signer, and the history is one they can accept.
4. `outcome` (derivation.py, supplied.py, requirements.py): the work behind the subjects passed.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from . import derivation
from .bundle import Bundle
from .claims.exports import Omission, Subject
from .claims.freshness import Waiver
from .claims.lineage import Source, Trail, sources, trace
from .errors import Failed, Problem
from .keys import fingerprint
from .remarks import bundle_notes, mismatches, trail_notes
from .supplied import Supplied, check_presence
from .trust import Trust, check_signers

if TYPE_CHECKING:
    from .requirements import Requirements

EXIT_STATUS = {"intact": 1, "claims": 1, "trusted": 3, "outcome": 4}


class Signer(Struct):
    fingerprint: str
    name: str | None


class Incomplete(Struct):
    step: str
    name: str
    gaps: list[str]


class Verdict(Struct):
    """A verdict is None if it could not be judged. Only `ok` means yes."""

    ok: bool = False
    verdicts: dict[str, bool | None] = {}
    problems: list[Problem] = []
    ledger: str | None = None
    checkpoint: str | None = None
    signers: list[Signer] = []
    subjects: list[Subject] = []
    steps: int = 0
    sources: list[Source] = []
    incomplete: list[Incomplete] = []
    omitted: list[Omission] = []
    waivers: list[Waiver] = []
    files_matched: list[str] = []
    timestamp: datetime | None = None
    notes: list[str] = []

    def __bool__(self) -> bool:
        return self.ok

    @property
    def exit_status(self) -> int:
        return next((code for name, code in EXIT_STATUS.items() if not self.verdicts[name]), 0)

    def conclude(self) -> "Verdict":
        """Derive the verdicts from the problems."""
        self.problems.sort(key=lambda problem: "ICTO".index(problem.check[0]))
        failed = {problem.check[0] for problem in self.problems}
        self.verdicts = {name: name[0].upper() not in failed for name in EXIT_STATUS}
        if "I" in failed:
            self.verdicts.update(claims=None, trusted=None, outcome=None)
        elif "C" in failed and "O" not in failed:
            self.verdicts["outcome"] = None
        self.ok = not self.problems
        return self


def judge_bundle(
    bundle: Bundle,
    trust: Trust,
    *,
    files: str | None = None,
    requirements: "Requirements | None" = None,
    tsa_roots: Sequence[bytes] = (),
) -> Verdict:
    """Everything but the history (T4), which the caller checks under its lock on that memory."""
    verdict = _describe(bundle, trust)
    problems = verdict.problems
    problems += check_signers(bundle.signers, bundle.handovers, trust)
    _check_timestamp(bundle, tsa_roots, verdict)
    if unfounded := list(derivation.check_foundations(bundle, bundle.subjects)):
        problems += unfounded
        return verdict.conclude()
    judged = {s.key: list(derivation.judge_stream(s, bundle)) for s in bundle.streams()}
    problems += (p for found in judged.values() for p in found if p.check[0] == "C")
    problems += derivation.check_subjects(bundle)
    problems += derivation.check_content(bundle)

    trail = trace(bundle, [ref for subject in bundle.subjects for ref in subject.events])
    problems += derivation.check_outcome(bundle.subjects, trail, judged)
    supplied = None if files is None else Supplied(bundle, files)
    if requirements is None or not requirements.allow_absent_content:
        problems += check_presence(bundle, supplied)
    if supplied:
        problems += supplied.check()
        verdict.files_matched = sorted(supplied.digests.keys() - {p.where for p in problems})
        verdict.notes += (
            f"{path} is not in {files}, so it was not compared." for path in supplied.uncompared()
        )
    if requirements is not None and not any(p.check[0] == "C" for p in problems):
        from .requirements import Audit

        problems += Audit(bundle, trail, judged, trust).check(requirements, verdict.timestamp)
    _describe_trail(bundle, trail, verdict)
    return verdict.conclude()


def _check_timestamp(bundle: Bundle, roots: Sequence[bytes], verdict: Verdict) -> None:
    if roots:
        from .timestamp import open_timestamp

        try:
            verdict.timestamp = open_timestamp(bundle.timestamp, bundle.checkpoint_note, roots)
        except Failed as failure:
            verdict.problems.append(failure.problem)
    elif bundle.timestamp:
        verdict.notes.append("Its timestamp was not checked. Give --tsa-root to check it.")


def _describe(bundle: Bundle, trust: Trust) -> Verdict:
    keys = [fingerprint(signer) for signer in bundle.signers]
    return Verdict(
        ledger=bundle.ledger,
        checkpoint=str(bundle.checkpoint),
        signers=[Signer(key, trust.keys.get(key)) for key in keys],
        subjects=bundle.subjects,
        omitted=bundle.manifest.omitted,
        waivers=[waiver for stream in bundle.streams("waiver") for waiver in stream.all(Waiver)],
        notes=list(bundle_notes(bundle)),
    )


def incomplete_steps(trail: Trail) -> list[Incomplete]:
    return [Incomplete(step.stream.id, step.started.name, step.gaps) for step in trail.incomplete()]


def _describe_trail(bundle: Bundle, trail: Trail, verdict: Verdict) -> None:
    verdict.steps = len(trail.steps)
    verdict.sources = sources(trail, bundle)
    verdict.incomplete = incomplete_steps(trail)
    verdict.notes[:0] = mismatches(bundle, bundle.subjects) if bundle.export.whole is None else ()
    verdict.notes += trail_notes(bundle, trail)
