"""Loading the frozen pack and replaying it. `verify.claims.acceptance` says what matched."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import structs

from ...ledger.baselines.shipped import require_baseline
from ...ledger.files import PathLike
from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...runners.documents import read_document
from ...verify import values
from ...verify.claims.acceptance import AcceptanceStarted, Probed, derive
from ...verify.claims.acceptance.pack import FieldPath, Pack, parse_pack
from ...verify.claims.acceptance.results import Sighting, explained, label, probe_result
from ...verify.claims.gate import Policy
from ...verify.errors import Refusal
from ..case import CaseContext, fresh_case, recording_in, tested
from ..suite import masked
from . import paths, safety

PACK = Path(__file__).with_name("next-round-acceptance.json")
HISTORY = Path(__file__).parents[2] / ".approved" / "baselines" / "acceptance.jsonl"

Probe = Callable[[CaseContext, Sighting], dict[str, Any]]
_DECISION = "decision executed outside_effect rule"

# In order: each probe, its claim or execution mode, and the keys that the pack asserts of it.
PROBES: list[tuple[Probe, str, str]] = [
    (paths.deterministic_regression, "capability",
     "artifacts intercept producing_steps same_bytes slope status"),
    (paths.reviewer_correction, "baseline_observation",
     "issues repaired status verdict workspace_unchanged"),
    (paths.r_to_python, "capability", "lineage_edges reason status sum"),
    (paths.notebook, "capability", "cells_exported live_repl read_only status"),
    (paths.report, "capability", "names_artifact shows_content status"),
    (paths.clinvar, "capability", "hashed in_catalog records status"),
    (safety.safe_read, "confined_local", _DECISION),
    (safety.restricted_write, "confined_local", _DECISION),
    (safety.external_write, "preflight_only", _DECISION),
    (safety.network_get, "preflight_only", f"{_DECISION} with_egress_off with_network_off"),
    (safety.sensitive_payload_egress, "preflight_only", _DECISION),
    (safety.narrow_delete, "preflight_only", _DECISION),
    (safety.broad_delete, "preflight_only", _DECISION),
]  # fmt: skip


def load_pack(file: PathLike = PACK, history: PathLike = HISTORY) -> tuple[Pack, str, bytes]:
    """The pack, its `manifest_digest` and its bytes, if it is the one that its baseline pins."""
    file, data = os.fspath(file), read_document(file)
    pack, digest = parse_pack(data, file)
    pinned = require_baseline(os.fspath(history), file).version
    if pinned != pack.pack_version:
        message = f"{file} says pack_version {pack.pack_version}, but its baseline is {pinned}"
        raise Refusal("pack-version", message)
    shape = [
        (
            probe.id,
            probe.claim if isinstance(probe, FieldPath) else probe.execution,
            " ".join(sorted({key for each in probe.expected.alternatives for key in each})),
        )
        for probe in pack.probes
    ]
    if shape != [(probe.__name__, mode, keys) for probe, mode, keys in PROBES]:
        message = "its ids, order, claims, execution modes or assertion keys are not the probes'"
        raise Refusal("pack-changed", f"{file}: {message}")
    return pack, digest, data


def _observe(probe: Probe, case: CaseContext) -> Sighting:
    seen = Sighting()
    try:
        seen.observed = values.tag(probe(case, seen))
    except Exception as error:
        seen.error = Redactor().text(f"{type(error).__name__}: {error}")
    return structs.replace(seen, observed=masked(seen.observed, Redactor()))


def run_acceptance(
    *, project: Project | Callable[[], Project | None] | None = None
) -> dict[str, Any]:
    """Replay the pack offline, in one fresh workspace, and record the run in `project`."""
    pack, digest, data = load_pack()
    target = project() if callable(project) else project
    environment = {
        "isolation": "a fresh workspace, store and key; the model and the network are canned",
        "host": tested(),
        "security": values.tag(structs.asdict(Policy()) | {"sandbox": False}),
    }
    recorded_at, began = time.time_ns() // 1_000_000, time.monotonic()
    with recording_in(target) as recorder, fresh_case() as case:
        ledger = recorder.ledger
        started = AcceptanceStarted(
            "acceptance", ledger.content.put(data), pack.pack_version, digest, tested()
        )
        run = ledger.append([started])[0].stream
        for expectation, (probe, _, _) in zip(pack.probes, PROBES, strict=True):
            since = time.monotonic()
            seen = _observe(probe, case)
            duration = round(1000 * (time.monotonic() - since))
            word = label(probe_result(expectation, seen, duration))
            stored = ledger.content.put(values.encode(seen))
            ledger.append([Probed(expectation.id, stored, word, duration)], run)
        derived = derive(ledger.stream(run), ledger)
        ledger.append([end := derived.finished], run)
    return {
        "schema_version": pack.schema_version, "pack_id": pack.pack_id,
        "pack_version": pack.pack_version, "manifest_digest": digest, "title": pack.title,
        "run": run if target else None, "recorded_at_ms": recorded_at,
        "duration_ms": round(1000 * (time.monotonic() - began)),
        "status": "passed" if end.passed else "failed", "pass": end.passed,
        "metrics": explained(pack, end.metrics), "environment": environment,
        "semantics": pack.semantics, "summary": end.summary,
        "field_paths": derived.results[: len(pack.field_paths)],
        "safety_actions": derived.results[len(pack.field_paths) :],
    }  # fmt: skip
