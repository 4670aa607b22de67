"""The record of running a plan, and the report that follows from it."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from ...digests import FileDigest, Hex64, Size
from ...events import Body, Data
from .plans import CommitId, Id, Plan, Sha256

Adapter = Literal["github", "gitlab", "jenkins", "script"]
Cap = Literal["timed_out", "out_of_memory", "too_many_processes", "storage_full"]
Stop = Literal["cancelled", "interrupted", "lease_lost", "error"]
Status = Literal["passed", "failed", "not_run"] | Cap | Stop


class Order(Data):
    """What is to run, and on what. `source` is the policy's text at the trusted base."""

    path: str
    source: str
    policy_sha256: Sha256
    pinned: bool
    trusted_base: CommitId
    head: CommitId
    plan: Plan


class CiJob(Data):
    """As the provider's variables state it."""

    adapter: Adapter
    id: str
    url: str | None = None
    variables: dict[str, str] = {}


class Ticket(Data):
    """The lease that a run answers."""

    queue: Hex64
    job: Id
    fence: Size


class Planned(Body):
    TYPE = "policy.planned"
    CLOSES = True

    name: str
    order: Order


class Started(Body):
    TYPE = "policy.started"

    name: str
    order: Order
    engine: str
    ci: CiJob | None = None
    ticket: Ticket | None = None


class StepRan(Body):
    """What was seen of one step. `ended_by` is the cap that it hit, or what stopped it."""

    TYPE = "policy.step"

    id: str
    exit_code: int | None
    milliseconds: Size
    log: FileDigest
    output_bytes: Size
    ended_by: Cap | Stop | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [(self.id, self.log)]


class Graded(Data):
    id: str
    status: Status
    required: bool
    weight: int
    log_truncated: bool


class Report(Data):
    trusted_base: str
    head: str
    policy_sha256: str
    image: str
    status: Status
    score: int
    out_of: int
    steps: list[Graded]


class Finished(Body):
    """`ended_by` says why no next step began. `detail` is content: what the engine said."""

    TYPE = "policy.finished"
    CLOSES = True

    report: Report
    ended_by: Cap | Stop | None = None
    detail: FileDigest | None = None

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("(job)", self.detail)] if self.detail else []


def status_of(ran: StepRan | None) -> Status:
    if ran is None:
        return "not_run"
    return ran.ended_by or ("passed" if ran.exit_code == 0 else "failed")


def ends_job(plan: Plan, ran: StepRan) -> bool:
    """A failed check leaves the others to run. A failed step, a cap or a stop does not."""
    return ran.ended_by is not None or (plan.mode == "actions" and status_of(ran) != "passed")


def is_late(plan: Plan, ran: Sequence[StepRan]) -> bool:
    return sum(each.milliseconds for each in ran) > 1000 * plan.caps.timeout_sec


def grade(order: Order, ran: Sequence[StepRan], ended_by: Cap | Stop | None) -> Report:
    plan, seen = order.plan, {each.id: each for each in ran}
    steps = [
        Graded(
            step.id, status_of(seen.get(step.id)), step.required, step.weight,
            step.id in seen and seen[step.id].output_bytes > plan.caps.log_bytes,
        )
        for step in plan.steps
    ]  # fmt: skip
    cut_short = ended_by or (ran[-1].ended_by if ran else None)
    status: Status = cut_short or "failed"
    if all(step.status == "passed" for step in steps if step.required):
        # An advisory check may hit a cap, but a run that someone stopped certifies nothing.
        if cut_short not in get_args(Stop):
            status = "passed"
    score = sum(step.weight for step in steps if step.status == "passed")
    return Report(
        order.trusted_base, order.head, order.policy_sha256, plan.image, status, score,
        sum(step.weight for step in steps), steps,
    )  # fmt: skip
