"""`export`."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator

import click

from ..ledger.export import exporter
from . import console
from .common import PATH, command, open_project
from .trail import omission_lines, trail_end_lines


@command(
    "export",
    "stepseal export fig.svg -o fig.zip\nstepseal export dist/ --step tests -o release.zip",
)
@click.argument("paths", nargs=-1, type=PATH)
@click.option("-o", "--output", type=PATH, help="The file to write.")
@click.option(
    "--step",
    "steps",
    multiple=True,
    metavar="NAME|ID",
    help="A step or suite run that is a subject too.",
)
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    metavar="NAME",
    help="A baseline whose history is a subject.",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="The whole ledger, which shows that no run was left out.",
)
@click.option(
    "--with",
    "including",
    multiple=True,
    metavar="GLOB",
    help="Ship these too, even if large or not needed.",
)
@click.option(
    "--without",
    "excluding",
    multiple=True,
    metavar="GLOB",
    help="Ship these by digest only. `.logs` names all logs.",
)
@click.option(
    "--since",
    multiple=True,
    metavar="CHECKPOINT",
    help="Prove that the ledger extends this checkpoint.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["bundle", "ro-crate", "in-toto", "prov"]),
    default="bundle",
    show_default=True,
    help="What to write.",
)
@click.option(
    "--allow-secret",
    "allowed",
    multiple=True,
    type=PATH,
    help="Ship this despite a credential in it, on the record.",
)
@click.option(
    "--timestamp", metavar="URL", help="Have this RFC 3161 authority timestamp the bundle."
)
@click.option(
    "--dry-run", is_flag=True, help="Say what would leave the machine, and write nothing."
)
def export_command(
    paths: tuple[str, ...],
    output: str | None,
    steps: tuple[str, ...],
    baselines: tuple[str, ...],
    everything: bool,
    including: tuple[str, ...],
    excluding: tuple[str, ...],
    since: tuple[str, ...],
    kind: exporter.Format,
    allowed: tuple[str, ...],
    timestamp: str | None,
    dry_run: bool,
) -> None:
    """Pack results with everything they came from, for someone else to verify."""
    if output in (None, "-") and not dry_run:
        raise click.UsageError("Name the file to write with -o.")
    if baselines and dry_run:
        from ..ledger.baselines.exporting import rehearsal

        alone = not (paths or steps or everything or since)
        project = click.get_current_context().with_resource(rehearsal(alone=alone))
    else:
        project = open_project(create=bool(baselines))
    result = exporter.export(
        project, paths, None if dry_run else output, steps=steps,
        baselines=baselines, everything=everything, including=including, excluding=excluding,
        since=since, format=kind, allow_secrets=allowed, timestamp=timestamp,
    )  # fmt: skip
    console.emit(result, export_lines(result, output or ""))
    for warning in result.warnings[:20]:
        console.tell(warning)


def export_lines(result: exporter.Export, output: str) -> Iterator[str]:
    names = [subject.name for subject in result.subjects]
    about = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    about, steps = about or "no result", console.count(result.steps, "step")
    yield (
        f"Wrote {output}: {about}, with {steps}."
        if result.output
        else f"Would export {about}, with {steps}."
    )
    if result.files:
        size = console.human_size(sum(file.size for file in result.files))
        verb = "leaves" if result.output else "would leave"
        yield f"Data that {verb} this machine ({size}), besides commands and logs:"
        versions = Counter(file.path for file in result.files)
        yield from console.some(
            [path + (f" ({n} versions)" if n > 1 else "") for path, n in versions.items()], 20
        )
    yield from omission_lines(result.omitted)
    yield from trail_end_lines(result.sources, result.incomplete)
    if result.readers_left_out:
        yield "Steps that read a subject but are not included (--step adds one):"
        yield from console.some(result.readers_left_out)
    if result.checkpoint:
        keys = " ".join(f"--key {key}" for key in result.signers)
        yield ""
        yield "Cover note:"
        yield f"  The attached bundle holds {about}, with the steps behind. My key's fingerprint is"
        yield f"  {result.signers[0]}. Confirm it with me by another channel, then run:"
        yield f"    stepseal verify {shlex.quote(os.path.basename(output))} {keys}"
        if result.signers[1:]:
            yield "  Other keys signed parts of it. Confirm each with its owner, not with me:"
            yield from console.some(result.signers[1:], 50, "    ")
