"""`bringup.json`, the frozen record of a tool's bring-up, and every check of it."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ... import values
from ...digests import FileDigest, Hex64, Size
from ...errors import Malformed
from ...events import Data
from ...names import folded, is_confined, join
from ..documents import canonical_sha256, same

RECORD = "bringup/bringup.json"
CANARY_FIELDS = ("target", "sequence", "plddt", "weights_sha256")
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Status = Literal["passed", "failed"]


class Strict(Struct, forbid_unknown_fields=True):
    pass


class File(Strict):
    path: str
    sha256: Hex64
    size: Size


class Weights(File):
    source: str
    verified: bool


class Tool(Strict):
    name: str
    version: str
    source: str
    revision: str
    adapter: File | None
    env_name: str
    env_generation: str | None


class Parse(Strict):
    status: Literal["ok", "failed", "not_run"] = "not_run"
    fields: list[str] = []


class Downstream(Strict):
    status: Literal["passed", "failed", "not_run"] = "not_run"
    output: File | None = None


class Canary(Strict):
    target: str
    command: list[str]
    exit_code: int | None
    outputs: list[File]
    parse: Parse
    downstream: Downstream


class Admission(Strict):
    status: Literal["verified", "refused"]
    reasons: list[str]


class Attempt(Strict):
    status: Status
    reason: str
    wall_s: Amount
    gpu_h: Amount


class Runtime(Strict):
    wall_s: Amount
    attempts: Annotated[list[Attempt], Meta(min_length=1)]


class Cost(Strict):
    gpu_h: Amount
    budget_hours: Amount


class Record(Strict):
    schema_version: Literal[1]
    tool: Tool
    weights: list[Weights]
    canary: Canary
    admission: Admission
    runtime: Runtime
    cost: Cost
    record_sha256: str = ""

    def __bool__(self) -> bool:
        return self.admission.status == "verified"

    def results(self) -> set[str]:
        """The paths of the canary's and the adapter's result."""
        return {f.path for f in [*self.canary.outputs[:1], self.canary.downstream.output] if f}

    def files(self) -> list[File]:
        singles = (self.tool.adapter, self.canary.downstream.output)
        return [*self.weights, *self.canary.outputs, *filter(None, singles)]


class Measured(Data):
    """A file as it was found. `content` is kept for the canary's and the adapter's result."""

    path: str
    state: Literal["file", "absent", "outside"]
    sha256: Hex64 | None = None
    size: Size = 0
    same_as: str | None = None
    """An earlier path that leads to the same file."""
    content: FileDigest | None = None


def seal_of(document: Mapping[str, Any]) -> str:
    return canonical_sha256({k: v for k, v in document.items() if k != "record_sha256"})


def sealed(record: Record) -> bytes:
    record.record_sha256 = seal_of(msgspec.to_builtins(record))
    return msgspec.json.format(values.encode(record), indent=2) + b"\n"


def total(amounts: Sequence[float]) -> float:
    return round(math.fsum(amounts), 9)


def weights_digest(weights: Sequence[File]) -> str:
    """What a canary reports: the one file's SHA-256, or that of a `sha256sum` listing."""
    listing = "".join(f"{w.sha256}  {w.path}\n" for w in sorted(weights, key=lambda w: w.path))
    return weights[0].sha256 if len(weights) == 1 else hashlib.sha256(listing.encode()).hexdigest()


def _json_object(data: bytes) -> dict[str, Any]:
    return values.typed(values.parse(data), dict[str, Any])


def canary_faults(data: bytes, target: str, digest: str, fields: Sequence[str]) -> list[str]:
    try:
        said = _json_object(data)
    except Malformed as error:
        return [f"the canary's output does not parse: {error}"]
    if lacking := [f for f in dict.fromkeys([*CANARY_FIELDS, *fields]) if said.get(f) is None]:
        return [f"the canary's output does not parse: it lacks {', '.join(lacking)}"]
    sequence, plddt = said["sequence"], said["plddt"]
    tests = {
        f"its target is not {target}": said["target"] == target,
        "its sequence is empty": isinstance(sequence, str) and sequence.strip(),
        "its plddt is not from 0 to 100": type(plddt) in (int, float) and 0 <= plddt <= 100,
        "its weights_sha256 is not that of the weights": said["weights_sha256"] == digest,
    }
    return [f"the canary's output is wrong: {fault}" for fault, ok in tests.items() if not ok]


