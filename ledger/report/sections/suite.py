"""A suite run in the report. Each verdict shown is the derived one."""

from ....verify.claims.suites import SuiteStarted, derive, tally
from ....verify.events import Stream
from ....verify.evidence import Evidence
from .. import markup


def render(stream: Stream, evidence: Evidence) -> str:
    cases, started = derive(stream, evidence), stream.all(SuiteStarted)[0]
    counts = tally((each.workflow.id for each in cases), [each.verdict for each in cases])
    badges = {
        "failed": markup.badge("FAIL", "bad"),
        "skipped": markup.badge("SKIP", "warn"),
        "passed": markup.badge("PASS", "good"),
    }
    rows = [
        [badge, each.stated.case_id, each.case.outcome, each.detail or each.case.title]
        for verdict, badge in badges.items()
        for each in cases
        if each.verdict == verdict
    ]
    facts = [
        ("Workflows", counts.workflows),
        ("Cases", f"{counts.passed} passed, {counts.failed} failed, {counts.skipped} skipped"),
        ("Tested", f"Stepseal {started.platform.get('stepseal')}"),
        ("Own steps", ", ".join(each.file for each in started.steps)),
        ("Only", ", ".join(started.only)),
        ("Not compared", "error_type" if started.ignore_error_type else None),
    ]
    return markup.join(markup.facts(facts), markup.table(["", "Case", "Declared", "Detail"], rows))
