"""Submitting a job, and following it to its end from any later process."""

import os
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from ...ledger.files import PathLike, lock
from ...ledger.project import Project
from ...ledger.queries import find_stream
from ...ledger.scan import Scanner
from ...verify.claims.jobs import (
    Job,
    JobEnded,
    JobObserved,
    JobRequested,
    final_status,
    has_wildcard,
    match,
    read_job,
    unmatched,
)
from ...verify.claims.steps import Log, Output, StepFinished
from ...verify.errors import BadInput, Refusal, StepsealError
from ...verify.names import is_control_path, is_outside, native, parents
from ..local import default_name, named_files  # pyright: ignore[reportPrivateUsage]
from ..logs import LogBuffer
from ..process import child_environment
from ..recording import Recording, wrote_events
from . import secrets, transfer
from .hosts import LOCAL, check_sbatch, find_host, resources_of
from .remote import End, Remote, Silence, batch_script, wrapper
from .shell import HostError, Shell, Unreachable

HARVEST_BYTES = 10 << 30
_CANCEL_SECONDS = 90


def submit(
    project: Project,
    argv: Sequence[str],
    *,
    host: str = LOCAL,
    name: str | None = None,
    inputs: Iterable[PathLike] = (),
    outputs: Iterable[PathLike] = (),
    timeout: float | None = None,
    sbatch: Sequence[str] = (),
    cwd: PathLike | None = None,
) -> Job:
    """Record a job, send its inputs and start it. Paths are from `cwd`, or the project's root.

    A job that could not be started is returned too, as `failed` or `unknown`.
    """
    target = find_host(host)
    if not argv or isinstance(argv, str):
        raise BadInput("no-command", "give a command to run, as a list of words")
    if sbatch and target.scheduler != "slurm":
        raise BadInput("bad-option", f"{host} is not a Slurm host, so it takes no sbatch options")
    if timeout is not None and not 0 < timeout <= 1e9:
        raise BadInput("bad-option", "a timeout is a number of seconds above 0")
    check_sbatch(list(sbatch))
    folder = os.path.realpath(cwd or project.root)
    here, patterns = (
        _inside(project, folder, folder),
        [_inside(project, p, folder) for p in outputs],
    )
    declared = [_inside(project, path, folder) for path in inputs]
    # An earlier result that the command names is about to be made again, and is no input.
    made_again, sent = set(patterns), set(declared)
    named = [p for p in named_files(project, argv, folder) if p not in made_again]
    named = [path for path in named if sent.isdisjoint([path, *parents(path), "."])]
    recording = Recording(project, declared + named)
    scripts = {"run.sh": wrapper(argv, native(here), timeout)}
    if target.scheduler == "slurm":
        scripts["job.sbatch"] = batch_script([*target.sbatch, *sbatch], timeout)
    base = "jobs" if host == LOCAL else target.folder.removeprefix("~/").rstrip("/")
    resources = resources_of([*target.sbatch, *sbatch])
    try:
        request = JobRequested(
            host, target.scheduler, f"{base}/{recording.id}", patterns, resources
        )
    except ValueError as error:
        raise BadInput("bad-option", str(error)) from None
    masked = recording.redactor.command(argv)
    env = {} if target.ssh else child_environment()
    with _turn(project, recording.id):
        recording.start(
            name or default_name(masked), "job", extra=[request], argv=masked, cwd=here,
            timeout=timeout, detached=True, variables=recording.redactor.variables(env),
            platform={},
        )  # fmt: skip
        recording.scanner.remember()
        recording.scanner.tell_unkept()
        secrets.remember(recording.id, argv, env)
        return _launch(project, _load(project, recording.id), scripts)


def _inside(project: Project, path: PathLike, cwd: str) -> str:
    name = project.name(path, cwd)
    if is_outside(name) or is_control_path(name):
        message = f"{os.fspath(path)} is outside the project, and a job's files are inside it"
        raise BadInput("outside-project", message)
    return name


def _launch(project: Project, job: Job, scripts: dict[str, str]) -> Job:
    remote = _remote(project, job)
    job = _note(project, job, JobObserved("staging"))
    above = [folder for pattern in job.request.outputs for folder in parents(pattern)]
    folders = [job.step.started.cwd, *(f for f in above if not has_wildcard(f))]
    try:
        transfer.send(project, remote, job.step.inputs, dict.fromkeys(folders), scripts)
    except (StepsealError, OSError) as error:
        return _close(project, job, End(JobEnded("not_started"), str(error)))
    try:
        return _note(project, job, JobObserved("submitted", remote.start(), None, job.request.host))
    except Unreachable as error:
        return _note(project, job, Silence(str(error)))
    except HostError as error:
        # sbatch can fail after the controller has taken the job, so ask before concluding.
        found = remote.probe(was_sent=True)
        if isinstance(found, End) and found.event.ending == "not_started":
            found.error = str(error)
        elif isinstance(found, Silence):
            found.said = str(error)
        return _record(project, job, remote, found)


