"""`job`: jobs, the hosts that they run on, and the inbox of a project that hosts share."""

import math
import os
from collections.abc import Iterator
from typing import Any

import click

from ..ledger import inbox
from ..ledger.project import Project, locate, make_home
from ..ledger.queries import describe_step
from ..runners.jobs import hosts, lifecycle
from ..verify.claims.jobs import Job
from ..verify.claims.steps import describe_end
from . import console
from .common import PATH, command, group, open_project

job_command = group(
    "job",
    "Run jobs on a local shell, over SSH or on Slurm. A job outlives this command.",
    "stepseal job host add hpc --ssh me@login --slurm\n"
    "stepseal job submit --host hpc -i data -o model.pt -- python train.py\n"
    "stepseal job harvest train.py --wait",
)
_wait = click.option("--wait", is_flag=True, help="Wait for the job to end, and harvest it.")
_sbatch = click.option(
    "--sbatch", multiple=True, metavar="NAME=VALUE", help="An option for Slurm, such as mem=8G."
)


def _describe(project: Project, job: Job) -> dict[str, Any]:
    return describe_step(job.step) | {
        "status": job.status,
        "final": job.is_final,
        "exit_code": job.exit_code,
        "reason": job.reason,
        "detail": _detail(project, job),
        "host": job.request.host,
        "scheduler": job.request.scheduler,
        "native_id": job.native_id,
        "folder": lifecycle.folder_of(project, job),
        "featured": job.featured,
        "unharvested": job.unharvested,
    }


def _detail(project: Project, job: Job) -> str | None:
    if job.is_final or not job.seen:
        return describe_end(job.step) if job.reason else None
    said = (last := job.seen[-1]).log and project.ledger.read(last.log)
    return said.decode(errors="replace") if said else last.detail


def _lines(project: Project, job: Job) -> Iterator[str]:
    short, end = job.id[:8], job.step.finished
    yield f"Job {short} ({job.step.started.name}) on {job.request.host}: {job.status}"
    if detail := _detail(project, job):
        yield f"  {detail}"
    yield from console.some([f"-> {path}" for path in job.featured])
    for path in end.changed[:10] if end else ():
        yield f"  It changed its input {path}, so it will not verify. Declare that with -i and -o."
    if job.status == "exited":
        yield f"  It exited with 0. Bring its outputs home: stepseal job harvest {short}"
    elif job.status == "unknown":
        yield f"  It is never submitted twice. Ask again with: stepseal job status {short}"
    elif end and end.logs and job.status != "succeeded":
        yield f"  Its logs: stepseal show {short}"


def _show(project: Project, job: Job, is_good: bool) -> int:
    console.emit(_describe(project, job), _lines(project, job))
    return int(not is_good)


def _is_well(job: Job) -> bool:
    return job.status == "succeeded" or not (job.is_final or job.status == "unknown")


@command(
    "submit",
    "stepseal job submit --host hpc -i data -o 'out/*.csv' -- python score.py",
    job_command,
    allow_interspersed_args=False,
)
@click.option("--host", default=hosts.LOCAL, show_default=True, help="A registered host.")
@click.option("-n", "--name", help="What to call the job.")
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="PATH...", type=PATH,
    help="What to send, besides the files that the command names.",
)  # fmt: skip
@click.option(
    "-o", "--output", "outputs", multiple=True, metavar="GLOB...", type=PATH,
    help="What it must write. Default: harvest every new file.",
)  # fmt: skip
@click.option("--timeout", type=float, metavar="SECONDS", help="Stop it after running this long.")
@_sbatch
@_wait
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def submit(argv: tuple[str, ...], wait: bool, **options: Any) -> int:
    """Send a command and its inputs to a host, and start it there."""
    if not argv:
        raise click.UsageError("Give the command after `--`.")
    project = open_project(create=True)
    job = lifecycle.submit(project, argv, cwd=os.getcwd(), **options)
    if not wait:
        return _show(project, job, _is_well(job))
    if not job.is_final:
        console.tell(f"Waiting for job {job.id[:8]}. It goes on if you interrupt this.")
    job = lifecycle.harvest(project, lifecycle.wait(project, job))
    return _show(project, job, job.status == "succeeded")


@command("status", "stepseal job status\nstepseal job status 3f9a51c0", job_command)
@click.argument("job", required=False, metavar="[NAME|ID]")
def status(job: str | None) -> int:
    """Ask about one job, or about all, and record what changed.

    For one job, exits 1 if it is unknown or ended without success.
    """
    project = open_project()
    if job is not None:
        found = lifecycle.poll(project, job)
        return _show(project, found, _is_well(found))
    jobs = lifecycle.poll_all(project)
    rows = [
        (j.id[:8], j.request.host, j.status, j.step.started.name, _detail(project, j) or "")
        for j in jobs
    ]
    console.emit(
        {"jobs": [_describe(project, each) for each in jobs]},
        console.table(rows) or ["No job is recorded yet."],
    )
    return 0


