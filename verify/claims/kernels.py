"""Kernels: one interpreter's lifetime, snapshots of what it is, and the chain of its cells."""

from collections.abc import Iterable, Iterator
from typing import Literal

from ..digests import Size
from ..errors import Problem
from ..events import Body, Ref, Stream
from ..evidence import Evidence
from .environments import EnvServed
from .steps import Environment, StepStarted

Language = Literal["python", "r"]


class KernelRegistered(Body):
    """A generation, whose id is that of this stream. Nothing has been asked of it yet."""

    TYPE = "kernel.registered"
    CLOSES = True

    language: Language
    interpreter: str
    branch: str
    environment_name: str | None = None

    @property
    def name(self) -> str:
        return f"{self.language} generation"


class KernelSnapshot(Body):
    TYPE = "kernel.snapshot"
    CLOSES = True

    kind: Language
    branch: str
    provenance: str
    environment: Environment
    platform: dict[str, str]
    generation: Ref | None = None
    generation_confidence: Literal["verified"] | None = None
    environment_name: str | None = None
    packages_error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.kind} snapshot"

    def needs(self) -> Iterable[Ref]:
        return [self.generation] if self.generation else []

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("packages", self.environment.details)] if self.environment.details else []


class KernelCell(Body):
    """Inside a step: it was cell `number`, from 1, of this generation."""

    TYPE = "kernel.cell"

    generation: Ref
    number: Size

    def needs(self) -> Iterable[Ref]:
        return [self.generation]


def standing(has_generation: bool, found: Environment) -> tuple[Literal["verified"] | None, str]:
    """A snapshot's confidence and provenance. Only an interpreter that answered is verified."""
    if not has_generation:
        return None, "assumed: no kernel generation is on record, so this is the host process"
    if found.confidence != "measured" or not found.version or not found.details:
        return None, "assumed: the generation's interpreter did not answer"
    return "verified", "measured: the generation's interpreter answered"


def _registered(ref: Ref | None, evidence: Evidence) -> KernelRegistered | None:
    found = ref and evidence.find(ref)
    return body if found and isinstance(body := found[1].body, KernelRegistered) else None


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    bodies = [event.body for event in stream.events]
    ours = [event.body for event in stream.events if event.type.startswith("kernel.")]
    match bodies[0], ours:
        case KernelRegistered(), _ if len(bodies) == 1:
            pass
        case KernelSnapshot() as snapshot, _ if len(bodies) == 1:
            if not _snapshot_follows(snapshot, evidence):
                message = "what it says of its generation does not follow from what was measured"
                yield Problem("C7", "false-snapshot", stream.label, message)
        case StepStarted(kind="cell") as started, [KernelCell() as cell]:
            if not _cell_follows(started, cell, evidence):
                message = (
                    f"it is cell {cell.number} of a kernel, but not linked to what came before"
                )
                yield Problem("C7", "broken-cell-chain", stream.label, message)
        case _:
            message = "these events are not one generation, one snapshot or one cell"
            yield Problem("C7", "kernel-malformed", stream.label, message)


def _snapshot_follows(snapshot: KernelSnapshot, evidence: Evidence) -> bool:
    found, stated = snapshot.environment, (snapshot.generation_confidence, snapshot.provenance)
    if stated != standing(snapshot.generation is not None, found):
        return False
    if (snapshot.packages_error is None) == (found.details is None):
        return False
    if snapshot.generation is None:
        return snapshot.environment_name is None
    described = KernelRegistered(
        snapshot.kind, found.program, snapshot.branch, snapshot.environment_name
    )
    return found.kind == snapshot.kind and _registered(snapshot.generation, evidence) == described


def _cell_follows(started: StepStarted, cell: KernelCell, evidence: Evidence) -> bool:
    generation = _registered(cell.generation, evidence)
    if generation is None or started.code is None or not cell.number:
        return False
    used = [found[1].body for ref in started.uses if (found := evidence.find(ref))]
    if not any(isinstance(u, KernelSnapshot) and u.generation == cell.generation for u in used):
        return False
    served = {each.environment for each in used if isinstance(each, EnvServed)}
    if served != {generation.environment_name} - {None}:
        return False
    earlier = [found[0] for ref in started.after if (found := evidence.find(ref))]
    before = [KernelCell(cell.generation, cell.number - 1)]
    return cell.number == 1 or any(stream.all(KernelCell) == before for stream in earlier)
