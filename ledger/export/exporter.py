"""An export from start to finish, and what its sender is told."""

import os
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct

from ...verify.claims import exports as names
from ...verify.claims.exports import Omission, Subject
from ...verify.claims.freshness import Freshness, reasons, state_of
from ...verify.claims.lineage import Source, sources
from ...verify.derivation import check_outcome, problems_of
from ...verify.errors import BadInput, Refusal
from ...verify.keys import fingerprint
from ...verify.remarks import mismatches
from ...verify.verdict import Incomplete, incomplete_steps
from ..files import PathLike
from ..liveness import close_dead_steps
from ..present import Workspace
from ..producers import latest_record
from ..project import Project
from ..receive import is_bundle
from ..report import Presentation, render_report
from ..status import readers
from .guide import render_guide
from .screening import Screen
from .selection import select
from .shipment import LOGS, Parcel, Shipment
from .writing import commits_of, handover_lines, parse_since, write_bundle

Format = Literal["bundle", "ro-crate", "in-toto", "prov"]


class Export(Struct):
    """What left the machine, or in a dry run would."""

    output: str | None
    format: Format
    subjects: list[Subject]
    steps: int
    files: list[Parcel]
    omitted: list[Omission]
    sources: list[Source]
    incomplete: list[Incomplete]
    readers_left_out: list[str]
    warnings: list[str]
    signers: list[str]
    checkpoint: str | None = None


def export(
    project: Project,
    paths: Iterable[PathLike],
    output: PathLike | None,
    *,
    steps: Iterable[str] = (),
    baselines: Iterable[str] = (),
    everything: bool = False,
    including: Sequence[str] = (),
    excluding: Sequence[str] = (),
    since: Iterable[str] = (),
    format: Format = "bundle",
    allow_secrets: Iterable[str] = (),
    timestamp: str | None = None,
) -> Export:
    """Write the subjects with all that they came from. With no `output`, only say what would go."""
    if format not in get_args(Format):
        raise BadInput("bad-option", f"the format is one of: {', '.join(get_args(Format))}")
    target = None if output is None else _checked_target(project, output, format)
    if format in ("in-toto", "prov") and (timestamp or since or including or excluding):
        raise BadInput(
            "bad-option", f"{format} holds neither content nor proofs. Export a bundle for those."
        )
    stamper = None
    if timestamp:
        from .stamping import stamper_for

        stamper = stamper_for(timestamp)
    sizes = parse_since(project.ledger, since)
    if target:
        close_dead_steps(project)
    workspace = Workspace(project)
    selection = select(workspace, map(project.name, paths), steps, baselines, everything=everything)
    shipment = Shipment(workspace, selection, including, excluding)
    result = _describe(shipment, target, format)
    special = (LOGS, names.EVENTS)
    allowed = [p if p.startswith(special) else project.name(p) for p in allow_secrets]
    screen = Screen(allowed, project.root)
    if format in ("in-toto", "prov"):
        from ..formats import write_document

        result.files, result.omitted = [], []
        write_document(format, shipment, target, screen)
    elif target is None:
        for parcel in shipment.parcels:
            deque(screen.passing(parcel.path, shipment.chunks(parcel.digest)), 0)
        deque(screen.passing(names.EVENTS, (b"\n".join(c.lines) for c in commits_of(shipment))), 0)
        screen.conclude()
    else:
        documents = _documents(shipment, result.signers, format)
        result.checkpoint = str(write_bundle(shipment, target, documents, screen, sizes, stamper))
    workspace.scanner.remember()
    return result


def _checked_target(project: Project, output: PathLike, kind: Format) -> str:
    target = os.path.realpath(output)
    if os.path.isdir(target) or not os.path.isdir(os.path.dirname(target)):
        raise BadInput("bad-output", f"{output} must name a file, in a folder that exists")
    if os.path.exists(target):
        if kind in ("bundle", "ro-crate"):
            precious = not os.path.isfile(target) or (
                os.path.getsize(target) and not is_bundle(target)
            )
        else:
            precious = not os.path.isfile(target) or latest_record(
                project.ledger, project.name(output), reads=True
            )
        if precious:
            raise Refusal(
                "would-overwrite", f"{output} exists and is no earlier export. Choose another name."
            )
    return target


def _documents(shipment: Shipment, signers: list[str], kind: Format) -> dict[str, bytes]:
    subjects, omitted = shipment.selection.subjects, shipment.omitted
    documents = {
        names.REPORT: render_report(
            Presentation(shipment, subjects, omitted, signers, shipment.size)
        ),
        names.GUIDE: render_guide(shipment, signers),
    }
    if handovers := handover_lines(shipment):
        documents[names.HANDOVERS] = handovers
    if kind == "ro-crate":
        from ..formats.rocrate import render_crate

        documents[names.CRATE] = render_crate(shipment, signers)
    return documents


def _describe(shipment: Shipment, target: str | None, kind: Format) -> Export:
    selection, ledger = shipment.selection, shipment.workspace.ledger
    signers = [ledger.signer, *(e.signer for stream in shipment.streams() for e in stream.events)]
    included = {stream.key for stream in selection.streams}
    artifacts = [] if selection.whole else [s.artifact for s in selection.subjects if s.artifact]
    others = [
        s.stream for s in readers(ledger, [(a.path, a.digest) for a in artifacts if a.digest])
    ]
    return Export(
        target,
        kind,
        selection.subjects,
        len(shipment.streams("step")),
        [parcel for parcel in shipment.parcels if parcel.role == "data"],
        shipment.omitted,
        sources(selection.trail, shipment),
        incomplete_steps(selection.trail),
        list(dict.fromkeys(stream.label for stream in others if stream.key not in included)),
        _warnings(shipment),
        [fingerprint(signer) for signer in dict.fromkeys(signers)],
    )


def _warnings(shipment: Shipment) -> list[str]:
    """What the recipient's `verify` will object to, and subjects that are out of date."""
    selection, workspace = shipment.selection, shipment.workspace
    judged = {stream.key: problems_of(stream, shipment) for stream in shipment.streams()}
    problems = [p for found in judged.values() for p in found if p.check[0] == "C"]
    problems += check_outcome(selection.subjects, selection.trail, judged)
    found = [f"It will not verify: {p.where}: {p.message}." for p in problems]
    found += () if selection.whole else mismatches(shipment, selection.subjects)
    freshness = Freshness(workspace.ledger, workspace.ledger.id, workspace)
    for subject in selection.subjects:
        if (artifact := subject.artifact) is None:
            continue
        if any(shipment.size(digest) is None for _, digest, _ in shipment.files(artifact)):
            found.append(
                f"Content of {subject.name} is left out, so the recipient needs --files DIR."
            )
        if not problems and not selection.whole:
            if state_of(causes := freshness.causes(artifact, subject.events)) == "stale":
                found.append(f"{subject.name} is stale: {reasons(causes)[0]}.")
    return found
