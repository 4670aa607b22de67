"""`status`, `impact` and `waive`."""

from collections import Counter
from collections.abc import Iterator

import click

from ..ledger import status
from . import console
from .common import PATH, command, open_project


@command("status", "stepseal status")
@click.argument("paths", nargs=-1, type=PATH)
def status_command(paths: tuple[str, ...]) -> int:
    """Say whether each result is fresh, stale, modified, missing or unknown, and why.

    Exits 1 if any is stale or modified.
    """
    artifacts = status.status(open_project(), paths)
    console.emit({"artifacts": artifacts}, _status_lines(artifacts))
    return int(any(artifact.state in ("stale", "modified") for artifact in artifacts))


def _status_lines(artifacts: list[status.ArtifactStatus]) -> Iterator[str]:
    for artifact in artifacts:
        if artifact.state != "fresh" or len(artifacts) <= 30:
            yield f"{artifact.state:9} {artifact.path}"
            yield from console.some(
                artifact.reasons if artifact.state != "missing" else [], 5, " " * 12
            )
    states = Counter(artifact.state for artifact in artifacts)
    yield (
        ", ".join(f"{number:,} {state}" for state, number in states.items())
        or "No result is recorded here yet."
    )


@command("impact", "stepseal impact data/raw.csv")
@click.argument("path", type=PATH)
def impact_command(path: str) -> None:
    """List the steps that read PATH, and every step that rests on those."""
    from ..ledger.queries import describe_step
    from .history import step_rows

    steps = status.impact(open_project(), path)
    console.emit(
        {"steps": list(map(describe_step, steps))}, step_rows(steps) or [f"No step read {path}."]
    )


@command("waive", 'stepseal waive fig.svg -i plot.py --reason "Only a comment changed"')
@click.argument("result", type=PATH)
@click.option(
    "-i",
    "--input",
    "inputs",
    required=True,
    multiple=True,
    metavar="PATH...",
    type=PATH,
    help="What was edited.",
)
@click.option("--reason", required=True, help="Why the edit cannot matter. Recipients see this.")
def waive_command(result: str, inputs: tuple[str, ...], reason: str) -> None:
    """Sign that an edit cannot change RESULT, so that it is fresh again.

    The waiver covers this edit and this version of the result only.
    """
    waiver = status.waive(open_project(), result, inputs, reason)
    edited = ", ".join(change.path for change in waiver.changes)
    console.emit(waiver, [f"Waived the change to {edited} for {waiver.name}."])
