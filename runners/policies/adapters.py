"""What a CI provider tells us of its job, and what it is told of the run."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import msgspec

from ...ledger.secrets import Redactor
from ...verify.claims.policies.runs import Adapter, CiJob
from ...verify.errors import BadInput
from ...verify.evidence import Evidence
from .running import Run


class _Provider(NamedTuple):
    marker: str
    identity: tuple[str, ...]
    url: str
    more: tuple[str, ...]


_PROVIDERS: dict[Adapter, _Provider] = {
    "github": _Provider(
        "GITHUB_ACTIONS",
        ("GITHUB_REPOSITORY", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB"),
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}"
        "/attempts/{GITHUB_RUN_ATTEMPT}",
        ("GITHUB_SERVER_URL", "GITHUB_WORKFLOW_REF", "GITHUB_EVENT_NAME", "GITHUB_SHA"),
    ),
    "gitlab": _Provider(
        "GITLAB_CI",
        ("CI_PROJECT_PATH", "CI_PIPELINE_ID", "CI_JOB_ID"),
        "{CI_JOB_URL}",
        ("CI_JOB_URL", "CI_JOB_NAME", "CI_PIPELINE_SOURCE", "CI_COMMIT_SHA"),
    ),
    "jenkins": _Provider(
        "JENKINS_URL",
        ("JOB_NAME", "BUILD_NUMBER"),
        "{BUILD_URL}",
        ("BUILD_URL", "STAGE_NAME", "NODE_NAME", "GIT_COMMIT"),
    ),
}


def ci_job(
    environment: Mapping[str, str], adapter: Adapter | None = None, job_id: str | None = None
) -> CiJob | None:
    """The job that `environment` describes. `job_id` replaces the provider's own id."""
    text = Redactor(environment).text
    detected: list[Adapter] = [name for name, p in _PROVIDERS.items() if environment.get(p.marker)]
    name = adapter or (detected[0] if detected else "script")
    if name == "script":
        return CiJob(name, text(job_id)) if job_id else None
    provider = _PROVIDERS[name]
    wanted = (*provider.identity, *provider.more)
    variables = {key: text(environment[key]) for key in wanted if environment.get(key)}
    if not job_id and (absent := [key for key in provider.identity if key not in variables]):
        message = f"the {name} adapter needs {', '.join(absent)}, which that provider sets."
        raise BadInput("no-ci-job", f"{message} Elsewhere, give --adapter script or --job-id.")
    id_ = text(job_id) if job_id else ":".join(variables[key] for key in provider.identity)
    has_url = all(key in variables for key in re.findall(r"\{(\w+)\}", provider.url))
    return CiJob(name, id_, provider.url.format_map(variables) if has_url else None, variables)


def json_report(run: Run) -> dict[str, Any]:
    report, plan = run.finished.report, run.started.order.plan
    seen = {ran.id: msgspec.structs.asdict(ran) for ran in run.steps}
    unseen = {"exit_code": None, "milliseconds": 0, "log": None, "output_bytes": 0}
    return {
        "ok": report.status == "passed", "run": run.id, "name": plan.name, "mode": plan.mode,
        **msgspec.structs.asdict(report), "plan_digest": plan.digest, "ci": run.started.ci,
        "error": run.error,
        "steps": [
            msgspec.structs.asdict(step) | {key: seen.get(step.id, unseen)[key] for key in unseen}
            for step in report.steps
        ],
    }  # fmt: skip


def junit_report(run: Run, evidence: Evidence) -> bytes:
    """It has a failure or an error exactly if the run did not pass: advisory misses are skipped."""
    report, plan = run.finished.report, run.started.order.plan
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=plan.name)
    properties = _add(suite, "properties")
    facts = json_report(run) | {"ci_job": run.started.ci.id if run.started.ci else ""}
    for key in "run status trusted_base head policy_sha256 image score out_of ci_job".split():  # noqa: SIM905
        _add(properties, "property", name=key, value=facts[key])
    seen = {ran.id: ran for ran in run.steps}
    for step, planned in zip(report.steps, plan.steps, strict=True):
        ran = seen.get(step.id)
        seconds = ran.milliseconds / 1000 if ran else 0
        case = _add(suite, "testcase", name=step.id, classname=plan.name, time=seconds)
        if step.status != "passed":
            what = (
                f"exit status {ran.exit_code}" if ran and step.status == "failed" else step.status
            )
            if not step.required:
                _add(case, "skipped", message=f"advisory: {what}")
            else:
                kind = "failure" if step.status == "failed" else "error"
                _add(case, kind, shlex.join(planned.argv), type=step.status, message=what)
        if ran:
            _add(case, "system-out", (evidence.read(ran.log) or b"").decode(errors="replace"))
    if run.error or (
        report.status != "passed" and all(s.status == "passed" for s in report.steps if s.required)
    ):
        case = _add(suite, "testcase", name="(job)", classname=plan.name, time=0)
        _add(case, "error", type=report.status, message=run.error or report.status)
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, suite):
        element.attrib |= {key: str(len(suite.findall(f".//{tag}"))) for key, tag in counts.items()}
        element.set("time", str(sum(ran.milliseconds for ran in run.steps) / 1000))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _add(
    parent: ElementTree.Element, tag: str, text: str | None = None, **attributes: object
) -> ElementTree.Element:
    def legal(value: object) -> str:  # XML 1.0 cannot even escape these.
        return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(value))

    child = ElementTree.SubElement(parent, tag, {k: legal(v) for k, v in attributes.items()})
    child.text = text and legal(text)
    return child
