"""Which results are fresh, what a file affects, and waivers."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from ..verify import values
from ..verify.claims.exports import Subject
from ..verify.claims.freshness import Freshness, Waiver, reasons, state_of
from ..verify.claims.lineage import step_of
from ..verify.claims.steps import INFERENCE_BYTES, Input, Step
from ..verify.errors import BadInput, Refusal
from ..verify.events import Stream
from ..verify.names import holders_of, is_outside, is_within
from .files import PathLike
from .ledger import Ledger
from .present import Workspace
from .producers import bounds_below, latest_record, origin_of, part_of, recorded_below
from .project import Project
from .secrets import Redactor


class ArtifactStatus(Struct):
    path: str
    state: Literal["fresh", "stale", "modified", "missing", "unknown"]
    reasons: list[str]


def no_record(path: str) -> BadInput:
    return BadInput("no-record", f"{path} has no record. `stepseal log` shows what has.")


def subject_now(project: Project, path: PathLike) -> Subject:
    """The recorded version that `path` is, or else its last one."""
    ledger, name = project.ledger, project.name(path)
    version = Workspace(project).version(name)
    if version and not version.differences:
        return Subject(name, version.origin.producers, version.artifact, version.origin.inferred)
    if record := latest_record(ledger, name, reads=True):
        if version:
            project.tell(f"{name} differs from its record. This is about the recorded version.")
        return Subject(name, origin_of(ledger, record).producers, record)
    if version is None:
        raise no_record(name)
    project.tell(f"{'; '.join(version.differences)}.")
    return Subject(name, version.origin.producers, version.artifact)


def status(project: Project, paths: Iterable[PathLike] = ()) -> list[ArtifactStatus]:
    """The state of `paths`, or of everything that was written or added in the project."""
    ledger, workspace = project.ledger, Workspace(project)
    freshness = Freshness(ledger, ledger.id, workspace)
    names = [project.name(path) for path in paths]
    if not names:
        sql = "SELECT path, max(seen) >= 0 FROM versions WHERE top GROUP BY path ORDER BY path"
        names = [path for path, own in ledger.db.rows(sql) if own or _is_here(workspace, path)]
    found: list[ArtifactStatus] = []
    for path in names:
        if (version := workspace.version(path)) is None:
            raise no_record(path)
        if path in workspace.unreadable:
            found.append(ArtifactStatus(path, "unknown", [f"{path} cannot be read"]))
        elif version.differences:
            found.append(ArtifactStatus(path, "modified", version.differences))
        elif version.exists:
            causes = freshness.causes(version.artifact, version.origin.producers)
            found.append(ArtifactStatus(path, state_of(causes), reasons(causes)))
        elif not is_outside(path):
            found.append(ArtifactStatus(path, "missing", [f"{path} is gone"]))
    workspace.scanner.remember()
    return found


def _is_here(workspace: Workspace, path: str) -> bool:
    """Another ledger's result counts once it was restored."""
    version = None if is_outside(path) or not workspace.now(path) else workspace.version(path)
    return version is not None and not version.differences


def waive(project: Project, result: PathLike, inputs: Iterable[PathLike], reason: str) -> Waiver:
    """Sign that the present changes to `inputs` cannot change this version of `result`."""
    ledger, workspace, path = project.ledger, Workspace(project), project.name(result)
    if not reason.strip():
        raise BadInput("no-reason", "a waiver needs a reason that a recipient can judge")
    version = workspace.version(path)
    if version is None or version.differences or version.artifact.digest is None:
        raise Refusal("not-as-recorded", f"{path} is not a result as it was recorded")
    causes = Freshness(ledger, ledger.id, workspace).causes(
        version.artifact, version.origin.producers
    )
    changes = [cause.change for cause in causes if cause.change]
    named = [project.name(each) for each in inputs]
    for name in named:
        if all(change.path != name for change in changes):
            waivable = ", ".join(sorted({change.path for change in changes})) or "nothing"
            raise Refusal(
                "nothing-to-waive", f"no change to {name} makes {path} stale. Changed: {waivable}."
            )
    waived = [change for change in changes if change.path in named]
    waiver = Waiver(path, version.artifact.digest, waived, Redactor().text(reason))
    ledger.append([waiver])
    return waiver


