"""An environment's generations: what the ledger says of them, and what is on disk."""

import os
import re
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from ...ledger.files import lock
from ...ledger.ledger import Ledger
from ...ledger.project import Project
from ...verify import values
from ...verify.claims.environments import (
    EnvBuilding,
    EnvFailed,
    Generation,
    Switch,
    generation_at,
    switches,
)
from ...verify.claims.steps import Environment
from ...verify.errors import BadInput, Malformed
from ...verify.events import Stream
from ...verify.names import native
from ..environment import measure
from .specs import Spec

State = Literal["current", "finished", "unusable", "failed", "building", "leftover"]
_INTERPRETERS = {"python": "python", "r": "Rscript"}


class Manifest(Struct):
    """`manifest.json`, beside a finished generation. It never travels."""

    prefix: str
    spec: Spec


class Listed(Struct):
    name: str
    id: str
    state: State
    manager: str
    started: str
    path: str
    note: str | None


def check_name(name: str, kind: str = "an environment") -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        message = f"{name!r} cannot name {kind}. Use up to 64 letters, digits, '.', '_' and '-'."
        raise BadInput("bad-name", message)
    return name


def folder_of(store: str, generation: str) -> str:
    return os.path.join(store, "envs", generation)


def prefix_of(store: str, generation: str) -> str:
    return os.path.join(folder_of(store, generation), "env")


def lock_path(project: Project, name: str) -> str:
    os.makedirs(folder := os.path.join(project.store, "envs"), exist_ok=True)
    return os.path.join(folder, f"{name}.lock")


def builds(ledger: Ledger, name: str | None = None) -> list[tuple[Stream, EnvBuilding]]:
    """This ledger's own, oldest first."""
    named = ("name = ?", name) if name else ("name NOT LIKE ?", "%, in use")
    streams = ledger.select(f"{named[0]} AND +kind = 'env' AND +n >= 0 ORDER BY n", named[1])
    return [(s, body) for s in streams if isinstance(body := s.events[0].body, EnvBuilding)]


def last_switch(ledger: Ledger, name: str) -> Switch | None:
    history = switches(ledger.select("name = ? AND +kind = 'env'", name)).get((ledger.id, name))
    return history[-1] if history else None


def current(project: Project, name: str) -> Generation | None:
    switch = last_switch(project.ledger, name)
    return switch and generation_at(project.ledger, switch.body.generation)


def manifest_of(store: str, generation: str) -> Manifest | None:
    path = os.path.join(folder_of(store, generation), "manifest.json")
    with suppress(OSError, Malformed), open(path, "rb") as file:
        return values.decode(file.read(), Manifest)
    return None


def interpreters_in(project: Project, prefix: str) -> list[Environment]:
    """Started with nothing from the user's shell, so that the answer is the generation's alone."""
    bare = {"PATH": os.pathsep.join([f"{prefix}/bin", os.defpath]), "PYTHONNOUSERSITE": "1"}
    bare |= {"R_LIBS_USER": os.devnull, "LC_ALL": "C.UTF-8"}
    programs = {kind: os.path.join(prefix, "bin", name) for kind, name in _INTERPRETERS.items()}
    return [measure(project, p, bare, kind) for kind, p in programs.items() if os.path.lexists(p)]


def why_unusable(project: Project, generation: Generation) -> str | None:
    manifest, prefix = (
        manifest_of(project.store, generation.id),
        prefix_of(project.store, generation.id),
    )
    if manifest is None or not os.path.isdir(prefix):
        return "it is no longer on disk"
    if native(manifest.prefix) != prefix and generation.building.manager != "uv":
        return "it has moved, and conda packages hold the path that they were built at"
    now, built = interpreters_in(project, prefix), generation.built.interpreters
    if [(e.kind, e.details) for e in now] != [(e.kind, e.details) for e in built]:
        return "its interpreter or its packages have changed since it was built"
    return None


def list_generations(project: Project, name: str | None = None) -> list[Listed]:
    """Every build, by environment and oldest first. What a crash left behind is a `leftover`."""
    found = builds(project.ledger, name and check_name(name))
    if name and not found:
        raise unknown(name)
    serving = {each: current(project, each) for each in {building.name for _, building in found}}
    newest = {building.name: stream for stream, building in found}
    listed: list[Listed] = []
    for stream, building in sorted(found, key=lambda pair: pair[1].name):
        state: State = "leftover"
        note = None
        if failed := stream.last(EnvFailed):
            state, note = "failed", failed.error
        elif generation := generation_at(project.ledger, stream.events[-1].ref):
            note = why_unusable(project, generation)
            is_current = generation == serving[building.name]
            state = "current" if is_current else "unusable" if note else "finished"
        elif stream is newest[building.name] and is_held(lock_path(project, building.name)):
            state = "building"
        path, time = prefix_of(project.store, stream.id), stream.events[0].time
        listed.append(Listed(building.name, stream.id, state, building.manager, time, path, note))
    return listed


def is_held(path: str) -> bool:
    if (descriptor := lock(path, shared=True, wait=False)) is None:
        return True
    os.close(descriptor)
    return False


def unknown(name: str) -> BadInput:
    message = f"no environment called {name} has been built. Run: stepseal env apply {name} SPEC"
    return BadInput("unknown-environment", message)
