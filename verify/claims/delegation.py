"""What a parent is told that a child did. The child's word can only be lowered, never raised."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from .. import values
from ..digests import FileDigest, Size
from ..errors import Malformed, Problem
from ..events import Body, Data, Event, Ref, Stream
from ..evidence import Evidence
from .documents import required, same
from .gate import Decided
from .lineage import step_of
from .steps import Environment, Step, StepWrote, versions

TaskStatus = Literal["completed", "partial", "blocked", "failed"]
StopReason = Literal["submitted", "max_turns", "crashed", "stopped"]
Lifecycle = Literal["pending", "running", "done", "failed", "stopped"]
JsonType = Literal["object", "array", "string", "number", "integer", "boolean", "null"]

_TYPES: dict[type, tuple[str, ...]] = {
    dict: ("object",), list: ("array",), str: ("string",), bool: ("boolean",),
    int: ("integer", "number"), float: ("number",), type(None): ("null",),
}  # fmt: skip


class Schema(Data, rename="camel"):
    """The part of JSON Schema that is checked. Any other keyword is refused, not ignored."""

    type: JsonType | list[JsonType] | None = None
    enum: list[Any] | None = None
    required: list[str] = []
    properties: "dict[str, Schema]" = {}
    additional_properties: bool = True
    items: "Schema | None" = None
    title: str = ""
    description: str = ""


class Submission(Data):
    output: Any
    bullets: list[str] = []
    task_status: TaskStatus = "completed"


def _labelled(**digests: str | None) -> list[tuple[str, str]]:
    return [(f"{label}-{digest[-8:]}", digest) for label, digest in digests.items() if digest]


class Delegated(Body):
    TYPE = "delegation.started"

    name: str
    request: FileDigest
    max_turns: Annotated[int, Meta(ge=1, le=10_000)]
    required_artifacts: list[str] = []
    output_schema: FileDigest | None = None
    model: str | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        return _labelled(request=self.request, schema=self.output_schema)


class Turn(Body):
    """One reply of the model. Each of its cells ran by the gate's decision at the same index."""

    TYPE = "delegation.turn"

    reply: FileDigest
    cells: list[Ref] = []
    decisions: list[Ref] = []
    submission: FileDigest | None = None
    input_tokens: Size = 0
    output_tokens: Size = 0

    def follows(self) -> Iterable[Ref]:
        return [*self.cells, *self.decisions]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return _labelled(reply=self.reply, submission=self.submission)


class Ended(Body):
    TYPE = "delegation.finished"
    CLOSES = True

    stop_reason: StopReason
    task_status: TaskStatus
    lifecycle: Lifecycle
    error: FileDigest | None = None
    lost: list[str] = []
    """Files that its cells wrote, and that were gone or different at the end."""

    def attachments(self) -> Iterable[tuple[str, str]]:
        return _labelled(error=self.error)


class Child(Struct):
    """What the parent gets."""

    id: str
    task_status: TaskStatus
    stop_reason: StopReason | None
    lifecycle: Lifecycle
    output: Any
    completion_bullets: list[str]
    limitations: list[str]
    turns: int
    environment: Environment | None
    artifacts: dict[str, str]
    """Each file that its cells wrote, with its digest, as the store recorded it."""

    @property
    def done(self) -> bool:
        return self.task_status == "completed"

    def __bool__(self) -> bool:
        return self.done


def violations(value: Any, schema: Schema, at: str = "output") -> Iterator[str]:
    wanted = [schema.type] if isinstance(schema.type, str) else schema.type
    kinds = _TYPES[
        int if type(value) is float and value.is_integer() else type(cast("object", value))
    ]
    if wanted is not None and set(wanted).isdisjoint(kinds):
        yield f"{at} is not of type {' or '.join(wanted)}"
    if schema.enum is not None and not any(same(value, each) for each in schema.enum):
        yield f"{at} is none of the allowed values"
    if isinstance(value, dict):
        fields = cast("dict[str, Any]", value)
        yield from (f"{at} lacks {key}" for key in schema.required if key not in fields)
        for key, item in fields.items():
            if key in schema.properties:
                yield from violations(item, schema.properties[key], f"{at}.{key}")
            elif not schema.additional_properties:
                yield f"{at} may not hold {key}"
    elif isinstance(value, list) and schema.items:
        for index, item in enumerate(cast("list[Any]", value)):
            yield from violations(item, schema.items, f"{at}[{index}]")


