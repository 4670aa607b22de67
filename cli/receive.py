"""`extract`, `import` and `reproduce`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from ..verify.digests import short
from . import console
from .common import PATH, command, key_option, open_project

if TYPE_CHECKING:
    from ..ledger.unpack import Unpacked
    from ..verify.claims.reproductions import Reproduction


def unpacked_lines(result: "Unpacked", verb: str) -> Iterator[str]:
    yield f"{verb} {console.count(len(result.written), 'file')}."
    yield from console.some([f"{path} is at {place}" for path, place in result.renamed.items()])
    yield from console.some([f"Not written: {path}: {why}" for path, why in result.skipped.items()])


@command("extract", "stepseal extract fig.zip figure --key alice.pub")
@click.argument("bundle", type=PATH)
@click.argument("folder", metavar="DIR", type=PATH)
@key_option
def extract_command(bundle: str, folder: str, keys: tuple[str, ...]) -> None:
    """Verify a bundle, and write its files to DIR/<project path>. Overwrites nothing."""
    from ..ledger.extract import extract

    result, verdict = extract(bundle, folder, keys)
    console.emit(result, unpacked_lines(result, "Extracted"))
    for problem in verdict.problems[:10]:
        console.tell(f"Its outcome does not hold: {problem.where}: {problem.message}")


@command("import", "stepseal import fig.zip --key alice.pub\nstepseal import ../other-clone")
@click.argument("sources", nargs=-1, required=True, metavar="BUNDLE|STORE...", type=PATH)
@key_option
def import_command(sources: tuple[str, ...], keys: tuple[str, ...]) -> None:
    """Verify bundles or other clones' stores, and keep their evidence as it was signed.

    `stepseal restore PATH` then gives you their files.
    """
    from ..ledger.importing import import_evidence

    project = open_project(create=True)
    results = [import_evidence(project, source, keys) for source in sources]
    lines = [
        f"{r.source}: {console.count(r.steps, 'step')} in {console.count(r.events, 'new event')}."
        for r in results
    ]
    console.emit({"imports": results}, lines)
    for note in [note for result in results for note in result.notes][:20]:
        console.tell(note)


@command("reproduce", "stepseal reproduce fig.svg\nstepseal reproduce fig.zip --key alice.pub")
@click.argument("target", metavar="PATH|BUNDLE", type=PATH)
@key_option
@click.option(
    "--sandbox/--no-sandbox", default=None, help="Default: a sandbox for steps that others signed."
)
def reproduce_command(target: str, keys: tuple[str, ...], sandbox: bool | None) -> int:
    """Run the steps behind a result again in a scratch folder. Exits 1 on a difference."""
    from ..runners.reproduce import reproduce

    result = reproduce(open_project(create=True), target, keys, sandbox=sandbox)
    first = next((rerun for rerun in result.reruns if rerun.diverged), None)
    data = {
        "ok": result.reproduced,
        "first_divergence": first and first.name,
        "reproduction": result,
    }
    console.emit(data, _reproduction_lines(result))
    return 0 if result.reproduced else 1


def _reproduction_lines(result: "Reproduction") -> Iterator[str]:
    for rerun in result.reruns:
        word = "FAILED" if rerun.error else "DIFFERS" if rerun.diverged else "same"
        yield f"{word:7}  {rerun.name} ({rerun.step[:8]})"
        if rerun.error:
            yield from (f"  {line}" for line in rerun.error.splitlines())
        yield from console.some([
            f"{o.path}: was {short(o.recorded)}, now {short(o.found) if o.found else 'absent'}"
            for o in rerun.outputs if o.recorded != o.found
        ])  # fmt: skip
    if result.taken_as_recorded:
        yield "Not commands, so taken as recorded and not run again:"
        yield from console.some(result.taken_as_recorded)
    first = next((rerun for rerun in result.reruns if rerun.diverged), None)
    yield (
        f"The first step that diverged is {first.name}." if first else f"Reproduced {result.name}."
    )
