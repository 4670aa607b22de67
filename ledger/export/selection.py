"""What an export is about, and which streams go with it."""

import os
import shlex
from collections.abc import Iterable

from msgspec import Struct, structs

from ...verify.claims.exports import Subject
from ...verify.claims.freshness import Waiver
from ...verify.claims.housekeeping import LedgerCreated
from ...verify.claims.lineage import Trail, latest_versions, trace
from ...verify.digests import is_folder, stored_as
from ...verify.errors import BadInput, Refusal
from ...verify.events import Stream
from ...verify.listing import encode_listing
from ..present import Workspace
from ..producers import latest_record
from ..queries import find_stream


class Selection(Struct):
    subjects: list[Subject]
    trail: Trail
    """What is behind the subjects."""
    streams: list[Stream]
    """The trail, and what else travels: waivers, or the whole ledger."""
    whole: int | None = None


def path_subject(workspace: Workspace, path: str) -> Subject:
    version = workspace.version(path)
    place = shlex.quote(os.path.relpath(workspace.project.place(path)))
    if version is None:
        if (now := workspace.now(path)) is None:
            raise BadInput("no-record", f"{path} does not exist and has no record")
        if now.digest is None:
            raise Refusal("credential", f"{path} is a credential file, and is never exported")
        message = f"{path} has no record. Make it with `stepseal run`, or record it as a source"
        raise Refusal("no-record", f"{message}: stepseal add {place}")
    if version.differences and not latest_record(workspace.ledger, path):
        message = f"{'; '.join(version.differences)}. Record the folder: stepseal add {place}"
        raise Refusal("no-record", message)
    if version.differences:
        raise Refusal(
            "differs-from-record",
            f"{path} differs from its record: {'; '.join(version.differences)}. Run its step "
            f"again, record the edit with `stepseal add {place}`, or go back to the recorded "
            f"version with `stepseal restore {place}`.",
        )
    artifact = structs.replace(version.artifact, kept=False)
    ledger = workspace.ledger
    # A folder that several steps filled has a listing that no step recorded.
    if (
        artifact.digest
        and is_folder(artifact.digest)
        and ledger.content.missing([stored_as(artifact.digest)])
    ):
        ledger.content.put(encode_listing(ledger.listing(artifact.digest))[1])
    return Subject(path, version.origin.producers, artifact, version.origin.inferred)


def select(
    workspace: Workspace,
    paths: Iterable[str],
    steps: Iterable[str] = (),
    baselines: Iterable[str] = (),
    *,
    everything: bool = False,
) -> Selection:
    ledger = workspace.ledger
    if (paths := list(dict.fromkeys(paths))) and everything:
        raise BadInput("bad-option", "--all exports each path's latest version, so name no path")
    subjects = [path_subject(workspace, path) for path in paths]
    subjects += (Subject.of(find_stream(ledger, text)) for text in steps)
    for name in baselines:
        from ..baselines.exporting import history_subject

        subjects.append(history_subject(workspace.project, name))
    if not subjects and not everything:
        raise BadInput("no-subject", "name what to export: a path, --step, --baseline or --all")
    with ledger.db.snapshot():
        whole = ledger.size if everything else None
        others = ledger.select("n >= 0 ORDER BY n") if everything else []
        subjects = latest_versions(others, ledger.id) + subjects
        trail = trace(ledger, [ref for subject in subjects for ref in subject.events])
        others += _waivers(workspace, trail, subjects)
        if not everything and any(
            b.succeeds for s in ledger.select("n = 0") for b in s.all(LedgerCreated)
        ):
            others += ledger.select("n = 0")
        roots = [stream.events[0].ref for stream in [*trail.streams, *others]]
        everything_needed = trace(ledger, roots) if others else trail
    if everything_needed.dangling:
        event = everything_needed.dangling[0][1].event[:12]
        raise Refusal("store-damaged", f"event {event} is needed and absent. Run: stepseal audit")
    return Selection(subjects, trail, everything_needed.streams, whole)


def _waivers(workspace: Workspace, trail: Trail, subjects: list[Subject]) -> list[Stream]:
    """Those about a subject, or about a version that a step on the trail read."""
    streams = workspace.ledger.streams("waiver")
    used = [item for step in trail.steps for item in step.inputs] if streams else []
    versions = {(a.path, a.digest) for a in [*used, *(s.artifact for s in subjects)] if a}
    return [s for s in streams if any((w.name, w.digest) in versions for w in s.all(Waiver))]
