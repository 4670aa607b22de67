"""Deriving a run's findings and score from its corpus and its raw output."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from ...digests import is_folder
from ...errors import BadInput
from ...events import Stream
from ...evidence import Evidence
from ...limits import MIB
from .cases import Corpus, read_corpus
from .classes import CLASSES
from .events import CaseScanned, CorpusScored, CorpusStarted, Scanner
from .findings import Findings, read_findings
from .outputs import NotRunError, Unscored, read_scan
from .scoring import Score, score

OUTPUT_BYTES, RUN_BYTES = 16 * MIB, 1024 * MIB


class Failure(Struct):
    case_id: str
    code: str
    message: str


class Reading(Struct):
    """All that follows from a scanner's raw output."""

    findings: Findings
    failures: list[Failure]
    unscored: list[Unscored]


class Run(Struct):
    """A recorded run, worked out again. Only `started` and `stated` are the signer's word."""

    started: CorpusStarted
    stated: CorpusScored
    corpus: Corpus
    reading: Reading
    score: Score


def within_limits(scans: Iterable[CaseScanned], evidence: Evidence) -> Iterator[CaseScanned]:
    """Raises at the first scan past a limit. Output that cases share is measured once."""
    sizes: dict[str | None, int] = {}
    total = 0
    for scan in scans:
        if scan.output not in sizes:
            sizes[scan.output] = len(_output(scan, evidence))
        total += sizes[scan.output]
        if sizes[scan.output] > OUTPUT_BYTES or total > RUN_BYTES:
            message = f"the scanner's output passes its limit at {scan.case_id}"
            raise BadInput("limit", f"{message}: 16 MiB a case, and 1 GiB in all")
        yield scan


def _output(scan: CaseScanned, evidence: Evidence) -> bytes:
    return content(evidence, scan.output, f"the output for {scan.case_id}")


def read_scans(
    corpus: Corpus, scanner: Scanner, scans: Iterable[CaseScanned], evidence: Evidence
) -> Reading:
    findings = Findings(
        tool=scanner.tool, version=scanner.version, configuration=scanner.configuration,
        scope=[name for name in CLASSES if name in scanner.rules.values()],
        cases_run=[], findings=[],
    )  # fmt: skip
    reading = Reading(findings, [], [])
    waiting = dict(corpus.cases)
    for scan in sorted(within_limits(scans, evidence), key=lambda scan: scan.case_id):
        if (case := waiting.pop(scan.case_id, None)) is None:
            raise BadInput("bad-run", f"{scan.case_id} was scanned twice, or is not in the corpus")
        output = _output(scan, evidence)
        try:
            found, unscored = read_scan(scanner, scan, output, case.scanned)
        except NotRunError as reason:
            reading.failures.append(Failure(scan.case_id, reason.code, reason.message))
        else:
            findings.cases_run.append(scan.case_id)
            findings.findings += found
            reading.unscored += unscored
    return reading


def content(evidence: Evidence, digest: str | None, what: str) -> bytes:
    if (data := evidence.read(digest) if digest else b"") is None:
        raise BadInput("content-absent", f"{what} is absent, so the score cannot be derived")
    return data


def stated_findings(stated: CorpusScored, evidence: Evidence) -> Findings:
    name = "the recorded findings file"
    return read_findings(content(evidence, stated.findings, name), name)


def run_of(stream: Stream, evidence: Evidence) -> Run:
    """Raises `BadInput` unless the stream is one whole run, with all its content at hand."""
    return evidence.derived((stream.key, len(stream.events)), _derive, stream, evidence)


def _derive(stream: Stream, evidence: Evidence) -> Run:
    started, stated = stream.events[0].body, stream.events[-1].body
    if not isinstance(started, CorpusStarted) or not isinstance(stated, CorpusScored):
        raise BadInput("bad-run", f"{stream.label} is not a finished corpus run")
    scans = stream.all(CaseScanned)
    if len(scans) != len(stream.events) - 2 or (scans and started.scanner is None):
        raise BadInput("bad-run", "it holds events that are no part of a corpus run")
    digest = started.corpus.digest or ""
    corpus = evidence.derived(digest, _corpus, digest, evidence)
    if started.scanner is None:
        reading = Reading(stated_findings(stated, evidence), [], [])
    else:
        reading = read_scans(corpus, started.scanner, scans, evidence)
    scored = score(corpus, reading.findings, stated.table.matching, stated.table.line_tolerance)
    return Run(started, stated, corpus, reading, scored)


def _corpus(digest: str, evidence: Evidence) -> Corpus:
    if not is_folder(digest):
        raise BadInput("bad-run", "its corpus is not a folder")
    return read_corpus(evidence.listing(digest), evidence.read).require_sound()
