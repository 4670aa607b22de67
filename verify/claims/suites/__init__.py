"""A run of workflows. Every pass and count is derived from the manifests and the observations."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from ... import values
from ...digests import FileDigest, Size
from ...errors import Malformed, Problem
from ...events import Body, Data, Stream
from ...evidence import Evidence
from ..documents import required
from .cases import Observation, Verdict, judge_case
from .manifest import Case, Workflow, parse_manifest


class Attached(Data):
    file: str
    digest: FileDigest


class SuiteStarted(Body):
    TYPE = "suite.started"

    name: str
    platform: dict[str, str]
    manifests: list[Attached]
    steps: list[Attached] = []
    """The files that defined steps of the user's own."""
    ignore_error_type: bool = False
    only: list[str] = []
    """Patterns of the full ids of the cases that are run. With none, all are."""

    def attachments(self) -> Iterable[tuple[str, str]]:
        for label, files in (("manifest", self.manifests), ("steps", self.steps)):
            yield from ((f"{label}-{at}", each.digest) for at, each in enumerate(files))


class CaseRan(Body):
    TYPE = "suite.case"

    case_id: str
    observation: FileDigest
    verdict: Verdict
    duration_ms: Size

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [(f"observation-{self.observation[-8:]}", self.observation)]


class SuiteFinished(Body):
    TYPE = "suite.finished"
    CLOSES = True

    workflows: Size
    cases: Size
    passed: Size
    failed: Size
    skipped: Size


def chosen(workflows: Iterable[Workflow], only: Sequence[str]) -> list[tuple[Workflow, Case]]:
    def is_wanted(*names: str) -> bool:
        return not only or any(fnmatchcase(name, pattern) for name in names for pattern in only)

    return [(w, case) for w in workflows for case in w.cases if is_wanted(w.id, w.full_id(case))]


def tally(workflows: Iterable[str], verdicts: Sequence[Verdict]) -> SuiteFinished:
    counts = Counter(verdicts)
    return SuiteFinished(
        len(set(workflows)), len(verdicts), counts["passed"], counts["failed"], counts["skipped"]
    )


class Derived(Data):
    """One recorded case, with the verdict that follows from its observation."""

    workflow: Workflow
    case: Case
    stated: CaseRan
    verdict: Verdict
    detail: str


def derive(stream: Stream, evidence: Evidence) -> list[Derived]:
    """Raises `BadInput` if the stream is no run of its manifests, or an input is absent."""
    started, ran = stream.events[0].body, stream.all(CaseRan)
    if not isinstance(started, SuiteStarted) or len(stream.all(SuiteStarted)) > 1:
        raise Malformed("a suite run starts once, and first")
    if len(stream.events) != 1 + len(ran) + len(stream.all(SuiteFinished)):
        raise Malformed("a suite run holds events of another kind")
    workflows: dict[str, Workflow] = {}
    for each in started.manifests:
        workflow = parse_manifest(required(evidence, each.digest, each.file), each.file)
        if workflows.setdefault(workflow.id, workflow) is not workflow:
            raise Malformed(f"two of its manifests have the id {workflow.id}")
    planned = chosen(workflows.values(), started.only)
    ids = [workflow.full_id(case) for workflow, case in planned]
    if [each.case_id for each in ran] != (ids if stream.closed else ids[: len(ran)]):
        raise Malformed("its cases are not those of its manifests, each once and in order")
    derived: list[Derived] = []
    for (workflow, case), stated in zip(planned, ran, strict=False):
        data = required(evidence, stated.observation, f"the observation of {stated.case_id}")
        verdict, detail = judge_case(
            case,
            workflow.steps_of(case),
            values.decode(data, Observation),
            ignore_error_type=started.ignore_error_type,
        )
        derived.append(Derived(workflow, case, stated, verdict, detail))
    return derived


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    derived = derive(stream, evidence)
    for each in derived:
        where = f"{stream.label}, case {each.stated.case_id}"
        if each.stated.verdict != each.verdict:
            message = f"it is stated as {each.stated.verdict}, but by its observation it "
            message += f"{each.verdict}: {each.detail}".removesuffix(": ")
            yield Problem("C7", "false-case", where, message)
        if each.verdict == "failed":
            yield Problem("O3", "case-failed", where, each.detail)
    counts = tally((each.workflow.id for each in derived), [each.verdict for each in derived])
    if stream.last(SuiteFinished) not in (None, counts):
        yield Problem("C7", "false-counts", stream.label, "its counts are not those of its cases")
    if not counts.passed and not counts.failed:
        yield Problem("O3", "nothing-ran", stream.label, "no case ran to an end")


def notes(stream: Stream) -> Iterator[str]:
    """What a pass of this run does not cover."""
    for started in stream.all(SuiteStarted):
        if started.only:
            yield f"{stream.label} ran only the cases that match {', '.join(started.only)}."
        if started.ignore_error_type:
            yield f"{stream.label} did not compare `error_type`."
    if (end := stream.last(SuiteFinished)) and end.skipped:
        yield f"{stream.label} skipped {end.skipped} of its {end.cases} cases."
