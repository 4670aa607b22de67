"""Recording a scanner's run, or the score of someone's findings, as a claim."""

import math
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct, structs

from ..ledger.files import PathLike
from ..ledger.project import Project
from ..ledger.secrets import Redactor, credential_files, is_private_key
from ..runners.logs import LogBuffer
from ..verify.claims.scores.events import CaseScanned, CorpusAbandoned, CorpusScored, CorpusStarted
from ..verify.claims.scores.findings import Findings, within_limit
from ..verify.claims.scores.runs import OUTPUT_BYTES, Reading, read_scans, within_limits
from ..verify.claims.scores.scoring import Matching, Score, checked_tolerance, score
from ..verify.digests import short, stored_as
from ..verify.errors import BadInput, Refusal
from ..verify.events import Artifact
from ..verify.listing import encode_listing
from ..verify.names import recordable
from .adapters import adapter_for
from .loading import Snapshot, load
from .scanning import Bench, Output


class Recorded(Struct):
    id: str
    name: str
    corpus: str
    reading: Reading
    score: Score
    first_log: bytes | None = None
    """What the scanner wrote to stderr on the first case that failed."""


def run_scanner(
    project: Project,
    tool: str,
    config: Mapping[str, str] | None = None,
    *,
    corpus: PathLike | None = None,
    cases: Iterable[str] = (),
    name: str | None = None,
    timeout: float = 120,
    jobs: int | None = None,
    matching: Matching = "region",
    tolerance: int | None = None,
) -> Recorded:
    """Run a scanner on each case, or on those named, and record its output and its score."""
    checked_tolerance(matching, tolerance)
    if not 0 < timeout < math.inf:
        raise BadInput("usage", "the timeout must be a number of seconds above 0")
    adapter, snapshot = adapter_for(tool, config), load(corpus)
    known = snapshot.corpus.require_sound().cases
    chosen = sorted(set(cases) or known)
    if unknown := [case_id for case_id in chosen if case_id not in known]:
        raise BadInput("unknown-case", f"{unknown[0]} is not in this corpus")
    ledger, redactor = project.ledger, Redactor()
    scanner = structs.replace(adapter.scanner, argv=redactor.command(adapter.scanner.argv))
    name = redactor.text(name or scanner.tool)
    with Bench(adapter, timeout, jobs) as bench:
        bench.require_scanner()
        started = CorpusStarted(name, _keep(project, snapshot, redactor), scanner, timeout)
        stream = ledger.append([started])[0].stream
        try:
            outputs = zip(chosen, bench.scan([known[case_id] for case_id in chosen]), strict=True)
            stored = (_scanned(project, *each, redactor) for each in outputs)
            scans = list(within_limits(stored, ledger))
            reading = read_scans(snapshot.corpus, scanner, scans, ledger)
            scored = score(snapshot.corpus, reading.findings, matching, tolerance)
            digest = ledger.content.put(findings_file(reading.findings))
        except BaseException as error:
            ledger.append(
                [CorpusAbandoned(redactor.text(str(error) or "it was interrupted"))], stream
            )
            raise
    ledger.append([*scans, CorpusScored(digest, scored.table)], stream)
    failed = {failure.case_id for failure in reading.failures}
    log = next((scan.log for scan in scans if scan.case_id in failed), None)
    first_log = ledger.read(log) if log else None
    return Recorded(stream, name, snapshot.corpus.digest, reading, scored, first_log)


def record_score(
    project: Project, snapshot: Snapshot, findings: Findings, scored: Score, name: str | None = None
) -> Recorded:
    """Record the score of findings that were made elsewhere."""
    ledger, redactor, data = project.ledger, Redactor(), findings_file(findings)
    if secret := redactor.find(data):
        raise Refusal("secret-found", f"the findings hold {secret}. Remove it, then record them.")
    name = redactor.text(name or findings.tool)
    started = CorpusStarted(name, _keep(project, snapshot, redactor))
    closing = CorpusScored(ledger.content.put(data), scored.table)
    stream = ledger.append([started, closing])[0].stream
    return Recorded(stream, name, snapshot.corpus.digest, Reading(findings, [], []), scored)


def findings_file(findings: Findings) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(findings), indent=2) + b"\n"
    return within_limit(text, "the findings file")


def _keep(project: Project, snapshot: Snapshot, redactor: Redactor) -> Artifact:
    """Store the whole corpus, since no score can be derived again without it."""
    credentials = credential_files([entry.path for entry in snapshot.entries])
    for entry in () if snapshot.is_shipped else snapshot.entries:
        data = snapshot.content.get(entry.digest or "", b"")
        is_credential = entry.path in credentials or is_private_key(data)
        if secret := "credentials" if is_credential else redactor.known_in(data):
            message = f"{entry.path} holds {secret}, and a run keeps and ships its whole corpus"
            raise Refusal("secret-found", f"{message}. Put a placeholder there, or remove it.")
    content = project.ledger.content
    for digest in content.missing(snapshot.content):
        content.put(snapshot.content[digest], digest)
    digest, listing = encode_listing(snapshot.entries)
    content.put(listing, stored_as(digest))
    size = sum(entry.size for entry in snapshot.entries)
    return Artifact(f"corpus-{short(snapshot.corpus.digest)}", digest, size, kept=True)


def _scanned(project: Project, case_id: str, output: Output, redactor: Redactor) -> CaseScanned:
    stdout, ending = redactor.mask(output.stdout), output.ending
    if len(stdout) > OUTPUT_BYTES:  # Masks can be longer than what they hide.
        stdout, ending = b"", "flooded"
    log = LogBuffer(redactor, output.stderr).result()[0]
    digests = [project.ledger.content.put(data) if data else None for data in (stdout, log)]
    return CaseScanned(case_id, recordable(output.root), ending, output.exit_code, *digests)
