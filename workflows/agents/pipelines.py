"""Whether the rules of a GitLab pipeline exclude an event. What cannot be decided does not."""

import re
from collections.abc import Mapping
from typing import Any

from ...verify.claims.agents.declared import mapping, read_document, scalar, sequence

_NOT_JOBS = {
    "default", "include", "stages", "variables", "workflow", "image", "services", "cache",
    "before_script", "after_script", "spec",
}  # fmt: skip
_KEYWORDS = {
    "merge_request_event": "merge_requests", "schedule": "schedules", "trigger": "triggers",
    "pipeline": "pipelines", "push": "pushes", "web": "web", "api": "api", "chat": "chat",
}  # fmt: skip


def read_pipeline(data: bytes, path: str) -> dict[Any, Any]:
    # Without its tag a reference is a list, which the rules below take as undecided.
    return read_document(re.sub(rb"!reference\b", b"", data), path)


def jobs_of(document: Mapping[Any, Any]) -> dict[str, dict[Any, Any]]:
    named = {scalar(key): job for key, job in document.items() if key not in _NOT_JOBS}
    return {key: mapping(job) for key, job in named.items() if not key.startswith(".")}


def excludes(document: Mapping[Any, Any], event: str) -> bool:
    if not _may_pass(mapping(document.get("workflow")).get("rules"), event):
        return True
    jobs = jobs_of(document).values()
    return bool(jobs) and "include" not in document and not any(_may_run(j, event) for j in jobs)


def _may_run(job: dict[Any, Any], event: str) -> bool:
    only, keyword = sequence(job.get("only")), _KEYWORDS.get(event)
    if keyword in sequence(job.get("except")):
        return False
    if only and keyword and keyword not in only:
        if keyword == "merge_requests" or all(each in _KEYWORDS.values() for each in only):
            return False
    return _may_pass(job.get("rules"), event)


def _may_pass(rules: object, event: str) -> bool:
    for rule in map(mapping, sequence(rules)):
        holds = _holds(scalar(rule["if"]), event) if "if" in rule else True
        if holds is not False and rule.get("when") != "never":
            return True
        if holds and not {"changes", "exists"} & rule.keys():
            return False
    return not sequence(rules)


def _holds(condition: str, event: str) -> bool | None:
    if "(" in condition:
        return None
    terms: list[bool | None] = []
    for term in condition.split("||"):
        factors = [_compare(factor.strip(), event) for factor in term.split("&&")]
        terms.append(False if False in factors else None if None in factors else True)
    return True if True in terms else None if None in terms else False


def _compare(factor: str, event: str) -> bool | None:
    if re.fullmatch(r"\$CI_MERGE_REQUEST_I?ID", factor):
        return event == "merge_request_event"
    if match := re.fullmatch(r"""\$CI_PIPELINE_SOURCE\s*([=!])=\s*(["'])(\w*)\2""", factor):
        return (match[3] == event) == (match[1] == "=")
    return None
