"""Admitting a tool: its record is held against the files, the ledger and your own digests."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...verify import values
from ...verify.claims.bringup import AdmissionJudged, objections
from ...verify.claims.bringup.record import RECORD, Measured, Record
from ...verify.claims.documents import DOCUMENT_BYTES
from ...verify.errors import BadInput, Malformed, Refusal
from .. import boundary
from ..documents import read_document, sha256_of
from .attempts import last_attempt


class Admitted(Struct):
    id: str
    record: Record


class NotAdmitted(Refusal):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("not-admitted", f"the tool is not admitted: {'; '.join(problems)}")
        self.problems = problems


def admit(project: Project, expected_weights: Mapping[str, str]) -> Admitted:
    """Raises `NotAdmitted`, with every problem, once that is on record.

    `expected_weights` are SHA-256 digests by path, from a source other than the record.
    """
    for path, digest in expected_weights.items():
        if not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
            raise BadInput("bad-digest", f"the SHA-256 expected of {path} is not 64 hex digits")
    expected = {project.name(p, project.root): d.lower() for p, d in expected_weights.items()}
    if not os.path.isfile(place := boundary.confine(project.root, RECORD)):
        message = f"there is no bringup record at {RECORD}. Make one with: stepseal tool up PLAN"
        raise Refusal("no-bringup-record", message)
    data = Redactor().mask(read_document(place).removeprefix(b"\xef\xbb\xbf"))
    ledger, record = project.ledger, None
    with suppress(Malformed):
        record = values.decode(data, Record)
    found = [] if record is None else list(_measure(project, record))
    kept = ledger.content.put(data)
    with ledger.writing():  # So that no attempt begins between the look and the verdict.
        last = None if record is None else last_attempt(project, record.tool.name)
        attempt = last.events[-1].ref if last and last.closed else None
        judged = AdmissionJudged("admission", kept, found, expected, attempt, False)
        problems = objections(judged, ledger)
        stream = ledger.append([structs.replace(judged, admitted=not problems)])[0].stream
    if problems or record is None:
        raise NotAdmitted(problems)
    return Admitted(stream, record)


def _measure(project: Project, record: Record) -> Iterator[Measured]:
    seen: dict[tuple[int, int], str] = {}
    for path in dict.fromkeys(file.path for file in record.files()):
        try:
            place = boundary.confine(project.root, path)
        except (Refusal, ValueError):
            yield Measured(path, "outside")
            continue
        if not os.path.isfile(place):
            yield Measured(path, "absent")
            continue
        status, digest, content = os.stat(place), None, None
        if path in record.results() and status.st_size <= DOCUMENT_BYTES:
            data = Path(place).read_bytes()
            digest = hashlib.sha256(data).hexdigest()
            content = None if Redactor().find(data) else project.ledger.content.put(data)
        first = seen.setdefault((status.st_dev, status.st_ino), path)
        same_as = None if first == path else first
        yield Measured(path, "file", digest or sha256_of(place), status.st_size, same_as, content)