def find_job(project: Project, job: Job | str) -> Job:
    """A job of this ledger, by name or id, as it is on record."""
    stream = find_stream(project.ledger, job if isinstance(job, str) else job.id)
    if stream.ledger != project.ledger.id or (found := read_job(stream)) is None:
        raise BadInput("unknown-job", f"{stream.label} is not a job of this project")
    return found


def all_jobs(project: Project) -> list[Job]:
    streams = project.ledger.select(
        "n >= 0 AND kind = 'step' AND (SELECT json_extract(data, '$.body.kind') FROM events "
        "WHERE seq = n) = 'job' ORDER BY n"
    )
    return list(filter(None, map(read_job, streams)))


def poll_all(project: Project) -> list[Job]:
    """Every job of this ledger, oldest first. Live ones are asked about side by side."""
    from concurrent.futures import ThreadPoolExecutor

    def latest(job: Job) -> Job:
        try:
            return job if job.is_final else poll(project, job)
        except (Refusal, OSError) as error:
            project.tell(f"Job {job.id[:8]} is shown as last seen: {error}")
            return job

    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(latest, all_jobs(project)))


def poll(project: Project, job: Job | str) -> Job:
    """Ask the host, and record any change. A job that exited with 0 waits for `harvest`."""
    job = find_job(project, job)
    if job.is_final:
        return job
    with _turn(project, job.id, wait=False) as is_ours:
        job = _load(project, job.id)
        if job.is_final or not is_ours:
            return job
        remote = _remote(project, job)
        return _record(project, job, remote, _probe(remote, job))


def wait(project: Project, job: Job | str, *, patience: float = 300) -> Job:
    """Poll until the job has ended, or has been `unknown` for `patience` seconds."""
    pause, known = 0.05, time.monotonic()
    while not (job := poll(project, job)).is_final and job.status != "exited":
        if job.status != "unknown":
            known = time.monotonic()
        elif time.monotonic() - known >= patience:
            break
        time.sleep(pause)
        pause = min(pause * 1.3, 1 if job.request.host == LOCAL else 30)
    return job


def harvest(
    project: Project,
    job: Job | str,
    *,
    limit: int = HARVEST_BYTES,
    overwrite: bool = False,
    keep: bool | None = None,
) -> Job:
    """Bring home the outputs of a job that has exited, which makes it final.

    A job that has not is returned as it is. After a refusal, the harvest can be tried again.
    """
    with _latest(project, job) as job:
        if job.is_final:
            return job
        remote = _remote(project, job)
        end = _probe(remote, job)
        job = _record(project, job, remote, end)
        if job.is_final or not (isinstance(end, End) and end.is_clean):
            return job
        sent, patterns = transfer.entries_of(project, job.step.inputs), job.request.outputs
        made, has_more = transfer.written(remote, sent)
        wanted = match(patterns, made)[0] if patterns else [p for p in made if p not in sent]
        logs = _logs(project, job, remote)
        outputs = _bring(project, job, remote, wanted, limit, overwrite, keep)
        left = sorted(set(made) - set(wanted))
        job = _close(project, job, end, logs, outputs, [path for path in left if path in sent])
        has_more = has_more or left or any(log.omitted for log in logs.values())
        if job.status == "succeeded" and not has_more:
            if not all(output.kept for output in outputs):
                os.sync()  # The project is about to hold the only copy.
            with suppress(Refusal):
                remote.remove()
        else:
            project.tell(f"The job's other files stay on {job.request.host}, in {remote.folder}.")
        return job


def _bring(
    project: Project,
    job: Job,
    remote: Remote,
    paths: list[str],
    limit: int,
    overwrite: bool,
    keep: bool | None,
) -> list[Output]:
    if not paths:
        return []
    with TemporaryDirectory(".harvest", dir=os.path.join(project.store, "running")) as staging:
        staged = transfer.fetch(remote, paths, staging, limit)
        transfer.put_in_place(project, staged, overwrite=overwrite)
    scanner = Scanner(project, keep, secrets.redactor_for(project, job.id))
    artifacts = scanner.each(scanner.capture, {path: scanner.look(path) for path in paths})
    scanner.tell_unkept()
    return [Output.of(a, "declared" if job.request.outputs else "inferred") for a in artifacts]