def _streams_at(ledger: Ledger, marks: str, *parameters: object) -> list[Stream]:
    sql = f"SELECT DISTINCT stream, ledger FROM marks WHERE n IN ({marks}) ORDER BY n"
    return [ledger.stream(*row) for row in ledger.db.rows(sql, *parameters)]


def _steps_reading(ledger: Ledger, column: str, wanted: Iterable[str]) -> list[Step]:
    sql = f"SELECT n FROM reads WHERE {column} IN (SELECT value FROM json_each(?))"
    streams = _streams_at(ledger, sql, values.encode(list(wanted)).decode())
    return [step for stream in streams if (step := step_of(stream, ledger))]


def readers(ledger: Ledger, versions: Iterable[tuple[str, str]]) -> list[Step]:
    """The steps that read one of these paths and digests, under any name or inside a folder."""
    inside: dict[str, list[tuple[str, str]]] = {}
    for path, digest in (versions := list(versions)):
        for holder in holders_of(path)[1:]:
            inside.setdefault(holder, []).append((path, digest))

    def holds_one(item: Input) -> bool:
        parts = ((part_of(ledger, item, path), d) for path, d in inside.get(item.path, ()))
        return any(part and part.digest == digest for part, digest in parts)

    steps = [s for s in _steps_reading(ledger, "path", inside) if any(map(holds_one, s.inputs))]
    steps += _steps_reading(ledger, "digest", {digest for _, digest in versions})
    return list({step.stream.key: step for step in steps}.values())


def _readers_of_any_version(ledger: Ledger, path: str) -> list[Step]:
    """Of `path`, or of a part of it."""
    sql = "SELECT DISTINCT path FROM reads WHERE path > ? AND path < ?"
    below = [row[0] for row in ledger.db.rows(sql, *bounds_below(path))]

    def touches_it(item: Input) -> bool:
        return is_within(item.path, path) or (
            is_within(path, item.path)
            and any(is_within(name, path) for name, _, _ in ledger.files(item))
        )

    steps = _steps_reading(ledger, "path", [*holders_of(path), *below])
    return [step for step in steps if any(map(touches_it, step.inputs))]


def impact(project: Project, path: PathLike) -> list[Step]:
    """The steps that read `path`, and all that rest on those, oldest first."""
    ledger, name = project.ledger, project.name(path)
    digest = Workspace(project).digest(name)
    waiting = [step.stream for step in _readers_of_any_version(ledger, name)]
    if (
        digest
        and (record := latest_record(ledger, name, digest[-64:], reads=True))
        and record.size >= INFERENCE_BYTES
    ):
        waiting += (step.stream for step in readers(ledger, [(name, digest)]))
    if not waiting and not latest_record(ledger, name) and not recorded_below(ledger, name):
        raise no_record(name)
    reached = {stream.key: stream for stream in waiting}
    while waiting:
        for stream in _dependants(ledger, waiting.pop()):
            if stream.key not in reached:
                reached[stream.key] = stream
                waiting.append(stream)
    steps = (step_of(stream, ledger) for stream in reached.values())
    return sorted(filter(None, steps), key=lambda step: step.stream.events[0].time)


def _dependants(ledger: Ledger, stream: Stream) -> list[Stream]:
    found: list[Stream] = []
    for event in stream.events:
        if event.type != "step.metric":
            found += _streams_at(ledger, "SELECT n FROM links WHERE target = ?", event.id)
    step = step_of(stream, ledger)
    if step and ledger.spans_ledgers:
        # Steps that used a file before its history was imported name no producer.
        files = (file for output in step.outputs for file in ledger.files(output))
        versions = ((path, digest) for path, digest, size in files if size >= INFERENCE_BYTES)
        found += (s.stream for s in readers(ledger, versions) if s.stream.ledger != stream.ledger)
    return found
