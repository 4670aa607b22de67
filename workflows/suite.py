"""Running workflows. The runner only observes: `verify.claims.suites` says what passed."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import chdir, redirect_stdout
from typing import Any, cast

from msgspec import Struct

from ..ledger.audit import audit
from ..ledger.files import PathLike, Paths, as_paths
from ..ledger.project import Project
from ..ledger.secrets import Redactor
from ..verify import values
from ..verify.claims.documents import bounded
from ..verify.claims.suites import Attached, CaseRan, SuiteStarted, chosen, tally
from ..verify.claims.suites.cases import Ending, Observation, Verdict, judge_case
from ..verify.claims.suites.manifest import Case, ManifestError, Outcome
from ..verify.errors import BadInput, Refusal
from ..verify.names import recordable
from .case import CaseContext, fresh_case, recording_in, tested
from .loading import Loaded, load_workflows
from .registry import BadStepInput, Observed, Skip, bind, known_steps, load_steps
from .states import entries


class Result(Struct):
    case_id: str
    workflow: str
    expected_outcome: Outcome
    passed: bool
    skipped: bool
    detail: str
    duration_ms: int
    observed: Observed


class Report(Struct):
    ok: bool
    workflows: int
    cases: int
    passed: int
    failed: int
    skipped: int
    ignore_error_type: bool
    only: list[str]
    manifest_errors: list[str]
    run: str | None
    """The id of the recorded run, which `export --step` takes."""
    results: list[Result]


def run_suite(
    folder: PathLike | None = None,
    *,
    steps: Paths = (),
    only: str | Iterable[str] = (),
    ignore_error_type: bool = False,
    name: str = "benchmark",
    project: Project | Callable[[], Project | None] | None = None,
    each: Callable[[Result], None] | None = None,
) -> Report:
    """Run the workflows in `folder`, or the shipped ones, and record the run in `project`.

    A callable `project` is asked only once the manifests have loaded.
    """
    sources = [(path, load_steps(path)) for path in as_paths(steps)]
    only = [recordable(pattern) for pattern in as_paths(only)]
    loaded = {one.workflow.id: one for one in load_workflows(folder)}
    workflows = [one.workflow for one in loaded.values()]
    for pattern in only:
        if not chosen(workflows, [pattern]):
            raise BadInput("no-case", f"no workflow or case is called {pattern}")
    target = (project() if callable(project) else project) if loaded else None
    results: list[Result] = []
    verdicts: list[Verdict] = []
    errors: list[str] = []
    with recording_in(target) as recorder:
        ledger = recorder.ledger
        manifests = [_attach(recorder, one.file, one.data) for one in loaded.values()]
        own = [_attach(recorder, path, source) for path, source in sources]
        started = SuiteStarted(recordable(name), tested(), manifests, own, ignore_error_type, only)
        run = ledger.append([started])[0].stream
        for workflow, case in chosen(workflows, only):
            began = time.monotonic()
            seen = observe(loaded[workflow.id], case)
            duration = round(1000 * (time.monotonic() - began))
            verdict, detail = judge_case(
                case, workflow.steps_of(case), seen, ignore_error_type=ignore_error_type
            )
            case_id, digest = workflow.full_id(case), ledger.content.put(values.encode(seen))
            ledger.append([CaseRan(case_id, digest, verdict, duration)], run)
            verdicts.append(verdict)
            errors += [seen.observed["error"]] if seen.ending == "bad_manifest" else []
            passed, skipped = verdict == "passed", verdict == "skipped"
            results.append(
                Result(
                    case_id, workflow.id, case.outcome, passed, skipped, detail, duration,
                    seen.observed,
                )
            )  # fmt: skip
            if each:
                each(results[-1])
        counts = tally((result.workflow for result in results), verdicts)
        ledger.append([counts], run)
    return Report(
        counts.workflows > 0 and not counts.failed, counts.workflows, counts.cases, counts.passed,
        counts.failed, counts.skipped, ignore_error_type, started.only, errors,
        run if target else None, results,
    )  # fmt: skip


def _attach(project: Project, file: PathLike, data: bytes) -> Attached:
    label = recordable("/".join(os.path.abspath(file).split(os.sep)[-2:]))
    return Attached(label, project.ledger.content.put(data))


def observe(loaded: Loaded, case: Case) -> Observation:
    """Run one case in a workspace and store of its own."""
    observed: Observed = {}
    begun: list[str] = []
    sizes: list[int] = []
    ending: Ending = "completed"
    try:
        # A step that changes folder or prints must spoil neither the next case nor the report.
        with fresh_case() as context, chdir(os.getcwd()), redirect_stdout(sys.stderr):
            ledger = context.project.ledger
            for step in loaded.workflow.steps_of(case):
                begun.append(step)
                sizes.append(ledger.size)
                ending, found = _run_step(context, loaded, case, step)
                observed |= found
                if ending != "completed":
                    break
            findings = [finding.code for finding in audit(ledger).problems]
            streams = [] if findings else entries(ledger, sizes)
        seen = Observation(ending, begun, masked(observed, Redactor()), streams, findings)
        bounded(values.encode(seen), "what it observed")
    except Exception as error:
        if not begun:
            raise
        return Observation("crashed", begun, masked(_raised(error), Redactor()), [], [])
    return seen


def _run_step(
    context: CaseContext, loaded: Loaded, case: Case, step: str
) -> tuple[Ending, Observed]:
    function = known_steps()[step]
    try:
        inputs = bind(function, case.inputs.get("*", {}), case.inputs.get(step, {}))
        found: Any = function(context, **inputs)
        if found is not None and not hasattr(found, "items"):
            raise TypeError(f"a step returns a dict, not a {type(found).__name__}")
        items = () if found is None else found.items()
        return "completed", {recordable(str(key)): values.tag(value) for key, value in items}
    except BadStepInput as error:
        key = f"$.cases[{loaded.workflow.cases.index(case)}].inputs.{step}.{error.key}"
        return "bad_manifest", {
            "error": recordable(str(ManifestError(loaded.file, key, str(error))))
        }
    except Skip as reason:
        return "skipped", {"error": recordable(str(reason))}
    except Refusal as refusal:
        if refusal.code == "missing-extra":
            return "skipped", {"error": refusal.message}
        return "refused", _raised(refusal) | {"error_code": refusal.code}
    except (Exception, SystemExit) as error:
        return "crashed", _raised(error) | {"error_code": None}


def _raised(error: BaseException) -> Observed:
    kind = type(error).__name__
    return {"error_type": kind, "error": recordable(f"{kind}: {error}")}


def masked(value: Any, redactor: Redactor) -> Any:
    """Tagged JSON with its secrets masked."""
    if isinstance(value, str):
        return redactor.mask(value.encode()).decode(errors="replace")
    if isinstance(value, list):
        return [masked(item, redactor) for item in cast("list[Any]", value)]
    if isinstance(value, dict):
        items = cast("dict[str, Any]", value).items()
        return {masked(key, redactor): masked(item, redactor) for key, item in items}
    return value
