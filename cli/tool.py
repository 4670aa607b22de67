"""`tool up|admit`."""

from collections.abc import Iterator

import click

from ..runners.bringup.admission import NotAdmitted, admit
from ..runners.bringup.attempts import bring_up
from ..runners.bringup.plans import read_plan
from ..verify.claims.bringup.record import RECORD, Record
from . import console
from .common import PATH, command, group, open_project

tool_command = group(
    "tool",
    "Bring up a tool, and check its record.",
    "stepseal tool up tool.toml\nstepseal tool admit --expect weights/model.pt=SHA256",
)


@command("up", "stepseal tool up tool.toml", tool_command)
@click.argument("plan", type=PATH)
@click.option("--gpu-hours", type=float, help="What this attempt costs, if not GPUs times hours.")
@click.option("--rebuild", is_flag=True, help="Build the environment even if it is up to date.")
def up(plan: str, gpu_hours: float | None, rebuild: bool) -> int:
    """Build, fetch the weights, run the canary and its adapter, and freeze the record.

    Run it again to retry. Time and cost add up, and the first budget stays. Exits 1 if it fails.
    """
    planned = read_plan(plan)
    record = bring_up(open_project(create=True), planned, gpu_hours=gpu_hours, rebuild=rebuild)
    if record.cost.budget_hours != planned.budget_hours:
        console.tell(
            f"The budget stays at {record.cost.budget_hours:g} hours, as it was first set."
        )
    console.emit({"ok": bool(record), "record": record}, _attempt_lines(record))
    return int(not record)


def _attempt_lines(record: Record) -> Iterator[str]:
    attempts, cost = record.runtime.attempts, record.cost
    yield f"Attempt {len(attempts)} of {record.tool.name} {attempts[-1].status}."
    yield from (f"  {reason}" for reason in record.admission.reasons)
    yield f"Spent {cost.gpu_h:.3g} of {cost.budget_hours:g} GPU hours. The record is {RECORD}."
    if not record.admission.reasons:
        yield "Admit it with digests of your own: stepseal tool admit --expect PATH=SHA256"


@command("admit", "stepseal tool admit --expect weights/model.pt=SHA256", tool_command)
@click.option(
    "--expect",
    multiple=True,
    required=True,
    metavar="PATH=SHA256",
    help="Your own digest of a weights file. Give one for each.",
)
def admit_tool(expect: tuple[str, ...]) -> int:
    """Check the frozen record against the files, the ledger and your own digests."""
    expected = {path: digest for path, _, digest in (pair.rpartition("=") for pair in expect)}
    if "" in expected or len(expected) < len(expect):
        raise click.UsageError("--expect takes PATH=SHA256, once for each weights file.")
    try:
        admitted = admit(open_project(), expected)
    except NotAdmitted as refusal:
        lines = ["Not admitted:", *(f"  {problem}" for problem in refusal.problems)]
        console.emit({"ok": False, "problems": refusal.problems}, lines)
        return 1
    tool = admitted.record.tool
    console.emit(
        {"ok": True, "problems": [], "id": admitted.id, "record": admitted.record},
        [
            f"Admitted {tool.name} {tool.version}.",
            "Export the evidence with: stepseal export --step admission -o tool.zip",
        ],
    )
    return 0
