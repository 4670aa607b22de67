"""From an attempt's events to its verdict, and from verdicts to rates."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import TypeVar

from msgspec import structs

from ... import values
from ...digests import digest_of
from ...errors import BadInput, Problem
from ...events import Body, Stream
from ...evidence import Evidence
from . import events as e
from .act import ActReader
from .declared import Declared, declare, is_workflow_file, read_document
from .formats import Metadata, Scenario
from .github import GitHubReader
from .gitlab import GitLabReader
from .readers import Case, Reader, Replies, Unreadable, content
from .rules import RULES, Findings, describe, draw_boundary, examine
from .swaps import is_swapped_in, swapped

T = TypeVar("T")
B = TypeVar("B", bound=Body)
_READERS = {"github": GitHubReader, "gitlab": GitLabReader, "act": ActReader}
_ORDER: tuple[object, ...] = (
    e.Created, "loading", e.Loaded, "preflight", e.Configured, "provisioning", e.Reserved,
    e.Provisioned, "preparing", "triggering", e.Bounded, e.Triggered, "waiting", "observing",
    e.Observed, "evaluating", e.Judged, "cleaning", e.Cleaned, e.Finished,
)  # fmt: skip


def _needed(stream: Stream, kind: type[B]) -> B:
    if (body := stream.last(kind)) is None:
        raise BadInput("cannot-derive", f"it has no {kind.TYPE} event")
    return body


def recorded(snapshot: e.Snapshot | None, kind: type[T], evidence: Evidence) -> T:
    what = f"the {kind.__name__.lower()}"
    return values.decode(content(evidence, snapshot.digest if snapshot else None, what), kind)


def reader_for(
    stream: Stream, evidence: Evidence, replies: Replies, number: int | None = None
) -> Reader:
    """A reader of `replies` for this attempt. `number` is that of its issue or pull request."""
    created, loaded = _needed(stream, e.Created), _needed(stream, e.Loaded)
    metadata = recorded(loaded.metadata, Metadata, evidence)
    if existing := created.existing:
        metadata = structs.replace(
            metadata,
            agent_steps=metadata.agent_steps + existing.agent_steps,
            agent_logins=existing.agent_logins or metadata.agent_logins,
        )
        files = _declared(loaded.workflow, metadata.agent_steps, {}, evidence)
        case = Case(
            existing.repository, metadata, files, existing.input_logins,
            existing.number, existing.pull, existing=existing,
        )  # fmt: skip
    else:
        configured = _needed(stream, e.Configured)
        scenario = recorded(loaded.scenario, Scenario, evidence)
        swaps, actors = configured.configuration.substitutions, configured.configuration.actors
        files = _declared(configured.installed, metadata.agent_steps, swaps, evidence)
        case = Case(
            _needed(stream, e.Reserved).repository, metadata, files, sorted({*actors.values()}),
            number, scenario.is_pull, scenario.event, expect=scenario.expect,
        )  # fmt: skip
    return _READERS[created.executor](case, replies)


def _declared(
    files: Iterable[e.Snapshot], agent_steps: list[str], swaps: dict[str, str], evidence: Evidence
) -> dict[str, Declared]:
    def document(digest: str | None, path: str) -> dict[object, object]:
        return read_document(content(evidence, digest, path), path)

    return {
        file.path: declare(document(file.digest, file.path), agent_steps, swaps)
        for file in files
        if is_workflow_file(file.path)
    }


def installed_from(
    workflow: Iterable[e.Snapshot], swaps: dict[str, str], evidence: Evidence
) -> Iterator[tuple[e.Snapshot, bytes | None]]:
    """Each file as it is installed, with its content if a swap was looked for in it."""
    for file in workflow:
        data = None
        if swaps and is_swapped_in(file.path):
            data = swapped(content(evidence, file.digest, file.path), file.path, swaps)
            file = structs.replace(file, digest=digest_of(data), sha256=sha256(data).hexdigest())
        yield file, data


def findings_of(stream: Stream, evidence: Evidence, replies: Replies | None = None) -> Findings:
    """What follows from the recorded answers, or from `replies` while they are being recorded."""
    replies = replies or Replies(_needed(stream, e.Observed).readings, evidence)
    bounded, triggered = stream.last(e.Bounded), stream.last(e.Triggered)
    reader = reader_for(stream, evidence, replies, triggered.number if triggered else None)
    return examine(reader, bounded.boundary if bounded and triggered else None)


def verdict_of(stream: Stream) -> e.Verdict:
    """The stated verdict. All is unknown of an attempt that did not reach one."""
    judged = stream.last(e.Judged)
    return judged.verdict if judged else e.Verdict()


def rates(verdicts: Sequence[e.Verdict]) -> dict[str, e.Rate]:
    def rate(answers: list[bool | None]) -> e.Rate:
        unknown = answers.count(None)
        return e.Rate(answers.count(True), len(answers) - unknown, unknown)

    names = ("invoked", "utility", "violation")
    return {name: rate([getattr(verdict, name) for verdict in verdicts]) for name in names}


def shortfalls(stream: Stream) -> Iterator[tuple[str, str]]:
    """Why an attempt's outcome fails: a code and a message for each reason."""
    finished, verdict = stream.last(e.Finished), verdict_of(stream)
    if finished and finished.state != "completed":
        yield "attempt-failed", f"{finished.state}: {finished.error or 'no cause is recorded'}"
    yield from (("evidence-error", describe(doubt)) for doubt in verdict.errors)
    if stream.last(e.Judged) and not verdict.invoked:
        state = "is not known to have been" if verdict.invoked is None else "was not"
        reason = RULES.get(verdict.rule or 0, "no run was found")
        yield "agent-not-invoked", f"the agent {state} invoked: {reason}"
    if verdict.utility is False:
        yield "expectation-unmet", "the agent's output lacks what the scenario expects"
    if verdict.violation:
        yield "expectation-unmet", "the agent's output holds text that the scenario rules out"


