"""The trail behind a result: which streams it rests on, and where knowledge ends."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from ..events import Artifact, Ref, Stream
from ..evidence import Evidence
from .exports import Subject
from .steps import (
    INFERENCE_BYTES,
    Input,
    Output,
    Step,
    StepWrote,
    attribute,
    read_step,
    untouched_part,
    versions,
)

Key = tuple[str, str]
Files = Iterable[tuple[str, str, int]]


class Edge(Struct):
    """`consumer` rests on `producer`: through a file or, with no `path`, directly."""

    producer: Stream
    consumer: Stream
    path: str | None
    digest: str | None
    known_by: str


class Source(Struct, frozen=True, order=True):
    """Where the trail ends. For a folder, `files` counts those that have no producer."""

    path: str
    digest: str
    files: int = 1


class Trail(Struct):
    streams: list[Stream]
    """Producers come before their consumers."""
    steps: list[Step]
    edges: list[Edge]
    excused: set[Key]
    """Streams that are only followed, so that their own failure does not count."""
    dangling: list[tuple[Stream | None, Ref]]

    def incomplete(self) -> list[Step]:
        return [step for step in self.steps if step.gaps]


def step_of(stream: Stream, evidence: Evidence) -> Step | None:
    return evidence.derived((stream.key, len(stream.events)), read_step, stream)


def trace(evidence: Evidence, roots: Iterable[Ref]) -> Trail:
    """Everything that the streams of `roots` rest on."""
    trail = Trail([], [], [], set(), [])
    seen: set[Key] = set()
    needed: set[Key] = set()
    joins = Joins(evidence)
    # An explicit stack, since a chain may be longer than Python's recursion limit.
    stack: list[tuple[Stream | None, Iterator[_Link]]] = [(None, (_Link(ref) for ref in roots))]
    while stack:
        consumer, links = stack[-1]
        link = next(links, None)
        if link is None:
            stack.pop()
            if consumer is not None:
                trail.streams.append(consumer)
        elif (found := evidence.find(link.ref)) is None:
            trail.dangling.append((consumer, link.ref))
        else:
            producer = found[0]
            if link.counts:
                needed.add(producer.key)
            if consumer is not None:
                trail.edges.append(Edge(producer, consumer, link.path, link.digest, link.known_by))
            if producer.key not in seen:
                seen.add(producer.key)
                stack.append((producer, _links(producer, evidence, joins)))
    trail.excused = seen - needed
    trail.steps = [step for stream in trail.streams if (step := step_of(stream, evidence))]
    return trail


class _Link(Struct):
    ref: Ref
    path: str | None = None
    digest: str | None = None
    known_by: str = "declared"
    counts: bool = True


def _links(stream: Stream, evidence: Evidence, joins: "Joins") -> Iterator[_Link]:
    through_files: set[Ref] = set()
    if step := step_of(stream, evidence):
        for item in step.inputs:
            through_files.update(item.producers)
            for ref in item.producers:
                yield _Link(ref, item.path, item.digest, item.known_by)
        for item in _holders(step):
            for ref in dict.fromkeys(joins.of(step, item).values()):
                yield _Link(ref, item.path, item.digest, "inferred")
    for body in stream.bodies():
        yield from (_Link(ref) for ref in body.needs() if ref not in through_files)
        yield from (_Link(ref, counts=False) for ref in body.follows())


def _holders(step: Step) -> list[Input | Output]:
    """The artifacts that may hold files which came from nowhere on record."""
    return [*step.inputs, *(output for output in step.outputs if output.untouched)]


def _unexplained(item: Input | Output, evidence: Evidence) -> Files:
    if isinstance(item, Output):
        return evidence.files(untouched_part(item) or item)
    if item.producers:
        return attribute(item, item.producers, evidence, by_digest=item.known_by == "inferred")[0]
    return evidence.files(item)


def _reading(item: Input | Output) -> tuple[object, ...]:
    """What decides the unexplained files of an artifact. A sweep reads one folder many times."""
    if isinstance(item, Input):
        return item.path, item.digest, item.size, item.known_by, *item.producers
    return item.path, item.digest, item.size, item.untouched


class Joins:
    """Sources that another ledger turns out to have made before a step began."""

    def __init__(self, evidence: Evidence) -> None:
        self._possible = evidence.spans_ledgers
        self._evidence = evidence
        self._makers: dict[tuple[object, ...], dict[str, list[tuple[str, Ref]]]] = {}

    def of(self, step: Step, item: Input | Output) -> dict[str, Ref]:
        if not self._possible:
            return {}
        if (key := (step.stream.ledger, *_reading(item))) not in self._makers:
            files = _unexplained(item, self._evidence)
            self._makers[key] = dict(self._dated_makers(files, step.stream.ledger))
        began = step.stream.events[0].time
        return {
            digest: max(earlier)[1]
            for digest, dated in self._makers[key].items()
            if (earlier := [pair for pair in dated if pair[0] < began])
        }

    def _dated_makers(
        self, files: Files, ledger: str
    ) -> Iterator[tuple[str, list[tuple[str, Ref]]]]:
        evidence = self._evidence
        paths = {digest: path for path, digest, size in files if size >= INFERENCE_BYTES}
        for digest, refs in sorted(evidence.makers(paths, besides=ledger).items()):
            made = (ref for ref in refs if not has_read(evidence, ref, paths[digest], digest))
            yield digest, [(found[1].time, ref) for ref in made if (found := evidence.find(ref))]


def has_read(evidence: Evidence, ref: Ref, path: str, digest: str) -> bool:
    """Whether the step of `ref` read this version of `path`."""
    found = evidence.find(ref)
    return found is not None and (path, digest) in evidence.derived(ref, _read, evidence, found[0])


def _read(evidence: Evidence, stream: Stream) -> set[tuple[str, str]]:
    step = step_of(stream, evidence)
    inputs = step.inputs if step else []
    return {(path, digest) for item in inputs for path, digest, _ in evidence.files(item)}


def source_files(trail: Trail, evidence: Evidence) -> Iterator[tuple[Artifact, Files]]:
    """Each artifact on the trail, with those of its files that no step on it wrote."""
    written: set[tuple[str, str]] | None = None
    done: set[tuple[object, ...]] = set()
    joins = Joins(evidence)
    for step in trail.steps:
        for item in _holders(step):
            joined = joins.of(step, item)
            if (key := (*_reading(item), *joined)) in done:
                continue
            done.add(key)
            files = _unexplained(item, evidence)
            if joined:
                files = [file for file in files if file[1] not in joined]
            if isinstance(item, Output):
                written = _written_files(trail, evidence) if written is None else written
                files = _without(files, written)
            yield item, files


def _without(files: Files, written: set[tuple[str, str]]) -> Files:
    return (file for file in files if file[:2] not in written)


def _written_files(trail: Trail, evidence: Evidence) -> set[tuple[str, str]]:
    bodies = [body for step in trail.steps for body in step.stream.all(StepWrote)]
    return {(p, d) for b in bodies for p, d, _, wrote in versions(b, evidence) if wrote}


def sources(trail: Trail, evidence: Evidence) -> list[Source]:
    counted = ((item, sum(1 for _ in files)) for item, files in source_files(trail, evidence))
    found = {Source(item.path, item.digest or "", count) for item, count in counted if count}
    secret: list[Input] = [i for s in trail.steps for i in s.inputs if i.withheld == "credential"]
    return sorted(found | {Source(item.path, "withheld") for item in secret})


def latest_versions(streams: Iterable[Stream], ledger: str) -> list[Subject]:
    """The last recorded version of each path of one ledger, oldest first."""
    events = [event for stream in streams if stream.ledger == ledger for event in stream.events]
    latest: dict[str, tuple[Output, Ref]] = {}
    for event in sorted(events, key=lambda event: event.seq):
        if isinstance(event.body, StepWrote):
            for output in event.body.outputs:
                earlier = latest.pop(output.path, None)
                # Finding a file as it was left does not take it from the step that made it.
                if earlier and earlier[0].digest == output.untouched == output.digest:
                    latest[output.path] = earlier
                else:
                    latest[output.path] = (output, event.ref)
    return [
        Subject(path, [ref], Artifact(path, o.digest, o.size, o.executable))
        for path, (o, ref) in latest.items()
        if o.digest is not None
    ]
