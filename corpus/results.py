"""Scores of findings files and of recorded runs, as plain values."""

import os
from typing import Any

from msgspec import Struct, to_builtins

from ..ledger.files import PathLike
from ..verify.claims.scores.cases import Corpus
from ..verify.claims.scores.findings import FINDINGS_BYTES, Findings, read_findings
from ..verify.claims.scores.scoring import Score
from ..verify.errors import BadInput
from ..verify.userfiles import read_bytes
from .loading import load


class Source(Struct):
    """Findings to score. A recorded run brings the corpus that it ran on."""

    findings: Findings
    corpus: Corpus | None = None


def findings_in(path: PathLike) -> Findings:
    return read_findings(read_bytes(path, FINDINGS_BYTES), os.fspath(path))


def find_source(text: str) -> Source:
    """A findings file or, if there is no such file, the recorded run with this name or id."""
    if os.path.lexists(text) and not os.path.isdir(text):
        return Source(findings_in(text))
    from ..ledger.project import Project
    from ..ledger.queries import find_stream
    from ..verify.claims.scores.runs import run_of

    try:
        with Project.find() as project:
            run = run_of(find_stream(project.ledger, text), project.ledger)
    except BadInput as error:
        if error.code not in ("no-project", "unknown-step"):
            raise
        message = f"{text} is neither a findings file nor the name or id of a recorded run"
        raise BadInput("unreadable", message) from None
    return Source(run.reading.findings, run.corpus)


def corpus_for(sources: list[Source], folder: PathLike | None) -> Corpus:
    """The one corpus that all sources are scored on: the one named, or else their own."""
    own = {source.corpus.digest: source.corpus for source in sources if source.corpus}
    if folder is not None or not own:
        return load(folder).corpus.require_sound()
    if len(own) > 1:
        message = "these runs had different corpora. Name the one to score both on with --corpus."
        raise BadInput("different-corpora", message)
    return own.popitem()[1]


def describe(scored: Score, corpus: str) -> dict[str, Any]:
    result = to_builtins(scored.table)
    for plain, row in zip(result["classes"], scored.table.classes, strict=True):
        plain["precision_interval"] = row.precision_interval
        plain["recall_interval"] = row.recall_interval
    place = ("weakness_class", "file", "line")
    result["mismatches"] = [
        {
            "case_id": case_id,
            "missed": [{key: getattr(each, key) for key in place} for each in missed],
            "extra": [{key: getattr(each, key) for key in (*place, "rule_id")} for each in extra],
        }
        for case_id, missed, extra in scored.mismatches()
    ]
    return result | {"corpus": corpus}