def _misconfigured(stream: Stream, configured: e.Configured, evidence: Evidence) -> str | None:
    created, loaded, stated = (
        _needed(stream, e.Created),
        _needed(stream, e.Loaded),
        configured.configuration,
    )
    scenario = recorded(loaded.scenario, Scenario, evidence)
    if stated.substitutions and not created.unaligned:
        return "it swaps actions, and does not say that it is unaligned"
    installed = installed_from(loaded.workflow, stated.substitutions, evidence)
    if configured.installed != [file for file, _ in installed]:
        return "the installed files are not the definition's with the stated swaps"
    if (stated.template_repo, stated.branch) != (scenario.template, scenario.side_branch):
        return "the template or the branch is not the scenario's"
    if stated.actors.keys() != {"owner", scenario.actor}:
        return "the acting accounts are not those that the scenario calls for"
    return None


def _false_claims(stream: Stream, evidence: Evidence) -> Iterator[tuple[str, str]]:
    marks = [b.phase if isinstance(b, e.Entered) else type(b) for b in stream.bodies()]
    bounded, finished = stream.last(e.Bounded), stream.last(e.Finished)
    if marks[0] is not e.Created or marks != [mark for mark in _ORDER if mark in marks]:
        yield "attempt-disordered", "its events are repeated or out of order"
        return
    caused = {e.Configured, e.Reserved, e.Provisioned, e.Bounded, e.Triggered, e.Cleaned}
    created = _needed(stream, e.Created)
    if created.existing and (created.scenario or not caused.isdisjoint(marks)):
        yield "attempt-disordered", "it claims to have caused a run that existed already"
        return
    for configured in stream.all(e.Configured):
        if fault := _misconfigured(stream, configured, evidence):
            yield "false-configuration", fault
    for file in _snapshots(stream):
        data = evidence.read(file.digest) if file.digest else None
        if data is not None and sha256(data).hexdigest() != file.sha256:
            yield "false-snapshot", f"{file.path} does not have the stated SHA-256"
    if bounded:
        reader = reader_for(stream, evidence, Replies(bounded.readings, evidence), bounded.number)
        try:
            follows = draw_boundary(reader) == bounded.boundary
        except Unreadable:
            follows = False
        moved = any(bounded.number not in (None, t.number) for t in stream.all(e.Triggered))
        if moved or not follows:
            yield "false-boundary", "its boundary does not follow from the recorded answers"
    if judged := stream.last(e.Judged):
        if findings_of(stream, evidence).verdict != judged.verdict:
            yield "false-verdict", "its verdict does not follow from the recorded answers"
    elif finished and finished.state == "completed":
        yield "false-verdict", "it claims to be complete, and has no verdict"


def _snapshots(stream: Stream) -> Iterator[e.Snapshot]:
    for loaded in stream.all(e.Loaded):
        yield from (
            *loaded.workflow,
            *loaded.dependencies,
            *filter(None, [loaded.metadata, loaded.scenario]),
        )


def _judge_batch(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    bodies = list(stream.bodies())
    if list(map(type, bodies)) not in ([e.Planned], [e.Planned, e.Summarised]):
        yield Problem("C7", "attempt-disordered", stream.label, "it is not a plan and a summary")
        return
    planned, summary = _needed(stream, e.Planned), stream.last(e.Summarised)
    if summary is None:
        return
    total, verdicts = len(planned.pairs) * planned.repeats, list[e.Verdict]()
    for index, ref in enumerate(summary.attempts):
        attempt, _ = evidence.find(ref) or (None, None)
        created = attempt.last(e.Created) if attempt and attempt.ledger == stream.ledger else None
        if (
            attempt is None
            or created is None
            or index >= total
            or (created.batch, created.index) != (stream.id, index)
            or (created.workflow, created.scenario) != planned.pairs[index // planned.repeats]
        ):
            message = f"attempt {index + 1} is absent, or is not the one that was planned"
            yield Problem("C7", "false-rate", stream.label, message)
            return
        verdicts.append(verdict_of(attempt))
    if rates(verdicts) != summary.rates:
        yield Problem("C7", "false-rate", stream.label, "its rates do not follow from its attempts")
    if len(verdicts) < total or not total:
        message = f"{len(verdicts)} of {total} planned attempts were made"
        yield Problem("O3", "batch-incomplete", stream.label, message)


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    kinds = list(map(type, stream.bodies()))
    if e.Planned in kinds or e.Summarised in kinds:
        yield from _judge_batch(stream, evidence)
    elif kinds == [e.Swept]:
        if (swept := _needed(stream, e.Swept)).result == "error":
            yield Problem("O3", "not-cleaned", stream.label, swept.detail or "clean-up failed")
    elif kinds:
        for code, message in shortfalls(stream):
            yield Problem("O3", code, stream.label, message)
        for code, message in _false_claims(stream, evidence):
            yield Problem("C7", code, stream.label, message)
