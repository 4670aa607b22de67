"""`kernel`: cells in a persistent Python or R interpreter."""

import os
import re
import sys
from typing import TYPE_CHECKING, Any

import click

from ..verify.errors import BadInput
from ..verify.userfiles import as_text
from . import console
from .common import PATH, Handler, command, group, open_project

if TYPE_CHECKING:
    from ..runners.kernels.kernel import Cell, Kernel

kernel_command = group(
    "kernel",
    "Run cells in a persistent Python or R kernel. Each cell is a step.",
    "stepseal kernel run analysis.ipynb\nstepseal kernel start stats --language r\n"
    "stepseal kernel exec stats 'x <- read.csv(\"raw.csv\")'",
)
_timeout = click.option(
    "--timeout", type=click.FloatRange(0, 1e9, min_open=True), metavar="SECONDS",
    help="Interrupt a cell after this long.",
)  # fmt: skip


_language_option = click.option(
    "--language",
    type=click.Choice(["python", "r"], False),
    default="python",
    help="The interpreter's language. Default: python.",
)


def _launch_options(handler: Handler) -> Handler:
    for option in (
        click.option("--no-trace", is_flag=True, help="Do not use strace."),
        click.option("--interpreter", type=PATH, help="Default: our own Python, or Rscript."),
        click.option("--env", "environment", metavar="NAME", help="Use this managed environment."),
    ):
        handler = option(handler)
    return handler


def _start(language: str, no_trace: bool, **options: Any) -> "Kernel":
    from ..runners.kernels.kernel import Kernel

    return Kernel.start(open_project(create=True), language, trace=not no_trace, **options)


def _attach(name: str) -> "Kernel":
    from ..runners.kernels.kernel import Kernel

    return Kernel.attach(open_project(), name)


def _echo(stream: str, text: str) -> None:
    """A cell's live output is the user's own, as a command's is under `run`."""
    target = sys.stdout if stream == "stdout" and not console.wants_json() else sys.stderr
    target.write(text)
    target.flush()


def _describe(cell: "Cell") -> dict[str, Any]:
    from ..ledger.queries import describe_step
    from ..verify.claims.steps import describe_end

    if cell.status != "succeeded":
        console.tell(f"Recorded {cell.step.stream.label}: {describe_end(cell.step)}.")
    return {**describe_step(cell.step), "stdout": cell.stdout, "stderr": cell.stderr}


@command("run", "stepseal kernel run analysis.ipynb\nstepseal kernel run model.R", kernel_command)
@click.argument("file", type=PATH)
@_launch_options
@_timeout
@click.option("--keep-going", is_flag=True, help="Go on after a cell that raises.")
def run_command(file: str, timeout: float | None, keep_going: bool, **options: Any) -> int:
    """Run the cells of a notebook, or of a script divided by `# %%`, in a new kernel.

    A notebook runs in its own folder, and a script in this one. Exits 1 if a cell fails.
    """
    from ..runners.kernels.sources import read_cells

    language, sources = read_cells(file)
    if not sources:
        raise BadInput("no-cells", f"{file} holds no code")
    is_notebook = file.lower().endswith(".ipynb")
    cwd = os.path.dirname(os.path.abspath(file)) if is_notebook else os.getcwd()
    cells: list[dict[str, Any]] = []
    with _start(language, cwd=cwd, **options) as kernel:
        for number, code in enumerate(sources, 1):
            name = f"{os.path.basename(file)}[{number}]"
            # The first cell reads the file, so that an edit makes the results stale.
            source = [os.path.abspath(file)] if number == 1 else []
            cell = kernel.run(code, name=name, source=source, timeout=timeout, echo=_echo)
            cells.append(_describe(cell))
            if cell.status != "succeeded" and not (keep_going and cell.status == "failed"):
                break
    ok = all(each["status"] == "succeeded" for each in cells)
    console.emit({"ok": ok, "generation": kernel.state.generation, "cells": cells})
    return int(not ok)


