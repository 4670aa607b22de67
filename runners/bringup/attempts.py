"""One attempt at bringing a tool up. Its faults are recorded, not raised."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from ...ledger.files import locked, replacing, write_file
from ...ledger.project import Project
from ...verify import values
from ...verify.claims.bringup import KILLED, AttemptEnded, AttemptStarted, history, unproven
from ...verify.claims.bringup import record as doc
from ...verify.claims.environments import Generation
from ...verify.claims.steps import Step, describe_end
from ...verify.digests import digest_of
from ...verify.errors import BadInput, Refusal, StepsealError
from ...verify.events import Event, Ref, Stream
from .. import boundary
from ..assistants.keeping import redactor_of
from ..documents import read_document, sha256_of
from ..environments import generations, transactions
from ..environments.managers import Builder, manager_called
from ..environments.specs import CONSTRAINTS, read_spec
from ..fetch.client import check_url, shown
from ..fetch.fetching import download
from ..fetch.transport import Http, Transport
from ..local import run_command
from .plans import AdapterPlan, CanaryPlan, ToolPlan, WeightsPlan


class _Fault(Exception):
    pass


def last_attempt(project: Project, name: str) -> Stream | None:
    streams = project.ledger.select("name = ? AND +kind = 'bringup' AND +n >= 0 ORDER BY n", name)
    return next((stream for stream in reversed(streams) if stream.all(AttemptStarted)), None)


def bring_up(
    project: Project,
    plan: ToolPlan,
    *,
    gpu_hours: float | None = None,
    rebuild: bool = False,
    builder: Builder | None = None,
    transport: Transport | None = None,
) -> doc.Record:
    """Make one attempt, and freeze the record of all so far in `bringup/bringup.json`.

    It costs `gpu_hours`, or else `plan.gpus` times the hours that its commands ran.
    """
    if not 0 <= (gpu_hours or 0) <= 1e9:
        raise BadInput("bad-cost", "the cost is a number of hours, from 0")
    ledger, attempt = project.ledger, _Attempt(project, plan)
    with locked(os.path.join(project.store, "bringup.lock")):
        previous = _close_killed(project, last_attempt(project, attempt.name))
        earlier = history(ledger, previous)
        budget = float(earlier[0][0].budget_hours if earlier else plan.budget_hours)
        ends = [ended for _, ended in earlier]
        overspent = doc.budget_faults(doc.Cost(doc.total([end.gpu_h for end in ends]), budget))
        if not overspent:
            attempt.prepare(_records(project, ends), rebuild, builder, transport)
        charge = 0.0 if overspent else float(gpu_hours or 0)
        (started,) = ledger.append([AttemptStarted(attempt.name, budget, charge, previous)])
        began = time.monotonic()
        reasons = overspent or attempt.run(rebuild, builder, transport)
        if gpu_hours is None:
            seconds = [s.finished.wall_seconds or 0 for s in attempt.steps if s.finished]
            charge = doc.total([plan.gpus * each / 3600 for each in seconds])
        record, tried = attempt.record, _attempts(project, ends)
        tried.append(doc.Attempt("passed", "", round(time.monotonic() - began, 3), charge))
        record.runtime = doc.Runtime(doc.total([each.wall_s for each in tried]), tried)
        record.cost = doc.Cost(doc.total([each.gpu_h for each in tried]), budget)
        reasons = [*reasons, *doc.budget_faults(record.cost)] or attempt.doubts(started)
        ledger.append([attempt.freeze(reasons)], started.stream)
        write_file(attempt.place(doc.RECORD, create=True), doc.sealed(record))
    return record


def _close_killed(project: Project, last: Stream | None) -> Ref | None:
    if last is None or last.closed:
        return last and last.events[-1].ref
    ended = AttemptEnded("failed", 0.0, last.all(AttemptStarted)[0].gpu_h)
    return project.ledger.append([ended], last.id)[0].ref


def _records(project: Project, ends: list[AttemptEnded]) -> Iterator[doc.Record]:
    """Those that were not forgotten, newest first."""
    stored = (project.ledger.read(end.record) for end in reversed(ends) if end.record)
    return (values.decode(data, doc.Record) for data in stored if data)


def _attempts(project: Project, ends: list[AttemptEnded]) -> list[doc.Attempt]:
    last = next(_records(project, ends), None)
    reasons = {} if last is None else dict(enumerate(a.reason for a in last.runtime.attempts))
    return [
        doc.Attempt(
            end.status, reasons.get(at, "") if end.record else KILLED, end.wall_s, end.gpu_h
        )
        for at, end in enumerate(ends)
    ]


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def spec_faults(spec: str, plan: ToolPlan, packages: dict[str, str]) -> Iterator[str]:
    """Each plain requirement is installed, at its version if that is pinned."""
    installed = {_canonical(name): version for name, version in packages.items()}
    line = r"(?m)^([A-Za-z0-9][\w.-]*)(?:\[.*\])? *(?:== *([\w.!]+)|[<>~!][^;\n]*)?(?: +--hash.*)?$"
    wanted = re.findall(line, spec.partition(CONSTRAINTS)[0])
    wanted += [(plan.name, plan.version)] if _canonical(plan.name) in installed else []
    for name, version in (pair for pair in wanted if not pair[0].endswith((".whl", ".gz"))):
        found = installed.get(_canonical(name))
        releases = {re.sub(r"(?:\.0)*(?:\+.*)?\Z", "", each) for each in (version, found or "")}
        if found is None or (version and len(releases) > 1):
            asked = f"{name} {version}".strip()
            yield f"the environment does not match its spec: {asked} is {found or 'not installed'}"


class _Attempt:
    def __init__(self, project: Project, plan: ToolPlan) -> None:
        self.project, self.plan, self.steps = project, plan, list[Step]()
        self.generation: Generation | None = None
        self.result: str | None = None
        self.environment = generations.check_name(plan.environment or plan.name)
        self.spec = os.path.join(project.root, plan.spec)
        self.spec_text = read_spec(self.spec).text
        for path in (doc.RECORD, plan.canary.output, plan.adapter.output):
            self.place(path)
        if not os.path.isfile(self.place(plan.adapter.path)):
            raise BadInput("bad-input", f"the adapter {plan.adapter.path} does not exist")
        self.redactor = hide = redactor_of(project)
        about = map(hide.text, (plan.name, plan.version, plan.source, plan.revision))
        self.name, version, source, revision = about
        self.absent: list[WeightsPlan] = []
        adapter = self.file(plan.adapter.path)
        self.record = doc.Record(
            1, doc.Tool(self.name, version, source, revision, adapter, self.environment, None), [],
            doc.Canary(
                plan.canary.target, hide.command(plan.canary.command), None, [], doc.Parse(),
                doc.Downstream(),
            ),
            doc.Admission("refused", []), doc.Runtime(0, []), doc.Cost(0, 0),
        )  # fmt: skip

    def place(self, path: str, *, create: bool = False) -> str:
        place = boundary.confine(self.project.root, path)
        if create:
            os.makedirs(os.path.dirname(place), exist_ok=True)
        return place

    def file(self, path: str) -> doc.File:
        return doc.File(path, sha256_of(self.place(path)), os.path.getsize(self.place(path)))

    def prepare(
        self,
        earlier: Iterator[doc.Record],
        rebuild: bool,
        builder: Builder | None,
        transport: Transport | None,
    ) -> None:
        """Refuse what is no fault of the tool, before an attempt is recorded and charged."""
        planned = transactions.plan(self.project, self.environment, self.spec, rebuild=rebuild)
        if planned.action != "noop" and builder is None:
            manager_called(planned.manager)
        replaceable = cache(lambda: {w.sha256 for record in earlier for w in record.weights})
        for weights in self.plan.weights:
            place = self.place(weights.path)
            if (found := os.path.isfile(place) and sha256_of(place)) == weights.sha256:
                continue
            if found and found not in replaceable():
                message = f"{weights.path} has the SHA-256 {found}, and no attempt put it there"
                raise Refusal("would-overwrite", f"{message}. Move it away, or mend the plan.")
            if "://" not in weights.source and not os.path.isfile(self.local(weights)):
                raise BadInput("bad-input", f"the weights' source {weights.source} is not a file")
            if "://" in weights.source and transport is None:
                with Http(decode=False):
                    check_url(weights.source)
            self.absent.append(weights)

    def local(self, weights: WeightsPlan) -> str:
        return os.path.join(self.project.root, os.path.expanduser(weights.source))

    def freeze(self, reasons: list[str]) -> AttemptEnded:
        record, last = self.record, self.record.runtime.attempts[-1]
        reasons = list(dict.fromkeys(map(self.redactor.text, reasons)))
        last.status, last.reason = "failed" if reasons else "passed", "; ".join(reasons)
        record.admission = doc.Admission("refused" if reasons else "verified", reasons)
        # A step that changed its input would count against every later attempt.
        steps = [
            s.stream.events[0].ref for s in self.steps if s.finished and not s.finished.changed
        ]
        stored = self.project.ledger.content.put(doc.sealed(record))
        generation = self.generation and self.generation.ref
        result = None if reasons else self.result
        return AttemptEnded(last.status, last.wall_s, last.gpu_h, stored, generation, steps, result)

    def doubts(self, started: Event) -> list[str]:
        """What a recipient would hold against a pass."""
        try:
            return unproven(started, self.freeze([]), self.project.ledger)
        except BadInput as error:
            return [str(error)]

    def run(self, rebuild: bool, builder: Builder | None, transport: Transport | None) -> list[str]:
        """Why it failed. Each stage runs only if those before it passed."""
        try:
            for path in (self.plan.canary.output, self.plan.adapter.output):
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(self.project.root, path))
            self.build(rebuild, builder)
            for weights in self.plan.weights:
                self.fetch(weights, transport)
            self.downstream(self.canary())
        except (_Fault, StepsealError, OSError) as fault:
            return [str(fault)]
        return []

    def build(self, rebuild: bool, builder: Builder | None) -> None:
        project = self.project
        planned = transactions.plan(project, self.environment, self.spec, rebuild=rebuild)
        if not (applied := transactions.apply(project, planned, builder=builder)).ok:
            raise _Fault(f"building the environment failed: {applied.error}")
        self.generation = generation = generations.current(project, self.environment)
        self.record.tool.env_generation = generation and generation.id
        for interpreter in generation.built.interpreters if generation else ():
            listed = interpreter.details and project.ledger.read(interpreter.details)
            if listed and interpreter.kind == "python":
                packages = values.decode(listed, dict[str, Any])["packages"]
                _require(list(spec_faults(self.spec_text, self.plan, packages)))

    def fetch(self, weights: WeightsPlan, transport: Transport | None) -> None:
        place, source = self.place(weights.path, create=True), weights.source
        try:
            if weights in self.absent and "://" in source:
                download(self.project, source, place, sha256=weights.sha256, transport=transport)
            elif weights in self.absent:
                _copy(self.local(weights), place, weights)
        except (Refusal, OSError) as error:
            wanted = f"{weights.path} with its published sha256"
            raise _Fault(f"fetching {wanted} failed: {error}") from None
        size, where = os.path.getsize(place), shown(source, self.redactor)
        self.record.weights.append(doc.Weights(weights.path, weights.sha256, size, where, True))

    def command(self, label: str, part: CanaryPlan | AdapterPlan, inputs: list[str]) -> bytes:
        """Run one of the plan's commands in the environment, and return what it wrote."""
        place = self.place(part.output, create=True)
        step = run_command(
            self.project, part.command, name=f"{self.plan.name} {label}", inputs=inputs,
            outputs=[part.output], cwd=self.project.root, environment=self.environment,
            timeout=self.plan.timeout, attached=False,
        )  # fmt: skip
        self.steps.append(step)
        end = step.finished
        if end and end.exit_code == 0 and not (os.path.isfile(place) and os.path.getsize(place)):
            raise _Fault(f"the {label} exited 0, but wrote no output")
        if step.status != "succeeded" or (end and end.changed):
            why = "it changed its input" if step.status == "succeeded" else describe_end(step)
            raise _Fault(f"the {label}: {why}. See: stepseal show {step.stream.id[:8]}")
        return read_document(place)

    def canary(self) -> bytes:
        plan, canary = self.plan.canary, self.record.canary
        try:
            output = self.command("canary", plan, [weights.path for weights in self.plan.weights])
        finally:
            for step in self.steps:
                canary.command = step.started.argv
                canary.exit_code = step.finished and step.finished.exit_code
        canary.outputs = [self.file(plan.output)]
        digest = doc.weights_digest(self.record.weights)
        faults = doc.canary_faults(output, plan.target, digest, plan.fields)
        fields = list(dict.fromkeys([*doc.CANARY_FIELDS, *plan.fields]))
        canary.parse = doc.Parse("failed" if faults else "ok", fields)
        _require(faults)
        return output

    def downstream(self, canary: bytes) -> None:
        plan, downstream = self.plan.adapter, self.record.canary.downstream
        downstream.status = "failed"
        result = self.command("downstream adapter", plan, [plan.path, self.plan.canary.output])
        downstream.output, self.result = self.file(plan.output), digest_of(result)
        _require(doc.downstream_faults(result, canary))
        downstream.status = "passed"


def _require(faults: list[str]) -> None:
    if faults:
        raise _Fault("; ".join(faults))


def _copy(source: str, place: str, weights: WeightsPlan) -> None:
    if (found := sha256_of(source)) != weights.sha256:
        raise Refusal("wrong-digest", f"its SHA-256 is {found}, not {weights.sha256}")
    with open(source, "rb") as original, replacing(place) as copy:
        shutil.copyfileobj(original, copy, 1 << 20)
