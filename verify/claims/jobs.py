"""A job's events, which sit in its step's stream, and the state that follows from them."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from ..digests import FileDigest
from ..errors import Problem
from ..events import Body, Stream
from ..evidence import Evidence
from ..names import holders_of, is_outside, is_valid
from .steps import Status, Step, read_step

LiveState = Literal["staging", "submitted", "running", "exited", "unknown"]
Ending = Literal["exited", "timed_out", "cancelled", "stopped", "not_started", "abandoned"]
MOST_WILDCARDS, LONGEST_WILDCARD = 100, 500


class JobRequested(Body):
    """Committed before the host is contacted. `outputs` are patterns, from the project's root."""

    TYPE = "job.requested"

    host: str
    scheduler: Literal["shell", "slurm"]
    folder: str
    outputs: list[str] = []
    resources: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not all(is_valid(pattern) and not is_outside(pattern) for pattern in self.outputs):
            raise ValueError("an output is not a normalised path inside the project")
        wild = list(filter(has_wildcard, self.outputs))
        if len(wild) > MOST_WILDCARDS or any(len(each) > LONGEST_WILDCARD for each in wild):
            message = f"a job takes at most {MOST_WILDCARDS} outputs with wildcards"
            raise ValueError(f"{message}, each of up to {LONGEST_WILDCARD} characters")


class JobObserved(Body):
    """`detail` is in our own words. What ssh or the host said is in `log`."""

    TYPE = "job.observed"

    state: LiveState
    native_id: str | None = None
    detail: str | None = None
    reported_by: str | None = None
    log: FileDigest | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("host-error", self.log)] if self.log else []


class JobEnded(Body):
    TYPE = "job.ended"

    ending: Ending
    exit_code: int | None = None
    platform: dict[str, str] = {}
    reported_by: str | None = None


class Job(Struct, eq=False):
    step: Step
    request: JobRequested
    seen: list[JobObserved]
    ended: JobEnded | None

    @property
    def id(self) -> str:
        return self.step.stream.id

    @property
    def is_final(self) -> bool:
        return self.step.stream.closed

    @property
    def status(self) -> str:
        if self.is_final:
            return self.step.status
        return self.seen[-1].state if self.seen else "queued"

    @property
    def exit_code(self) -> int | None:
        return self.ended.exit_code if self.ended else 0 if self.status == "exited" else None

    @property
    def native_id(self) -> str | None:
        """The process group, or the scheduler's job id."""
        return next((each.native_id for each in reversed(self.seen) if each.native_id), None)

    @property
    def featured(self) -> list[str]:
        """The paths that were harvested."""
        return [output.path for output in self.step.outputs]

    @property
    def unharvested(self) -> list[str]:
        """The promised patterns that matched nothing, once the job has ended."""
        return unmatched(self.request.outputs, self.featured) if self.ended else []

    @property
    def reason(self) -> str | None:
        """Why a job that has ended did not succeed, as a code."""
        if self.ended is None or self.status == "succeeded":
            return None
        if self.ended.ending != "exited":
            return self.ended.ending
        return "outputs_unverified" if self.ended.exit_code == 0 else "exit_code"


def read_job(stream: Stream) -> Job | None:
    step, request = read_step(stream), stream.last(JobRequested)
    if step is None or request is None:
        return None
    return Job(step, request, stream.all(JobObserved), stream.last(JobEnded))


def has_wildcard(pattern: str) -> bool:
    return re.search(r"[*?[]", pattern) is not None


def _glob_matches(pattern: str, path: str) -> bool:
    """Only `**` crosses a slash."""
    names = path.split("/")
    reached = {0}
    for part in pattern.split("/"):
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
        if not reached:
            return False
    return True


def match(patterns: Iterable[str], paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """The paths that a pattern names, or lie in a folder that it names; and the idle patterns."""
    idle = dict.fromkeys(patterns)
    literal, wild = set(idle), list(filter(has_wildcard, idle))
    found: list[str] = []
    for path in paths:
        hits = literal.intersection(holders_of(path))
        hits.update(pattern for pattern in wild if _glob_matches(pattern, path))
        if hits and not is_outside(path):
            found.append(path)
            for pattern in hits:
                idle.pop(pattern, None)
    return found, list(idle)


def unmatched(patterns: Iterable[str], paths: list[str]) -> list[str]:
    return match(patterns, paths)[1]


def final_status(ended: JobEnded, unharvested: list[str]) -> Status:
    if ended.ending == "timed_out" or ended.ending == "cancelled":
        return ended.ending
    passed = ended.ending == "exited" and ended.exit_code == 0 and not unharvested
    return "succeeded" if passed else "failed"


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    job = read_job(stream)
    types = [event.type for event in stream.events if event.type.startswith("job.")]
    middle = types[1 : -1 if job and job.ended else None]
    if job is None or types[0] != JobRequested.TYPE or set(middle) - {JobObserved.TYPE}:
        message = "a job is a step that is requested once, first, and ends once, last"
        yield Problem("C7", "job-malformed", stream.label, message)
        return
    if job.ended and types[-1] != JobEnded.TYPE:
        yield Problem("C7", "job-malformed", stream.label, "it goes on after its end")
    started, finished = job.step.started, job.step.finished
    if started.kind != "job" or (finished and finished.inputs_known != "declared"):
        message = "a job is a step of that kind, whose inputs are declared"
        yield Problem("C7", "job-malformed", stream.label, message)
    if finished is None:
        return
    if job.ended is None:
        yield Problem("C7", "job-wrong-result", stream.label, "it has a result, but never ended")
        return
    status = final_status(job.ended, job.unharvested)
    if (finished.status, finished.exit_code) != (status, job.ended.exit_code):
        message = f"by its events it is {status}, with exit code {job.ended.exit_code}"
        yield Problem("C7", "job-wrong-result", stream.label, message)
    is_clean = (job.ended.ending, job.ended.exit_code) == ("exited", 0)
    if job.featured != (match(job.request.outputs or ["."], job.featured)[0] if is_clean else []):
        message = "it has an output that it cannot have harvested"
        yield Problem("C7", "job-wrong-result", stream.label, message)
    from_host = job.ended.ending not in ("not_started", "abandoned")
    if from_host and {job.ended.reported_by, finished.reported_by} != {job.request.host}:
        message = "its result is the host's word, and is not marked as such"
        yield Problem("C7", "job-unattributed", stream.label, message)
