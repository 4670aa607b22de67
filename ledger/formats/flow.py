"""Steps and the files that pass between them, as every format wants them."""

from collections.abc import Iterator, Mapping
from functools import cache
from urllib.parse import quote

from blake3 import blake3
from msgspec import Struct

from ...verify.claims.lineage import Edge, Key, step_of, trace
from ...verify.claims.steps import Input, Step, StepWrote, versions
from ...verify.derivation import problems_of
from ...verify.digests import is_folder, unb64
from ...verify.events import Stream
from ...verify.evidence import Evidence
from ...verify.values import encode
from ..export.shipment import Shipment


class File(Struct, frozen=True, gc=False):
    """A version of a path. Without a digest it was withheld; without a maker it is a source."""

    path: str
    digest: str | None
    size: int = 0
    maker: str | None = None
    uncertain: bool = False
    """Whether something besides its maker may have written it."""


class Use(Struct, gc=False):
    """`file` as it was read, at `path`. They differ if it was moved or copied meanwhile."""

    file: File
    path: str
    known_by: str


class Folder(Struct, gc=False):
    """A folder as it was read. It is described once, and each step that read it gives its `id`."""

    id: str
    path: str
    digest: str
    known_by: str
    members: list[Use]


class Activity(Struct):
    step: Step
    id: str
    uses: list[Use | Folder]
    made: list[File]
    rests_on: list[Stream]
    """What it needs or follows other than through a file."""
    faults: list[str]
    """Why it may not be called a success. Empty if it may."""
    spoiler: str | None
    """A record behind it, however far, that `verify` would hold against its results."""

    @property
    def signer(self) -> str:
        return self.step.stream.events[0].signer

    @property
    def began(self) -> str:
        return self.step.stream.events[0].time

    @property
    def ended(self) -> str | None:
        return self.step.stream.events[-1].time if self.step.finished else None


def stream_id(stream: Stream) -> str:
    return f"{stream.ledger}-{quote(stream.id, safe='')}"


@cache
def key_id(signer: str) -> str:
    return unb64(signer).hex()


def stated(fields: Mapping[str, object]) -> dict[str, object]:
    """`fields` without the empty ones."""
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def faults_of(stream: Stream, evidence: Evidence) -> dict[str, str]:
    """What `verify` would say against this stream itself, with each problem's code."""
    faults = {} if stream.closed else {"it has not finished": "open-stream"}
    faults |= {problem.message: problem.code for problem in problems_of(stream, evidence)}
    unknown = (event.type for event in stream.events if event.body is None)
    return faults | {f"{name} is an unknown event": "unknown-event" for name in unknown}


def activities(shipment: Shipment) -> Iterator[Activity]:
    """Every step of the shipment, producers first."""
    trail = shipment.selection.trail
    if len(trail.steps) < len(shipment.streams("step")):
        trail = trace(shipment, [stream.events[0].ref for stream in shipment.streams()])
    edges: dict[Key, list[Edge]] = {}
    for edge in trail.edges:
        edges.setdefault(edge.consumer.key, []).append(edge)
    made = {step.stream.key: _made(step, shipment) for step in trail.steps}
    folders: dict[str, Folder] = {}
    faults: dict[Key, dict[str, str]] = {}
    spoilers: dict[Key, str] = {}
    for stream in trail.streams:
        incoming = edges.get(stream.key, [])
        faults[stream.key] = faults_of(stream, shipment)
        for edge in incoming:
            if spoiler := spoilers.get(edge.producer.key) or _blamed(edge, faults, shipment):
                spoilers[stream.key] = spoiler
        if step := step_of(stream, shipment):
            yield Activity(
                step,
                stream_id(stream),
                list(_inputs(step, incoming, made, folders, shipment)),
                [file for files in made[stream.key].values() for file in files.values()],
                list({e.producer.key: e.producer for e in incoming if e.path is None}.values()),
                list(faults[stream.key]),
                spoilers.get(stream.key),
            )


def _blamed(edge: Edge, faults: dict[Key, dict[str, str]], evidence: Evidence) -> str | None:
    """The producer, if its faults count. A failed cell is not held against the cell after it."""
    codes = set(faults.get(edge.producer.key, {}).values())
    if codes == {"step-failed"} and edge.path is None:
        needs = (evidence.find(ref) for body in edge.consumer.bodies() for ref in body.needs())
        if not any(found and found[0].key == edge.producer.key for found in needs):
            return None
    return edge.producer.label if codes else None


Made = dict[str, dict[str, File]]
"""The files that a step wrote, by digest and path."""


def _made(step: Step, shipment: Shipment) -> Made:
    made: Made = {}
    maker = stream_id(step.stream)
    for body in step.stream.all(StepWrote):
        doubtful = {f[0] for each in body.outputs if each.uncertain for f in shipment.files(each)}
        for path, digest, size, written in versions(body, shipment):
            if written:
                file = File(path, digest, size, maker, path in doubtful)
                made.setdefault(digest, {})[path] = file
    return made


def _inputs(
    step: Step, edges: list[Edge], made: dict[Key, Made], folders: dict[str, Folder], ship: Shipment
) -> Iterator[Use | Folder]:
    through: dict[tuple[str | None, str | None], list[Edge]] = {}
    for edge in edges:
        through.setdefault((edge.path, edge.digest), []).append(edge)
    for item in step.inputs:
        own = through.get((item.path, item.digest), [])
        if item.digest is None:
            yield Use(File(item.path, None), item.path, item.known_by)
        elif not is_folder(item.digest):
            yield from _uses(item, own, made, ship)
        else:
            # Equal folders that different steps wrote are different folders, as files are.
            origin = [(edge.producer.key, edge.known_by == "inferred") for edge in own]
            name = blake3(encode([item.path, item.digest, item.known_by, origin])).hexdigest(16)
            if name not in folders:
                members = list(_uses(item, own, made, ship))
                folders[name] = Folder(name, item.path, item.digest, item.known_by, members)
            yield folders[name]


def _uses(
    item: Input, edges: list[Edge], made: dict[Key, Made], shipment: Shipment
) -> Iterator[Use]:
    files = list(shipment.files(item))
    wanted: dict[str, dict[str, None]] = {}
    for path, digest, _ in files:
        wanted.setdefault(digest, {})[path] = None
    exact: dict[tuple[str, str], File] = {}
    moved: dict[str, File] = {}
    for edge in edges:
        theirs = made.get(edge.producer.key, {})
        for digest in theirs.keys() & wanted.keys():
            for path in theirs[digest].keys() & wanted[digest].keys():
                exact[path, digest] = theirs[digest][path]
            if edge.known_by == "inferred":
                moved[digest] = next(iter(theirs[digest].values()))
    for path, digest, size in files:
        file = exact.get((path, digest)) or moved.get(digest) or File(path, digest, size)
        yield Use(file, path, "inferred" if digest in moved else item.known_by)
