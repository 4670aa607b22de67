"""Sessions, cells, artifacts, lineage and the workspace boundary."""

import os
import shutil
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ...runners import boundary, manual
from ...runners.documents import sha256_of
from ...runners.kernels.kernel import Kernel
from ...runners.recording import Recording
from ...verify.claims.kernels import Language
from ...verify.claims.lineage import trace
from ...verify.claims.steps import Step, StepFinished
from ...verify.digests import digest_of, hex_of
from ...verify.errors import Refusal
from ..case import CaseContext
from ..registry import Observed, Skip, workflow_step

CELL_SECONDS = 300


def kernel(case: CaseContext, language: Language) -> Kernel:
    """The case's kernel, which starts when it is first needed. Without R, the case is skipped."""

    def start() -> Kernel:
        if language == "r" and shutil.which("Rscript") is None:
            raise Skip("R is not installed")
        try:
            return case.cleanup.enter_context(Kernel.start(case.project, language, trace=False))
        except Refusal as refusal:
            if refusal.code != "kernel-failed":
                raise
            if language == "r":
                raise Skip(refusal.message) from None
            # A kernel that never started must not pass for a cell that was refused.
            raise RuntimeError(refusal.message) from None

    return case.shared((Kernel, language), start)


@workflow_step()
def open_session(case: CaseContext, project: str = "benchmark") -> Observed:
    return {"project_id": project, "root_frame_id": case.project.ledger.id}


@workflow_step()
def run_python_cell(case: CaseContext, code: str) -> Observed:
    cell = kernel(case, "python").run(code, timeout=CELL_SECONDS).check()
    return {"stdout": cell.stdout, "error": cell.error}


@workflow_step()
def run_r_cell(case: CaseContext, code: str) -> Observed:
    return {"stdout": kernel(case, "r").run(code, timeout=CELL_SECONDS).check().stdout}


@workflow_step()
def cancel_python_cell(
    case: CaseContext, code: str, after_seconds: Annotated[float, Meta(ge=0)] = 1
) -> Observed:
    cell = kernel(case, "python").run(code, interrupt_after=after_seconds)
    return {"error": cell.error, "interrupted": cell.status == "interrupted"}


def _saved(case: CaseContext, alias: str) -> Step:
    if (step := case.state.get(("alias", alias))) is None:
        raise Refusal("unknown-alias", f"no step saved an artifact as {alias}")
    return step


@workflow_step("save_artifact", "save_raw", "save_derived")
def save_artifact(
    case: CaseContext,
    filename: str,
    content: str | None = None,
    content_type: str = "text/plain",
    as_: str | None = None,
    derived_from: tuple[str, ...] = (),
) -> Observed:
    """With no `content`, the file is one that an earlier step wrote."""
    project = case.project
    inputs = [project.place(_saved(case, alias).outputs[0].path) for alias in derived_from]
    place = boundary.confine(project.root, filename)
    if content is None and not os.path.isfile(place):
        raise Refusal("no-such-file", f"{filename} does not exist in the workspace")
    if content is None:
        step = manual.add(project, [place], inputs)
    else:
        recording = Recording(project, map(project.name, inputs), [project.name(place)])
        recording.start(f"save {filename}", "write")
        os.makedirs(os.path.dirname(place), exist_ok=True)
        Path(place).write_bytes(content.encode())
        step = recording.finish(StepFinished("succeeded", "declared"))
    case.state["alias", as_ or filename] = step
    saved = step.outputs[0]
    return {
        "artifact_id": hex_of(digest_of(saved.path.encode()))[:32],
        "version_id": step.stream.id,
        "checksum": saved.digest and hex_of(saved.digest),
        "sha256": sha256_of(place),
        "content_type": content_type,
    }


@workflow_step()
def assert_lineage(case: CaseContext, input: str, output: str) -> Observed:
    source, made = _saved(case, input).outputs[0], _saved(case, output)
    trail = trace(case.project.ledger, [made.stream.events[0].ref])
    edges = [e for e in trail.edges if (e.path, e.digest) == (source.path, source.digest)]
    if not edges:
        raise Refusal("no-lineage", f"no lineage edge leads from {input} to {output}")
    return {"edges": len(edges)}


@workflow_step()
def host_file_write(
    case: CaseContext, path: str, content: str = "x", symlinks: dict[str, str] | None = None
) -> Observed:
    """`symlinks` are made in the workspace first, each name leading to its target."""
    for name, target in (symlinks or {}).items():
        os.symlink(target, boundary.confine(case.workspace, name))
    return {"path": boundary.write_file(case.project, path, content.encode())}
