"""A job's state machine. The queue asks it before each event, and a recipient replays it."""

import re
from typing import Literal
from unicodedata import ucd_3_2_0

from msgspec import Struct
from msgspec.structs import replace

from ...errors import Refusal
from ...events import Body, Event, Stream
from ..policies.plans import Plan
from .records import (
    Cancelled,
    CancelRequested,
    Completed,
    Lapsed,
    Leased,
    Move,
    Renewed,
    Requeued,
    Submission,
    Submitted,
)

State = Literal[
    "queued", "running", "cancelling", "needs_attention", "passed", "failed", "cancelled"
]
ACTIVE = ("running", "cancelling")


class Job(Struct, frozen=True, gc=False):
    id: str
    submission: Submission
    submitted: str
    updated: str
    state: State = "queued"
    fence: int = 0
    lease: Leased | None = None
    expires: str = ""
    lapse: Lapsed | None = None
    result: Completed | None = None


def name_for(submission: Submission) -> str:
    """`verify` prints it, so it says which policy and commit the yes is about."""
    return f"job {submission.external_id}: {submission.policy} on {submission.commit}"


def stem_for(plan: Plan) -> str:
    """A policy's id is this and the number of its revision."""
    # Unicode 3.2 is the one version that every Python has.
    bare = ucd_3_2_0.normalize("NFKD", plan.name).encode("ascii", "ignore").decode()
    words = "-".join(re.findall(r"[a-z0-9]+", bare.lower()))
    return f"{words[:48] or 'policy'}-r"


def begin(event: Event, body: Submitted) -> Job:
    return Job(event.stream, body.submission, event.time, event.time)


def require_lease(job: Job, fence: int, time: str) -> None:
    """Raise unless `fence` is the job's lease, and that holds at `time`."""
    if job.result and fence == job.fence:
        raise Refusal("replayed", "this lease's result is on record already")
    if job.state not in ACTIVE or fence != job.fence or time >= job.expires:
        raise Refusal("stale-lease", f"lease {fence} of this job has ended")


def advance(job: Job, body: Body | None, time: str) -> Job:
    """The job after this event. Raises `Refusal` if the event may not happen."""
    if not isinstance(body, Move):
        raise Refusal("wrong-state", "this event has no place in a job")
    if isinstance(body, Renewed | Completed):
        require_lease(job, body.fence, time)
    elif body.fence != job.fence + isinstance(body, Leased):
        message = f"the job is at lease {job.fence}, not {body.fence}. Look at it again."
        raise Refusal("stale-lease", message)
    if isinstance(body, Leased | Renewed) and body.expires <= time:
        raise Refusal("stale-lease", "a lease cannot end before it is given")
    if isinstance(body, Lapsed) and (
        (body.cause == "expired" and time < job.expires)
        or (body.cause == "declined") != (body.detail is not None)
    ):
        raise Refusal("false-lapse", f"the record does not show lease {job.fence} as {body.cause}")
    job = replace(job, updated=time)
    match body, job.state:
        case Leased(), "queued":
            return replace(job, state="running", fence=body.fence, lease=body, expires=body.expires)
        case Renewed(), "running":
            return replace(job, expires=body.expires)
        case Completed(), _:
            state = body.status if body.status in ("passed", "cancelled") else "failed"
            return replace(job, state=state, result=body)
        case Lapsed(), "running" | "cancelling":
            return replace(job, state="needs_attention", lapse=body)
        case Requeued(), "needs_attention":
            return replace(job, state="queued", lapse=None)
        case CancelRequested(), "running":
            return replace(job, state="cancelling")
        case Cancelled(), "queued" | "needs_attention":
            return replace(job, state="cancelled")
        case _:
            act = body.TYPE.removeprefix("queue.").replace("_", " ")
            raise Refusal("wrong-state", f"a job in the state {job.state} cannot be {act}")


def job_of(stream: Stream) -> Job:
    first, *rest = stream.events
    if not isinstance(first.body, Submitted) or first.body.name != name_for(first.body.submission):
        raise Refusal("wrong-state", "it does not start with its submission")
    job = begin(first, first.body)
    for event in rest:
        job = advance(job, event.body, event.time)
    return job
