"""The events of a step, and the step that is derived from them (checks C3, C4 and O3)."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, structs

from ..digests import Digest, FileDigest, Size, is_folder
from ..errors import Problem
from ..events import Artifact, Body, Data, Ref, Stream
from ..evidence import Evidence
from ..names import is_valid

KnownBy = Literal["declared", "traced", "inferred"]
Status = Literal["succeeded", "failed", "timed_out", "interrupted", "killed", "cancelled"]
InputsKnown = Literal["sandboxed", "traced", "hooked", "declared", "unobserved"]

# Below this size, two files may be equal by chance.
INFERENCE_BYTES = 64


class Input(Artifact, kw_only=True):
    """A version that was read. With no producer for a file, that file is a source."""

    known_by: KnownBy
    producers: list[Ref] = []

    @classmethod
    def of(cls, artifact: Artifact, known_by: KnownBy, producers: list[Ref]) -> "Input":
        return cls(*_artifact_fields(artifact), known_by=known_by, producers=producers)


class Output(Artifact, kw_only=True):
    known_by: KnownBy
    untouched: Digest | None = None
    """The part of it that was there before the step, and that the step did not write."""
    uncertain: bool = False
    """Whether something else may have written it."""

    @classmethod
    def of(
        cls,
        artifact: Artifact,
        known_by: KnownBy,
        untouched: str | None = None,
        uncertain: bool = False,
    ) -> "Output":
        fields = _artifact_fields(artifact)
        return cls(*fields, known_by=known_by, untouched=untouched, uncertain=uncertain)


def _artifact_fields(artifact: Artifact) -> tuple[Any, ...]:
    return tuple(getattr(artifact, name) for name in Artifact.__struct_fields__)


class Sweep(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A step listed `folder` and read each file ending in `suffix`; if `deep`, at any depth."""

    folder: str
    suffix: str | None
    """None stands for any."""
    deep: bool = False

    def __post_init__(self) -> None:
        if not is_valid(self.folder):
            raise ValueError(f"{self.folder!r} is not a normalised path")


class Git(Data):
    commit: str | None
    dirty: bool | None


class Log(Data):
    digest: FileDigest
    size: Size
    omitted: Size = 0


class Environment(Data):
    """A program that ran. `details` is a JSON document that lists its packages."""

    kind: str
    program: str
    confidence: Literal["measured", "assumed"]
    digest: FileDigest | None = None
    version: str | None = None
    details: FileDigest | None = None


class StepStarted(Body):
    TYPE = "step.started"

    name: str
    kind: str
    argv: list[str] = []
    cwd: str = "."
    accept: list[int] = []
    timeout: float | None = None
    stdin: str | None = None
    stdout: str | None = None
    promised: list[str] = []
    variables: dict[str, str] = {}
    platform: dict[str, str] = {}
    git: Git | None = None
    code: FileDigest | None = None
    after: list[Ref] = []
    uses: list[Ref] = []
    detached: bool = False

    def __post_init__(self) -> None:
        for path in (self.cwd, self.stdin, self.stdout, *self.promised):
            if path is not None and not is_valid(path):
                raise ValueError(f"{path!r} is not a normalised path")

    def needs(self) -> Iterable[Ref]:
        return self.uses

    def follows(self) -> Iterable[Ref]:
        return self.after

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("code", self.code)] if self.code else []


class StepRead(Body):
    TYPE = "step.read"

    inputs: list[Input]

    def needs(self) -> Iterable[Ref]:
        return (ref for item in self.inputs for ref in item.producers)

    def artifacts(self) -> Iterable[Artifact]:
        return self.inputs


class Metric(Body, gc=False):
    TYPE = "step.metric"

    name: str
    value: Any
    at: int | None = None


class StepWrote(Body):
    TYPE = "step.wrote"

    outputs: list[Output]

    def artifacts(self) -> Iterable[Artifact]:
        return self.outputs


