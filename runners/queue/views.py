"""The queue's state, as its callers are shown it."""

import os
from tempfile import TemporaryDirectory

from ...ledger.export.exporter import export
from ...ledger.project import Project
from ...verify.claims.policies.runs import Finished, StepRan
from ...verify.claims.queue.jobs import Job
from ...verify.claims.queue.records import Move, Registered
from ...verify.claims.queue.results import open_intact
from ...verify.errors import Refusal
from ...verify.keys import fingerprint
from . import messages as m
from .service import Caller, Queue
from .state import Grant

_LAPSES = {
    "expired": "Its device fell silent and the lease expired. It may or may not have run.",
    "revoked": "Its device was revoked while it ran.",
    "declined": "Its device gave it back: ",
}
_LOG_END = 16 << 10


def bundle_of(project: Project, stream: str) -> bytes:
    with TemporaryDirectory(dir=project.store) as folder:
        export(project, [], path := os.path.join(folder, "bundle.zip"), steps=[stream])
        project.ledger.drop_memory()
        with open(path, "rb") as file:
            return file.read()


def policy_view(policy: Registered) -> m.PolicyView:
    return m.PolicyView(policy.name, policy.digest, policy.plan)


def grant_view(queue: Queue, grant: Grant) -> m.GrantView:
    body = grant.body
    state = "active" if grant.enrolled or body.role == "submitter" else "unused"
    state = "expired" if not grant.enrolled and body.expires <= queue.time else state
    return m.GrantView(
        grant.id, body.label, body.role, body.policies, "revoked" if grant.revoked else state,
        None if grant.enrolled else body.expires, fingerprint(grant.key) if grant.key else None,
        queue.last_seen.get(grant.id),
    )  # fmt: skip


def job_view(queue: Queue, job: Job) -> m.JobView:
    attention, holder, result = None, queue.state.holder(job), job.result
    if job.lapse and job.state == "needs_attention":
        said = job.lapse.detail and queue.ledger.read(job.lapse.detail)
        attention = _LAPSES[job.lapse.cause] + (said.decode(errors="replace") if said else "")
    return m.JobView(
        job.id, job.submission, job.state, job.fence, holder and holder.body.label, job.submitted,
        job.updated, attention, result and result.status, result and result.reported_by,
    )  # fmt: skip


def overview(queue: Queue) -> m.Overview:
    return m.Overview(
        fingerprint(queue.key.signer),
        dict(+queue.state.counts),
        [policy_view(policy) for _, policy in queue.state.policies.values()],
        [grant_view(queue, grant) for grant in queue.state.grants.values()],
    )


def job_list(
    queue: Queue, caller: Caller, state: str | None, before: int | None, limit: int
) -> m.Jobs:
    order, found = queue.state.order, list[m.JobView]()
    total = queue.state.counts[state] if state else len(order)
    for at in reversed(range(len(order) if before is None else min(before, len(order)))):
        if len(found) == total:
            break
        job = queue.state.jobs[order[at]]
        if state in (None, job.state) and caller.may_use(job.submission.policy):
            if len(found) == limit:
                return m.Jobs(found, at + 1)
            found.append(job_view(queue, job))
    return m.Jobs(found, None)


def device_bundle(queue: Queue, job: Job) -> bytes:
    if (data := job.result and queue.ledger.read(job.result.bundle)) is None:
        raise Refusal("not-found", "the queue holds no result of this job")
    return data


def job_evidence(queue: Queue, job: Job) -> m.JobEvidence:
    history = [
        m.Happening(e.time, e.type, e.body.fence if isinstance(e.body, Move) else None)
        for e in queue.ledger.stream(job.id).events
    ]
    queue.ledger.drop_memory()
    shown = m.JobEvidence(job_view(queue, job), history, None, None, {})
    if data := job.result and queue.ledger.read(job.result.bundle):
        bundle = open_intact(data)
        (run,) = bundle.streams("policy")
        (finished,) = run.all(Finished)
        shown.report = finished.report
        if said := finished.detail and bundle.read(finished.detail):
            shown.error = said[:_LOG_END].decode(errors="replace")
        for ran in run.all(StepRan):
            log = bundle.read(ran.log) or b""
            shown.log_ends[ran.id] = log[-_LOG_END:].decode(errors="replace")
    return shown