@command("harvest", "stepseal job harvest 3f9a51c0 --wait", job_command)
@click.argument("job", metavar="NAME|ID")
@_wait
@click.option(
    "--max-gib", type=click.FloatRange(0, 1e6), default=lifecycle.HARVEST_BYTES >> 30,
    show_default=True, help="The most to download.",
)  # fmt: skip
@click.option("--overwrite", is_flag=True, help="Replace files here that are not on record.")
@click.option(
    "--keep/--no-keep", default=None, help="Keep all content, or none. Default: up to 100 MiB."
)
def harvest(job: str, wait: bool, max_gib: float, overwrite: bool, keep: bool | None) -> int:
    """Bring a job's outputs into the project. Exits 0 only if the job succeeded."""
    if math.isnan(max_gib):
        raise click.UsageError("--max-gib takes a number.")
    project = open_project()
    found = lifecycle.wait(project, job) if wait else job
    limit = int(max_gib * (1 << 30))
    found = lifecycle.harvest(project, found, limit=limit, overwrite=overwrite, keep=keep)
    if not found.is_final and not wait:
        console.tell("There is nothing to harvest yet. --wait waits for the job.")
    return _show(project, found, found.status == "succeeded")


@command("cancel", "stepseal job cancel 3f9a51c0", job_command)
@click.argument("job", metavar="NAME|ID")
@click.option("--abandon", is_flag=True, help="Close its record even if the host cannot confirm.")
def cancel(job: str, abandon: bool) -> int:
    """Stop a job with TERM, then KILL, and confirm that it is dead."""
    project = open_project()
    found = lifecycle.cancel(project, job, abandon=abandon)
    is_done = found.status == "cancelled" or found.reason == "abandoned"
    if not is_done and (found.is_final or found.status == "exited"):
        console.tell("The job had ended already.")
    elif not is_done:
        console.tell("Its end is not confirmed. Try again, or close its record with --abandon.")
    return _show(project, found, is_done)


_host = group("host", "Register the hosts that jobs may run on.", "stepseal job host list")
job_command.add_command(_host)


@command(
    "add",
    "stepseal job host add lab --ssh me@lab --ssh-option Port=2222\n"
    "stepseal job host add hpc --slurm --sbatch partition=gpu --folder /scratch/me/jobs",
    _host,
)
@click.argument("name")
@click.option("--ssh", metavar="DESTINATION", help="As for ssh. Default: this machine.")
@click.option("--ssh-option", "options", multiple=True, metavar="NAME=VALUE", help="As for ssh -o.")
@click.option("--slurm", is_flag=True, help="Submit through Slurm.")
@_sbatch
@click.option(
    "--folder", default=hosts.Host().folder, show_default=True,
    help="Where jobs' folders go: absolute, or below your home folder there.",
)  # fmt: skip
def add_host(
    name: str,
    ssh: str | None,
    options: tuple[str, ...],
    slurm: bool,
    sbatch: tuple[str, ...],
    folder: str,
) -> None:
    """Register a host, for all your projects. It is not contacted."""
    host = hosts.Host("slurm" if slurm else "shell", ssh, list(options), folder, list(sbatch))
    hosts.add_host(name, host)
    console.emit(
        {name: host}, [f"Registered {name}. Use it with: stepseal job submit --host {name}"]
    )


@command("list", "stepseal job host list", _host)
def list_hosts() -> None:
    """List the registered hosts."""
    known = {hosts.LOCAL: hosts.Host(folder="(in the store)"), **hosts.registered()}
    rows = [(name, h.scheduler, h.ssh or "this machine", h.folder) for name, h in known.items()]
    described = [dict(zip(("name", "scheduler", "at", "folder"), r, strict=True)) for r in rows]
    console.emit({"hosts": described}, console.table(rows))


@command("remove", "stepseal job host remove lab", _host)
@click.argument("name")
def remove_host(name: str) -> None:
    """Forget a host. Its live jobs can be followed again once it is added back."""
    hosts.remove_host(name)
    console.emit({"removed": name}, [f"Removed {name}."])


@command("inbox", "stepseal job inbox\nstepseal job inbox --dead node17", job_command)
@click.option("--home-here", is_flag=True, help="Make this host the one that opens the ledger.")
@click.option("--dead", metavar="HOST", help="Nothing runs there now: record its steps as killed.")
@click.option("--accept", metavar="FINGERPRINT", help="Take in, and sign, what this key left.")
def show_inbox(home_here: bool, dead: str | None, accept: str | None) -> None:
    """Show other hosts' steps that are not yet in the ledger."""
    if home_here:
        make_home(locate()[1])
    project = open_project()
    if dead is not None:
        inbox.give_up(project.store, dead)
    if dead is not None or accept is not None:
        inbox.take_in(project, accept)
    parcels = inbox.waiting(project.store)
    rows = [(parcel.host, parcel.state, parcel.folder) for parcel in parcels]
    console.emit({"waiting": parcels}, console.table(rows) or ["The inbox is empty."])
