"""Plan, apply and roll back. One sealed event is the switch, so a crash leaves old or new."""

import os
import shutil
import stat
from contextlib import suppress
from typing import Literal

from msgspec import Struct, structs

from ...ledger.files import PathLike, locked, write_file
from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...verify import values
from ...verify.claims.environments import (
    EnvBuilding,
    EnvBuilt,
    EnvFailed,
    EnvSwitched,
    Generation,
    generation_at,
)
from ...verify.digests import digest_of, short
from ...verify.errors import BadInput, Failed, Refusal
from ...verify.events import Ref
from ...verify.names import native, recordable
from .. import context
from . import generations
from .generations import Manifest, folder_of, prefix_of
from .managers import Builder, BuildFailed, manager_called, masked
from .specs import Spec, read_spec


class Plan(Struct):
    name: str
    action: Literal["create", "replace", "noop"]
    reason: str
    spec: str
    spec_digest: str
    manager: str
    python: str | None
    current: str | None
    id: str
    """Stands for the spec and the current generation together."""


class Applied(Struct):
    ok: bool
    name: str
    action: str
    generation: str | None
    """What was built, or tried, or found to be in place already."""
    current: str | None
    path: str | None
    """Where the current generation is."""
    error: str | None = None


def plan(
    project: Project | None,
    name: str,
    spec: PathLike,
    *,
    python: str | None = None,
    rebuild: bool = False,
) -> Plan:
    """What `apply` would do. It records nothing, and needs no project yet."""
    return _plan(project, generations.check_name(name), spec, read_spec(spec, python), rebuild)


def _stored(spec: Spec) -> bytes:
    return masked(spec.text.encode())


def _plan(project: Project | None, name: str, path: PathLike, spec: Spec, rebuild: bool) -> Plan:
    asked = digest_of(_stored(spec)), spec.manager, spec.python
    now = project and generations.current(project, name)
    if project is None or now is None:
        action, reason = "create", "it has no generation yet"
    elif asked != (now.building.spec, now.building.manager, now.building.python):
        action, reason = "replace", "the spec differs from that of the current generation"
    elif fault := generations.why_unusable(project, now):
        action, reason = "replace", f"the current generation is unusable: {fault}"
    elif rebuild:
        action, reason = "replace", "a rebuild was asked for"
    else:
        action, reason = "noop", "the current generation was built from this spec"
    current = now.id if now else None
    plan_id = short(digest_of(values.encode([name, *asked, current])))
    return Plan(name, action, reason, recordable(os.path.abspath(path)), *asked, current, plan_id)


def apply(project: Project, planned: Plan, *, builder: Builder | None = None) -> Applied:
    """Carry out a plan. A failed build is recorded and returned, and changes nothing else."""
    name, path = planned.name, native(planned.spec)
    with locked(generations.lock_path(project, name)):
        spec = read_spec(path, planned.python)
        now = _plan(project, name, path, spec, planned.action == "replace")
        if now.id != planned.id:
            moved = "current generation" if now.current != planned.current else "spec"
            message = f"the {moved} of {name} has changed since the plan was made. Apply again."
            raise Refusal("plan-outdated", message)
        if now.action == "noop":
            return _result(project, name, "noop", now.current)
        builder = builder or manager_called(spec.manager).build
        _clear_leftovers(project, name)
        stored = project.ledger.content.put(_stored(spec))
        building = EnvBuilding(name, spec.manager, stored, spec.python, context.platform())
        generation = project.ledger.append([building])[0].stream
        try:
            built = _build(project, generation, spec, builder)
        except (BuildFailed, OSError, KeyboardInterrupt) as error:
            reason = Redactor().text(str(error) or "it was interrupted")
            failure = error if isinstance(error, BuildFailed) else BuildFailed(reason)
            _give_up(project, generation, Redactor().text(failure.reason), failure.log)
            if isinstance(error, KeyboardInterrupt):
                raise
            return _result(project, name, now.action, generation, reason)
        with project.ledger.writing():
            _switch(project, name, project.ledger.append([built], generation)[0].ref, "apply")
        return _result(project, name, now.action, generation)