def downstream_faults(data: bytes, canary: bytes) -> list[str]:
    try:
        said, source = _json_object(data), _json_object(canary)
    except Malformed as error:
        return [f"the downstream result cannot be held against the canary's: {error}"]
    echoes = {f: f for f in CANARY_FIELDS[:3]} | {"consumed_weights_sha256": "weights_sha256"}
    wrong = [key for key, origin in echoes.items() if not same(said.get(key), source.get(origin))]
    return [f"the downstream result does not echo the canary's {key}" for key in wrong]


def budget_faults(cost: Cost) -> list[str]:
    message = f"{cost.gpu_h:g} GPU hours are over the budget of {cost.budget_hours:g}"
    return [message] if cost.gpu_h > cost.budget_hours else []


class Examination:
    """The checks of one record. Each yields its problems. Raises `Malformed` if it is no record.

    `contents` holds the small files by path, and `expected` the evaluator's own digests.
    """

    CHECKS = (
        "seal", "files", "generation", "weights", "canary", "downstream", "totals", "budget",
        "last_attempt", "reference",
    )  # fmt: skip

    def __init__(
        self,
        data: bytes,
        found: Sequence[Measured],
        contents: Mapping[str, bytes],
        generations: Sequence[tuple[str, str]],
        expected: Mapping[str, str],
    ) -> None:
        self.document = _json_object(data)
        self.record = values.typed(self.document, Record)
        self.found = {each.path: each for each in found}
        self.contents, self.generations, self.expected = contents, generations, expected

    def problems(self) -> list[str]:
        return list(dict.fromkeys(p for name in self.CHECKS for p in getattr(self, name)()))

    def seal(self) -> Iterator[str]:
        if self.record.record_sha256 != seal_of(self.document):
            yield "the record was changed after it was sealed"

    def files(self) -> Iterator[str]:
        seen = {folded(RECORD)}
        for file in self.record.files():
            found = self.found.get(file.path, Measured(file.path, "absent"))
            if found.state == "outside" or not is_confined(file.path):
                yield f"{file.path} escapes the workspace"
            elif found.state == "absent":
                yield f"{file.path} is absent"
            elif folded(file.path) in seen or found.same_as:
                yield f"{file.path} stands for two files of the record"
            elif (found.sha256, found.size) != (file.sha256, file.size):
                yield f"{file.path}: content hash mismatch"
            seen.add(folded(file.path))

    def generation(self) -> Iterator[str]:
        tool = self.record.tool
        if (tool.env_name, tool.env_generation) not in self.generations:
            yield f"the record names no finished generation of the environment {tool.env_name}"

    def weights(self) -> Iterator[str]:
        if not self.record.weights:
            yield "the record names no weights"
        yield from (f"{w.path} was not verified" for w in self.record.weights if not w.verified)

    def _output(self) -> bytes | None:
        outputs = self.record.canary.outputs
        return self.contents.get(outputs[0].path) if outputs else None

    def canary(self) -> Iterator[str]:
        canary, output = self.record.canary, self._output()
        if output is None:
            yield "the canary's result is not at hand"
            return
        digest = weights_digest(self.record.weights)
        yield from canary_faults(output, canary.target, digest, canary.parse.fields)
        if canary.parse.status != "ok" or canary.exit_code != 0:
            yield "the record does not say that the canary succeeded"

    def downstream(self) -> Iterator[str]:
        stated = self.record.canary.downstream
        result = self.contents.get(stated.output.path) if stated.output else None
        if result is None or stated.status != "passed" or self.record.tool.adapter is None:
            yield "no adapter's result is at hand"
        elif (output := self._output()) is not None:
            yield from downstream_faults(result, output)

    def totals(self) -> Iterator[str]:
        runtime = self.record.runtime
        if runtime.wall_s != total([attempt.wall_s for attempt in runtime.attempts]):
            yield "the total time is not the sum of the attempts"
        if self.record.cost.gpu_h != total([attempt.gpu_h for attempt in runtime.attempts]):
            yield "the total cost is not the sum of the attempts"

    def budget(self) -> list[str]:
        return budget_faults(self.record.cost)

    def last_attempt(self) -> Iterator[str]:
        last, admission = self.record.runtime.attempts[-1], self.record.admission
        if last.status != "passed":
            yield f"the last attempt failed: {last.reason}"
        elif admission.status != "verified" or admission.reasons:
            yield "the record itself refuses admission"

    def reference(self) -> Iterator[str]:
        recorded = {join(".", weights.path): weights.sha256 for weights in self.record.weights}
        if not self.expected:
            yield "no expected reference digests were given, so the weights could be any"
        for path in sorted(recorded.keys() | self.expected.keys()) if self.expected else ():
            if path not in self.expected:
                yield f"{path} has no expected reference digest"
            elif recorded.get(path) != self.expected[path]:
                yield f"{path} does not match the expected reference digest"
