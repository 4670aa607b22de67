"""A policy's plan or run."""

import shlex

from ....verify.claims.policies.runs import Finished, Planned, Started, StepRan, grade
from ....verify.events import Stream
from ....verify.evidence import Evidence
from .. import markup as html
from . import event_table


def render(stream: Stream, evidence: Evidence) -> str:
    first = stream.events[0].body
    if isinstance(first, Planned | Started):
        return _run(stream, first, evidence)
    return event_table(stream.events)


def status_badge(status: str) -> html.Html:
    tone = "good" if status == "passed" else "plain" if status == "not_run" else "bad"
    return html.badge(status.replace("_", " "), tone)


def _run(stream: Stream, first: Planned | Started, evidence: Evidence) -> str:
    order, plan, caps = first.order, first.order.plan, first.order.plan.caps
    ran, finished = stream.all(StepRan), stream.last(Finished)
    report = grade(order, ran, finished and finished.ended_by)
    started = first if isinstance(first, Started) else None
    ci, unended = started and started.ci, "unfinished" if started else "only planned"
    said = evidence.read(finished.detail) if finished and finished.detail else None
    facts = html.facts([
        ("Result", status_badge(report.status) if finished else unended),
        ("Score", finished and f"{report.score} of {report.out_of}"),
        ("Error", said and said[:10_000].decode(errors="replace")),
        ("Repository", plan.repository),
        ("Head", html.code(order.head)),
        ("Trusted base", html.code(order.trusted_base)),
        ("Policy SHA-256", html.code(order.policy_sha256)),
        ("Approval", None if order.pinned else "not compared with an approved digest"),
        ("Image", html.code(plan.image)),
        ("Caps", f"{caps.millicpus / 1000:g} CPU, {caps.memory_mib} MiB memory, "
                 f"{caps.storage_mib} MiB storage, {caps.pids} processes, {caps.timeout_sec} s"),
        ("Engine", started and started.engine),
        ("CI job", ci and f"{ci.adapter} {ci.id}"),
    ])  # fmt: skip
    rows = [
        (step.id, html.code(shlex.join(planned.argv)), "required" if step.required else "advisory",
         step.weight, html.join(status_badge(step.status), " log truncated" * step.log_truncated))
        for step, planned in zip(report.steps, plan.steps, strict=True)
    ]  # fmt: skip
    logs = [
        html.details(f"Log of {each.id}", html.block(log[-10_000:].decode(errors="replace")))
        for each in ran
        if (log := evidence.read(each.log))
    ]
    return html.join(
        facts,
        html.table(["Step", "Command", "Kind", "Weight", "Result"], rows),
        *logs,
        html.details(order.path, html.block(order.source)),
        html.note("This speaks of these steps on this commit, and of nothing more."),
    )
