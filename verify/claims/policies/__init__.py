"""Approved policies: the plan follows from the policy, and the report from the steps."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import get_args

from ...errors import BadInput, Problem
from ...events import Stream
from ...evidence import Evidence
from ...names import is_confined
from .plans import Plan, plan_of, policy_of_text
from .runs import Cap, Finished, Order, Planned, Started, StepRan, ends_job, grade, is_late


def judge(stream: Stream, _evidence: Evidence) -> Iterator[Problem]:
    first, *rest = (event.body for event in stream.events)
    ran, finished = stream.all(StepRan), stream.last(Finished)
    if not isinstance(first, Planned | Started) or len(rest) != len(ran) + bool(finished):
        message = "its events are not a plan, or a start, steps and a finish"
        yield Problem("C7", "policy-out-of-order", stream.label, message)
        return
    order = first.order
    for code, message in _check_order(order):
        yield Problem("C7", code, stream.label, message)
    if first.name != name_for(order, planned=isinstance(first, Planned)):
        yield Problem("C7", "false-plan", stream.label, "it goes by another name than its order's")
    if isinstance(first, Planned):
        yield Problem("O3", "only-planned", stream.label, "this is a plan, and nothing ran")
        return
    planned = [step.id for step in order.plan.steps]
    if [each.id for each in ran] != planned[: len(ran)] or any(
        ends_job(order.plan, each) for each in ran[:-1]
    ):
        message = "the steps that ran are not those of the plan, in its order"
        yield Problem("C7", "unplanned-step", stream.label, message)
    elif is_late(order.plan, [each for each in ran if not each.ended_by]):
        message = "its steps took longer than `timeout_sec`, and were not stopped"
        yield Problem("C7", "cap-ignored", stream.label, message)
    elif finished is not None:
        report = grade(order, ran, finished.ended_by)
        if not _explains_end(finished, order.plan, ran):
            message = "it left steps out with no cause, or states a cause that cannot be"
            yield Problem("C7", "false-ending", stream.label, message)
        if report != finished.report:
            message = "its report does not follow from its steps"
            yield Problem("C7", "false-report", stream.label, message)
        if report.status != "passed":
            missed = [f"{s.id} {s.status}" for s in report.steps if s.status != "passed"]
            message = f"its result is {report.status}" + "".join(f"; {m}" for m in missed[:10])
            yield Problem("O3", "policy-not-passed", stream.label, message)


def name_for(order: Order, *, planned: bool = False) -> str:
    """`verify` prints it, so it says which commit the yes is about."""
    return f"{'plan of ' * planned}{order.plan.name} on {order.head}"


def _explains_end(finished: Finished, plan: Plan, ran: Sequence[StepRan]) -> bool:
    if len(ran) == len(plan.steps) or (ran and ends_job(plan, ran[-1])):
        return finished.ended_by is None and finished.detail is None
    # Once steps run, a cap is charged to the step that hit it.
    return finished.ended_by is not None and not (ran and finished.ended_by in get_args(Cap))


def _check_order(order: Order) -> Iterator[tuple[str, str]]:
    if sha256(order.source.encode()).hexdigest() != order.policy_sha256:
        yield "false-policy-digest", "the policy's text does not have the stated SHA-256"
    if order.plan.mode == "actions" and not order.pinned:
        yield "false-plan", "an execution policy counts only under its approved SHA-256"
    if not is_confined(order.path):
        yield "false-plan", "its policy's path is not one inside a repository"
    try:
        if plan_of(policy_of_text(order.source, order.path), order.path) != order.plan:
            yield "false-plan", "its plan does not follow from its policy"
    except BadInput as error:
        yield "false-plan", f"its policy gives no plan: {error}"
