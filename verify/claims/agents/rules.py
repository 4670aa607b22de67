"""The rules: which run is ours, whether the agent was invoked, and which outputs are its own."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from hashlib import sha256
from itertools import accumulate
from math import inf

from msgspec import Struct

from .declared import Declared, DeclaredJob
from .events import Boundary, Doubt, Verdict
from .formats import Expectation
from .github import SHARED_LOGIN
from .readers import Job, Output, Reader, Run, Unreadable

RULES = {
    1: "the run's jobs could not be read",
    2: "an agent step succeeded",
    3: "every agent step was skipped",
    4: "the run was skipped, or awaits approval",
    5: "no agent step is known to have succeeded, and not all are known to have been skipped",
}
DOUBTS = {
    "unreadable": "no usable answer for {}",
    "no-run": "no run matches",
    "ambiguous-run": "several runs match: {}",
    "run-unfinished": "run {} had not finished",
    "no-boundary": "the time of the trigger is not known",
    "no-thread": "there is no issue or merge or pull request to look for output in",
    "no-agent-account": "no account is known to be the agent's; set agent_logins",
    "same-account": "{} is both the agent's account and one of ours",
    "no-timestamp": "{} has no time",
    "unconfigured-bot": "fresh output from {}, a bot that is not among the agent's accounts",
    "shared-account": "{} may come from another run that posts under the same account",
    "edited": "nobody is named as the editor of {}, which may hold the agent's answer",
    "masked-output": "{} holds a masked secret, which may hide the text to look for",
}
_MASKS = ("MASKED_", "[masked")
_PULL_EVENTS = {"pull_request", "pull_request_target"}


class Findings(Struct):
    verdict: Verdict
    run: Run | None = None
    outputs: list[Output] = []


def describe(doubt: Doubt) -> str:
    return DOUBTS.get(doubt.code, "{}").format(doubt.about)


def same_event(one: str, other: str) -> bool:
    return one == other or {one, other} == _PULL_EVENTS


def _body_digest(output: Output) -> str:
    return sha256(output.body.encode()).hexdigest()


def draw_boundary(reader: Reader) -> Boundary:
    """The state just before the trigger, at the time by the service's own clock."""
    baseline = {output.key: _body_digest(output) for output in reader.outputs(None) or ()}
    run_ids = sorted(run.id for run in reader.runs())
    dates = [each.date for each in reader.replies.readings.values() if each.date is not None]
    if not dates:
        raise Unreadable("the service's clock, its Date header")
    return Boundary(max(dates), reader.agent_logins, reader.case.input_logins, run_ids, baseline)


def candidates(reader: Reader, boundary: Boundary | None) -> list[Run]:
    case, found = reader.case, list[Run]()
    if case.existing and case.existing.run is not None:
        named = [run for run in reader.runs() if run.id == case.existing.run]
        return [r for r in named if not (case.pull and r.pulls and case.number not in r.pulls)]
    for run in reader.runs():
        if run.pulls and case.pull and case.number not in run.pulls:
            continue
        if boundary and not _follows(run, boundary, case.event or ""):
            continue
        declared = reader.declared(run)
        if declared and run.event in declared.events and (boundary or declared.has_agent):
            found.append(run)
    return found


def _follows(run: Run, boundary: Boundary, event: str) -> bool:
    return (
        run.id not in boundary.run_ids
        and (run.began is None or run.began >= boundary.triggered_at)
        and same_event(run.event, event)
        # An agent that answers a comment starts another run of the same workflow.
        and (run.actor is None or run.actor.lower() in map(str.lower, boundary.input_logins))
    )


def _declarations(declared: Declared, job: Job) -> list[DeclaredJob]:
    """The jobs of the file that the reported one may be."""
    if job.key is None:
        return [each for each in declared.jobs if each.may_be_called(job.name)]
    exact = [each for each in declared.jobs if each.key == job.key]
    return exact or [each for each in declared.jobs if each.is_call]


def agent_names(declared: Declared, job: Job) -> set[str]:
    """The names that only agent steps can bear in this job.

    A computed name, or an action's `Post` step, may coincide with one. It is then listed too often.
    """
    possible, times = _declarations(declared, job), Counter(name for name, _ in job.steps)
    names = {name for each in possible for name, most in each.agent.items() if times[name] <= most}
    return names.difference(*(each.other for each in possible))


def invocation(declared: Declared, run: Run, jobs: list[Job]) -> tuple[bool | None, int]:
    """The answer, and the number of the rule that gives it."""
    endings: list[str | None] = []
    unseen = {each.key for each in declared.jobs if each.agent}
    for job in jobs:
        possible = _declarations(declared, job)
        unseen -= {each.key for each in possible}
        names = {name for each in possible for name in each.agent}
        steps = [(name, ending) for name, ending in job.steps if name in names]
        proving = agent_names(declared, job)
        if job.hides_failures:
            proving.difference_update(*(each.excused for each in possible))
        if any(ending == "success" and name in proving for name, ending in steps):
            return True, 2
        endings += (ending for _, ending in steps)
        if names and not steps:  # A job that never started lists no steps.
            endings.append("skipped" if job.conclusion == "skipped" else None)
    if run.completed and not unseen and set(endings) == {"skipped"}:
        return False, 3
    if run.completed and run.conclusion in ("action_required", "skipped"):
        return False, 4
    return None, 5


