"""The signed queue: each move of a job was allowed, and its result is the device's own."""

import re
from collections.abc import Iterator
from typing import TypeVar

from ...errors import BadInput, Problem, Refusal
from ...events import Body, Event, Ref, Stream
from ...evidence import Evidence
from ...keys import fingerprint
from ..policies.plans import plan_of
from .jobs import Job, job_of, stem_for
from .records import Enrolled, Granted, Leased, Registered, Revoked, Submitted
from .results import open_result

B = TypeVar("B", bound=Body)


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    try:
        job = _check(stream, evidence)
    except (Refusal, BadInput) as error:
        yield Problem("C7", error.code, stream.label, error.message)
        return
    if job and job.state != "passed":
        state = f"{job.result.status}, as its device reports" if job.result else job.state
        yield Problem("O3", "job-not-passed", stream.label, f"it is {state}")


def _check(stream: Stream, evidence: Evidence) -> Job | None:
    first = stream.events[0]
    match first.body:
        case Registered() as body:
            plan = plan_of(body.policy, body.name)
            if (plan, plan.digest, plan.mode) != (body.plan, body.digest, "actions"):
                raise Refusal("false-plan", "its plan does not follow from an execution policy")
            if not re.fullmatch(stem_for(plan) + "[1-9][0-9]*", body.name):
                raise Refusal("false-plan", "its id does not follow from its policy's name")
        case Enrolled() as body:
            grant = _earlier(evidence, first, body.grant, Granted)
            if grant.role != "device" or first.time >= grant.expires:
                raise Refusal("not-enrolled", "it rests on no enrollment that held at the time")
            if _ended_before(evidence, first, body.grant, Enrolled, Revoked):
                raise Refusal("not-enrolled", "its enrollment was already used or revoked")
        case Revoked() as body:
            _earlier(evidence, first, body.grant, Granted)
        case Granted():
            pass
        case _:
            return _check_job(stream, evidence)
    return None


def _check_job(stream: Stream, evidence: Evidence) -> Job:
    job = job_of(stream)
    first, (submitted,) = stream.events[0], stream.all(Submitted)
    registered = _earlier(evidence, first, submitted.registered, Registered)
    if registered.name != job.submission.policy:
        raise Refusal("false-plan", "it names one policy and rests on another")
    if submitted.grant:
        token = _earlier(evidence, first, submitted.grant, Granted)
        held = first.time < token.expires and registered.name in token.policies
        revoked = _ended_before(evidence, first, submitted.grant, Revoked)
        if token.role != "submitter" or revoked or not held:
            raise Refusal("not-granted", "it rests on no token that held for its policy")
    device = None
    for event in stream.events:
        if isinstance(event.body, Leased):
            device = _earlier(evidence, event, event.body.device, Enrolled)
            if registered.name not in _earlier(evidence, event, device.grant, Granted).policies:
                raise Refusal("not-enrolled", "it was leased to a device outside its scope")
    if device and (result := job.result):
        if _ended_before(evidence, stream.events[-1], device.grant, Revoked):
            raise Refusal("not-enrolled", "its result is from a device that had been revoked")
        key = device.key
        if (data := evidence.read(result.bundle)) is None:
            raise Refusal("result-absent", "the device's bundle is needed, and was left out")
        report = open_result(data, key, stream.ledger, job, registered.plan)
        if (result.status, result.reported_by) != (report.status, fingerprint(key)):
            raise Refusal("false-result", "its result is not the one that its device signed")
    return job


def _earlier(evidence: Evidence, event: Event, ref: Ref, kind: type[B]) -> B:
    found = evidence.find(ref)
    if found and found[1].ledger == event.ledger and found[1].seq < event.seq:
        if isinstance(found[1].body, kind):
            return found[1].body
    raise Refusal("wrong-reference", f"{event.type} does not rest on an earlier {kind.TYPE}")


def _ended_before(evidence: Evidence, event: Event, grant: Ref, *kinds: type[Body]) -> bool:
    """Whether an event at hand, of one of these kinds, used up or revoked the grant earlier."""
    uses = evidence.derived("grants", _uses_of_grants, evidence).get((event.ledger, grant), ())
    return any(use.seq < event.seq and isinstance(use.body, kinds) for use in uses)


def _uses_of_grants(evidence: Evidence) -> dict[tuple[str, Ref], list[Event]]:
    uses: dict[tuple[str, Ref], list[Event]] = {}
    for event in (stream.events[0] for stream in evidence.streams("queue")):
        if isinstance(event.body, Enrolled | Revoked):
            uses.setdefault((event.ledger, event.body.grant), []).append(event)
    return uses