def cancel(project: Project, job: Job | str, *, abandon: bool = False) -> Job:
    """Stop a job, and record that once its death is confirmed. One that has ended is left so.

    `abandon` closes the record even if the host cannot confirm anything.
    """
    with _latest(project, job) as job:
        if job.is_final:
            return job
        try:
            job = _stop(project, job)
        except Refusal:
            if not abandon:
                raise
        if abandon and not job.is_final:
            error = f"it was abandoned while {job.status}, with no harvest or confirmed end"
            return _close(project, job, End(JobEnded("abandoned"), error))
        return job


def _stop(project: Project, job: Job) -> Job:
    remote = _remote(project, job)
    deadline, pause = time.monotonic() + _CANCEL_SECONDS, 0.1
    try:
        remote.stop()
    except (Unreachable, HostError) as error:
        project.tell(f"Could not stop it: {error}")
        deadline = 0
    while isinstance(found := _probe(remote, job), JobObserved) and found.state != "unknown":
        if time.monotonic() > deadline:
            break
        time.sleep(pause := min(pause * 1.5, 5))
    return _record(project, job, remote, found)


@contextmanager
def _turn(project: Project, job_id: str, *, wait: bool = True) -> Generator[bool]:
    """One process at a time talks to the host about a job."""
    os.makedirs(folder := os.path.join(project.store, "running"), exist_ok=True)
    descriptor = lock(path := os.path.join(folder, f"{job_id}.job"), wait=wait)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)
            if (
                not project.ledger.commits(project.ledger.id, job_id)
                or _load(project, job_id).is_final
            ):
                with suppress(FileNotFoundError):
                    os.unlink(path)


@contextmanager
def _latest(project: Project, job: Job | str) -> Generator[Job]:
    """The job, which no other process changes meanwhile."""
    with _turn(project, job_id := find_job(project, job).id):
        yield _load(project, job_id)


def _load(project: Project, job_id: str) -> Job:
    if (job := read_job(project.ledger.stream(job_id))) is None:
        raise BadInput("unknown-job", f"{job_id} is not a job")
    return job


def folder_of(project: Project, job: Job) -> str:
    """The job's folder on its host. A local job's is in the store, which may move."""
    request = job.request
    return os.path.join(project.store, request.folder) if request.host == LOCAL else request.folder


def _remote(project: Project, job: Job) -> Remote:
    shell = Shell(job.request.host, find_host(job.request.host))
    return Remote(shell, job.request.scheduler, folder_of(project, job), job.id)


def _probe(remote: Remote, job: Job) -> JobObserved | Silence | End:
    return remote.probe(was_sent=job.status not in ("queued", "staging"))


def _record(project: Project, job: Job, remote: Remote, found: JobObserved | Silence | End) -> Job:
    if not isinstance(found, End):
        return _note(project, job, found)
    if found.is_clean:
        return _note(project, job, JobObserved("exited", reported_by=job.request.host))
    try:
        logs = {} if found.event.ending == "not_started" else _logs(project, job, remote)
    except (Unreachable, HostError) as error:
        return _note(project, job, Silence(str(error)))
    return _close(project, job, found, logs)


def _note(project: Project, job: Job, seen: JobObserved | Silence) -> Job:
    if isinstance(seen, Silence):
        said = secrets.redactor_for(project, job.id).text(seen.said).encode()
        log = project.ledger.content.put(said)
        seen = JobObserved("unknown", detail="the host gave no answer", log=log)
    if any(
        (e.state, e.detail, e.log) == (seen.state, seen.detail, seen.log) for e in job.seen[-1:]
    ):
        return job
    project.ledger.append([seen], job.id)
    return _load(project, job.id)


def _logs(project: Project, job: Job, remote: Remote) -> dict[str, Log]:
    redactor, logs = secrets.redactor_for(project, job.id), dict[str, Log]()
    for name in ("stdout", "stderr"):
        size, data = remote.log(name, redactor.longest)
        buffer = LogBuffer(redactor, data)
        buffer.total = max(size, len(data))
        text, omitted = buffer.result()
        if text:
            logs[name] = Log(project.ledger.content.put(text), len(text), omitted)
    return logs


def _close(
    project: Project,
    job: Job,
    end: End,
    logs: dict[str, Log] | None = None,
    outputs: Sequence[Output] = (),
    changed: Sequence[str] = (),
) -> Job:
    event, error = end.event, end.error and secrets.redactor_for(project, job.id).text(end.error)
    missing = unmatched(job.request.outputs, [output.path for output in outputs])
    finished = StepFinished(
        final_status(event, missing), "declared", event.exit_code, error=error,
        changed=list(changed), missing=missing if end.is_clean else [], wall_seconds=end.seconds,
        logs=logs or {}, reported_by=event.reported_by,
    )  # fmt: skip
    project.ledger.append([event, *wrote_events(list(outputs)), finished], job.id)
    secrets.drop(job.id)
    return _load(project, job.id)
