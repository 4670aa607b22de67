"""A report on its own: of a project, or of a bundle that someone sent."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...verify.bundle import Bundle
from ...verify.claims.exports import Subject
from ...verify.errors import BadInput, Refusal
from ...verify.keys import fingerprint
from ..export.selection import select
from ..export.shipment import Shipment
from ..export.writing import commits_of
from ..files import PathLike, write_file
from ..formats.output import require_replaceable
from ..present import Workspace
from ..project import Project
from ..queries import find_stream, subject_in_bundle
from ..receive import is_bundle
from ..secrets import Redactor
from . import BEGINNING, Presentation, render_report


def of_project(project: Project, paths: Sequence[PathLike], steps: Sequence[str]) -> Presentation:
    """What an export of the same subjects would ship. With none, the whole ledger."""
    workspace = Workspace(project)
    selection = select(workspace, map(project.name, paths), steps, everything=not (paths or steps))
    shipment = Shipment(workspace, selection)
    redactor = Redactor()
    redactor.learn_folder(project.root)
    for commit in commits_of(shipment):
        if found := redactor.find(b"\n".join(commit.lines)):
            raise Refusal(
                "secret-found",
                f"a recorded command or name holds {found}, and the page would show it. Report on "
                "other results, or on a bundle from: stepseal export --allow-secret events.jsonl",
            )
    signers = dict.fromkeys(e.signer for s in reversed(shipment.streams()) for e in s.events)
    keys = [fingerprint(signer) for signer in signers]
    return Presentation(
        shipment, selection.subjects, shipment.omitted, keys, shipment.size, bundled=False
    )


def of_bundle(bundle: Bundle, paths: Sequence[str], steps: Sequence[str]) -> Presentation:
    def size(digest: str) -> int | None:
        return bundle.archive.sizes[bundle.members[digest]] if digest in bundle.members else None

    subjects = [subject_in_bundle(bundle, path) for path in paths]
    subjects += (Subject.of(find_stream(bundle, text)) for text in steps)
    keys = [fingerprint(signer) for signer in bundle.signers]
    omitted = bundle.manifest.omitted
    return Presentation(
        bundle, subjects or bundle.subjects, omitted, keys, size, narrowed=bool(subjects)
    )


def write_report(shown: Presentation, output: PathLike) -> str:
    """Write the page, over nothing but an earlier report. Returns where it is."""
    target = os.path.realpath(output)
    folder = os.path.dirname(target)
    if os.path.isdir(target) or not os.path.isdir(folder):
        raise BadInput("bad-output", f"{output} must name a file, in a folder that exists")
    if any(map(is_bundle, Path(target).parents)):
        message = f"{output} is in an unpacked bundle, which would then no longer verify."
        raise Refusal("would-overwrite", f"{message} Name another place with -o.")
    require_replaceable(target, BEGINNING.encode(), "report")
    write_file(target, render_report(shown))
    return target
