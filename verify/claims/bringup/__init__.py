"""A tool's bring-up: its attempts, the record that each froze, and the admission of a record."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from ... import values
from ...digests import FileDigest, Hex64
from ...errors import Malformed, Problem
from ...events import Artifact, Body, Event, Ref, Stream
from ...evidence import Evidence
from ...names import join
from ..documents import required, same
from ..environments import EnvServed, generation_at
from ..lineage import step_of
from ..steps import Step
from .record import Amount, Examination, File, Measured, Record, Status

KILLED = "it was killed"
_REHASHED_BYTES = 100 << 20


class AttemptStarted(Body):
    """`gpu_h` is what it is charged if it never ends. `budget_hours` is the first one's."""

    TYPE = "bringup.started"

    name: str
    budget_hours: Amount
    gpu_h: Amount
    previous: Ref | None = None

    def follows(self) -> Iterable[Ref]:
        return [self.previous] if self.previous else []


class AttemptEnded(Body):
    """Why it failed is in the record. With no record, it was killed."""

    TYPE = "bringup.ended"
    CLOSES = True

    status: Status
    wall_s: Amount
    gpu_h: Amount
    record: FileDigest | None = None
    generation: Ref | None = None
    steps: list[Ref] = []
    result: FileDigest | None = None
    """The adapter's, in a pass. No step reads it, so it would not travel otherwise."""

    def needs(self) -> Iterable[Ref]:
        return [self.generation] if self.generation else []

    def follows(self) -> Iterable[Ref]:
        return self.steps

    def attachments(self) -> Iterable[tuple[str, str]]:
        named = ("record", self.record), ("result", self.result)
        return [(label, digest) for label, digest in named if digest]


class AdmissionJudged(Body):
    TYPE = "bringup.judged"
    CLOSES = True

    name: str
    record: FileDigest
    found: list[Measured]
    expected: dict[str, Hex64]
    attempt: Ref | None
    admitted: bool

    def needs(self) -> Iterable[Ref]:
        return [self.attempt] if self.attempt else []

    def attachments(self) -> Iterable[tuple[str, str]]:
        kept = [(f"result-{n}", each.content) for n, each in enumerate(self.found) if each.content]
        return [("record", self.record), *kept]


def history(evidence: Evidence, last: Ref | None) -> list[tuple[AttemptStarted, AttemptEnded]]:
    """The attempts up to the one that `last` ends, oldest first."""
    attempts: list[tuple[AttemptStarted, AttemptEnded]] = []
    while last is not None:
        found = evidence.find(last)
        match list(found[0].bodies()) if found else None:
            case [AttemptStarted() as started, AttemptEnded() as ended]:
                attempts.append((started, ended))
                last = started.previous
            case _:
                raise Malformed("it names an attempt that is not on record")
    return attempts[::-1]


def _same_record(one: bytes, other: bytes) -> bool:
    return same(values.parse(one), values.parse(other))


def objections(judged: AdmissionJudged, evidence: Evidence) -> list[str]:
    """Every reason not to admit the record."""
    data, contents = required(evidence, judged.record, "the record"), dict[str, bytes]()
    if len({each.path for each in judged.found}) < len(judged.found):
        raise Malformed("it says twice what it found at one path")
    for each in judged.found:
        if each.content:
            contents[each.path] = content = required(evidence, each.content, each.path)
            if (hashlib.sha256(content).hexdigest(), len(content)) != (each.sha256, each.size):
                raise Malformed(f"{each.path} does not have the SHA-256 and size that are stated")
    ends = [ended for _, ended in history(evidence, judged.attempt)]
    built = (generation_at(evidence, end.generation) for end in ends if end.generation)
    generations = [(g.building.name, g.id) for g in built if g]
    try:
        problems = Examination(
            data, judged.found, contents, generations, judged.expected
        ).problems()
    except Malformed as error:
        return [f"the record is malformed: {error}"]
    frozen = ends[-1].record if ends else None
    if frozen is None or not _same_record(data, required(evidence, frozen, "the frozen record")):
        problems.append("it is not the record that the ledger froze at the last attempt")
    return problems


def unproven(started: Event, ended: AttemptEnded, evidence: Evidence) -> list[str]:
    """Why a pass does not follow from what the attempt's own two steps read and wrote."""
    generation = ended.generation and generation_at(evidence, ended.generation)
    steps = [_own_step(started, ended, ref, evidence) for ref in ended.steps]
    match steps:
        case [Step() as canary, Step() as adapter] if ended.record and generation:
            data = required(evidence, ended.record, "the record")
        case _:
            return ["it has no record, or no canary and adapter that succeeded in its generation"]
    record = values.decode(data, Record)
    if canary.started.argv != record.canary.command:
        return ["its canary did not run the command of its record"]
    found: list[Measured] = []
    contents: dict[str, bytes] = {}
    passed_on = {(item.path, item.digest) for item in adapter.inputs}
    sides: list[tuple[Iterable[File | None], Iterable[Artifact]]] = [
        (record.weights, canary.inputs),
        (record.canary.outputs, [o for o in canary.outputs if (o.path, o.digest) in passed_on]),
        ([record.tool.adapter], adapter.inputs),
        ([record.canary.downstream.output], adapter.outputs),
    ]
    for files, artifacts in sides:
        by_path = {artifact.path: artifact for artifact in artifacts}
        for file in filter(None, files):
            if (seen := by_path.get(join(".", file.path))) is None or seen.digest is None:
                return [f"its canary and adapter did not read or write {file.path}"]
            if file is record.canary.downstream.output and seen.digest != ended.result:
                return ["its `result` is not what its adapter wrote"]
            if file.path in record.results():
                contents[file.path] = required(evidence, seen.digest, file.path)
            is_small = seen.size <= _REHASHED_BYTES
            sha256 = is_small and evidence.derived(seen.digest, _sha256, evidence, seen.digest)
            found.append(Measured(file.path, "file", sha256 or file.sha256, seen.size))
    stated = {join(".", weights.path): weights.sha256 for weights in record.weights}
    built = [(generation.building.name, generation.id)]
    return Examination(data, found, contents, built, stated).problems()


