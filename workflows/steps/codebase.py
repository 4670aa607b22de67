"""Producing source code, spoiling it, and claiming it."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ...runners import boundary
from ...runners.assistants.deliverables import Deliverable
from ...runners.documents import sha256_of
from ...verify.claims.deliverables import Claim, SourceFile, TaskMode, TestEvidence
from ...verify.claims.steps import Step
from ..case import CaseContext
from ..registry import BadStepInput, Observed, workflow_step

Tampering = Literal[
    "delete_source", "corrupt_source", "break_entry_point", "forge_cell", "failing_tests",
    "edit_after_tests", "unrecorded_source", "other_command",
]  # fmt: skip
_FAILING_TEST = (
    "import unittest\n\n\nclass Broken(unittest.TestCase):\n"
    "    def test_sum(self):\n        self.assertEqual(1 + 1, 3)\n"
)


class _Work(Struct):
    run: Deliverable
    claim: Claim


def _test(case: CaseContext, run: Deliverable, command: str) -> Step:
    """`python` in a manifest's command is the interpreter that runs the suite."""
    shims = Path(case.scratch, "bin")
    shims.mkdir(exist_ok=True)
    for name in ("python", "python3"):
        (shims / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        (shims / name).chmod(0o755)
    path = os.pathsep.join([str(shims), *os.get_exec_path()])
    return run.test(command, timeout=300, env={**os.environ, "PATH": path})


def _work(case: CaseContext) -> _Work:
    return case.shared(_Work, lambda: _Work(Deliverable(case.project), Claim()))


@workflow_step()
def produce_codebase(
    case: CaseContext,
    files: dict[str, str],
    order: list[str] | None = None,
    stop_after: Annotated[int, Meta(ge=0)] | None = None,
    entry_points: tuple[str, ...] = (),
    architecture_summary: str | None = None,
    test_command: str = "python -m unittest discover -s tests -t . -v",
) -> Observed:
    order = order or list(files)
    if unknown := [path for path in order if path not in files]:
        raise BadStepInput("order", f"{unknown[0]} is not among the files")
    work, written = _work(case), order[:stop_after]
    for path in written:
        work.run.write(path, files[path])
    cell = _test(case, work.run, test_command)
    work.claim = Claim(
        [SourceFile(p, _sha256(case, p) if p in written else None) for p in order],
        list(entry_points),
        f"{len(order)} files" if architecture_summary is None else architecture_summary,
        [TestEvidence(test_command, cell.stream.id)],
    )
    logs = cell.finished.logs.values() if cell.finished else ()
    output = b"".join(case.project.ledger.read(log.digest) or b"" for log in logs)
    return {
        "files_declared": len(order),
        "files_written": len(written),
        "test_cell_status": "ok" if cell.status == "succeeded" else "error",
        "test_stdout": output.decode(errors="replace"),
    }


def _sha256(case: CaseContext, path: str) -> str:
    return sha256_of(boundary.confine(case.workspace, path))


@workflow_step()
def tamper_codebase(
    case: CaseContext, mode: Tampering, target: str | None = None, cell_id: str = "0" * 32
) -> Observed:
    work = _work(case)
    claim = work.claim
    if not claim.source_files:
        raise BadStepInput("mode", "there is no codebase yet. Run produce_codebase first")
    test = claim.test_evidence[0]
    if mode == "other_command":
        test.command = "python -m pytest"
    elif mode == "forge_cell":
        test.producing_cell_id = cell_id
    elif mode == "failing_tests":
        work.run.write("broken_tests.py", _FAILING_TEST)
        test.command = "python -m unittest broken_tests"
        test.producing_cell_id = _test(case, work.run, test.command).stream.id
    else:
        first_entry = claim.entry_points[:1] if mode == "break_entry_point" else []
        target = target or [*first_entry, claim.source_files[-1].path][0]
        _spoil(case, work, mode, target)
        return {"tampered": mode, "target": target}
    return {"tampered": mode, "cell_id": test.producing_cell_id}


def _spoil(case: CaseContext, work: _Work, mode: Tampering, target: str) -> None:
    place = Path(boundary.confine(case.workspace, target))
    if not place.is_file():
        raise BadStepInput("target", f"{target} was never written")
    if mode == "delete_source":
        place.unlink()
        return
    edited = place.read_bytes() + (
        b"\ndef (:\n" if mode == "break_entry_point" else b"\n# Edited\n"
    )
    if mode in ("corrupt_source", "unrecorded_source"):
        place.write_bytes(edited)
    else:
        work.run.write(target, edited)
    for source in work.claim.source_files:
        if source.path == target and mode != "corrupt_source":
            source.sha256 = _sha256(case, target)
    if mode == "unrecorded_source":
        test = work.claim.test_evidence[0]
        test.producing_cell_id = _test(case, work.run, test.command).stream.id


@workflow_step()
def verify_codebase(
    case: CaseContext, task_mode: TaskMode = "codebase_change", omit_claim: bool = False
) -> Observed:
    work = _work(case)
    accepted = work.run.submit(None if omit_claim else work.claim, task_mode)
    return {
        "accepted": True,
        "task_mode": accepted.task_mode,
        "committed_source_files": len(accepted.source_files),
        "committed_entry_points": accepted.entry_points,
    }