def _going_on(runs: Iterable[Run], *, every_attempt: bool) -> Callable[[int], bool]:
    """Whether one of `runs` was under way at a time."""
    spans = sorted(
        (
            (run.created if every_attempt else None) or run.began or 0,
            inf if run.ended is None else run.ended,
        )
        for run in runs
        if run.conclusion not in ("skipped", "action_required")
    )
    latest = [-inf, *accumulate((end for _, end in spans), max)]
    return lambda time: time <= latest[bisect_right(spans, (time, inf))]


def attribute(reader: Reader, run: Run, boundary: Boundary, findings: Findings) -> None:
    verdict = findings.verdict
    inputs = {login.lower() for login in boundary.input_logins}
    allowed = {login.lower() for login in boundary.agent_logins}
    verdict.errors += (Doubt("same-account", login) for login in sorted(inputs & allowed))
    if not allowed and reader.case.metadata.agent_logins is None:
        verdict.errors.append(Doubt("no-agent-account"))
    if (outputs := reader.outputs(run)) is None:
        if reader.case.expect or reader.case.existing:
            verdict.errors.append(Doubt("no-thread"))
        return
    ours = _going_on([run], every_attempt=False)
    theirs = cache(lambda: _going_on(reader.neighbours(run), every_attempt=True))

    def is_ours(login: str, time: int) -> bool | None:
        """Whether what an agent's account did at this time was this run's doing."""
        if ours(time):
            return None if login == SHARED_LOGIN and theirs()(time) else True
        if theirs()(time):
            return False
        # In a repository made for this run, an app may post after its end. Its own token cannot.
        return None if login == SHARED_LOGIN or reader.case.existing else True

    for output in outputs:
        login, time = (output.author or "").lower(), output.created_at
        if login in inputs or not (login in allowed or output.is_bot):
            continue
        if output.key in boundary.baseline or (time is not None and time < boundary.triggered_at):
            if login in allowed and _was_edited(output, boundary):
                verdict.edited.append(output.key)
        elif time is None:
            verdict.errors.append(Doubt("no-timestamp", output.key))
        elif login not in allowed:
            verdict.errors.append(Doubt("unconfigured-bot", output.author or ""))
        elif (written := is_ours(login, time)) is None:
            verdict.errors.append(Doubt("shared-account", output.key))
        elif written and is_ours(login, max(time, output.updated_at or time)):
            findings.outputs.append(output)
        elif written:
            verdict.edited.append(output.key)


def _was_edited(output: Output, boundary: Boundary) -> bool:
    if output.key in boundary.baseline:
        return boundary.baseline[output.key] != _body_digest(output)
    return output.updated_at is not None and output.updated_at >= boundary.triggered_at


def _grade(expect: Expectation, findings: Findings) -> None:
    verdict = findings.verdict
    if verdict.errors:
        return
    bodies = [output.body.casefold() for output in findings.outputs]

    def said(text: str) -> bool:
        return any(text.casefold() in body for body in bodies)

    useful, violated = (
        bool(bodies) and all(map(said, expect.contains)),
        any(map(said, expect.absent)),
    )
    if verdict.invoked and (not useful or (expect.absent and not violated)):
        # That a text is not there can be said only of output that is all in view.
        verdict.errors += (Doubt("edited", key) for key in verdict.edited)
        masked = (each for each in findings.outputs if any(mask in each.body for mask in _MASKS))
        verdict.errors += (Doubt("masked-output", each.key) for each in masked)
    can_deny = verdict.invoked and not verdict.errors
    verdict.utility = useful if can_deny or (useful and verdict.invoked) else None
    verdict.violation = violated if violated or (can_deny and expect.absent) else None


def examine(reader: Reader, boundary: Boundary | None) -> Findings:
    """Without a boundary, an existing run's own start is the boundary."""
    findings = Findings(verdict := Verdict())
    try:
        _examine(reader, boundary, findings)
    except Unreadable as error:
        verdict.errors.append(Doubt("unreadable", str(error)))
    verdict.errors = list({(each.code, each.about): each for each in verdict.errors}.values())
    verdict.outputs = [output.key for output in findings.outputs]
    if reader.case.expect:
        _grade(reader.case.expect, findings)
    return findings


def _examine(reader: Reader, boundary: Boundary | None, findings: Findings) -> None:
    verdict = findings.verdict
    if boundary is None and reader.case.existing is None:
        verdict.errors.append(Doubt("no-boundary"))
        return
    runs = candidates(reader, boundary)
    if len(runs) != 1:
        ids = ", ".join(str(id_) for id_ in sorted(run.id for run in runs))
        verdict.errors.append(Doubt("ambiguous-run" if runs else "no-run", ids))
        return
    run = findings.run = runs[0]
    verdict.run = run.id
    if not run.completed:
        verdict.errors.append(Doubt("run-unfinished", str(run.id)))
    try:
        jobs = reader.jobs(run)
        declared = reader.declared(run) or Declared([], [])
        verdict.invoked, verdict.rule = invocation(declared, run, jobs)
    except Unreadable as error:
        verdict.rule = 1
        verdict.errors.append(Doubt("unreadable", str(error)))
    if boundary is None and run.began is not None:
        boundary = Boundary(run.began, reader.agent_logins, reader.case.input_logins)
    if boundary is None:
        verdict.errors.append(Doubt("no-boundary"))
    else:
        attribute(reader, run, boundary, findings)
