"""The public functions. Each works on the project around the working folder, unless given one."""

import os
import sys
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from ..ledger.files import PathLike, Paths, as_paths
from ..ledger.garbage import collecting_rarely
from ..ledger.project import Project

if TYPE_CHECKING:
    from ..ledger.audit import Audit
    from ..ledger.export.exporter import Export, Format
    from ..ledger.importing import Import
    from ..ledger.status import ArtifactStatus
    from ..ledger.unpack import Unpacked
    from ..verify.claims.lineage import Trail
    from ..verify.claims.reproductions import Reproduction
    from ..verify.claims.steps import Step


def warn(message: str) -> None:
    """The library never prints. With no logging set up, Python shows warnings on stderr."""
    import logging

    logging.getLogger("stepseal").warning(message)


def open_project(
    project: Project | None, *, create: bool = False
) -> AbstractContextManager[Project]:
    return nullcontext(project) if project else Project.find(create=create, tell=warn)


@contextmanager
def using(project: Project | None, *, create: bool = False) -> Generator[Project]:
    """The project, with what we open for it kept out of any step that is around the call."""
    watching = sys.modules.get(f"{__package__}.inprocess")
    with (
        watching.muted() if watching else nullcontext(),
        collecting_rarely(),
        open_project(project, create=create) as found,
    ):
        yield found


def run(
    argv: Sequence[PathLike],
    *,
    name: str | None = None,
    inputs: Paths = (),
    outputs: Paths = (),
    keep: bool | None = None,
    accept: Sequence[int] = (),
    timeout: float | None = None,
    trace: bool = True,
    sandbox: bool = False,
    environment: str | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    attached: bool = True,
    project: Project | None = None,
) -> "Step":
    """Run a command as a step. A failure is recorded and returned: see the step's `status`."""
    from .local import run_command

    if isinstance(argv, str):
        raise TypeError("give the command as a list of words, such as ['sh', '-c', command]")
    with using(project, create=True) as found:
        return run_command(
            found, [os.fspath(word) for word in argv], name=name, inputs=as_paths(inputs),
            outputs=as_paths(outputs), keep=keep, accept=accept, timeout=timeout, trace=trace,
            sandbox=sandbox, environment=environment, cwd=cwd, env=env, attached=attached,
        )  # fmt: skip


def add(
    paths: Paths, inputs: Paths = (), *, keep: bool | None = None, project: Project | None = None
) -> "Step":
    """Record sources or, with `inputs`, work that was done by hand."""
    from . import manual

    with using(project, create=True) as found:
        return manual.add(found, as_paths(paths), as_paths(inputs), keep=keep)


def export(
    paths: Paths,
    output: PathLike | None,
    *,
    steps: str | Iterable[str] = (),
    baselines: str | Iterable[str] = (),
    everything: bool = False,
    including: str | Iterable[str] = (),
    excluding: str | Iterable[str] = (),
    since: str | Iterable[str] = (),
    format: "Format" = "bundle",
    allow_secrets: str | Iterable[str] = (),
    timestamp: str | None = None,
    project: Project | None = None,
) -> "Export":
    """Write `paths` with everything they came from. With no `output`, it is a dry run."""
    from ..ledger.export import exporter

    with using(project, create=bool(baselines)) as found:
        return exporter.export(
            found, as_paths(paths), output, steps=as_paths(steps), baselines=as_paths(baselines),
            everything=everything, including=as_paths(including), excluding=as_paths(excluding),
            since=as_paths(since), format=format, allow_secrets=as_paths(allow_secrets),
            timestamp=timestamp,
        )  # fmt: skip


def extract(bundle: PathLike, folder: PathLike, keys: Paths = ()) -> "Unpacked":
    """Verify a bundle and write its files under `folder`."""
    from ..ledger import extract

    return extract.extract(bundle, folder, keys)[0]


def import_evidence(
    source: PathLike, keys: Paths = (), *, project: Project | None = None
) -> "Import":
    """Verify a bundle or another clone's store, and keep its evidence."""
    from ..ledger import importing

    with using(project, create=True) as found:
        return importing.import_evidence(found, source, keys)


def status(paths: Paths = (), *, project: Project | None = None) -> "list[ArtifactStatus]":
    from ..ledger import status

    with using(project) as found:
        return status.status(found, as_paths(paths))


def why(path: PathLike, *, project: Project | None = None) -> "Trail":
    """The steps and edges behind a path."""
    from ..ledger.status import subject_now
    from ..verify.claims.lineage import trace

    with using(project) as found:
        return trace(found.ledger, subject_now(found, path).events)


def restore(
    path: PathLike,
    *,
    digest: str | None = None,
    to: PathLike | None = None,
    project: Project | None = None,
) -> "Unpacked":
    from ..ledger import restore

    with using(project) as found:
        return restore.restore(found, path, digest=digest, to=to)


def reproduce(
    target: PathLike,
    keys: Paths = (),
    *,
    sandbox: bool | None = None,
    project: Project | None = None,
) -> "Reproduction":
    """Run the steps behind a path or a bundle again, and record how they came out."""
    from . import reproduce

    with using(project, create=True) as found:
        return reproduce.reproduce(found, target, keys, sandbox=sandbox)


def audit(*, repair: bool = False, project: Project | None = None) -> "Audit":
    from ..ledger import audit

    with using(project) as found:
        return audit.audit(found.ledger, repair=repair)
