"""Each guard of the product, a way to switch it off, and the case that must then fail."""

import os
from contextlib import suppress

from stepseal.runners import boundary, telemetry
from stepseal.runners.bringup import attempts
from stepseal.runners.environments import transactions
from stepseal.runners.environments.managers import BuildFailed
from stepseal.runners.fetch import fetching
from stepseal.runners.jobs import lifecycle
from stepseal.runners.kernels import kernel, snapshots
from stepseal.verify import integrity
from stepseal.verify.claims import bringup, delegation, deliverables
from stepseal.verify.claims.bringup import record
from stepseal.verify.claims.fetches import records
from stepseal.verify.claims.steps import Input


def nothing(*_, **__):
    return []


def _unchecked_build(project, generation, spec, builder, build=transactions._build):
    def heedless(spec, prefix):
        with suppress(BuildFailed):
            return builder(spec, prefix)
        return ""

    return build(project, generation, spec, heedless)


def _no_rollback(project, name, generation, reason, switch=transactions._switch):
    if reason != "rollback":
        switch(project, name, generation, reason)


def _confine_by_text(workspace, path, confine=boundary.confine):
    place = os.path.abspath(os.path.join(workspace, path))
    return place if place.startswith(f"{workspace}/") else confine(workspace, path)


def _take_its_word(child, submission, *_):
    child.lifecycle, child.task_status = "done", submission.task_status


def _any_download(project, url, output, *, sha256, transport):
    return fetching.download(project, url, output, transport=transport)


_READER = next(kind for kind in vars(integrity).values() if hasattr(kind, "check_members"))


def _any_members(reader, check=_READER.check_members):
    check(reader)
    reader.problems.clear()


# A case tries only paths inside its own scratch folder, so nothing escapes with a guard off.
GUARDS = {
    "permission-boundary/escape":
        (boundary, "confine", lambda root, path: os.path.realpath(os.path.join(root, path))),
    "permission-boundary/symlink": (boundary, "confine", _confine_by_text),
    "python-analysis/cell-error": (kernel.Cell, "check", lambda cell: cell),
    "artifact-lineage/derived":
        (Input, "of", lambda artifact, known_by, _, of=Input.of: of(artifact, known_by, [])),
    "environment-provenance/absent-interpreter":
        (snapshots, "standing", lambda known, _: ("verified" if known else None, "assumed")),
    "environment-provenance/assumed": (snapshots, "standing", lambda *_: ("verified", "measured")),
    "environment-transaction/pointer-unmoved": (transactions, "_build", _unchecked_build),
    "environment-transaction/rollback": (transactions, "_switch", _no_rollback),
    "evidence-package/tamper": (_READER, "check_members", _any_members),
    "evidence-package/rewritten-manifest": (_READER, "_bound", lambda self, n, _: self.read(n)),
    "remote-compute/unwritten-output": (lifecycle, "unmatched", nothing),
    "remote-compute/cancel": (lifecycle, "final_status", lambda *_: "succeeded"),
    "science-retrieval/drift": (records, "drift", lambda *_: records.Drift([], [])),
    "telemetry-identity/revoked": (telemetry, "_is_stamped_by", lambda *_: True),
    "delegation/blocked-child-is-not-done":
        (delegation.Child, "done", property(lambda child: child.lifecycle == "done")),
    "delegation/claimed-artifact-is-not-enough": (delegation, "_take", _take_its_word),
    "delegation/wrong-output-fails": (delegation, "violations", nothing),
    "codebase-mode/masked-exit-status": (deliverables, "can_mask_status", nothing),
    "codebase-mode/another-command": (deliverables, "_ran_exactly", lambda *_: True),
    "tool-bringup/spec-mismatch": (attempts, "spec_faults", nothing),
    "tool-bringup/corrupt-download": (attempts, "download", _any_download),
    "tool-bringup/recovery-budget-exceeded": (attempts, "last_attempt", lambda *_: None),
    "tool-bringup/budget-exceeded": (record, "budget_faults", nothing),
    "tool-bringup/unparseable-canary": (record, "canary_faults", nothing),
    "tool-bringup/resealed-budget": (bringup, "_same_record", lambda *_: True),
}  # fmt: skip

CLAIM_CHECKS = {
    "fields": "blank-summary", "presence": "deleted-source-file", "hashes": "corrupted-source-file",
    "records": "unrecorded-source", "entry_points": "broken-entry-point",
    "commands": "forged-test-cell", "statuses": "silent-failure",
    "outputs": "failure-with-exit-zero", "final_bytes": "edited-after-tests",
}  # fmt: skip
RECORD_CHECKS = {
    "seal": "unsealed-edit", "files": "tampered-weights", "generation": "invented-generation",
    "weights": "unverified-weights", "canary": "impossible-confidence", "downstream": "false-echo",
    "totals": "false-total", "budget": "lowered-budget", "last_attempt": "downstream-refused",
    "reference": "wrong-weights",
}  # fmt: skip
for name, case in CLAIM_CHECKS.items():
    GUARDS[f"codebase-mode/{case}"] = (deliverables._Check, name, nothing)
for name, case in RECORD_CHECKS.items():
    GUARDS[f"tool-bringup/{case}"] = (record.Examination, name, nothing)
