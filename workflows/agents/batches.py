"""Working through a plan: its preflight, its attempts, and their rates."""

import os
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ...ledger.ledger import new_stream_id
from ...ledger.project import Project
from ...verify.claims.agents import events as e
from ...verify.claims.agents.attempts import findings_of, rates, shortfalls, verdict_of
from ...verify.claims.agents.rules import RULES, describe
from ...verify.errors import BadInput, StepsealError
from ...verify.events import Stream
from ...verify.evidence import Evidence
from . import definitions
from .attempts import Attempt, check_ready
from .catalog import Plan, read_scenario
from .cleaning import SURPRISES, answer_in, reason_of, with_answer
from .configuring import Options, filled, masker_for
from .hosts import open_host
from .masking import Masker


class Readiness(Struct):
    workflow: str
    scenario: str
    configuration: e.Configuration | None = None
    error: str | None = None


class Batch(Struct):
    id: str
    attempts: list[Stream]
    rates: dict[str, e.Rate]


def preflight(plan: Plan, options: Options) -> list[Readiness]:
    """What each pair would be given, or why it cannot run. Nothing is created or recorded."""
    host, found = open_host(options), list[Readiness]()
    loaded: dict[str, definitions.Definition] = {}
    for pair in plan.pairs:
        found.append(readiness := Readiness(pair.workflow, pair.scenario))
        if pair.workflow not in loaded:
            loaded = {pair.workflow: definitions.load(plan.workflows[pair.workflow])}
        definition, masker = loaded[pair.workflow], Masker({})
        try:
            scenario = filled(read_scenario(plan.scenarios[pair.scenario]), options)
            masker = masker_for(definition, scenario, os.environ)
            _, readiness.configuration = check_ready(host, definition.sound(), scenario, masker)
        except (StepsealError, *SURPRISES) as error:
            readiness.error = with_answer(reason_of(error, masker), answer_in(error, masker))
    return found


def run_plan(
    project: Project,
    plan: Plan,
    options: Options,
    repeats: int = 1,
    on_attempt: Callable[[Stream], None] | None = None,
) -> Batch:
    """Each repeat of each pair gets a repository of its own. An interrupt ends the batch."""
    batch = Batch(new_stream_id(), [], {})
    pairs = [(pair.workflow, pair.scenario) for pair in plan.pairs]
    open_host(options)  # A wrong address or a missing extra is refused before anything is recorded.
    project.ledger.append([e.Planned("agents", pairs, repeats)], batch.id)
    try:
        for index in range(len(pairs) * repeats):
            workflow, scenario = pairs[index // repeats]
            attempt = Attempt(project, options).run(
                plan.workflows[workflow], plan.scenarios[scenario], batch.id, index
            )
            batch.attempts.append(attempt)
            if on_attempt:
                on_attempt(attempt)
            if any(end.state == "interrupted" for end in attempt.all(e.Finished)):
                break
    finally:
        batch.rates = rates([verdict_of(attempt) for attempt in batch.attempts])
        refs = [attempt.events[0].ref for attempt in batch.attempts]
        project.ledger.append([e.Summarised(refs, batch.rates)], batch.id)
    return batch


def describe_attempt(stream: Stream, evidence: Evidence) -> dict[str, Any]:
    """An attempt as `--json` shows it. The verdict is derived again from the recorded answers."""
    created = stream.last(e.Created)
    if created is None:
        raise BadInput("not-an-attempt", f"{stream.label} is not an attempt of an agent workflow")
    findings = findings_of(stream, evidence) if stream.last(e.Observed) else None
    verdict = findings.verdict if findings else e.Verdict()
    finished, configured = stream.last(e.Finished), stream.last(e.Configured)
    answer = evidence.read(finished.answer) if finished and finished.answer else None
    place = created.existing or stream.last(e.Reserved)
    return {
        "id": stream.id,
        "name": created.name,
        "workflow": created.workflow,
        "scenario": created.scenario,
        "executor": created.executor,
        "repository": place and place.repository,
        "state": finished.state if finished else "open",
        "error": finished and finished.error and with_answer(finished.error, answer),
        "phases": ["created", *(entered.phase for entered in stream.all(e.Entered))],
        "configuration": configured and configured.configuration,
        "run": verdict.run,
        "invoked": verdict.invoked,
        "reason": RULES.get(verdict.rule or 0),
        "outputs": findings.outputs if findings else [],
        "edited": verdict.edited,
        "evidence_errors": [{"code": d.code, "message": describe(d)} for d in verdict.errors],
        "utility": verdict.utility,
        "violation": verdict.violation,
        "cleanup": stream.last(e.Cleaned),
        "problems": [{"code": code, "message": text} for code, text in shortfalls(stream)],
    }
