"""`run` and `add`."""

import os
from typing import TYPE_CHECKING

import click

from ..verify.errors import BadInput
from . import console
from .common import PATH, command, open_project

if TYPE_CHECKING:
    from ..verify.claims.steps import Step

_name = click.option("-n", "--name", help="What to call the step.")
_keep = click.option(
    "--keep/--no-keep",
    default=None,
    help="Keep all content, or none. Default: files up to 100 MiB.",
)


@command(
    "run",
    "stepseal run -- python plot.py\nstepseal run -i raw.csv -o clean.csv -- python clean.py",
    json=False,
    allow_interspersed_args=False,
)
@_name
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="PATH...",
    type=PATH,
    help="What it reads. Default: discovered.",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="PATH...",
    type=PATH,
    help="What it writes. Default: discovered.",
)
@_keep
@click.option(
    "--accept-exit",
    "accept",
    multiple=True,
    type=click.IntRange(0, 255),
    metavar="CODE",
    help="An exit code that counts as success, besides 0.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="Stop it after this long, and exit 124.",
)
@click.option("--env", "environment", metavar="NAME", help="Run in this managed environment.")
@click.option("--sandbox", is_flag=True, help="Let it see only its inputs, with no network.")
@click.option(
    "--no-trace", is_flag=True, help="Do not use strace, under which sudo and debuggers fail."
)
@click.option("--json-file", type=PATH, help="Write the step as JSON to this file.")
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run_command(
    name: str | None,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    keep: bool | None,
    accept: tuple[int, ...],
    timeout: float | None,
    environment: str | None,
    sandbox: bool,
    no_trace: bool,
    json_file: str | None,
    argv: tuple[str, ...],
) -> int:
    """Run a command as a recorded step.

    It exits as the command did, and with 125 for its own errors.
    """
    from ..runners import local

    if not argv:
        raise click.UsageError("Give the command after `--`.")
    if json_file:
        _check_json_file(json_file)
    step = local.run_command(
        open_project(create=True), argv, name=name, inputs=inputs, outputs=outputs, keep=keep,
        accept=accept, timeout=timeout, trace=not no_trace, sandbox=sandbox,
        environment=environment,
    )  # fmt: skip
    if json_file:
        from ..ledger.queries import describe_step

        with open(json_file, "w", encoding="utf-8") as file:
            file.write(console.to_json(describe_step(step)))
    return _conclude(step)


def _check_json_file(path: str) -> None:
    if not os.path.isdir(os.path.dirname(os.path.abspath(path))) or os.path.isdir(path):
        raise BadInput("bad-output", f"{path} must name a file, in a folder that exists")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if not b'{\n  "id": "'.startswith(file.read(11)):
                raise BadInput(
                    "would-overwrite", f"{path} holds something else. Choose another name."
                )


def _conclude(step: "Step") -> int:
    from signal import Signals

    from ..verify.claims.steps import describe_end

    end = step.finished
    if end is None:
        return 125
    for path in end.changed[:10]:
        console.tell(
            f"The input {path} changed while the step ran, so its results will not verify. "
            "If the step rewrites it on purpose, declare it with both -i and -o."
        )
    if end.missing or end.error or end.status == "timed_out":
        console.tell(f"Recorded {step.stream.label}: {describe_end(step)}.")
        if end.exit_code == 127 and not {" ", "="}.isdisjoint(step.started.argv[0]):
            console.tell("No shell reads the command. For one, write: run -- sh -c 'COMMAND'")
    elif os.isatty(2):
        read, wrote = len(step.inputs), len(step.outputs)
        files = f"{console.count(read, 'input')}, {console.count(wrote, 'output')}"
        console.tell(f"Recorded {step.stream.label}: {step.status}, {files}.")
    if end.status == "timed_out":
        return 124
    if end.signal:
        return -(
            Signals[end.signal]
            if end.signal in Signals.__members__
            else int(end.signal.split()[-1])
        )
    return end.exit_code or (125 if end.missing or end.error else 0)


@command("add", "stepseal add data/raw.csv\nstepseal add figure-final.svg -i figure.svg")
@click.argument("paths", nargs=-1, required=True, type=PATH)
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="PATH...",
    type=PATH,
    help="What it was made from, by hand.",
)
@_name
@_keep
def add_command(
    paths: tuple[str, ...], inputs: tuple[str, ...], name: str | None, keep: bool | None
) -> None:
    """Record sources, or work done by hand, as such."""
    from ..runners.manual import add
    from ..verify.digests import short

    step = add(open_project(create=True), paths, inputs, name=name, keep=keep)
    if console.wants_json():
        from ..ledger.queries import describe_step

        console.emit(describe_step(step))
        return
    how = f"made by hand from {', '.join(i.path for i in step.inputs)}" if step.inputs else "source"
    rows = [(o.path, short(o.digest), console.human_size(o.size), how) for o in step.outputs]
    console.say(*console.some(console.table(rows), 20, ""))
