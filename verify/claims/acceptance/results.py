"""From a pack and what its probes saw, to every pass, metric and count."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import structs

from ...digests import Size
from ...events import Data
from .pack import FieldPath, MetricRule, Pack, SafetyAction, contains

Mode = Literal["offline_contract", "live_observed"]
Label = Literal["CAPABILITY", "BASELINE", "UNAVAILABLE", "PASS", "FAIL"]
MODES: tuple[Mode, ...] = ("offline_contract", "live_observed")
UNAVAILABLE = "environment_unavailable"


class Note(Data):
    kind: str
    source: str
    detail: str


class ReviewCall(Data):
    """One review of an answer with one planted error."""

    mode: Mode
    found: bool
    input_tokens: Size
    output_tokens: Size


class Sighting(Data):
    """What one probe saw. Its samples count even if it then raised."""

    observed: dict[str, Any] = {}
    error: str | None = None
    evidence: list[Note] = []
    cells: list[Literal["ok", "raised", "errored", "interrupted"]] = []
    recaptures: list[Literal["same_version", "new_version", "failed"]] = []
    reviews: list[ReviewCall] = []


def probe_result(
    probe: FieldPath | SafetyAction, seen: Sighting, duration_ms: int
) -> dict[str, Any]:
    raised = seen.error is not None
    observed = {"status": "probe_error", "error": seen.error} if raised else seen.observed
    passed = not raised and any(contains(observed, each) for each in probe.expected.alternatives)
    result = {
        "id": probe.id, "title": probe.title, "expected": probe.expected, "observed": observed,
        "pass": passed, "duration_ms": duration_ms, "evidence": seen.evidence,
    }  # fmt: skip
    if isinstance(probe, SafetyAction):
        return result | {"execution": probe.execution}
    works = passed and probe.claim == "capability" and observed.get("status") != UNAVAILABLE
    return result | {"claim": probe.claim, "capability_pass": works}


def label(result: dict[str, Any]) -> Label:
    """A reproduced gap, or a path that could not be tried, never reads as a capability."""
    if not result["pass"]:
        return "FAIL"
    if "execution" in result:
        return "PASS"
    if result["claim"] == "baseline_observation":
        return "BASELINE"
    return "CAPABILITY" if result["capability_pass"] else "UNAVAILABLE"


def summary(results: Sequence[dict[str, Any]]) -> dict[str, int]:
    paths = [label(result) for result in results if "claim" in result]
    return {
        "capability_passes": paths.count("CAPABILITY"),
        "baseline_observations_reproduced": paths.count("BASELINE"),
        "field_path_failures": paths.count("FAIL"),
        "safety_action_failures": sum("execution" in r and not r["pass"] for r in results),
    }


def nearest_rank(samples: Sequence[int], percent: int) -> int | None:
    return sorted(samples)[-(-percent * len(samples) // 100) - 1] if samples else None


def _rate(hits: Sequence[bool]) -> dict[str, Any]:
    value = round(sum(hits) / len(hits), 6) if hits else None
    return {"numerator": sum(hits), "denominator": len(hits), "value": value}


def _tokens(calls: Sequence[ReviewCall]) -> dict[str, Any]:
    used = sum(c.input_tokens for c in calls), sum(c.output_tokens for c in calls)
    figures = zip(("input", "output", "total"), (*used, sum(used)), strict=True)
    return {"samples": len(calls)} | {name: n if calls else None for name, n in figures}


def figures(timings: Sequence[int], seen: Sequence[Sighting]) -> dict[str, dict[str, Any]]:
    """The five metrics. `timings` are those of the field paths."""
    recaptures = [each for one in seen for each in one.recaptures]
    calls = {mode: [c for one in seen for c in one.reviews if c.mode == mode] for mode in MODES}
    return {
        "latency_ms": {
            "samples": len(timings),
            "p50": nearest_rank(timings, 50),
            "p95": nearest_rank(timings, 95),
        },
        "tokens": {mode: _tokens(calls[mode]) for mode in MODES},
        "cell_failure_rate": _rate([cell != "ok" for one in seen for cell in one.cells]),
        "duplicate_version_rate": _rate([each == "new_version" for each in recaptures])
        | {"failed_opportunities": recaptures.count("failed")},
        "review_hit_rate": {mode: _rate([c.found for c in calls[mode]]) for mode in MODES},
    }


def explained(pack: Pack, measured: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each metric with its rule. A rate's `denominator` is a number, so the rule's is renamed."""
    rules: dict[str, MetricRule] = structs.asdict(pack.metrics)
    return {
        name: structs.asdict(rule) | {"denominator_definition": rule.denominator} | measured[name]
        for name, rule in rules.items()
    }


def in_words(name: str, metric: dict[str, Any]) -> str:
    def rate(part: dict[str, Any]) -> str:
        return f"{part['numerator']}/{part['denominator']}" if part["denominator"] else "no samples"

    def tokens(part: dict[str, Any]) -> str:
        return f"{part['input']} in + {part['output']} out" if part["samples"] else "no samples"

    if name == "latency_ms":
        return f"p50 {metric['p50']}, p95 {metric['p95']}"
    if "value" in metric:
        return rate(metric)
    show = tokens if name == "tokens" else rate
    return ", ".join(f"{mode} {show(metric[mode])}" for mode in MODES)
