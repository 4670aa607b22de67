"""`init`, `restore`, `forget` and `audit`."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from ..ledger import keys
from ..ledger.project import Project, exists, locate
from ..verify.errors import BadInput
from ..verify.keys import fingerprint
from . import console
from .common import PATH, command, open_project

if TYPE_CHECKING:
    from ..ledger.audit import Audit


@command("init", "stepseal init")
@click.option(
    "--successor",
    metavar="REASON",
    help="Set a damaged store aside, and carry on with what is sound in it.",
)
def init_command(successor: str | None) -> None:
    """Start a project at the git root, or else here. The first write does so too."""
    if successor is not None:
        from ..ledger.succession import succeed

        succeed(*locate(), successor, console.tell)
    with Project.find(create=True, anywhere=True, tell=console.tell) as project:
        key = fingerprint(keys.own_signer() or project.ledger.key.signer)
        data = {
            "project": project.root,
            "store": project.store,
            "ledger": project.ledger.id,
            "fingerprint": key,
        }
    console.emit(data, console.table(list(data.items())))


@command(
    "restore",
    "stepseal restore clean.csv\nstepseal restore fig.svg --digest 3f9a51c07be2 --to old.svg",
)
@click.argument("path", type=PATH)
@click.option("--digest", help="The version to restore. Default: the latest.")
@click.option("--to", metavar="PATH", type=PATH, help="Write it here instead.")
def restore_command(path: str, digest: str | None, to: str | None) -> None:
    """Bring a recorded file or folder back. Never overwrites work that is not in the store."""
    from ..ledger.restore import restore
    from .receive import unpacked_lines

    result = restore(open_project(), path, digest=digest, to=to)
    console.emit(result, unpacked_lines(result, "Restored"))


def _age(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> timedelta | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,5}) ?([hdw])", text)):
        raise click.BadParameter("give hours, days or weeks, such as 12h, 90d or 6w.")
    return timedelta(hours=min(int(match[1]) * {"h": 1, "d": 24, "w": 168}[match[2]], 10**7))


@command("forget", "stepseal forget patients.csv\nstepseal forget --older-than 90d")
@click.argument("targets", nargs=-1, metavar="[PATH|DIGEST]...", type=PATH)
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_age,
    help="Old content that no current or exported result needs.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be erased.")
def forget_command(targets: tuple[str, ...], older_than: timedelta | None, dry_run: bool) -> None:
    """Erase content from the store for good. The record of it, and your own files, stay."""
    from ..ledger.forget import forget

    erased = forget(open_project(), targets, older_than=older_than, dry_run=dry_run)
    what = (
        f"{console.count(len(erased.digests), 'stored file')} ({console.human_size(erased.size)})"
    )
    console.emit(erased, [f"Would erase {what}." if dry_run else f"Erased {what}."])


@command("audit", "stepseal audit")
@click.option("--repair", is_flag=True, help="Rebuild the caches, and write off damaged content.")
def audit_command(repair: bool) -> int:
    """Check every event and seal, the stored content, and the caches. Exits 1 on a problem."""
    from ..ledger.audit import audit

    root, store = locate()
    if not exists(store):
        raise BadInput("no-project", f"nothing is recorded in {root} yet")
    # Not `open_project`, which refuses a store that is too damaged to use.
    with Project(root, store) as project:
        report = audit(project.ledger, repair=repair, parallel=True)
    console.emit(report, _audit_lines(report))
    return 0 if report.ok else 1


def _audit_lines(report: "Audit") -> Iterator[str]:
    yield from console.some([f"Repaired: {f.where}: {f.message}" for f in report.repaired], 50, "")
    yield from console.some([f"{f.where}: {f.message} [{f.code}]" for f in report.problems], 50, "")
    events = console.count(report.events + report.imported_events, "event")
    if report.ok:
        yield f"Sound: {events} and {console.count(report.content, 'stored file')}."
    elif all(
        finding.code.startswith(("content-", "cache-", "guards-")) for finding in report.problems
    ):
        yield f"All {events} are sound, and your project's own files are untouched."
        yield "`stepseal audit --repair` rebuilds the caches and writes off lost content."
    elif report.problems[0].code not in ("store-unwritable", "store-busy"):
        yield f"Sound: the first {console.count(report.events, 'event')}. Later ones may be lost."
        yield "Your project's own files, your key and the bundles that you exported are untouched."
        yield "Restore a backup of the store, or carry on with: stepseal init --successor REASON"