class StepFinished(Body):
    TYPE = "step.finished"
    CLOSES = True

    status: Status
    inputs_known: InputsKnown
    exit_code: int | None = None
    signal: str | None = None
    error: str | None = None
    changed: list[str] = []
    missing: list[str] = []
    removed: list[str] = []
    created: list[str] = []
    swept: list[Sweep] = []
    gaps: list[str] = []
    ignored: Size = 0
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory: Size | None = None
    logs: dict[str, Log] = {}
    environments: list[Environment] = []
    reported_by: str | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        logs = [(name, log.digest) for name, log in self.logs.items()]
        return logs + [("environment", e.details) for e in self.environments if e.details]


class StepLost(StepWrote):
    """Closes a step whose recorder died. Any signer may write it, since it never passes."""

    TYPE = "step.lost"
    CLOSES = True


class Step(Struct, eq=False):
    stream: Stream
    started: StepStarted
    inputs: list[Input]
    outputs: list[Output]
    finished: StepFinished | None

    @property
    def status(self) -> str:
        if self.finished:
            return self.finished.status
        return "killed" if self.stream.closed else "running"

    @property
    def gaps(self) -> list[str]:
        """Why the step may have read more than its inputs. Empty if they are complete."""
        if self.finished is None:
            return ["it did not finish"]
        if self.started.kind == "source":
            return []
        unknown = [item.path for item in self.inputs if item.withheld == "unknown"]
        basis, ignored = _GAPS.get(self.finished.inputs_known), self.finished.ignored
        return [
            *([basis] if basis else []),
            *self.finished.gaps,
            *([f"{ignored} files that it read are ignored on purpose"] if ignored else []),
            *(f"the version of {path} that it read is unknown" for path in unknown),
        ]


_GAPS = {
    "declared": "its inputs were declared, not observed",
    "hooked": "only the files opened through Python were observed",
    "unobserved": "what it read was not observed",
}


def read_step(stream: Stream) -> Step | None:
    """The step that `stream` records, if it is one."""
    started = stream.events[0].body
    if not isinstance(started, StepStarted):
        return None
    inputs: dict[tuple[str, str | None], Input] = {}
    outputs: list[Output] = []
    for body in stream.bodies():
        if isinstance(body, StepWrote):
            outputs += body.outputs
        elif isinstance(body, StepRead):
            for item in body.inputs:
                # A folder with very many producers is spread over several events.
                if earlier := inputs.get((item.path, item.digest)):
                    item = structs.replace(earlier, producers=earlier.producers + item.producers)
                inputs[item.path, item.digest] = item
    return Step(stream, started, list(inputs.values()), outputs, stream.last(StepFinished))


def untouched_part(output: Output) -> Artifact | None:
    return Artifact(output.path, output.untouched, output.size) if output.untouched else None


def versions(body: StepWrote, evidence: Evidence) -> Iterator[tuple[str, str, int, bool]]:
    """Path, digest and size of each file that `body` names, and whether the step wrote it."""
    for output in body.outputs:
        if output.untouched in (None, output.digest):
            written = output.untouched is None
            yield from ((*file, written) for file in evidence.files(output))
        else:
            spared = set(evidence.files(untouched_part(output) or output))
            yield from ((*file, file not in spared) for file in evidence.files(output))


def attribute(
    item: Artifact, producers: Iterable[Ref], evidence: Evidence, *, by_digest: bool
) -> tuple[list[tuple[str, str, int]], list[Ref]]:
    """The files of `item` that no producer names, and the producers that name none of them."""
    refs = tuple(producers)
    key = (item.path, item.digest, item.size, refs, by_digest)
    return evidence.derived(key, _attribute, item, refs, evidence, by_digest)