@command("start", "stepseal kernel start stats --language r", kernel_command)
@click.argument("name")
@_language_option
@_launch_options
def start_command(name: str, language: str, **options: Any) -> None:
    """Start a kernel in this folder. It runs until `kernel stop`."""
    with _start(language, name=name, cwd=os.getcwd(), detached=True, **options) as kernel:
        line = f"Started {name}, generation {kernel.state.generation[:8]}."
        console.emit(_summary(kernel), [line])


@command("exec", "stepseal kernel exec stats 'summary(x)'", kernel_command)
@click.argument("name")
@click.argument("code")
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="PATH...", type=PATH,
    help="What it reads. Default: discovered.",
)  # fmt: skip
@click.option(
    "-o", "--output", "outputs", multiple=True, metavar="PATH...", type=PATH,
    help="What it writes. Default: discovered.",
)  # fmt: skip
@_timeout
def exec_command(
    name: str, code: str, inputs: tuple[str, ...], outputs: tuple[str, ...], timeout: float | None
) -> int:
    """Run CODE as the kernel's next cell. With `-`, read it from stdin. Exits 1 if it fails."""
    code = as_text(sys.stdin.buffer.read() if code == "-" else os.fsencode(code), "the code")
    read, wrote = ([os.path.join(os.getcwd(), p) for p in paths] for paths in (inputs, outputs))
    with _attach(name) as kernel:
        cell = kernel.run(
            re.sub(r"\r\n?", "\n", code), inputs=read, outputs=wrote, timeout=timeout, echo=_echo
        )
    console.emit(_describe(cell))
    return int(cell.status != "succeeded")


@command("interrupt", "stepseal kernel interrupt stats", kernel_command)
@click.argument("name")
def interrupt_command(name: str) -> None:
    """Interrupt the running cell. The kernel keeps its state."""
    done = _attach(name).interrupt()
    console.emit({"interrupted": done}, [f"Interrupted {name}." if done else f"{name} is idle."])


@command("stop", "stepseal kernel stop stats", kernel_command)
@click.argument("name")
def stop_command(name: str) -> None:
    """End a kernel. Its cells stay on record."""
    kernel = _attach(name)
    kernel.stop()
    console.emit(_summary(kernel), [f"Stopped {name}."])


@command("snapshot", "stepseal kernel snapshot --language r", kernel_command)
@_language_option
def snapshot_command(language: str) -> None:
    """Ask the newest generation's interpreter for its packages, and record the answer."""
    from msgspec import structs

    from ..runners.kernels.snapshots import capture_environment, packages_of

    project = open_project(create=True)
    snapshot = capture_environment(project, language)
    body, packages = snapshot.body, packages_of(project, snapshot)
    lines = [f"{body.environment.program} {body.environment.version or ''}", body.provenance]
    lines.append(
        body.packages_error or f"{console.count(len(packages), 'package')} (--json lists all)"
    )
    console.emit({"id": snapshot.id, **structs.asdict(body), "packages": packages}, lines)


def _summary(kernel: "Kernel") -> dict[str, Any]:
    chain = kernel.state.chain
    state = "ended" if not kernel.is_alive() else "busy" if kernel.is_busy() else "idle"
    return {
        "name": kernel.name, "language": chain.language, "state": state, "cells": chain.cells,
        "generation": kernel.state.generation, "pid": kernel.state.pid,
    }  # fmt: skip


@command("list", "stepseal kernel list", kernel_command)
def list_command() -> None:
    """List the kernels that were started and not yet stopped."""
    from ..runners.kernels.kernel import list_kernels

    found = list(map(_summary, list_kernels(open_project())))
    rows = [
        (k["name"], k["language"], k["state"], console.count(k["cells"], "cell")) for k in found
    ]
    console.emit({"kernels": found}, console.table(rows) or ["No kernel is running."])
