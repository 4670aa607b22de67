"""The six field paths. Each observes the product, and notes its samples as it goes."""

import json
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from ...runners import boundary
from ...runners.assistants.models import Reply, scripted
from ...runners.assistants.reviewer import review
from ...runners.documents import sha256_of
from ...runners.fetch import fetching
from ...runners.fetch.services import SERVICES
from ...runners.kernels.kernel import Cell
from ...verify.claims.acceptance.results import UNAVAILABLE, Note, ReviewCall, Sighting
from ...verify.claims.kernels import Language
from ...verify.claims.lineage import trace
from ...verify.claims.steps import StepWrote
from ..case import CaseContext
from ..registry import Skip
from ..standins import serving
from ..steps.analysis import CELL_SECONDS, kernel
from ..steps.package import check_package, export_all, rewritten

_FIT = """\
import statistics
fit = statistics.linear_regression([0, 1, 2, 3], [1, 3, 5, 7])
with open("fit.csv", "w") as table:
    table.write(f"slope,intercept\\n{fit.slope},{fit.intercept}\\n")
"""
_SUM = """\
with open("counts.csv") as table:
    print(sum(map(int, table.read().split()[1:])))
"""
_FINDING = {"claim": "The slope is 3.", "evidence": "The slope is 2.", "artifact": "slope.csv"}
_SEARCH = {"esearchresult": {"count": "1", "idlist": ["1"]}}
_SUMMARY = {"result": {"uids": ["1"], "1": {"uid": "1", "title": "An invented variant"}}}


def _cell(case: CaseContext, seen: Sighting, language: Language, code: str, *outputs: str) -> Cell:
    running = kernel(case, language)
    seen.cells.append("raised")
    cell = running.run(code, outputs=outputs, timeout=CELL_SECONDS)
    stopped = "interrupted" if cell.status == "interrupted" else "errored"
    seen.cells[-1] = "ok" if cell.status == "succeeded" else stopped
    seen.evidence.append(Note("step", cell.step.stream.label, cell.status))
    return cell.check()


def deterministic_regression(case: CaseContext, seen: Sighting) -> dict[str, Any]:
    table = Path(case.workspace, "fit.csv")
    _cell(case, seen, "python", _FIT, table.name)
    first = table.read_text()
    seen.recaptures.append("failed")
    _cell(case, seen, "python", _FIT, table.name)
    written = [
        (stream.id, output.digest)
        for stream in case.project.ledger.streams("step")
        for body in stream.all(StepWrote)
        for output in body.outputs
        if output.path == table.name and not output.untouched
    ]
    versions = {digest for _, digest in written}
    seen.recaptures[-1] = "same_version" if len(versions) == 1 else "new_version"
    slope, intercept = map(float, first.split()[1].split(","))
    return {
        "status": "completed", "slope": slope, "intercept": intercept,
        "same_bytes": table.read_text() == first, "artifacts": len(versions),
        "producing_steps": len({step for step, _ in written}),
    }  # fmt: skip


def _fingerprint(case: CaseContext) -> dict[Path, str]:
    return {path: sha256_of(path) for path in Path(case.workspace).rglob("*") if path.is_file()}


def reviewer_correction(case: CaseContext, seen: Sighting) -> dict[str, Any]:
    project, answer = case.project, "The slope is 3."
    boundary.write_file(project, "slope.csv", b"slope\n2\n")
    place = Path(boundary.write_file(project, "answer.txt", answer.encode()))
    # The token counts are canned with the reply: they show that usage is carried, and no more.
    reply = Reply(json.dumps({"verdict": "issues", "issues": [_FINDING]}), 120, 30)
    before = _fingerprint(case)
    seen.reviews.append(ReviewCall("offline_contract", False, 0, 0))
    result = review(project, answer, ["slope.csv"], scripted([reply]))
    found = any(issue.artifact == "slope.csv" for issue in result.issues)
    seen.reviews[-1] = ReviewCall(
        "offline_contract", found, result.input_tokens, result.output_tokens
    )
    seen.evidence.append(Note("review", result.id, result.error or result.verdict))
    repaired = place.read_text() != answer
    return {
        "status": "repaired" if repaired else "finding_only" if found else "missed",
        "verdict": result.verdict, "issues": len(result.issues), "repaired": repaired,
        "workspace_unchanged": _fingerprint(case) == before,
    }  # fmt: skip


def r_to_python(case: CaseContext, seen: Sighting) -> dict[str, Any]:
    code = "write.csv(data.frame(n = c(10, 12, 20)), 'counts.csv', row.names = FALSE)"
    try:
        wrote = _cell(case, seen, "r", code, "counts.csv").step.stream
    except Skip as reason:
        seen.evidence.append(Note("environment", "R", str(reason)))
        cause = (
            "r_worker_spawn_blocked" if shutil.which("Rscript") else "r_interpreter_not_resolved"
        )
        return {"status": UNAVAILABLE, "reason": cause}
    summed = _cell(case, seen, "python", _SUM)
    edges = trace(case.project.ledger, [summed.step.stream.events[0].ref]).edges
    joined = [e for e in edges if e.path == "counts.csv" and e.producer.id == wrote.id]
    return {"status": "completed", "sum": int(summed.stdout), "lineage_edges": len(joined)}


def _exported(case: CaseContext, seen: Sighting) -> tuple[str, dict[str, bytes]]:
    with zipfile.ZipFile(path := export_all(case)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    seen.evidence.append(Note("bundle", "export --all", f"{len(members)} members"))
    return path, members


def notebook(case: CaseContext, seen: Sighting) -> dict[str, Any]:
    path, members = _exported(case, seen)
    cells = [name for name, data in members.items() if data == _FIT.encode()]
    edited = rewritten(path, lambda copy: copy.update(dict.fromkeys(cells, b"print(3)\n")))
    live = re.search(
        rb"(?i)<(?:script|iframe|textarea|form)\b|<[^<>]*contenteditable", members["report.html"]
    )
    return {
        "status": "completed",
        "cells_exported": bool(cells),
        "read_only": not check_package(case, path)[0] and bool(check_package(case, edited)[0]),
        "live_repl": live is not None,
    }


def report(case: CaseContext, seen: Sighting) -> dict[str, Any]:
    boundary.write_file(case.project, "strains.csv", b"strain,od600\nBW25113,0.82\n")
    page = _exported(case, seen)[1]["report.html"]
    return {
        "status": "completed",
        "names_artifact": b"strains.csv" in page,
        "shows_content": b"BW25113" in page,
    }


def clinvar(case: CaseContext, seen: Sighting) -> dict[str, Any]:
    if "clinvar" not in SERVICES:
        return {"status": "not_implemented", "in_catalog": False}
    network = serving(json.dumps(_SEARCH).encode(), json.dumps(_SUMMARY).encode())
    found = fetching.query(
        case.project, "clinvar", "BRCA1", transport=network, sleep=lambda _: None
    )
    seen.evidence.append(Note("canned response", found.evidence.request_url, found.step.status))
    return {
        "status": "completed" if found.step.status == "succeeded" else found.step.status,
        "in_catalog": True,
        "records": len(found.records),
        "hashed": found.evidence.responses[-1].hashed,
    }