def _attribute(
    item: Artifact, producers: tuple[Ref, ...], evidence: Evidence, by_digest: bool
) -> tuple[list[tuple[str, str, int]], list[Ref]]:
    found = [evidence.find(ref) for ref in producers]
    if len(found) == 1 and found[0] and isinstance(body := found[0][1].body, StepWrote):
        # The usual case, which needs no list of a folder's files.
        if (item.path, item.digest) in evidence.derived(found[0][1].ref, _whole_outputs, body):
            return [], []
    files = list(evidence.files(item))
    wanted = {(None if by_digest else path, digest) for path, digest, _ in files}
    made: set[tuple[str | None, str]] = set()
    idle: list[Ref] = []
    for ref in producers:
        named = evidence.derived((ref, by_digest), _named, evidence, ref, by_digest)
        hits = wanted & named
        made |= hits
        if not hits and (None if by_digest else item.path, item.digest) not in named:
            idle.append(ref)
    return [f for f in files if (None if by_digest else f[0], f[1]) not in made], idle


def _whole_outputs(body: StepWrote) -> set[tuple[str, str | None]]:
    return {(output.path, output.digest) for output in body.outputs if output.digest}


def _named(evidence: Evidence, ref: Ref, by_digest: bool) -> set[tuple[str | None, str]]:
    found = evidence.find(ref)
    body = found[1].body if found else None
    if not isinstance(body, StepWrote):
        return set()
    named = [(path, digest) for item in body.outputs for path, digest, _ in evidence.files(item)]
    named += [(o.path, o.digest) for o in body.outputs if o.digest and is_folder(o.digest)]
    return {(None if by_digest else path, digest) for path, digest in named}


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    step = read_step(stream)
    if step is None or len(stream.all(StepStarted)) > 1:
        yield Problem("C3", "step-malformed", stream.label, "a step starts once, and first")
        return
    yield from _check_result(step)
    yield from _check_producers(step, evidence)
    yield from _check_outcome(step)


def _check_result(step: Step) -> Iterator[Problem]:
    end = step.finished
    if end is None or end.status != "succeeded":
        return
    recorded = {output.path for output in step.outputs}
    needs_code = end.exit_code is not None or bool(step.started.argv)
    if needs_code and end.exit_code not in (step.started.accept or [0]):
        reason = f"its exit code is {end.exit_code}"
    elif end.signal is not None or end.error is not None:
        reason = f"it ended with {end.signal or end.error}"
    elif end.missing or not recorded.issuperset(step.started.promised):
        reason = "a promised output is missing"
    else:
        return
    yield Problem("C3", "false-success", step.stream.label, f"it claims success, but {reason}")


def _check_producers(step: Step, evidence: Evidence) -> Iterator[Problem]:
    for item in step.inputs:
        if item.producers:
            by_digest = item.known_by == "inferred"
            for ref in attribute(item, item.producers, evidence, by_digest=by_digest)[1]:
                if evidence.find(ref):
                    message = f"event {ref.event[:12]} did not produce this version of {item.path}"
                    yield Problem("C4", "wrong-producer", step.stream.label, message)


def _check_outcome(step: Step) -> Iterator[Problem]:
    where = step.stream.label
    if step.status not in ("succeeded", "running"):
        yield Problem("O3", "step-failed", where, describe_end(step))
    for path in step.finished.changed if step.finished else ():
        yield Problem("O3", "input-changed", where, f"its input {path} changed while it ran")


def describe_end(step: Step) -> str:
    end = step.finished
    if end is None:
        return "it was killed with its recorder" if step.stream.closed else "it has not finished"
    if end.missing and end.exit_code in (None, 0) and not end.error:
        return f"it did not write {', '.join(end.missing)}"
    cause = end.error or end.signal or (end.exit_code is not None and f"exit code {end.exit_code}")
    verb = end.status.replace("_", " ")
    verb = verb if end.status in ("succeeded", "failed", "timed_out") else f"was {verb}"
    return f"it {verb} ({cause})" if cause else f"it {verb}"