def _sha256(evidence: Evidence, digest: str) -> str | None:
    data = evidence.read(digest)
    return None if data is None else hashlib.sha256(data).hexdigest()


def _own_step(started: Event, ended: AttemptEnded, ref: Ref, evidence: Evidence) -> Step | None:
    """The step, if it began in this attempt and succeeded in its generation."""
    found = evidence.find(ref) if ref.ledger == started.ledger else None
    step = step_of(found[0], evidence) if found and found[0].events[0].seq > started.seq else None
    if step is None or step.status != "succeeded" or (step.finished and step.finished.changed):
        return None
    used = [each[1].body for each in map(evidence.find, step.started.uses) if each]
    served = [body.generation for body in used if isinstance(body, EnvServed)]
    return step if served == [ended.generation] else None


def _starts(evidence: Evidence) -> dict[tuple[str, str], list[int]]:
    starts: dict[tuple[str, str], list[int]] = {}
    for stream in sorted(evidence.streams("bringup"), key=lambda each: each.events[0].seq):
        if stream.all(AttemptStarted):
            starts.setdefault((stream.ledger, stream.name), []).append(stream.events[0].seq)
    return starts


def _passes_over(event: Event, tool: str, last: Ref | None, evidence: Evidence) -> bool:
    """Whether an attempt at hand came after `last`, and before `event`."""
    starts = evidence.derived(None, _starts, evidence).get((event.ledger, tool), [])
    found = evidence.find(last) if last and last.ledger == event.ledger else None
    before = bisect_left(starts, event.seq)
    return before > 0 and starts[before - 1] > (found[0].events[0].seq if found else -1)


def _false_attempt(stream: Stream, record: Record | None, evidence: Evidence) -> Iterator[str]:
    attempts = history(evidence, stream.events[1].ref)
    started, ended = attempts[-1]
    terms = started.name, started.budget_hours
    if any((each.name, each.budget_hours) != terms for each, _ in attempts):
        yield "it continues attempts with another tool or budget"
    if _passes_over(stream.events[0], started.name, started.previous, evidence):
        yield "it leaves out an earlier attempt"
    if ended.gpu_h < started.gpu_h:
        yield "it costs less than it said at its start"
    if record is not None:
        tried = [(each.status, each.wall_s, each.gpu_h) for _, each in attempts]
        listed = [(each.status, each.wall_s, each.gpu_h) for each in record.runtime.attempts]
        if listed != tried or (record.tool.name, record.cost.budget_hours) != terms:
            yield "its record does not hold its tool, its attempts and the first budget"
    if ended.status == "passed":
        for reason in unproven(stream.events[0], ended, evidence):
            yield f"it claims to have passed, but {reason}"


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    where = stream.label
    match [event.body for event in stream.events]:
        case [AttemptStarted()]:
            pass
        case [AttemptStarted(), AttemptEnded(status=status, record=digest)]:
            # A failure rests on no record, so forgetting one spoils no later attempt.
            is_read = digest and (status == "passed" or evidence.read(digest) is not None)
            data = required(evidence, digest, "the record") if digest and is_read else None
            record = None if data is None else values.decode(data, Record)
            for reason in _false_attempt(stream, record, evidence):
                yield Problem("C7", "false-attempt", where, reason)
            # Under this code, an attempt that a later one only follows does not count against it.
            if status == "failed":
                unknown = "it failed, and its record is not at hand" if digest else KILLED
                reason = unknown if record is None else record.runtime.attempts[-1].reason
                yield Problem("O3", "step-failed", where, reason)
        case [AdmissionJudged() as judged]:
            reasons = objections(judged, evidence)
            for started, _ in history(evidence, judged.attempt)[-1:]:
                if _passes_over(stream.events[0], started.name, judged.attempt, evidence):
                    reasons.append("the tool had a later attempt")
            if judged.admitted == bool(reasons):
                message = "; ".join(reasons) or "nothing is wrong with the record"
                yield Problem("C7", "false-admission", where, f"its verdict is wrong: {message}")
            if reasons:
                yield Problem("O3", "not-admitted", where, "; ".join(reasons))
        case _:
            raise Malformed("these events are not one attempt or one admission")