def cells_of(stream: Stream, evidence: Evidence) -> list[Step]:
    cells: list[Step] = []
    for before, event in pairwise(stream.events):
        if isinstance(turn := event.body, Turn):
            streams = (_during(before, event, ref, evidence) for ref in turn.decisions)
            decided = [each.last(Decided) for each in streams]
            passed = [each and each.name == "code" and each.permits for each in decided]
            if passed[: len(turn.cells)] != [True] * len(turn.cells):
                raise Malformed("it ran a cell that the gate had not let pass")
            for ref in turn.cells:
                step = step_of(_during(before, event, ref, evidence), evidence)
                if step is None or step.started.code is None:
                    raise Malformed("it names a cell that is none")
                cells.append(step)
    return cells


def _during(before: Event, turn: Event, ref: Ref, evidence: Evidence) -> Stream:
    found = evidence.find(ref) if ref.ledger == turn.ledger else None
    if found is None or not before.seq < found[0].events[0].seq < turn.seq:
        raise Malformed("a cell or decision that it names is not of that turn")
    return found[0]


def written_by(cells: Iterable[Step], evidence: Evidence) -> dict[str, str]:
    """What cells that ran to their end wrote. A cell that raised may have left half a file."""
    files: dict[str, str] = {}
    for cell in cells:
        for body in cell.stream.all(StepWrote):
            for path, digest, _, wrote in versions(body, evidence):
                if wrote and cell.status == "succeeded":
                    files[path] = digest
                elif wrote:
                    files.pop(path, None)
    return files


def assess(
    stream: Stream, evidence: Evidence, stop_reason: StopReason | None, lost: Iterable[str]
) -> Child:
    """The child of `stream`, had it stopped for `stop_reason`. Raises `BadInput` if it cannot."""
    started, turns = stream.events[0].body, stream.all(Turn)
    others = len(stream.events) - len(turns) - len(stream.all(Ended))
    if not isinstance(started, Delegated) or others != 1:
        raise Malformed("a delegation starts once, and holds only its own events")
    submitted = turns[-1].submission if turns else None
    if len(turns) > started.max_turns or any(turn.submission for turn in turns[:-1]):
        raise Malformed("it went on past its last turn")
    if stop_reason == "max_turns" and (submitted or len(turns) < started.max_turns):
        raise Malformed("it had not run out of turns")
    cells, gone = cells_of(stream, evidence), set(lost)
    files = {path: d for path, d in written_by(cells, evidence).items() if path not in gone}
    environments = [e for cell in cells if cell.finished for e in cell.finished.environments]
    child = Child(
        stream.id, "failed", stop_reason, "failed", None, [], [], len(turns),
        environments[-1] if environments else None, files,
    )  # fmt: skip
    if stop_reason == "submitted":
        if submitted is None or not turns[-1].cells or cells[-1].status != "succeeded":
            raise Malformed("no cell that ran to its end submitted anything")
        said = values.decode(required(evidence, submitted, "the output"), Submission)
        rules = started.output_schema
        schema = values.decode(required(evidence, rules, "the schema"), Schema) if rules else None
        _take(child, said, started.required_artifacts, schema or Schema())
    elif stop_reason != "crashed":
        spoke = any(required(evidence, turn.reply, "a reply").strip() for turn in turns)
        child.task_status = "partial" if spoke else "failed"
        child.limitations.append("it submitted no output")
        if stop_reason != "max_turns":
            child.lifecycle = "stopped" if stop_reason else "running" if turns else "pending"
    return child


def _take(child: Child, submission: Submission, wanted: list[str], schema: Schema) -> None:
    child.lifecycle, child.task_status = "done", submission.task_status
    child.output, child.completion_bullets = submission.output, submission.bullets
    match submission.output:
        case {"limitations": [*admitted]}:
            child.limitations += map(str, admitted)
        case _:
            pass
    if missing := [path for path in wanted if path not in child.artifacts]:
        child.limitations.append(f"it did not write {', '.join(missing)}")
        child.task_status = "partial" if child.done else child.task_status
    if wrong := list(violations(child.output, schema)):
        child.limitations += wrong
        child.task_status = "failed"


def read_child(stream: Stream, evidence: Evidence) -> Child:
    end = stream.last(Ended)
    child = assess(stream, evidence, end and end.stop_reason, end.lost if end else ())
    if end and end.error and (error := evidence.read(end.error)):
        child.limitations.append(error.decode(errors="replace"))
    return child


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    child, end = read_child(stream, evidence), stream.last(Ended)
    if end and (end.task_status, end.lifecycle) != (child.task_status, child.lifecycle):
        message = f"it states {end.task_status}, but its turns give {child.task_status}"
        yield Problem("C7", "false-delegation", stream.label, f"{message} ({child.lifecycle})")
    if end and not child.done:
        message = f"the child's task is {child.task_status} ({child.stop_reason})"
        yield Problem("O3", "child-not-done", stream.label, message)
