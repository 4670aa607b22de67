"""Registering a kernel generation, and asking its interpreter what it is."""

import os
import shutil
import sys
from collections.abc import Mapping

from msgspec import Struct

from ...ledger.files import PathLike
from ...ledger.project import Project
from ...verify import values
from ...verify.claims.kernels import KernelRegistered, KernelSnapshot, Language, standing
from ...verify.errors import BadInput
from ...verify.events import Event, Ref
from ...verify.names import recordable
from .. import context
from ..environment import measure
from ..process import child_environment

ROOT = "root"


class Snapshot(Struct):
    id: str
    ref: Ref
    body: KernelSnapshot


def as_language(name: str) -> Language:
    if name.lower() not in ("python", "r"):
        raise BadInput("bad-language", f"a kernel's language is python or r, not {name}")
    return "python" if name.lower() == "python" else "r"


def own_interpreter(language: Language) -> str:
    return sys.executable if language == "python" else "Rscript"


def register_generation(
    project: Project,
    language: str = "python",
    interpreter: PathLike | None = None,
    *,
    environment_name: str | None = None,
    branch: str = ROOT,
) -> Event:
    """Only records, even if the interpreter is absent. The event's `stream` is the id."""
    language = as_language(language)
    program = os.fspath(interpreter or own_interpreter(language))
    program = os.path.normpath(os.path.join(project.root, shutil.which(program) or program))
    name = environment_name and recordable(environment_name)
    body = KernelRegistered(language, project.name_exactly(program), recordable(branch), name)
    return project.ledger.append([body])[0]


def capture_environment(
    project: Project, language: str = "python", *, branch: str = ROOT
) -> Snapshot:
    """Describe the newest generation of that language and branch, or else this process."""
    language, branch = as_language(language), recordable(branch)
    own = "name = ? AND +n >= 0 ORDER BY n DESC"
    for stream in project.ledger.select(own, f"{language} generation"):
        body = stream.events[0].body
        if isinstance(body, KernelRegistered) and body.branch == branch:
            return snapshot_of(project, stream.events[0], child_environment())
    host = KernelRegistered("python", project.name_exactly(sys.executable), branch)
    return _record(project, language, host, None, child_environment())


def packages_of(project: Project, snapshot: Snapshot) -> dict[str, str]:
    details = snapshot.body.environment.details
    data = details and project.ledger.read(details)
    return values.parse(data)["packages"] if data else {}


def snapshot_of(project: Project, generation: Event, env: Mapping[str, str]) -> Snapshot:
    if not isinstance(body := generation.body, KernelRegistered):
        raise TypeError("this event registers no generation")
    return _record(project, body.language, body, generation.ref, env)


def _record(
    project: Project,
    kind: Language,
    asked: KernelRegistered,
    generation: Ref | None,
    env: Mapping[str, str],
) -> Snapshot:
    place = project.place(asked.interpreter)
    found = measure(project, place, env, asked.language)
    confidence, provenance = standing(generation is not None, found)
    fault = f"did not answer as {asked.language}" if os.path.exists(place) else "does not exist"
    body = KernelSnapshot(
        kind, asked.branch, provenance, found, context.platform(), generation, confidence,
        asked.environment_name, None if found.details else f"{asked.interpreter} {fault}",
    )  # fmt: skip
    event = project.ledger.append([body])[0]
    return Snapshot(event.stream, event.ref, body)
