"""Exporting a case's evidence, verifying it, and tampering with it."""

import os
import zipfile
from collections.abc import Callable

from ...ledger.export.exporter import export
from ...ledger.receive import NotVerified, open_intact
from ...runners.documents import sha256_of
from ...verify import values
from ...verify.digests import digest_of
from ...verify.errors import Problem, Refusal
from ...verify.keys import fingerprint
from ...verify.trust import Trust
from ...verify.verdict import judge_bundle
from ..case import CaseContext
from ..registry import BadStepInput, Observed, workflow_step


def check_package(case: CaseContext, path: str) -> tuple[list[Problem], int]:
    """What a recipient who trusts only the case's key finds, and how many members were checked.

    Failed steps are part of a session, so `outcome` is left aside.
    """
    trust = Trust({fingerprint(case.project.ledger.key.signer): "the case"})
    try:
        with open_intact(path) as bundle:
            problems = judge_bundle(bundle, trust).problems
            return [p for p in problems if p.check[0] != "O"], len(bundle.manifest.members)
    except NotVerified as refusal:
        return refusal.verdict.problems, 0


def export_all(case: CaseContext) -> str:
    case.state["package"] = path = os.path.join(case.scratch, "session.zip")
    export(case.project, [], path, everything=True)
    return path


def rewritten(path: str, edit: Callable[[dict[str, bytes]], object]) -> str:
    """A copy of a zip whose members went through `edit`."""
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    edit(members)
    with zipfile.ZipFile(copy := f"{path}.edited.zip", "w") as target:
        for name, data in members.items():
            target.writestr(name, data)
    return copy


@workflow_step()
def export_session_package(case: CaseContext) -> Observed:
    path = export_all(case)
    problems, members = check_package(case, path)
    if problems:
        raise Refusal("package-unsound", f"{problems[0].where}: {problems[0].message}")
    return {"path": path, "sha256": sha256_of(path), "files_verified": members}


@workflow_step()
def tamper_with_package(
    case: CaseContext, target: str = "REPRODUCE.md", fix_manifest: bool = False
) -> Observed:
    """Append to a member. With `fix_manifest`, list its new size and digest too."""

    def edit(members: dict[str, bytes]) -> None:
        names = [name for name in members if f"/{name}".endswith(f"/{target}")]
        if not names:
            raise BadStepInput("target", f"the package has no member {target}")
        name = min(names, key=len)
        members[name] += b"\nAn added line.\n"
        if fix_manifest:
            manifest = values.parse(members["manifest.json"])
            for listed in (m for m in manifest["members"] if m["name"] == name):
                listed.update(digest=digest_of(members[name]), size=len(members[name]))
            members["manifest.json"] = values.encode(manifest)

    problems, _ = check_package(
        case, rewritten(case.state.get("package") or export_all(case), edit)
    )
    if not problems:
        raise AssertionError(f"the change to {target} went unnoticed")
    return {"problems": len(problems), "problem_places": sorted({p.where for p in problems})}