def _build(project: Project, generation: str, spec: Spec, builder: Builder) -> EnvBuilt:
    folder, prefix = folder_of(project.store, generation), prefix_of(project.store, generation)
    os.makedirs(folder)
    lock = builder(spec, prefix)
    interpreters = generations.interpreters_in(project, prefix)
    # A conda environment may hold nothing but compiled tools.
    if any(not each.version for each in interpreters) or not (
        interpreters or os.path.isdir(os.path.join(prefix, "conda-meta"))
    ):
        raise BuildFailed("its interpreter does not start")
    _make_read_only(prefix)
    manifest = Manifest(recordable(prefix), structs.replace(spec, folder=recordable(spec.folder)))
    mode = 0o666 if _stored(spec) == spec.text.encode() else 0o600
    write_file(os.path.join(folder, "manifest.json"), values.encode(manifest), mode)
    os.sync()  # The switch survives a power cut, so what it points at has to as well.
    return EnvBuilt(project.ledger.content.put(masked(lock.encode())), interpreters)


def _make_read_only(prefix: str) -> None:
    """Folders stay writable, so that a project can still be deleted with `rm -rf`."""
    for folder, _, names in os.walk(prefix):
        for path in (os.path.join(folder, name) for name in names):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                os.chmod(path, status.st_mode & 0o555)


def _give_up(project: Project, generation: str, reason: str, log: bytes = b"") -> None:
    shutil.rmtree(folder_of(project.store, generation), ignore_errors=True)
    stored = project.ledger.content.put(masked(log)) if log else None
    project.ledger.append([EnvFailed(reason, stored)], generation)


def _clear_leftovers(project: Project, name: str) -> None:
    for stream, _ in generations.builds(project.ledger, name):
        if not stream.closed:
            with suppress(Failed):  # Only its own signer may close it.
                _give_up(project, stream.id, "it was killed while building")


def _switch(
    project: Project, name: str, generation: Ref, reason: Literal["apply", "rollback"]
) -> None:
    with project.ledger.writing():
        last = generations.last_switch(project.ledger, name)
        project.ledger.append([EnvSwitched(name, generation, reason, last and last.event.ref)])


def _result(
    project: Project, name: str, action: str, generation: str | None, error: str | None = None
) -> Applied:
    now = generations.current(project, name)
    where = (now.id, recordable(prefix_of(project.store, now.id))) if now else (None, None)
    return Applied(error is None, name, action, generation, *where, error)


def rollback(project: Project, name: str, to: str | None = None) -> Applied:
    """Make a finished generation current: `to`, or the last usable one before the current one."""
    ledger = project.ledger
    with locked(generations.lock_path(project, generations.check_name(name))):
        if (now := generations.current(project, name)) is None:
            raise generations.unknown(name)
        streams = [stream for stream, _ in generations.builds(ledger, name)]
        finished = [g for s in streams if (g := generation_at(ledger, s.events[-1].ref))]
        if to is None:
            earlier = reversed(finished[: finished.index(now)])
            target = next((g for g in earlier if not generations.why_unusable(project, g)), None)
            if target is None:
                raise Refusal("no-generation", f"{name} has no earlier generation on disk")
        else:
            target = _named(project, name, finished, to)
        if target != now:
            _switch(project, name, target.ref, "rollback")
        return _result(project, name, "rollback" if target != now else "noop", target.id)


def _named(project: Project, name: str, finished: list[Generation], start: str) -> Generation:
    matches = [each for each in finished if start and each.id.startswith(start)]
    if len(matches) != 1:
        message = f"{start} is not one finished generation of {name}. See: stepseal env list {name}"
        raise BadInput("unknown-generation", message)
    if fault := generations.why_unusable(project, matches[0]):
        raise Refusal("unusable-generation", f"generation {start} cannot be served: {fault}")
    return matches[0]
